"""Derivatives of network kernels against differences of their values, and how they are called.

tests/stax/test_peer.py holds them to neural-tangents' as well.
"""

import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kernels.test_values import ANY_LAYER, POOLS, fitting
from threadpoolctl import threadpool_limits

import gramtree as gt
from gramtree.kernels.cpu import program

FIRST = gt.Conv2d(2, var_weight=1.7, var_bias=0.3)
CONVNET = gt.Sequential(FIRST, gt.ReLU(), gt.Conv2d(3, 2, var_weight=2), gt.ReLU(), gt.Dense())
POOLED = gt.Sequential(gt.Conv2d(3), gt.ReLU(), gt.AvgPool(2), gt.Conv2d(2), gt.ReLU(), gt.Dense())
DENSE = gt.Sequential(gt.Dense(2, 0.1), gt.ReLU(), gt.Dense(2, 0.2), gt.Erf(), gt.Dense())
KERNELS = {"convnet": CONVNET, "pooled": POOLED, "dense": DENSE}
KERNELS |= {f"{name} ntk": gt.NTK(network) for name, network in KERNELS.items()}
each_kernel = pytest.mark.parametrize("kernel", KERNELS.values(), ids=KERNELS)


def slope(function, step=1e-5):
    values = [function(k * step) for k in (-2, -1, 1, 2)]
    return np.dot([1, -8, 8, -1], values) / (12 * step)


def assert_matches_differences(kernel, X, Z, diag=False):
    """The derivative along one random direction of all that the kernel depends on."""
    rng = np.random.default_rng(1)
    cotangent = rng.standard_normal(kernel(X, Z, diag=diag).shape)
    points = X, Z, kernel.parameters()
    moves = [None if point is None else rng.standard_normal(point.shape) for point in points]

    def loss(t):
        x, z, values = (p if p is None else p + t * v for p, v in zip(points, moves, strict=True))
        return np.vdot(cotangent, kernel.with_parameters(values)(x, z, diag=diag))

    found = kernel.vjp(X, Z, cotangent, diag=diag)
    terms = [np.vdot(g, v) for g, v in zip(found, moves, strict=True) if v is not None]
    assert sum(terms) == pytest.approx(slope(loss), abs=1e-7 * np.abs(terms).sum())


@settings(max_examples=6)
@given(st.lists(ANY_LAYER | POOLS, min_size=2, max_size=4), st.booleans(), st.booleans())
def test_random_networks(parts, tangent, pooled):
    head = gt.GlobalAvgPool() if pooled else gt.Dense()
    network = gt.Sequential(FIRST, *fitting(parts, (3, 4)), head)
    X, Z = np.random.default_rng(0).standard_normal((2, 3, 2, 3, 4))
    assert_matches_differences(gt.NTK(network) if tangent else network, X, Z)


@each_kernel
def test_every_form_of_call(kernel, rng):
    X, Z = rng.standard_normal((2, 35, 2, 4, 4))
    for x, z, diag in [(X, Z[:9], 0), (X[:1], Z, 0), (X, None, 0), (X, None, 1), (X, Z, 1)]:
        assert_matches_differences(kernel, x, z, diag)


@pytest.mark.parametrize("kernel", [CONVNET, DENSE], ids=["convnet", "dense"])
def test_panels_threads_and_what_is_asked_for_change_nothing(kernel, rng, monkeypatch):
    X, Z = rng.standard_normal((2, 75, 2, 4, 4))
    G = rng.standard_normal((75, 75))
    whole = kernel.vjp(X, Z, G)
    for name in whole._fields:
        part = kernel.vjp(X, Z, G, wrt=name)
        assert [field for field in whole._fields if getattr(part, field) is not None] == [name]
        np.testing.assert_allclose(getattr(part, name), getattr(whole, name), atol=1e-12)
    both = kernel.vjp(X, X.copy(), G)
    monkeypatch.setattr(program, "_PANEL_BYTES", 8000)
    cut = gt.Sequential(kernel)  # is compiled afresh
    with threadpool_limits(3):
        found = *cut.vjp(X, Z, G), cut.vjp(X, None, G).X
    for values, expected in zip(found, [*whole, both.X + both.Z], strict=True):
        np.testing.assert_allclose(values, expected, atol=1e-11)


@each_kernel
def test_duplicates_blank_images_and_float32(kernel, rng):
    X = rng.standard_normal((7, 2, 4, 4)).astype(np.float32)
    X[1], X[2], X[3, :, :3] = X[0], 0, 0
    G = rng.standard_normal((7, 7))
    single, double = kernel.vjp(X, None, G), kernel.vjp(X.astype(float), None, G)
    assert single.X.dtype == np.float32
    assert np.isfinite(double.X).all()
    np.testing.assert_allclose(single.X, double.X, atol=1e-4 * np.abs(double.X).max())
    np.testing.assert_allclose(single.parameters, double.parameters, rtol=1e-4)


def test_float32_derivatives_survive_extreme_intermediate_values(rng):
    X, G = rng.standard_normal((4, 3)).astype(np.float32), rng.standard_normal((4, 4))
    extreme = gt.Sequential(gt.Dense(1e60), gt.ReLU(), gt.Dense(1e-60))
    np.testing.assert_allclose(extreme.vjp(X, None, G).X, gt.ReLU().vjp(X, None, G).X, 1e-4)
    tiny = gt.ReLU().vjp(1e15 * X, None, 1e-50 * G).X
    np.testing.assert_allclose(tiny, 1e-35 * gt.ReLU().vjp(X, None, G).X, 1e-4)


def test_memory_does_not_grow_with_the_pairs(rng):
    def peak(n):
        X, G = rng.standard_normal((n, 2, 4, 4)), np.broadcast_to(1.0, (n, n))
        tracemalloc.start()
        CONVNET.vjp(X, X + 1, G)
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(10)
    assert peak(2000) < 5 * peak(500)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X: DENSE.vjp(X, X[:2], np.ones((2, 3))), r"shape \(3, 2\), not \(2, 3\)"),
        (lambda X: DENSE.vjp(X, None, np.full((3, 3), np.nan)), "cotangent holds NaN"),
        (lambda X: DENSE.vjp(X, None, np.ones((3, 3)), wrt=["x"]), "wrt must name"),
    ],
)
def test_bad_arguments_name_their_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call(np.ones((3, 5)))


def test_no_inputs_give_zeros():
    found = DENSE.vjp(np.ones((0, 5)), np.ones((3, 5)), np.ones((0, 3)))
    assert (found.X.shape, found.Z.shape, found.parameters.shape) == ((0, 5), (3, 5), (4,))
    assert not found.Z.any()


def test_autograd_reaches_inputs_and_variances():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    x, z = (torch.randn(2, 1, 2, 3, dtype=torch.float64, requires_grad=True) for _ in "xz")
    w, b = (torch.tensor(0.5, dtype=torch.float64, requires_grad=True) for _ in "wb")

    def kernels(x, z, w, b):
        net = gt.Sequential(gt.Conv2d(2, 1, "same", 1, w, b), gt.ReLU(), gt.Dense(w * w, 0.5))
        return net(x, z), (2 * gt.NTK(net) + gt.Gaussian(2))(x), net(x, z, diag=True)

    assert torch.autograd.gradcheck(kernels, (x, z, w, b), fast_mode=True)
    twin = x.detach().clone().requires_grad_()
    CONVNET(x, twin).sum().backward()
    assert torch.allclose(x.grad, twin.grad)
    assert CONVNET(x.detach().numpy(), z).requires_grad


def test_a_tensor_variance_may_be_zero_but_must_not_change():
    torch = pytest.importorskip("torch")
    bias = torch.zeros(1, requires_grad=True)
    network = gt.Dense(var_bias=bias)
    network(torch.ones(3, 2)).sum().backward()
    assert bias.grad.tolist() == [9]
    assert pickle.loads(pickle.dumps(network)) == gt.Dense()
    bias.data += 1
    with pytest.raises(ValueError, match="rebuild the network"):
        network(np.ones((3, 2)))
    with pytest.raises(TypeError, match="no gradients"):
        gt.Mixture([gt.ReLU()], bias)
