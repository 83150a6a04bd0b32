import inspect
import io
import re
import signal
import subprocess
import sys

import pytest

import gramtree as gt
from gramtree.cli.app import run
from gramtree.cli.output import progress_bars
from gramtree.kernels.architectures import ARCHITECTURES
from gramtree.runtime import progress

STUCK = """
import hashlib, sys
from gramtree.cli import app
from gramtree.data.writing import atomic

def stuck():
    with atomic("out") as file:
        print("writing", flush=True)
        hashlib.pbkdf2_hmac("sha256", b"", b"", 2**31 - 1)  # minutes in C, deaf to signals

app.COMMANDS.append(stuck)
sys.argv[1:] = ["stuck"]
app.main()
"""


def test_help_loads_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "gramtree", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert all(name in done.stdout for name in ("demo", "solve", "kernel", "fit", "predict"))
    assert "typer" in done.stderr
    assert "numpy" not in done.stderr


def test_help_lists_every_architecture(capsys):
    assert run(["fit", "--help"]) == 0
    listed = re.search(r"Architectures:(.*)\.", "".join(capsys.readouterr().out.split()))[1]
    assert sorted(listed.split(",")) == sorted(ARCHITECTURES)


@pytest.mark.parametrize(
    ("command", "function", "names"),
    [
        ("fit", "GPRegressor", ["tol", "seed"]),
        ("solve", "solve", ["tol", "shift"]),
        ("compress", "compress", ["tol", "seed"]),
    ],
)
def test_help_gives_the_defaults_of_the_library(command, function, names, capsys):
    assert run([command, "--help"]) == 0
    text = " ".join(capsys.readouterr().out.split())
    for name in names:
        shown = re.search(rf"--{name} .*?\[default: (.*?)\]", text)[1]
        assert float(shown) == inspect.signature(getattr(gt, function)).parameters[name].default


def test_version(capsys):
    assert run(["--version"]) == 0
    assert capsys.readouterr().out.split() == ["gramtree", gt.__version__]


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_ctrl_c_ends_compiled_code_and_leaves_no_file(tmp_path):
    def hear_interrupts():  # a shell's background jobs inherit SIGINT ignored
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    options = {"cwd": tmp_path, "stdout": subprocess.PIPE, "preexec_fn": hear_interrupts}
    with subprocess.Popen([sys.executable, "-c", STUCK], **options) as process:
        try:
            process.stdout.readline()
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 130
        finally:
            process.kill()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("terminal", [True, False])
def test_bars_show_only_in_a_terminal(monkeypatch, terminal):
    screen = io.StringIO()
    screen.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setenv("TERM", "xterm")
    with progress_bars(), progress.task("Counting", 2) as advance:
        advance(1)
    assert ("Counting" in screen.getvalue()) == terminal
