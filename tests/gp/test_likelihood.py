"""The likelihood's terms against dense algebra, and its gradient against differences."""

import numpy as np
import pytest
from scipy.stats import multivariate_normal

import gramtree as gt
from gramtree.gp import learning
from gramtree.gp.learning import Evidence
from gramtree.gp.objective import Given
from gramtree.gp.training import Observations

KERNEL = gt.Matern([0.3, 0.6]) + 0.5 * gt.Linear() * gt.RationalQuadratic(2.0)


def observations(rng, n, noisy=False):
    noise = rng.uniform(0.01, 0.1, n) if noisy else None
    X, Y = rng.random((n, 2)), rng.standard_normal((n, 3)) * [1, 2, 3]
    return Observations(X, Y, noise, np.arange(n), np.arange(n))


def test_with_all_earlier_neighbours_the_likelihood_is_exact(rng):
    data = observations(rng, 30, noisy=True)
    evidence = Evidence(data, Given(amplitude=2.0), 0)
    normal = multivariate_normal(cov=2 * KERNEL(data.X) + np.diag(data.noise))
    expected = -normal.logpdf(data.Y.T) - 15 * np.log(2 * np.pi * np.mean(data.Y**2))
    for objective in evidence.exact(), *evidence.by_neighbours(KERNEL, 30):
        np.testing.assert_allclose(objective.losses(KERNEL, np.zeros(3)), expected, rtol=1e-7)


@pytest.mark.parametrize("terms", [None, 70])
@pytest.mark.parametrize(
    ("noisy", "given", "groups"),
    [
        (False, Given(), [0, 1, 0]),
        (False, Given(amplitude=2.0), [1, 1, 0]),
        (False, Given(labels=True), [0, 0, 0]),
        (True, Given(), [0, 0, 0]),
    ],
)
def test_gradients_match_differences(rng, terms, noisy, given, groups):
    evidence, groups = Evidence(observations(rng, 120, noisy), given, 0), np.array(groups)
    objective = evidence.by_neighbours(KERNEL, terms)[0] if terms else evidence.exact()
    count = groups.max() + 1
    point = np.append([-2.0, -1.0][:count], np.log(KERNEL.parameters()))

    def loss(point):
        return objective.losses(KERNEL.with_parameters(np.exp(point[count:])), point[groups]).sum()

    expected = [(loss(point + h) - loss(point - h)) / 2e-5 for h in 1e-5 * np.eye(len(point))]
    found = np.concatenate(objective._evaluate(KERNEL, point[groups], groups)[1](True))
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


def test_neighbours_find_the_parameters_that_drew_the_data(rng, monkeypatch):
    monkeypatch.setattr(learning, "EXACT_UP_TO", 100)
    X = rng.random((1200, 2))
    covariance = 4 * gt.Matern([0.05, 0.15])(X) + 0.04 * np.eye(1200)
    y = np.linalg.cholesky(covariance) @ rng.standard_normal(1200)
    model = gt.GPRegressor(gt.Matern([1.0, 1.0]), optimize=True).fit(X, y)
    found = [*model.kernel_.lengthscale, model.amplitude_, model.noise_]
    np.testing.assert_allclose(found, [0.05, 0.15, 4, 0.04], rtol=0.3)


def test_a_period_does_not_stall_the_climb(rng):
    t = np.arange(0, 40, 1 / 5)[:, None]
    truth = 30 * gt.Gaussian(20) + gt.Gaussian(100) * gt.Periodic(1, 2) + 0.1 * gt.Gaussian(0.7)
    y = rng.multivariate_normal(np.zeros(200), truth(t) + 0.001 * np.eye(200))
    start = truth.replace(k1__k2__k1__lengthscale=30, k1__k1__k1=100, k2__k2__lengthscale=1)
    learned = gt.GPRegressor(start, mean=0, optimize=True).fit(t, y)
    true = gt.GPRegressor(truth, 0.001).fit(t, y)
    assert learned.log_marginal_likelihood() > true.log_marginal_likelihood()
