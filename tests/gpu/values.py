"""The CUDA kernels' values. Numba chooses its simulator at import, so these need a process of
their own: `test_kernels` starts it. On a card, run this file with pytest.
"""

import os
import sys

import numpy as np
import pytest
from gpu import standin
from kernels import plain
from kernels.test_values import REFERENCES, network_of

import gramtree as gt
from gramtree.kernels import network
from gramtree.kernels.cuda import pairwise, program, routines, writer

SIMULATED = os.environ.get("NUMBA_ENABLE_CUDASIM") == "1"
# Numba's simulator does the arithmetic of both sides of a choice, and NumPy remarks on it.
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def use_threads(monkeypatch, team, threads):
    """The simulator starts a Python thread for each of the card's, so it gets small blocks."""
    if SIMULATED:
        standin.install(monkeypatch)
        sys.setswitchinterval(1e-4 if team != (1, 1) else 0.05)
        monkeypatch.setattr(routines, "TEAM", team)
        monkeypatch.setattr(routines, "THREADS", threads)
        monkeypatch.setattr(pairwise, "THREADS", threads)
        monkeypatch.setattr(writer, "LEAST_BLOCKS", 1)
        monkeypatch.setattr(program, "_MOST_BLOCKS", 2)
        network._compile.cache_clear()


@pytest.mark.parametrize(("dtype", "tol"), [(np.float64, 1e-9), (np.float32, 1e-5)])
@pytest.mark.parametrize("file", REFERENCES, ids=lambda file: file.stem)
def test_reference_values(file, dtype, tol, monkeypatch):
    if SIMULATED and file.stem == "myrtle5":
        pytest.skip("takes the simulator too long; see test_myrtle5_on_small_images")
    use_threads(monkeypatch, (1, 1), 1)
    reference, few = np.load(file), slice(1 if SIMULATED else None)
    X, Z = reference["X"][few].astype(dtype), reference["Z"][few].astype(dtype)
    for name, kernel in ("nngp", network_of(reference)), ("ntk", gt.NTK(network_of(reference))):
        if f"{name}_xz" in reference:
            values = kernel.cuda()(X, Z)
            assert values.dtype == dtype
            np.testing.assert_allclose(values, reference[f"{name}_xz"][few, few], rtol=tol)


def test_myrtle5_on_small_images(monkeypatch, rng):
    use_threads(monkeypatch, (1, 1), 1)
    X, net = rng.standard_normal((2, 3, 8, 8)), gt.architecture("myrtle5")
    expected = plain.kernels(net, X[:1], X[1:])[1]
    np.testing.assert_allclose(gt.NTK(net).cuda()(X[:1], X[1:]), expected, rtol=1e-9)


BRANCHES = gt.Sum([gt.Conv2d(3, stride=2), gt.Conv2d(3, padding=0), gt.AvgPool(2)])
NETWORKS = {
    "residual": gt.Sequential(gt.Conv2d(2), gt.resnet_block(2, True), gt.Erf(), gt.Dense(1, 0.1)),
    "pooled": gt.Sequential(gt.Conv2d(2), gt.ReLU(), BRANCHES, gt.GELU(), gt.GlobalAvgPool()),
    "dense": gt.Sequential(gt.Dense(2), gt.LeakyReLU(0.1), gt.Dense()),
}


@pytest.mark.parametrize("shared_bytes", [48 * 1024, 0], ids=["shared", "global"])
@pytest.mark.parametrize("name", NETWORKS)
def test_teams_of_threads(name, shared_bytes, monkeypatch, rng):
    use_threads(monkeypatch, (2, 2), 8)
    monkeypatch.setattr(routines, "SHARED_BYTES", shared_bytes)
    network._compile.cache_clear()
    X = rng.standard_normal((3, 2, 4, 4))
    expected = plain.kernels(NETWORKS[name], X, X)[1]
    np.testing.assert_allclose(gt.NTK(NETWORKS[name]).cuda()(X), expected, rtol=1e-7)


def test_panels_and_launches_do_not_change_entries(monkeypatch, rng):
    use_threads(monkeypatch, (1, 1), 2)
    monkeypatch.setattr(program, "_PANEL", 3)
    monkeypatch.setattr(program, "_LAUNCH_COST", 1)
    network._compile.cache_clear()
    X, net = rng.random((5, 1, 3, 4)), NETWORKS["residual"]
    np.testing.assert_allclose(net.cuda()(X), net(X), rtol=1e-12)
    np.testing.assert_allclose(net.cuda()(X[:4], X), net(X[:4], X), rtol=1e-12)
    np.testing.assert_allclose(net.cuda()(X, diag=True), net(X, diag=True), rtol=1e-12)


@pytest.mark.parametrize(("dtype", "tol"), [(np.float64, 1e-12), (np.float32, 1e-5)])
@pytest.mark.parametrize("kernel", [gt.Gaussian(3.0), gt.Matern(np.arange(1, 71), 2.5)], ids=type)
def test_stationary_kernels(kernel, dtype, tol, monkeypatch, rng):
    use_threads(monkeypatch, (1, 1), 4)
    X = rng.random((5, 70)).astype(dtype)
    X[4] += 1e4
    np.testing.assert_allclose(kernel.cuda()(X[:3], X), kernel(X[:3], X), rtol=tol)


def test_a_model_fitted_on_a_card_loads_without_one(monkeypatch, tmp_path, rng):
    use_threads(monkeypatch, (1, 1), 1)
    if SIMULATED:
        standin.install(monkeypatch)
    X, y, net = rng.random((12, 5)), rng.random(12), NETWORKS["dense"]
    model = gt.GPRegressor(net.cuda(), 0.1).fit(X, y)
    gt.save(model, tmp_path / "model")
    loaded = gt.load(tmp_path / "model")
    assert (loaded.kernel, loaded.device) == (net, "cpu")
    expected = gt.GPRegressor(net, 0.1).fit(X, y).predict(X[:3], return_std=True)
    for each in model, loaded:
        np.testing.assert_allclose(each.predict(X[:3], return_std=True), expected, rtol=1e-8)


@pytest.mark.skipif(SIMULATED, reason="needs a card")
def test_arrays_on_the_card_come_back_there(rng):
    import cupy
    import torch

    X, net = rng.random((5, 1, 3, 4)), NETWORKS["residual"]
    np.testing.assert_allclose(net(cupy.asarray(X)).get(), net(X), rtol=1e-12)
    assert net(torch.from_numpy(X).cuda()).is_cuda
