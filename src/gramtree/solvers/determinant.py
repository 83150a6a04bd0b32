"""log det A from a sparse factor M and products with A, by stochastic Lanczos quadrature.

With T = M^−½·A·M^−½, log det A = log det M + tr log T. A Vecchia factor has tr T = n exactly, so
tr log T = −tr(T − I − log T). That matrix is positive and of second order in T − I, so few random
vectors give its trace, and their spread gives the error.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from scipy.linalg import eigh_tridiagonal

from gramtree.runtime import progress
from gramtree.runtime.checks import Array

if TYPE_CHECKING:
    from gramtree.hierarchy.factors.vecchia import VecchiaFactor

PROBES, MOST_PROBES = 12, 96
MARGIN = 4  # standard errors
MOST_STEPS = 150
CONVERGED = 1e-6  # the squared residual; the quadrature's error for each row is about as large


def estimated_logdet(
    multiply: Callable[[Array], Array],
    factor: "VecchiaFactor",
    allowed: float,
    rng: np.random.Generator,
) -> float | None:
    """log det A to within `allowed`, or None if the factor is too weak for that."""
    samples = np.empty(0)
    while not factor.raised:
        batch = _quadratures(multiply, factor, rng.standard_normal((factor.n, PROBES)))
        if batch is None:
            break
        samples = np.append(samples, batch)
        needed = (MARGIN * samples.std(ddof=1) / allowed) ** 2
        if needed <= len(samples):
            return factor.logdet() - float(samples.mean())
        if needed > MOST_PROBES:
            break
    return None


def _quadratures(
    multiply: Callable[[Array], Array], factor: "VecchiaFactor", noise: Array
) -> Array | None:
    """ξᵀ·(T − I − log T)·ξ for each column ξ, from the coefficients of conjugate gradients."""
    R = factor.sample(noise)
    P = factor.precondition(R)
    first = sizes = np.einsum("ij,ij->j", R, P)
    steps, ratios = [], []
    with progress.task("Estimating the determinant") as advance:
        while (sizes > CONVERGED * first).any():
            product = multiply(P)
            steps.append(sizes / np.einsum("ij,ij->j", P, product))
            if len(steps) > MOST_STEPS or not (steps[-1] > 0).all():
                return None
            R -= steps[-1] * product
            preconditioned = factor.precondition(R)
            ratios.append(np.einsum("ij,ij->j", R, preconditioned) / sizes)
            P, sizes = preconditioned + ratios[-1] * P, sizes * ratios[-1]
            advance(1)
    values = []
    for step, ratio in zip(np.transpose(steps), np.transpose(ratios), strict=True):
        diagonal = 1 / step + np.append(0, (ratio / step)[:-1])
        nodes, vectors = eigh_tridiagonal(diagonal, (np.sqrt(ratio) / step)[:-1])
        values.append(np.square(vectors[0]) @ (nodes - 1 - np.log(nodes)))
    return first * values
