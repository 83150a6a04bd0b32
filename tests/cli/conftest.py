import json

import pytest

from gramtree.cli.app import run


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def results(capsys):
    def command(line):
        assert run([*line.split(), "--json"]) == 0, capsys.readouterr().err
        return json.loads(capsys.readouterr().out)

    return command


@pytest.fixture
def refusal(capsys):
    def command(line):
        assert run(line.split()) == 2
        return capsys.readouterr().err

    return command
