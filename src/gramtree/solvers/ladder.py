"""The choice of method, and for each method its preconditioners from cheapest to strongest."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from gramtree.errors import NotPositiveDefiniteError
from gramtree.hierarchy.factors.cholesky import (
    INDEFINITE,
    cholesky_bytes,
    factor_all,
    factor_nearby,
)
from gramtree.hierarchy.factors.multilevel import Ranks, multilevel
from gramtree.hierarchy.factors.panels import PanelFactor, Target
from gramtree.runtime.checks import Array
from gramtree.runtime.memory import format_bytes
from gramtree.solvers.resources import Resources

METHODS = ("auto", "cholesky", "gofmm", "multilevel")
ROWS_PER_COLUMN = 600  # up to this many rows for each right-hand side, Cholesky is fastest
FREE_COLUMNS = 10  # fewer cost hardly less, as reading the matrix then takes the time
SMALL = ROWS_PER_COLUMN * FREE_COLUMNS
COMPRESSION_ERROR = 1e-2  # ‖K̃ − K‖_F over the smallest eigenvalue of K + shift·I
LOW_RANK = 2048  # `auto` compresses no further
GOFMM_ROW_BYTES = 2048  # no compression and factor fit in less
FACTOR_SHARE = 0.7  # of the free memory, if the tiles need the rest


@dataclass(frozen=True)
class Preconditioner:
    """An approximate inverse of K + shift·I.

    Attributes:
        direct: whether one application may already give the answer.
        patience: the iterations that cost about as much as a stronger preconditioner.
        singular: whether building it showed the matrix to be singular.
        factor: the object behind it, if its solves and log-determinant can stand alone.
    """

    method: str
    apply: Callable[[Array], Array]
    direct: bool
    patience: int
    singular: bool = False
    factor: Any = None


Rung = Callable[[], Preconditioner | None]  # None if it turns out to be of no use


class Ladder:
    """Plans preconditioners for K + shift·I, and builds none until its rung is called."""

    def __init__(self, resources: Resources, shift: Array) -> None:
        self._resources = resources
        self._shift = shift
        self._diagonal = resources.source.check() + shift
        self._n = resources.source.n
        self._single = True  # until float32 arithmetic proves too coarse

    @property
    def compressible(self) -> bool:
        """Whether a sample shows off-diagonal blocks of low rank at the accuracy needed."""
        return self._resources.survey.compressible(self.tolerance(COMPRESSION_ERROR))

    def tolerance(self, error: float) -> float:
        return self._resources.survey.tolerance(float(self._shift.min()), error)

    def fits(self, dtype: Any) -> bool:
        """Whether there is memory for a Cholesky factor."""
        return cholesky_bytes(self._n, dtype) <= self._resources.room

    def choose(self, columns: int) -> str:
        """The method that should be fastest for so many right-hand sides."""
        if self._n > SMALL and self.compressible:
            return "gofmm"
        few_rows = self._n <= ROWS_PER_COLUMN * max(columns, FREE_COLUMNS)
        return "cholesky" if few_rows and self.fits(np.float64) else "multilevel"

    def rungs(self, method: str, auto: bool, error: float) -> Iterator[Rung]:
        """The rungs of `method`, and if `auto` chose it, those that take over if it fails."""
        if method == "gofmm":
            yield from self._gofmm_rungs(auto, error)
        if method == "multilevel" or (auto and method == "gofmm"):
            yield from self._multilevel_rungs(auto)
        if method != "cholesky" and auto and self._single and self.fits(np.float32):
            yield partial(self._cholesky, np.float32)
        if (method == "cholesky" or auto) and self.fits(np.float64):
            yield partial(self._cholesky, np.float64)
        elif method == "cholesky" and self.fits(np.float32):
            yield partial(self._cholesky, np.float32)

    def out_of_memory(self, method: str) -> MemoryError:
        needed = f" ({format_bytes(cholesky_bytes(self._n, np.float64))})" * (method == "cholesky")
        return MemoryError(
            f"The {method} factor{needed} of {self._n:,} rows does not fit in memory="
            f"{format_bytes(self._resources.memory)} beside the entries and vectors; raise memory"
            + (" or use method='multilevel'" if method != "multilevel" else "")
        )

    def _cholesky(self, dtype: Any) -> Preconditioner | None:
        matrix = self._resources.keep(cholesky_bytes(self._n, dtype))
        factor, singular = factor_nearby(factor_all, matrix, self._diagonal, dtype)
        if factor is None:
            return None
        exact = factor if dtype == np.float64 and not singular else None
        return Preconditioner("cholesky", factor.solve, True, 30, singular, exact)

    def _multilevel_rungs(self, auto: bool) -> Iterator[Rung]:
        """Ranks that double while memory allows, or with `auto` until Cholesky can take over."""
        self._resources.compression = None
        n, strength, held = self._n, 1, 0
        if ranks := self._ranks(strength, np.float32):
            yield partial(self._multilevel, ranks, np.float32)
            if self._single:
                strength, held = 2, ranks.entries(n)
        while ranks := self._ranks(strength, np.float64):
            complete = ranks.leaf >= n
            if held and auto and self.fits(np.float32 if self._single else np.float64):
                return
            if complete or ranks.entries(n) > 1.1 * held:
                yield partial(self._multilevel, ranks, np.float64)
            if complete or ranks != Ranks.for_size(n, strength):
                return
            strength, held = 2 * strength, ranks.entries(n)

    def _ranks(self, strength: float, dtype: Any) -> Ranks | None:
        """The default ranks times `strength`, or as much of that as fits."""
        resources = self._resources
        room = resources.room * (1 if resources.matrix.stored else FACTOR_SHARE)
        entries = room / np.dtype(dtype).itemsize
        while (ranks := Ranks.for_size(self._n, strength)).entries(self._n) > entries:
            if ranks.node <= 8:
                return None
            strength *= 0.9
        return ranks

    def _multilevel(self, ranks: Ranks, dtype: Any) -> Preconditioner | None:
        def build(target: Target) -> PanelFactor:
            return multilevel(target, ranks, self._resources.seed)

        matrix = self._resources.keep(ranks.entries(self._n) * np.dtype(dtype).itemsize)
        factor, singular = factor_nearby(build, matrix, self._diagonal, dtype)
        if factor is None:
            self._single = False
            return None
        patience = max(60, self._n // 150)
        return Preconditioner("multilevel", factor.solve, False, patience, singular)

    def _gofmm_rungs(self, auto: bool, error: float) -> Iterator[Rung]:
        """Tolerances that fall to the entries' rounding, from one that is affordable."""
        resources = self._resources
        if resources.room < GOFMM_ROW_BYTES * self._n:
            return
        if resources.store is not None or self._n <= SMALL or not self.compressible:
            resources.keep(int(FACTOR_SHARE * resources.room))
        tol = self.tolerance(error) if self.compressible else 1e-4
        while True:
            yield partial(self._gofmm, tol, LOW_RANK if auto else None)
            compression = resources.compression
            if (
                tol <= resources.survey.finest
                or compression is None
                or compression.error > 10 * tol
            ):
                return
            tol = max(tol / 100, resources.survey.finest)

    def _gofmm(self, tol: float, max_rank: int | None) -> Preconditioner | None:
        """If the compression's error makes it indefinite, it gets a shift the size of that."""
        resources = self._resources
        H = resources.compress(tol, max_rank)
        uncertainty = max(H.error, 1e-14) * (resources.survey.norm or 1.0)
        smallest = self._shift.min() + resources.survey.smallest
        for extra in (0, 0.1, 1, 10, 1000)[int(uncertainty > 100 * smallest) :]:
            factor = None  # its memory is planned for the next
            with suppress(NotPositiveDefiniteError):
                factor = H.factorize(
                    self._shift + extra * uncertainty, memory=max(resources.room, 1)
                )
                if factor.positive_definite:
                    break
        else:
            raise NotPositiveDefiniteError(INDEFINITE)
        exact = factor if extra == 0 and H.error <= 10 * tol else None
        patience = 60 if resources.matrix.stored else 10
        return Preconditioner("gofmm", factor.precondition, extra == 0, patience, False, exact)
