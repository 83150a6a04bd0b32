"""The stand-in and the emulator must refuse what a GPU would, or the other tests prove nothing."""

import functools
import importlib

import numpy as np
import pytest
from gpu import standin
from gpu.standin import cupy

REVERSE = """
extern "C" __global__ void __launch_bounds__(64) reverse(const float* x, float* y, float scale) {
  extern __shared__ __align__(16) unsigned char shared_memory[];
  float* held = (float*)shared_memory;
  float4 first = *(const float4*)x;
  held[threadIdx.x] = x[threadIdx.x] * scale + 0 * first.x;
  __syncthreads();
  y[threadIdx.x] = held[63 - threadIdx.x];
}
"""


@pytest.fixture
def gpu(monkeypatch):
    return standin.install(monkeypatch, memory=10**6)


def test_cupy_has_what_the_stand_in_offers():
    real = pytest.importorskip("cupy")
    for name, module in standin.MODULES.items():
        if not name.startswith("cupyx.scipy"):  # which cannot be imported without cuBLAS
            first, *rest = name.split(".")
            found = functools.reduce(getattr, rest, importlib.import_module(first))
            assert {n for n in vars(module) if n[0] != "_"} - {"scipy"} <= set(dir(found)), name
    assert {*standin.METHODS, *standin.PROPERTIES} <= set(dir(real.ndarray))
    for ours in standin.ndarray, standin.RawKernel, standin.RawModule, standin.Device:
        theirs = getattr(real, ours.__name__, real.cuda.Device)
        assert {name for name in vars(ours) if name[0] != "_"} <= set(dir(theirs))


def test_host_and_gpu_arrays_do_not_mix(gpu):
    a, host = cupy.ones(3), np.ones(3)
    for mixed in lambda: a + host, lambda: host @ a, lambda: np.asarray(a), lambda: host[a > 0]:
        with pytest.raises((TypeError, IndexError)):
            mixed()
    with pytest.raises(TypeError, match="initial"):
        a.max(initial=0)


def test_calls_traffic_and_memory_are_counted(gpu):
    a = cupy.asarray(np.ones((100, 100)))
    a[:50].T[:3] += 1
    assert float((a @ a).sum()) > 0
    assert (gpu.calls, gpu.up, gpu.down, gpu.used) == (5, 80_000, 8, 80_000)
    with pytest.raises(MemoryError):
        cupy.empty(120_000)


def test_an_indefinite_matrix_gives_nan_unless_errors_are_asked_for(gpu):
    assert np.isnan(cupy.linalg.cholesky(-cupy.eye(2)).get()).all()
    with standin.errstate(linalg="raise"), pytest.raises(np.linalg.LinAlgError):
        cupy.linalg.cholesky(-cupy.eye(2))


def test_launches_that_a_gpu_would_refuse_or_misread(gpu):
    x, y, two = cupy.arange(128, dtype="f4"), cupy.empty(64, "f4"), np.float32(2)

    def launch(args=(x, y, two), grid=(1,), threads=64, shared=256, code=REVERSE):
        cupy.RawKernel(code, "reverse")(grid, (threads,), args, shared_mem=shared)
        return y.get()

    assert launch().tolist() == list(range(126, -1, -2))
    assert np.isnan(launch(code=REVERSE.replace("__syncthreads", "__syncwarp"))).any()
    for message, mistake in {
        "misread a Python": {"args": (x, y, 2.0)},
        "misread a float64": {"args": (x.astype(float), y, two)},
        "Unsupported type": {"args": (x.get(), y, two)},
        "not contiguous": {"args": (x[::2], y, two)},
        "misaligned": {"args": (x[1:], y, two)},
        "a grid": {"grid": (1, 70_000)},
        "128 threads": {"threads": 128},
        "65536 bytes": {"shared": 65_536},
        "beyond the block's": {"shared": 128},
        "different barriers": {"code": REVERSE.replace("__sync", "if (threadIdx.x) __sync")},
    }.items():
        with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
            launch(**mistake)
