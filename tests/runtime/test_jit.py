"""Compiled loops work whether or not their machine code can be cached."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import gramtree

SOURCES = Path(gramtree.__file__).parent
DOUBLE = """
from gramtree.runtime.jit import compiled

@compiled
def double(x):
    return 2 * x

print(double(21), sum(double.stats.cache_hits.values()))
"""


def python(*arguments, **environment):
    inherited = {name: value for name, value in os.environ.items() if "CACHE" not in name}
    command = [sys.executable, "-B", *arguments]
    done = subprocess.run(command, env=inherited | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_an_install_that_cannot_be_written_still_imports(tmp_path):
    """Files stand where the cache folders would, which stops root too."""
    shutil.copytree(SOURCES, tmp_path / "gramtree", ignore=shutil.ignore_patterns("__pycache__"))
    for package in list(tmp_path.rglob("__init__.py")):
        package.with_name("__pycache__").touch()
    (tmp_path / "home").touch()
    program = "import gramtree as gt; gt.compress; print(gt.__file__)"
    printed = python("-c", program, HOME=str(tmp_path / "home"), PYTHONPATH=str(tmp_path))
    assert printed == [str(tmp_path / "gramtree" / "__init__.py")]


def test_the_second_process_reads_the_cache_unless_the_disk_was_full(tmp_path):
    pytest.importorskip("resource")
    script = tmp_path / "double.py"
    script.write_text(DOUBLE)
    full = "import resource, runpy; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    assert python("-c", f"{full}; runpy.run_path({str(script)!r})") == ["42", "0"]
    assert python(script) == ["42", "0"]
    assert python(script) == ["42", "1"]


def test_no_module_asks_numba_for_a_cache_itself():
    assert [file.name for file in SOURCES.rglob("*.py") if "cache=True" in file.read_text()] == []
