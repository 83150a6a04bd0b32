"""`compress`: GOFMM's approximation of a symmetric positive definite matrix, to a stated error."""

import warnings
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from gramtree.errors import AccuracyWarning
from gramtree.hierarchy.distances import Metric
from gramtree.hierarchy.factors.lowrank import LowRank, low_rank
from gramtree.hierarchy.gofmm.admissibility import margin
from gramtree.hierarchy.gofmm.compressed import CompressedMatrix
from gramtree.hierarchy.gofmm.construction import AIM, READ_WHOLE, Gofmm, Request
from gramtree.hierarchy.gofmm.estimate import Estimate, estimate
from gramtree.hierarchy.gofmm.nested import Nested
from gramtree.hierarchy.gofmm.probe import Measurement, Probe
from gramtree.matrices.base import Matrix
from gramtree.matrices.dense import as_matrix
from gramtree.runtime.checks import real_number, whole_number
from gramtree.runtime.memory import memory_budget

LEAF_SIZE, NEAR_LEAF_SIZE = 256, 96  # without a near field, and with one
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
    check: str = "auto",
    seed: int = 0,
    memory: float | str | None = None,
) -> CompressedMatrix:
    """A hierarchical approximation K̃ of a symmetric positive semi-definite matrix.

    Args:
        A: a KernelMatrix, a LazyMatrix, a square array or memory map, or a sparse matrix, in any
            order.
        tol: the error ‖K̃W − KW‖ / ‖KW‖ to achieve for Gaussian W.
        leaf_size: the most indices in a leaf of the tree.
        max_rank: the most indices in a skeleton. If it keeps the error above `tol`, an
            AccuracyWarning says so.
        neighbors: how many neighbours of each index guide the sampling and the near lists.
        budget: the share of the matrix, besides the diagonal blocks, that may be kept exactly.
            Left out, the blocks between adjacent nodes are kept where that saves much. 0 keeps
            none, which factorises fastest.
        distance: "kernel" or "angle"; the second ignores the scale and sign of each row.
        check: "exact" measures the error against every entry, and "sampled" estimates it from some
            rows. "auto" samples only a function that has over 23,000 rows and compresses well.
        seed: of the random choices.
        memory: a limit as bytes or text such as "4GB"; by default a safe share of what is free.

    Returns:
        A SciPy linear operator with the `error` reached, which `factorize` inverts.

    Raises:
        ValueError: if A is not symmetric or not finite, or has a negative diagonal entry.
        MemoryError: if `tol` cannot be reached within `memory`.

    Example:
        >>> X = np.random.default_rng(0).random((3000, 2))
        >>> H = gt.compress(gt.KernelMatrix(gt.Matern(0.3), X), tol=1e-8)
        >>> H.error <= 1e-8, H.sampled, (H @ np.ones(3000)).shape
        (True, False, (3000,))
    """
    tol = real_number("tol", tol, positive=True)
    if max_rank is not None:
        max_rank = whole_number("max_rank", max_rank)
    if budget is not None and real_number("budget", budget) > 1:
        raise ValueError(f"budget is a share of the matrix, from 0 to 1, not {budget!r}")
    compressor = Compressor(
        A,
        leaf_size=leaf_size,
        neighbors=neighbors,
        distance=distance,
        check=check,
        seed=seed,
        memory=memory,
    )
    request = Request(tol, max_rank or compressor.matrix.n, budget, margin(compressor.reach))
    H = compressor.fulfil(request, flat=budget is None)
    if H.error > tol and budget is None and max_rank is not None:
        with suppress(MemoryError):
            other = compressor.fulfil(replace(request, budget=BUDGET, held=H.nbytes), flat=False)
            H = other if other.error <= tol else H
        H.entries = compressor.entries
    if H.error > tol:
        capped = any(ranks.max() == max_rank for ranks in H.ranks)
        cause = (
            f"max_rank={max_rank} is too low for this matrix; raise it or leave it out"
            if capped
            else f"the rounding of {compressor.matrix.dtype} entries allows no less, or A is not "
            "symmetric; raise tol"
        )
        message = f"The compression's error is {H.error:.2g}, above tol={tol:g}: {cause}"
        warnings.warn(message, AccuracyWarning, stacklevel=2)
    return H


def forecast(matrix: Matrix, error: float, product_only: bool, seed: int) -> Estimate:
    """Roughly what a compression with this ‖K̃ − K‖_F costs; with its factor unless `product_only`.

    It reads three rows and about a million other entries.
    """
    metric, leaf_sizes = Metric(matrix, "kernel"), (LEAF_SIZE, NEAR_LEAF_SIZE)
    return estimate(metric, AIM * error * metric.scale, leaf_sizes, product_only, seed)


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
        check: str = "auto",
        seed: int = 0,
        memory: float | str | None = None,
    ) -> None:
        self.matrix = as_matrix(A)
        n = self.matrix.n
        self._memory = memory_budget(memory)
        self._rng = np.random.default_rng(whole_number("seed", seed, 0))
        self._needs_tree = n <= READ_WHOLE or leaf_size is not None or neighbors is not None
        if leaf_size is None:  # the diagonal blocks should leave most of the memory to the rest
            most = max(self._memory // (32 * n), 32)
            self._leaf_sizes = min(most, LEAF_SIZE), min(most, NEAR_LEAF_SIZE)
        else:
            self._leaf_sizes = (whole_number("leaf_size", leaf_size, 2),) * 2
        neighbors = NEIGHBOURS if neighbors is None else whole_number("neighbors", neighbors, 0)
        self._neighbours = min(neighbors, n - 1)
        if self.matrix.stored:
            self.matrix.check()  # reads all of an array, which says nothing about the compression
        self._entries_before = self.matrix.entries
        self._metric = Metric(self.matrix, distance)
        self._probe = Probe(self._metric, check, self._rng)

    @property
    def entries(self) -> int:
        """How many entries have been evaluated or read."""
        return self.matrix.entries - self._entries_before

    @property
    def reach(self) -> float:
        """About the share of the other rows with which a row is strongly correlated."""
        return float(self._probe.norm**2 / np.square(self._metric.diagonal).sum() / self.matrix.n)

    def compress(
        self,
        tol: float,
        max_rank: int | None = None,
        *,
        product_only: bool = False,
        slack: float = 1.0,
    ) -> CompressedMatrix:
        """Like `compress`, but silent if the error stays above `tol`, and for a known use.

        By default it has no near field, and factorises fastest. With `product_only` it has
        whichever form is built fastest. An error up to `slack` times `tol` is accepted.
        """
        budget = None if product_only else 0
        request = Request(tol, max_rank or self.matrix.n, budget, slack=slack)
        return self.fulfil(request, flat=True)

    def fulfil(self, request: Request, flat: bool) -> CompressedMatrix:
        """The compression asked for, which with `flat` may be one factor instead of a tree."""
        tried = flat and not self._needs_tree and self._low_rank(request.tol, request.max_rank)
        form: LowRank | Nested
        form, found = tried or self._gofmm.compress(self._probe, request)
        return CompressedMatrix(form, found.error, found.sampled, self.entries)

    def _low_rank(self, tol: float, max_rank: int) -> tuple[LowRank, Measurement] | None:
        """One factor, if it reaches `tol` and is no larger than a tree's diagonal blocks."""
        rank = min(max_rank, self._leaf_sizes[0])
        trace = tol * self._probe.norm / self._metric.scale
        if (factor := low_rank(self.matrix, trace, rank, self._rng)) is None:
            return None
        found = self._probe.measure(factor[0], tol)
        return (factor[0], found) if found.error <= tol else None

    @cached_property
    def _gofmm(self) -> Gofmm:
        return Gofmm(self._metric, self._leaf_sizes, self._neighbours, self._memory, self._rng)
