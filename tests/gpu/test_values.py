"""The generated CUDA code against other libraries' values, and against the CPU's."""

import numpy as np
import pytest
from gpu.hardware import has_gpu, skip_comparison
from gpu.networks import random_network
from kernels.test_values import REFERENCES, network_of

import gramtree as gt

PRECISIONS = [(np.float64, 1e-9), (np.float32, 1e-5)]


@pytest.fixture(autouse=True)
def _on_the_gpu(cupy, monkeypatch):
    if not has_gpu():
        skip_comparison(monkeypatch)


def assert_matches_the_cpu(kernel, X, Z, dtype):
    """Entries that cancel are only accurate beside k(x, x)."""
    X, Z = X.astype(np.float32), Z.astype(np.float32)
    both = np.concatenate([X, Z]).astype(np.float64)
    expected, tol = kernel(both[: len(X)], both), 1e-5 if dtype == np.float32 else 1e-12
    tol = max(tol, 1e-7 * isinstance(kernel, gt.NTK))
    values = kernel.cuda()(X.astype(dtype), both.astype(dtype))
    assert values.dtype == dtype
    np.testing.assert_allclose(values, expected, rtol=tol, atol=tol * abs(expected).max() / 10)


@pytest.mark.parametrize("file", REFERENCES, ids=lambda file: file.stem)
def test_values_match_cnn_gp_and_neural_tangents(file):
    reference = np.load(file)
    network = network_of(reference)
    few = slice(2 if file.stem == "myrtle5" and not has_gpu() else None)
    for name, kernel in [("nngp", network.cuda()), ("ntk", gt.NTK(network).cuda())]:
        for dtype, tol in PRECISIONS if f"{name}_xx" in reference else ():
            X, Z = reference["X"][few].astype(dtype), reference["Z"][-1:].astype(dtype)
            np.testing.assert_allclose(kernel(X, Z), reference[f"{name}_xz"][few, -1:], rtol=tol)
            np.testing.assert_allclose(kernel(X), reference[f"{name}_xx"][few, few], rtol=tol)


SEEDS = [*range(10), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(10, 200))]


@pytest.mark.parametrize("seed", SEEDS)
def test_random_networks(seed, form):
    rng, pools = np.random.default_rng(seed), seed % 2
    shape = rng.integers(1, 5), *rng.integers(2, 13 if pools else 35, 2)
    network = random_network(rng, shape, pools)
    kernel = gt.NTK(network) if rng.random() < 0.5 else network
    X, Z = rng.standard_normal((2, 2, *shape))
    assert_matches_the_cpu(kernel, X, Z, np.float64 if rng.random() < 0.5 else np.float32)
