"""The solvers with their arrays on a card: a stand-in always, and a real one if there is one."""

import subprocess
import sys

import numpy as np
import pytest
from gpu import standin
from solvers.problems import METHODS, exponential, lazy, residual

import gramtree as gt
from gramtree.cli.app import run
from gramtree.runtime import devices


def has_card():
    try:
        devices.require_gpu()
    except (ImportError, OSError):
        return False
    return True


def pretend(monkeypatch, free_bytes=10**10):
    standin.install(monkeypatch, free_bytes)


@pytest.fixture(params=["stand-in", "real"])
def card(request, monkeypatch):
    if request.param == "stand-in":
        pretend(monkeypatch)
    elif not has_card():
        pytest.skip("needs an NVIDIA card")


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("method", METHODS)
def test_every_method_meets_tol(card, method, dtype, rng):
    K, B, shift = exponential(1100).astype(dtype), rng.random((1100, 3)), rng.random(1100) / 100
    s = gt.solve(lazy(K), B, shift, method=method, device="cuda")
    assert type(s.x) is np.ndarray
    assert residual(K, s.x, B, shift) <= 1e-6


def test_a_factor_on_the_card_serves_the_host(card, rng):
    K, b = exponential(300), rng.random(300)
    factor = gt.Solver(K, device="cuda").direct()
    assert factor.logdet() == pytest.approx(np.linalg.slogdet(K)[1])
    np.testing.assert_allclose(K @ factor.solve(b), b)


def test_an_indefinite_matrix_is_refused(card):
    with pytest.raises(gt.NotPositiveDefiniteError):
        gt.solve(2 - np.eye(50), np.arange(50), device="cuda")


def test_tiles_and_vectors_stay_on_the_card_while_iterating(monkeypatch, rng):
    pretend(monkeypatch)
    solver = gt.Solver(exponential(2100), method="multilevel", device="cuda")
    solver.solve(B := rng.random((2100, 4)))
    standin.gpu.down = 0
    assert solver.solve(B).iterations > 10
    assert standin.gpu.down < 3 * B.nbytes


def test_tiles_that_outgrow_the_card_spill_and_are_evaluated_once(monkeypatch, rng):
    pretend(monkeypatch, free_bytes=40_000_000)
    K, b = exponential(2100), rng.random(2100)
    s = gt.solve(lazy(K), b, method="multilevel", device="cuda")
    assert residual(K, s.x, b) <= 1e-6
    assert s.entries < 0.8 * K.size
    assert standin.gpu.up > s.iterations * K.nbytes / 8


def test_without_a_card_nothing_falls_back(tmp_path, capsys):
    if has_card():
        pytest.skip("there is a card")
    X = np.eye(3)
    for attempt in (
        lambda: gt.solve(X, X, device="cuda"),
        lambda: gt.ReLU().cuda(),
        lambda: gt.GPRegressor(device="cuda").fit(X, X),
    ):
        with pytest.raises((OSError, ImportError), match="device='cuda'"):
            attempt()
    np.save(tmp_path / "A.npy", X)
    assert run(["solve", str(tmp_path / "A.npy"), "--device", "cuda"]) == 1
    assert "device='cuda'" in capsys.readouterr().err
    with pytest.raises(ValueError, match="'cpu' or 'cuda'"):
        gt.solve(X, X, device="gpu")


def test_the_processor_path_loads_no_optional_library():
    code = "import sys, gramtree as gt; gt.solve([[1.0]], [1.0]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"cupy", "numba.cuda", "distributed", "torch"} & set(loaded)
