"""All that a plan may depend on."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gramtree.backends.base import Rates
from gramtree.solvers.survey import Survey


@dataclass(frozen=True)
class Problem:
    """(K + shift·I)·X = B, and the hardware that is to solve it.

    Attributes:
        n, columns: B's shape.
        dtype: of K's entries.
        shift: the smallest, if the rows' differ.
        sampled: whether the caller allows a check on some of the rows.
        entry_flops: the cost of evaluating an entry, as in `Matrix`.
        stored: whether the entries need no tiles, because they already lie where they are used.
        store: whether all tiles must be evaluated, for a file.
        survey: gives what a sample shows of K. It is only called if that can change the plan.
        memory: bytes for all that the solve allocates.
        room: of those, bytes for a factor and for tiles.
        tile_bytes: how many of them all the tiles would take.
        panel: the width of a factor's panels.
        gpu: whether factors and tiles lie on a GPU.
        rates, host: the back end's speeds, and those of this process's processor.
    """

    n: int
    columns: int
    dtype: np.dtype[Any]
    shift: float
    tol: float
    sampled: bool
    entry_flops: float
    stored: bool
    store: bool
    survey: Callable[[], Survey]
    memory: int
    room: int
    tile_bytes: int
    panel: int
    gpu: bool
    rates: Rates
    host: Rates

    @property
    def triangle(self) -> float:
        """The entries on and below the diagonal."""
        return self.n * (self.n + 1) / 2

    @property
    def evaluation_seconds(self) -> float:
        """For the back end to evaluate all those."""
        return self.triangle * self.entry_flops / self.rates.entry_flops
