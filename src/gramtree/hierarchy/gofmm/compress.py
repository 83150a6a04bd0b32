"""`compress`: GOFMM's approximation of a symmetric positive definite matrix, to a stated error."""

import warnings
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from gramtree.errors import AccuracyWarning
from gramtree.hierarchy.distances import Metric
from gramtree.hierarchy.gofmm.compressed import CompressedMatrix
from gramtree.hierarchy.gofmm.construction import SMALL, Gofmm
from gramtree.hierarchy.gofmm.lowrank import LowRank, low_rank
from gramtree.hierarchy.gofmm.nested import Nested
from gramtree.hierarchy.gofmm.probe import Probe
from gramtree.matrices.dense import as_matrix
from gramtree.runtime.checks import real_number, whole_number
from gramtree.runtime.memory import memory_budget

LEAF_SIZE = 256
NEIGHBOURS = 12
BUDGET = 0.05  # for a near field that makes up for a low max_rank


def compress(
    A: Any,
    tol: float = 1e-6,
    *,
    leaf_size: int | None = None,
    max_rank: int | None = None,
    neighbors: int | None = None,
    budget: float | None = None,
    distance: str = "kernel",
    seed: int = 0,
    memory: float | str | None = None,
) -> CompressedMatrix:
    """A hierarchical approximation K̃ of a symmetric positive semi-definite matrix.

    Args:
        A: a KernelMatrix, a LazyMatrix, or a square array or memory map, in any order.
        tol: the error ‖K̃W − KW‖ / ‖KW‖ to achieve for Gaussian W.
        leaf_size: the most indices in a leaf of the tree.
        max_rank: the most indices in a skeleton. If it keeps the error above `tol`, an
            AccuracyWarning says so.
        neighbors: how many neighbours of each index guide the sampling and the near lists.
        budget: the share of the matrix, besides the diagonal blocks, that may be kept exactly.
            Left out, it is 0, which factorises fastest, unless `max_rank` needs a near field.
        distance: "kernel" or "angle"; the second ignores the scale and sign of each row.
        seed: of the random choices.
        memory: a limit as bytes or text such as "4GB"; by default a safe share of what is free.

    Raises:
        MemoryError: if `tol` cannot be reached within `memory`.
    """
    tol = real_number("tol", tol, positive=True)
    if max_rank is not None:
        max_rank = whole_number("max_rank", max_rank)
    if budget is not None and real_number("budget", budget) > 1:
        raise ValueError(f"budget is a share of the matrix, from 0 to 1, not {budget!r}")
    compressor = Compressor(
        A, leaf_size=leaf_size, neighbors=neighbors, distance=distance, seed=seed, memory=memory
    )
    H = compressor.compress(tol, max_rank, budget)
    if H.error > tol and budget is None and max_rank is not None:
        with suppress(MemoryError):
            other = compressor.compress(tol, max_rank, BUDGET, held=H.nbytes)
            H = other if other.error <= tol else H
        H.entries = compressor.entries
    if H.error > tol:
        capped = any(ranks.max() == max_rank for ranks in H.ranks)
        cause = (
            f"max_rank={max_rank} is too low for this matrix; raise it or leave it out"
            if capped
            else f"the rounding of {compressor.matrix.dtype} entries allows no less; raise tol"
        )
        message = f"The compression's error is {H.error:.2g}, above tol={tol:g}: {cause}"
        warnings.warn(message, AccuracyWarning, stacklevel=2)
    return H


class Compressor:
    """A matrix's tree, neighbours and exact test rows, which all its compressions can share.

    The arguments are those of `compress`.
    """

    def __init__(
        self,
        A: Any,
        *,
        leaf_size: int | None = None,
        neighbors: int | None = None,
        distance: str = "kernel",
        seed: int = 0,
        memory: float | str | None = None,
    ) -> None:
        self.matrix = as_matrix(A)
        n = self.matrix.n
        self._memory = memory_budget(memory)
        self._rng = np.random.default_rng(whole_number("seed", seed, 0))
        self._needs_tree = n <= SMALL or leaf_size is not None or neighbors is not None
        if leaf_size is None:  # the diagonal blocks should leave most of the memory to the rest
            leaf_size = min(max(self._memory // (32 * n), 32), LEAF_SIZE)
        self._leaf_size = whole_number("leaf_size", leaf_size, 2)
        neighbors = NEIGHBOURS if neighbors is None else whole_number("neighbors", neighbors, 0)
        self._neighbours = min(neighbors, n - 1)
        if self.matrix.stored:
            self.matrix.check()  # reads all of an array, which says nothing about the compression
        self._entries_before = self.matrix.entries
        self._metric = Metric(self.matrix, distance)
        self._probe = Probe(self._metric, self._rng)

    @property
    def entries(self) -> int:
        """How many entries have been evaluated or read."""
        return self.matrix.entries - self._entries_before

    def compress(
        self, tol: float, max_rank: int | None = None, budget: float | None = None, held: int = 0
    ) -> CompressedMatrix:
        """Like `compress`, but silent if the error stays above `tol`. `held` bytes are in use."""
        max_rank = max_rank or self.matrix.n
        flat = None if self._needs_tree or budget is not None else self._low_rank(tol, max_rank)
        form: LowRank | Nested
        form, error = flat or self._gofmm.compress(self._probe, tol, max_rank, budget or 0, held)
        return CompressedMatrix(form, error, self.entries)

    def _low_rank(self, tol: float, max_rank: int) -> tuple[LowRank, float] | None:
        """One factor, if it reaches `tol` and is no larger than a tree's diagonal blocks."""
        rank = min(max_rank, self._leaf_size)
        form = low_rank(self._metric, tol * self._probe.norm, rank, self._rng)
        if form is None or (error := self._probe.error(form)) > tol:
            return None
        return form, error

    @cached_property
    def _gofmm(self) -> Gofmm:
        return Gofmm(self._metric, self._leaf_size, self._neighbours, self._memory, self._rng)
