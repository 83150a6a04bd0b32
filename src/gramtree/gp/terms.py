"""The two sums in a Gaussian log likelihood, log det C and yᵀC⁻¹y, and their derivatives.

They are exact for few observations. For many, each observation is conditioned only on its nearest
neighbours among those before it in a random order (Vecchia's approximation). Early ones have
distant neighbours and late ones close neighbours, so every scale counts.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, cho_solve, lapack

from gramtree.errors import NotPositiveDefiniteError
from gramtree.gp.training import Observations
from gramtree.kernels.base import Kernel
from gramtree.kernels.evaluation import DOUBLE
from gramtree.runtime.checks import Array

INDEFINITE = "the kernel's matrix is not positive semi-definite"


class Noise(NamedTuple):
    """The targets in `columns` have C = K + (shift + share × their given noise)·I."""

    columns: Array
    shift: float
    share: float


class Slopes(NamedTuple):
    """The derivatives of Σ (log det C + precision·yᵀC⁻¹y) over the targets.

    Attributes:
        kernel: by the logarithms of the kernel's parameters.
        noises: (groups, 2), by each `Noise`'s shift and share.
    """

    kernel: Array
    noises: Array


class Sums(NamedTuple):
    """log det C and yᵀC⁻¹y for each target, and `slopes(precisions, whether for the kernel)`."""

    logdets: Array
    fits: Array
    slopes: Callable[[Array, bool], Slopes]


class Terms(ABC):
    """The terms of a likelihood. A kernel's entries are kept until another kernel comes.

    Attributes:
        count: the number of observations that the sums amount to.
    """

    def __init__(self, data: Observations, count: float) -> None:
        self.X, self.Y, self.count = np.ascontiguousarray(data.X), data.Y, count
        self.given = np.zeros(len(data.X)) if data.noise is None else data.noise
        self._kernel: Kernel | None = None

    def sums(self, kernel: Kernel, noises: Sequence[Noise]) -> Sums:
        """Raises NotPositiveDefiniteError if a covariance is not."""
        if kernel is not self._kernel:
            self._kernel = None
            self._evaluate(kernel)
            self._kernel = kernel
        return self._sums(kernel, noises)

    @abstractmethod
    def _evaluate(self, kernel: Kernel) -> None: ...

    @abstractmethod
    def _sums(self, kernel: Kernel, noises: Sequence[Noise]) -> Sums: ...


class ExactTerms(Terms):
    """From a Cholesky factor of the whole covariance."""

    def __init__(self, data: Observations) -> None:
        super().__init__(data, len(data.X))

    def _evaluate(self, kernel: Kernel) -> None:
        self._matrix = kernel.block(self.X, None, DOUBLE)

    def _sums(self, kernel: Kernel, noises: Sequence[Noise]) -> Sums:
        n, logdets, weights = len(self.X), np.empty(self.Y.shape[1]), np.empty_like(self.Y)
        factors = [self._factor(noise) for noise in noises]
        for (columns, *_), L in zip(noises, factors, strict=True):
            logdets[columns] = 2 * np.log(L.diagonal()).sum()
            weights[:, columns] = cho_solve((L, True), self.Y[:, columns], check_finite=False)

        def slopes(precisions: Array, of_kernel: bool) -> Slopes:
            """The derivative by C is Σ (C⁻¹ − precision·w·wᵀ). It overwrites the factors."""
            by_noises, lower = [], None
            for (columns, *_), L in zip(noises, factors, strict=True):
                inverse = lapack.dpotri(L, lower=True, overwrite_c=True)[0]
                w = weights[:, columns] * np.sqrt(precisions[columns])
                part = blas.dsyrk(-1.0, w, len(columns), inverse, lower=True, overwrite_c=True)
                by_noises.append([part.trace(), part.diagonal() @ self.given])
                lower = part if lower is None else np.add(lower, part, out=lower)
            if not of_kernel or lower is None:
                return Slopes(np.zeros(0), np.array(by_noises))
            whole = np.add(lower, lower.T, order="C")
            whole.flat[:: n + 1] /= 2
            by_kernel = kernel.gradient(self.X, np.arange(n)[None], whole[None])
            return Slopes(by_kernel, np.array(by_noises))

        return Sums(logdets, np.einsum("ij,ij->j", self.Y, weights), slopes)

    def _factor(self, noise: Noise) -> Array:
        covariance = self._matrix.copy()
        covariance.flat[:: len(self.X) + 1] += noise.shift + noise.share * self.given
        L, info = lapack.dpotrf(covariance.T, lower=True, overwrite_a=True)
        if info:
            raise NotPositiveDefiniteError(INDEFINITE)
        return L
