"""The CUDA kernels without a card: run in Numba's simulator, and compiled for an H100."""

import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import gramtree as gt

pytest.importorskip("numba_cuda")


def test_values_in_the_simulator():
    command = [sys.executable, "-m", "pytest", "-n0", Path(__file__).with_name("values.py")]
    variables = os.environ | {"NUMBA_ENABLE_CUDASIM": "1"}
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@pytest.fixture
def for_sm_90(monkeypatch):
    """Compiles a kernel to machine code, and returns its PTX."""
    from numba import cuda

    # Numba asks the driver for this even when it is told the target.
    device = SimpleNamespace(compute_capability=(9, 0))
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: device)

    def build(kernel, *types):
        from cuda.core import Program, ProgramOptions

        ptx, _ = cuda.compile_ptx(kernel.py_func, types, cc=(9, 0))
        assert Program(ptx, "ptx", ProgramOptions(arch="sm_90")).compile("cubin").code
        return ptx

    return build


@pytest.mark.parametrize(
    ("name", "shape", "dtype", "tangent", "own"),
    [
        ("convnet-gp", (1, 28, 28), "float32", False, False),
        ("n1", (3, 14, 14), "float64", True, True),
        ("myrtle5", (3, 32, 32), "float32", True, False),
    ],
)
def test_networks_compile(for_sm_90, name, shape, dtype, tangent, own):
    import numba

    from gramtree.kernels.cuda.program import Code

    real, whole = getattr(numba, dtype)[::1], numba.int64
    kernel = Code(gt.architecture(name).plan(shape), np.dtype(dtype), tangent, own).kernel
    arrays = whole[:, ::1], *[real] * 7, numba.float64[::1], real
    ptx = for_sm_90(kernel, *arrays, whole, whole, whole, numba.boolean)
    assert ".target sm_90" in ptx
    assert ".shared" in ptx
    assert name != "convnet-gp" or ".f64" not in ptx  # no constant has widened the arithmetic


@pytest.mark.parametrize("shape", [(784,), (1, 1, 2), (1, 2, 2), (3, 32, 32), (1, 200, 300)])
def test_blocks_are_within_cudas_limits(shape):
    from gramtree.kernels.cuda.program import Code

    plan = gt.Sequential(gt.ReLU(), gt.Dense()).plan(shape)
    threads = Code(plan, np.dtype(np.float64), tangent=True, own=False)._threads
    assert np.prod(threads) <= 1024
    assert threads[2] <= 64


def test_a_new_axis_does_not_reach_the_card_as_a_stride_of_0(monkeypatch):
    from gramtree.kernels.cuda import writer

    monkeypatch.setattr(writer.cuda, "to_device", lambda array: array)
    images = np.ones((2, 3, 3))[:, None].transpose(0, 2, 3, 1)
    assert all(writer.upload(images, images.dtype).strides)


def test_stationary_kernels_compile(for_sm_90):
    import numba

    from gramtree.kernels.cuda.pairwise import Pairwise

    real, whole = numba.float32, numba.int64
    kernel = Pairwise(gt.Matern().fused(1).formula, np.dtype(np.float32)).kernel
    arrays = real[:, ::1], real[:, ::1], real[::1], real[::1]
    assert "sqrt.rn.f32" in for_sm_90(kernel, *arrays, whole, whole, whole, numba.boolean)
