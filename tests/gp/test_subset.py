"""approximate=True."""

import numpy as np
import pytest
from sklearn.metrics import log_loss

import gramtree as gt
from gramtree.gp import subset

KERNEL = gt.Matern(3.0)


def sectors(n, classes, seed):
    """Most points lie far from any boundary between classes."""
    X = np.random.default_rng(seed).standard_normal((n, 6))
    return X, X[:, :classes].argmax(axis=1)


@pytest.mark.parametrize("classes", [2, 4])
def test_few_entries_classify_as_well_as_all(classes):
    (X, y), (Z, truth) = sectors(7000, classes, 0), sectors(2000, classes, 1)
    model, exact = (gt.GPClassifier(KERNEL, approximate=a).fit(X, y) for a in (True, False))
    assert len(model.support_) < 0.65 * len(X)
    assert model.entries_ < 0.5 * len(X) ** 2 / 2
    assert np.mean(model.predict(Z) == truth) > exact.score(Z, truth) - 0.01
    assert log_loss(truth, model.predict_proba(Z)) < 1.3 * log_loss(truth, exact.predict_proba(Z))
    same = gt.GPClassifier(KERNEL, model.noise_).fit(X[model.support_], y[model.support_])
    np.testing.assert_allclose(model.decision_function(Z), same.decision_function(Z), atol=1e-3)


def test_the_order_puts_the_boundary_first(rng):
    X, y = sectors(4000, 2, 0)
    Y, shift = 2.0 * y[:, None] - 1, np.full(4000, 1e-8)
    order = subset.hardest_first(gt.Solver(gt.KernelMatrix(KERNEL, X), shift), Y, False, rng)
    distances = np.abs(X[order, 0] - X[order, 1])
    assert distances[200:1000].mean() < 0.2 * distances[2000:].mean()


def test_labels_without_a_pattern_keep_every_input(rng):
    X, y = rng.standard_normal((4200, 6)), rng.integers(3, size=4200)
    assert len(gt.GPClassifier(KERNEL, approximate=True).fit(X, y).support_) == len(X)


def test_entries_are_counted_and_a_store_keeps_the_subsets(tmp_path, monkeypatch):
    counted = []

    def counting(method):
        def count(self, X, Z, *rest):
            counted.append(len(X) * (len(X) + 1) // 2 if Z is None else len(X) * len(Z))
            return method(self, X, Z, *rest)

        return count

    for name in "block", "product":
        monkeypatch.setattr(gt.Matern, name, counting(getattr(gt.Matern, name)))
    X, y = sectors(5000, 2, 0)
    settings = {"approximate": True, "ridge": 1e-8, "store": tmp_path / "K.h5", "memory": "160MB"}
    first = gt.GPClassifier(KERNEL, **settings).fit(X, y)
    assert first.entries_ == sum(counted) + 2 * len(X)  # and the diagonal, in either order
    with pytest.raises(MemoryError, match="raise memory"):
        gt.GPClassifier(KERNEL, **settings | {"memory": "4MB"}).fit(X, y)
    again = gt.GPClassifier(KERNEL, **settings).fit(X, y)
    assert again.entries_ == first.entries_ - len(first.support_) * (len(first.support_) + 1) // 2
    np.testing.assert_array_equal(first.predict_proba(X[:9]), again.predict_proba(X[:9]))
