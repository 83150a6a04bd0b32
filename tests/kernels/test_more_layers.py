"""Long lines, windows that differ by axis, and the less common activations."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kernels import plain
from kernels.test_gradients import FIRST, assert_matches_differences
from kernels.test_values import ANY_LAYER, POOLS, assert_matches_plain, fitting

import gramtree as gt
from gramtree.kernels.lowering import sweep
from gramtree.kernels.spec import from_spec, to_spec


@settings(max_examples=3)
@given(st.lists(ANY_LAYER | POOLS, min_size=2, max_size=4), st.booleans())
def test_loops_give_the_values_and_gradients_of_unrolled_lines(parts, tangent):
    layers = FIRST, *fitting(parts, (3, 6)), gt.GlobalAvgPool(), gt.Sequential()
    network = gt.Sequential(*layers)  # equal to no other test's, so that it is compiled here
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sweep, "LONGEST_UNROLLED", 0)
        assert_matches_plain(network, (2, 3, 6), tangent)
        X, Z = np.random.default_rng(0).standard_normal((2, 3, 2, 3, 6))
        assert_matches_differences(gt.NTK(network) if tangent else network, X, Z)


@pytest.mark.parametrize(("size", "stride", "dilation"), [(900, 1, 3), (401, 2, 1), (7, 5, 700)])
def test_long_windows_on_long_signals(size, stride, dilation, rng):
    X = rng.standard_normal((2, 2, 5000))
    products = np.pad(np.einsum("acp,bcp->abp", X, X) / 2, [(0, 0), (0, 0), (50, 50)])
    windows = np.lib.stride_tricks.sliding_window_view(products, dilation * (size - 1) + 1, axis=2)
    k = windows[:, :, ::stride, ::dilation].mean(3)
    expected = plain.rectify(gt.ReLU(), k[:1, :1], k[1:, 1:], k[:1, 1:])[0].mean()
    network = gt.Sequential(gt.Conv1d(size, stride, 50, dilation), gt.ReLU(), gt.Dense())
    assert network(X)[0, 1] == pytest.approx(expected, rel=1e-12)
    assert_matches_differences(network, X[:1], X[1:])


def test_float32_sums_of_long_signals_keep_their_digits(rng):
    X = (0.3 + 0.01 * rng.random((2, 1, 40_000))).astype(np.float32)
    network = gt.Sequential(gt.Conv1d(3), gt.ReLU(), gt.AvgPool(4), gt.Dense())
    np.testing.assert_allclose(network(X), network(X.astype(float)), rtol=1e-5)


@pytest.mark.slow
def test_a_long_signal_can_be_pooled_whole(rng):
    X = 1 + rng.random((2, 1, 16_000), np.float32)
    means = X.mean(2, dtype=float)  # a ReLU changes nothing for one positive channel
    network = gt.Sequential(gt.Conv1d(1, var_weight=2), gt.ReLU(), gt.GlobalAvgPool())
    np.testing.assert_allclose(network(X), means @ means.T, rtol=1e-5)


def test_swapping_the_axes_of_inputs_and_layers_changes_nothing(rng):
    def network(order):
        conv = gt.Conv2d((2, 3)[order], (1, 2)[order], (2, 1)[order], (3, 1)[order], 1, 0.1)
        return gt.Sequential(conv, gt.ReLU(), gt.AvgPool((3, 2)[order], (1, 3)[order]), gt.Dense())

    X = rng.standard_normal((3, 2, 4, 11))
    np.testing.assert_allclose(network(slice(None))(X), network(slice(None, None, -1))(X.mT), 1e-13)


@pytest.mark.parametrize("scale", [1e-3, 1, 30])
@pytest.mark.parametrize("layer", [gt.Sin(), gt.Sin(0.3), gt.ExpNormalized(), gt.Exp()], ids=str)
def test_float32_keeps_five_digits(layer, scale, rng):
    scale = min(scale, 2) if layer == gt.Exp() else scale
    X = (scale + min(scale, 1) * rng.random((20, 6))).astype(np.float32)
    network = gt.Sequential(gt.Dense(), layer)
    np.testing.assert_allclose(network(X), network(X.astype(float)), rtol=1e-5, atol=1e-37)


def test_an_exponential_that_overflows_is_refused():
    with pytest.raises(OverflowError, match="exceed float64"):
        gt.Exp()(np.full((2, 3), 30.0))


@pytest.mark.parametrize("name", ["shankar5", "shankar5-exp"])
def test_shankars_kernels_follow_their_paper(name, rng):
    def embed(k):
        norms = np.sqrt(np.einsum("aapqpq->apq", k))
        both = norms[:, None, :, :, None, None] * norms[None, :, None, None]
        angle = np.arccos(np.clip(k / both, -1, 1))
        arc = (np.sin(angle) + (np.pi - angle) * np.cos(angle)) / np.pi
        return both * (np.exp(np.cos(angle) - 1) if "exp" in name else arc)

    X = rng.standard_normal((3, 3, 4, 4))
    k = np.einsum("acpq,bcrs->abpqrs", X, X)
    for pool in (gt.AvgPool(1), gt.AvgPool(2), gt.AvgPool(2), gt.GlobalAvgPool()):
        k = plain.pool(pool, embed(plain.convolve(gt.Conv2d(3), k)))
    norms = np.sqrt(k[..., 0, 0, 0, 0].diagonal())
    expected = embed(k / np.outer(norms, norms).reshape(k.shape))
    np.testing.assert_allclose(gt.architecture(name)(X), expected.reshape(3, 3), rtol=1e-12)
    assert_matches_differences(gt.architecture(name), X, None)


def test_new_layers_are_stored_and_old_ones_look_as_they_did():
    layers = gt.Standard(gt.Conv1d(3, padding="xla-same"), 4), gt.Sin(1), gt.Scale(2), gt.Exp()
    network = gt.Sequential(*layers, gt.Conv2d((3, 5), [1, 2]), gt.AvgPool((1, 2)))
    assert from_spec(to_spec(network)) == network
    assert repr(gt.Conv2d((3, 3), (2, 2), "valid")) == "Conv2d(3, stride=2, padding=0)"
