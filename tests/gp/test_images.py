import numpy as np
import pytest
from scipy.linalg import fractional_matrix_power

import gramtree as gt
from gramtree.gp.images import Whitening, channels_first

NET = gt.Sequential(gt.Conv2d(3, var_weight=2.0), gt.ReLU(), gt.Dense())


@pytest.mark.parametrize("n", [10, 300])
def test_whitening_follows_its_formula(rng, n):
    X, Z = (rng.random((count, 2, 4, 5)).cumsum(axis=3) for count in (n, 6))
    flat = X.reshape(n, 40)
    C = np.cov(flat.T, bias=True)
    W = fractional_matrix_power(C + 0.1 * C.trace() / 40 * np.eye(40), -0.5).real
    W /= np.sqrt(np.mean(((flat - flat.mean(axis=0)) @ W) ** 2))
    expected = (Z.reshape(6, 40) - flat.mean(axis=0)) @ W
    np.testing.assert_allclose(Whitening.fit(X, 0.1)(Z), expected.reshape(Z.shape), atol=1e-9)


def test_options_equal_preparing_the_images_by_hand(rng):
    X, y, Z = rng.random((40, 2, 4, 5)), rng.integers(0, 3, 40), rng.random((9, 2, 4, 5))
    both = np.concatenate([X, X[..., ::-1]])
    whiten = Whitening.fit(both, 0.1)
    by_hand = (
        gt.GPClassifier(NET, dtype="float64")
        .fit(whiten(both), np.tile(y, 2))
        .decision_function(whiten(Z))
    )
    model = gt.GPClassifier(NET, zca=0.1, flip=True, dtype="float64").fit(X, y)
    np.testing.assert_allclose(model.decision_function(Z), by_hand, atol=1e-9)
    np.testing.assert_allclose(model.decision_function(Z[..., ::-1]), by_hand, atol=1e-6)


@pytest.mark.parametrize(
    ("given", "arranged"),
    [
        ((28, 28), (1, 28, 28)),
        ((32, 30, 3), (3, 32, 30)),
        ((4, 4, 1), (1, 4, 4)),
        ((3, 32, 32), (3, 32, 32)),
        ((3, 100, 1), (3, 100, 1)),
        ((16, 8, 8), (16, 8, 8)),
    ],
)
def test_channels_first(given, arranged):
    assert channels_first(np.zeros((2, *given))).shape[1:] == arranged
