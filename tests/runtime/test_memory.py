"""The memory budget."""

import subprocess
import sys

import psutil
import pytest

from gramtree.runtime import memory


@pytest.mark.parametrize(
    ("text", "size"),
    [("1GB", 10**9), (" 1.5 gib", 3 << 29), ("512M", 512e6), ("9", 9), (2e3, 2000)],
)
def test_sizes(text, size):
    assert memory.memory_budget(text) == size


@pytest.mark.parametrize("text", ["lots", "1,5GB", "", 0, -1, float("nan")])
def test_what_is_no_size_is_refused(text):
    with pytest.raises(ValueError, match="not a size"):
        memory.memory_budget(text)


@pytest.mark.parametrize(
    ("membership", "file"),
    [("0::/job/step", "job/memory.max"), ("4:memory:/docker/a", "memory/memory.limit_in_bytes")],
)
def test_the_default_respects_a_container(membership, file, tmp_path, monkeypatch):
    (tmp_path / "cgroup").write_text(f"2:cpu:/\n{membership}\n")
    (tmp_path / file).parent.mkdir()
    (tmp_path / file).write_text(f"{psutil.Process().memory_info().rss + 10**8}\n")
    monkeypatch.setattr(memory, "_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "_CONTROL_GROUPS", tmp_path)
    assert 0.5e8 < memory.memory_budget(None) < 1e8


@pytest.mark.parametrize(
    ("membership", "folder", "limit", "usage", "prefix"),
    [
        ("0::/job/step", "job", "max", "current", ""),
        ("0::/job", "job", "high", "current", ""),
        ("4:memory:/job", "memory/job", "limit_in_bytes", "usage_in_bytes", "total_"),
    ],
)
def test_other_processes_in_a_container_count_and_cached_files_do_not(
    membership, folder, limit, usage, prefix, tmp_path, monkeypatch
):
    (tmp_path / "cgroup").write_text(f"{membership}\n")
    (group := tmp_path / folder).mkdir(parents=True)
    (group / f"memory.{limit}").write_text("2000000000\n")
    (group / f"memory.{usage}").write_text("1800000000\n")
    monkeypatch.setattr(memory, "_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "_CONTROL_GROUPS", tmp_path)
    for cached in (0, 10**8):
        counts = f"shmem 5\n{prefix}active_file {cached}\n{prefix}inactive_file {cached}\n"
        (group / "memory.stat").write_text(counts)
        assert memory.memory_budget(None) == pytest.approx(0.7 * (2e8 + 2 * cached))


UNDER_ULIMIT = """
import resource, sys
import numpy as np, psutil, scipy.linalg, threadpoolctl
from gramtree.runtime.memory import memory_budget

threadpoolctl.threadpool_limits(1)
limit = psutil.Process().memory_info().vms + int(sys.argv[1])
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
planned = np.empty(memory_budget(None), np.uint8)
import numba
square = np.ones((300, 300))
print(len(planned), scipy.linalg.blas.dgemm(1.0, square, square @ square)[0, 0])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="limits the address space")
def test_under_ulimit_the_libraries_get_their_share_or_the_limit_is_named():
    def with_room(size):
        command = [sys.executable, "-c", UNDER_ULIMIT, str(size)]
        return subprocess.run(command, capture_output=True, text=True, timeout=120)

    assert "MemoryError: ulimit allows" in with_room(100_000_000).stderr
    planned, product = with_room(450_000_000).stdout.split()
    assert (int(planned) > 50_000_000, float(product)) == (True, 300**2)
