"""All that a plan may depend on."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from gramtree.backends.base import Rates
from gramtree.solvers.survey import Screening, Survey

if TYPE_CHECKING:
    from gramtree.hierarchy.gofmm.estimate import Estimate

SMALL = 4096  # rows; with no more, a survey would cost as much as it could save
TWO_CORES = 1.6e11  # operations a second, on which the costs in seconds were measured
COSTLY = 5000  # operations for an entry; a network on images has no structure worth seeking


@dataclass(frozen=True)
class Problem:
    """(K + shift·I)·X = B, and the hardware that is to solve it.

    Attributes:
        n, columns: B's shape.
        dtype: of K's entries.
        shift: the smallest, if the rows' differ.
        sampled: whether the caller allows a check on some of the rows.
        entry_flops: the cost of evaluating an entry, as in `Matrix`.
        sparse: whether K's own product skips the entries that are negligible.
        nonzeros: how many entries a sparse matrix has; 0 for any other.
        stored: whether the entries need no tiles, because they already lie where they are used.
        kept: whether an earlier solve has left its tiles.
        compressed: whether K is itself the result of `compress`.
        store: whether all tiles must be evaluated, for a file.
        survey: what samples show of K. None is taken unless it can change the plan.
        memory: bytes for all that the solve allocates.
        room: of those, bytes for a factor, a compression and tiles.
        tile_bytes: how many of them all the tiles would take.
        panel: the width of a factor's panels.
        gpu: whether factors and tiles lie on a GPU.
        cluster: whether a cluster's workers would hold the tiles.
        rates, host: the back end's speeds, and those of this process's processor.
        reused: whether more solves with the same entries are expected.
    """

    n: int
    columns: int
    dtype: np.dtype[Any]
    shift: float
    tol: float
    sampled: bool
    entry_flops: float
    sparse: bool
    nonzeros: int
    stored: bool
    kept: bool
    compressed: bool
    store: bool
    survey: Survey
    memory: int
    room: int
    tile_bytes: int
    panel: int
    gpu: bool
    cluster: bool
    rates: Rates
    host: Rates
    reused: bool = False

    @property
    def small(self) -> bool:
        return self.n <= SMALL

    @property
    def surveyed(self) -> bool:
        """Whether it pays to look for structure in K."""
        return not (self.small or self.nonzeros) and self.entry_flops < COSTLY

    @property
    def screening(self) -> Screening | None:
        return self.survey.screening(self.shift) if self.surveyed else None

    @property
    def triangle(self) -> float:
        """The entries on and below the diagonal."""
        return self.n * (self.n + 1) / 2

    @property
    def evaluation_seconds(self) -> float:
        """For the back end to evaluate all those."""
        return self.triangle * self.entry_flops / self.rates.entry_flops

    @property
    def slowness(self) -> float:
        """How many times longer this processor takes than two cores do."""
        return TWO_CORES / self.host.flops64

    def compression(self, tol: float, product_only: bool) -> "Estimate":
        """What one to `tol` should cost. A forecast takes a sample, so one serves every `tol`."""
        fine = self.survey.spectrum.tolerance(self.shift, self.direct_error())
        cost = self.survey.compression(fine, product_only)
        digits = float(np.log(tol) / np.log(fine))  # ranks grow with them
        seconds, nbytes, product = cost
        return type(cost)(seconds * digits**2, nbytes * digits, product * digits)

    def direct_error(self, passes: int = 1) -> float:
        """The ‖K̃ − K‖_F over λ_min at which so many solves with K̃, each corrected, meet `tol`."""
        return min(0.3 * self.tol ** (1 / passes) * np.sqrt(self.n), 1.0)
