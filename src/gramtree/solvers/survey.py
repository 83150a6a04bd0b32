"""What a small sample of a matrix says about the whole."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigvalsh, svdvals

from gramtree.matrices.base import Matrix
from gramtree.runtime.checks import Array
from gramtree.runtime.threads import serial_blas

SAMPLE = 640
LOW_RANK = 0.7  # the share of full rank up to which the sample's off-diagonal block counts as low
FINEST = {"float64": 1e-12, "float32": 3e-7}  # below this a compression would fit the rounding
COARSEST = 1e-5


@dataclass(frozen=True)
class Survey:
    """Estimates from one random principal submatrix.

    Attributes:
        diagonal: the mean of K's, which is exact.
        norm: of ‖K‖_F.
        smallest: of K's smallest eigenvalue; a rough guess.
        coupling: the relative singular values of the block between two halves of the sample.
    """

    diagonal: float
    norm: float
    smallest: float
    coupling: Array
    finest: float

    @classmethod
    def of_full_rank(cls, matrix: Matrix) -> "Survey":
        """What to expect of a matrix without any structure. It reads no entry."""
        return cls(1.0, float(matrix.n), 0.0, np.ones(SAMPLE // 2), FINEST[matrix.dtype.name])

    def tolerance(self, shift: float, error: float) -> float:
        """The compression's `tol` at which ‖K̃ − K‖_F is `error` times λ_min(K) + shift."""
        wanted = error * (shift + self.smallest) / self.norm if self.norm else COARSEST
        return float(np.clip(wanted, self.finest, COARSEST))

    def singular(self, shift: float) -> bool:
        """Whether the sample plus `shift` is singular in float64, and the whole therefore too."""
        return bool(shift + self.smallest <= np.finfo(np.float64).eps * self.diagonal)

    def compressible(self, tol: float) -> bool:
        """Whether off-diagonal blocks have low rank at this tolerance."""
        return bool(np.count_nonzero(self.coupling > tol) <= LOW_RANK * len(self.coupling))


def survey(matrix: Matrix, seed: int) -> Survey:
    """Reads one block of SAMPLE × SAMPLE entries."""
    n, diagonal = matrix.n, matrix.check()
    points = np.sort(np.random.default_rng(seed).choice(n, min(SAMPLE, n), replace=False))
    scale, share = diagonal.max() or 1.0, len(points) / n
    sample = matrix.block(points, points).astype(np.float64) / scale
    size = np.linalg.norm(sample) or 1.0
    outside = max(size**2 - np.square(sample.diagonal()).sum(), 0) / share**2
    norm = np.sqrt(outside + np.square(diagonal / scale).sum())
    with serial_blas:
        left, right = _halves(sample)
        coupling = svdvals(sample[np.ix_(left, right)]) / size
        smallest = max(eigvalsh(sample)[0], 0) * share
    return Survey(
        diagonal.mean(), norm * scale, smallest * scale, coupling, FINEST[matrix.dtype.name]
    )


def _halves(sample: Array) -> list[Array]:
    """The points on either side of the median of their top principal component."""
    position = sample[0]
    for _ in range(20):
        position = sample @ (position - position.mean())
        position /= np.abs(position).max() or 1.0
    return np.array_split(np.argsort(position), 2)
