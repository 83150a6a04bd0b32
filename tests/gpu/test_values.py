"""The generated CUDA code against other libraries' values, and against the CPU's."""

import numpy as np
import pytest
from gpu import standin
from gpu.hardware import has_gpu, skip_comparison
from gpu.networks import random_network
from kernels import plain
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


SEEDS = [*range(6), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(6, 60))]


@pytest.mark.parametrize("seed", SEEDS)
def test_random_networks(seed, form):
    rng, pools = np.random.default_rng(seed), seed % 2
    shape = rng.integers(1, 5), *rng.integers(2, 13 if pools else 35, 2)
    network = random_network(rng, shape, pools)
    kernel = gt.NTK(network) if rng.random() < 0.5 else network
    X, Z = rng.standard_normal((2, 2, *shape))
    assert_matches_the_cpu(kernel, X, Z, np.float64 if rng.random() < 0.5 else np.float32)


def layers(count, size=3, **options):
    return [gt.Conv2d(size, var_weight=2.0, var_bias=0.1, **options), gt.ReLU()] * count


SIGNAL = gt.Conv1d(9), gt.ReLU(), gt.Conv1d(70, 3), gt.GELU()
SHAPES = {
    "two warps a plane": ((2, 40, 64), [*layers(2), *layers(1, stride=2), gt.Dense()]),
    "two warps, pooled": ((1, 6, 34), [*layers(1), gt.AvgPool(2), *layers(1), gt.GlobalAvgPool()]),
    "beyond shared memory": ((1, 150, 130), [*layers(2), gt.Dense()]),
    "a long signal": ((2, 16_000), [*SIGNAL, gt.AvgPool(4), gt.ReLU(), gt.Dense()]),
    "a pooled signal": ((1, 90), [*SIGNAL, gt.AvgPool(2), gt.ReLU(), gt.GlobalAvgPool()]),
    "unpadded": (
        (1, 13, 11),
        [*layers(2, padding=0), gt.AvgPool(3), *layers(1), gt.GlobalAvgPool()],
    ),
    "deep, pooled": ((1, 6, 6), [*layers(6), gt.AvgPool(2), *layers(3), gt.GlobalAvgPool()]),
    "deep": ((5, 4, 4), [*layers(150), gt.Dense()]),
    "a pixel that grows": ((7, 1, 1), [*layers(1, 2, padding=2), gt.GlobalAvgPool()]),
}


@pytest.mark.parametrize("name", SHAPES)
def test_shapes_at_the_limits_of_each_form(name, rng):
    shape, parts = SHAPES[name]
    X, Z = rng.standard_normal((2, 1, *shape))
    assert_matches_the_cpu(gt.NTK(gt.Sequential(*parts)), X, Z, np.float64)


def test_a_network_without_weights_has_no_tangent(form, rng):
    assert not gt.NTK(gt.GlobalAvgPool()).cuda()(rng.random((2, 1, 2, 2))).any()


def test_a_gpu_with_little_shared_memory(monkeypatch, rng):
    standin.install(monkeypatch, capability=75)
    X, Z = rng.random((2, 3, 1, 28, 28))
    assert_matches_the_cpu(gt.architecture("n5"), X, Z, np.float32)


@pytest.mark.parametrize("first", [gt.Dense(2), gt.Conv2d(3)], ids=["dense", "convolution"])
def test_tangent_of_nearly_equal_inputs(first, rng):
    network = gt.Sequential(*[first, gt.ReLU()] * 3, gt.Dense())
    distances = np.array([0, 0, *np.logspace(-9, 0, 19)]).reshape(-1, 1, 1, 1)
    X = 3 * rng.standard_normal((2, 3, 3)) + distances * rng.standard_normal((21, 2, 3, 3))
    for dtype, tol in (np.float64, 1e-7), (np.float32, 1e-5):
        X = X.astype(dtype)
        expected, kernel = plain.kernels(network, X, X)[1], gt.NTK(network).cuda()
        np.testing.assert_allclose(kernel(X), expected, rtol=tol)
        np.testing.assert_allclose(kernel(X[:5], X), expected[:5], rtol=tol)
        np.testing.assert_allclose(kernel(X[1:], X[:-1], diag=True), expected.diagonal(-1), tol)


def test_few_nearly_equal_pairs_among_many_are_found(rng):
    X = rng.standard_normal((70, 40)).astype(np.float32)
    kernel, Z = gt.NTK(gt.Sequential(*[gt.Dense(2), gt.ReLU()] * 3, gt.Dense())), X[::-1] * 1.0001
    expected = kernel(X.astype(float), Z.astype(float))
    np.testing.assert_allclose(kernel.cuda()(X, Z), expected, rtol=1e-5)


def test_tangent_of_images_with_equal_backgrounds(rng):
    """There a covariance equals both variances, and must do so to the bit."""
    X = np.pad(rng.standard_normal((4, 1, 3, 3)), [(0, 0), (0, 0), (0, 6), (0, 6)]) * 9
    assert_matches_the_cpu(gt.NTK(gt.Sequential(*layers(3), gt.Dense())), X[:2], X[2:], np.float32)


def test_the_whole_range_of_float32(rng):
    network, X = gt.Sequential(*[gt.Conv2d(3), gt.ReLU()] * 2, gt.Dense()), rng.random((3, 1, 4, 4))
    X[0], X[1, 0, :, :3] = 0, 1e-24  # a blank image, and pixels whose squares underflow
    for scale in 1e-17, 1e-11, 1e16, 1e19:
        assert_matches_the_cpu(network, scale * X[:2], scale * X[2:], np.float32)
    with pytest.raises(OverflowError, match="pass float64"):
        network.cuda()(1e25 * X.astype(np.float32))


def test_saturated_inputs_get_float64(rng):
    X = rng.standard_normal((6, 4)) * np.array([1, 300, 1, 500, 400, 1])[:, None]
    kernel = gt.NTK(gt.Sequential(gt.Dense(), gt.Erf(), gt.Dense()))
    assert_matches_the_cpu(kernel, X[:4], X[4:], np.float32)
