"""The memory plan, and what solvers for different shifts of one matrix share."""

import os
from functools import cached_property
from typing import TYPE_CHECKING

from gramtree.matrices.base import Matrix
from gramtree.runtime.threads import thread_count
from gramtree.solvers.placement import Placement
from gramtree.solvers.survey import Survey, survey

if TYPE_CHECKING:
    from gramtree.hierarchy.gofmm.compress import Compressor
    from gramtree.hierarchy.gofmm.compressed import CompressedMatrix

THREAD_BYTES = 2**26  # for blocks on their way, a window of the file and BLAS's buffers
VECTOR_SHARE = 0.1  # of the memory, for the iteration's vectors
VECTORS = 14  # arrays of B's shape that the iteration holds at its peak
WIDEST = 1024  # right-hand sides that are solved together


class Resources:
    """A matrix's entries and compression, each made once, and the memory left beside them.

    Attributes:
        source: the caller's matrix.
        matrix: where to read entries: the source, or the copy that `keep` made.
    """

    def __init__(
        self,
        source: Matrix,
        memory: float | str | None,
        store: str | os.PathLike[str] | None,
        seed: int,
        placement: Placement,
    ) -> None:
        self.source = self.matrix = placement.local(source)
        self._placement, self._kept = placement, False
        self.store, self.seed = store, seed
        self.memory = placement.budget(memory, source.n)
        self.compression: CompressedMatrix | None = None
        self._compressor: Compressor | None = None
        self._tolerance = self._kept_bytes = 0.0

    @cached_property
    def survey(self) -> Survey:
        return survey(self.matrix, self.seed)

    @property
    def columns(self) -> int:
        """How many right-hand sides to solve together."""
        return int(min(max(VECTOR_SHARE * self.memory // (VECTORS * 8 * self.source.n), 1), WIDEST))

    @property
    def room(self) -> int:
        """Bytes left for a factor."""
        vectors = VECTORS * 8 * self.source.n * self.columns
        work = min(thread_count() * THREAD_BYTES, self.memory / 4)
        held = self._kept_bytes + (self.compression.nbytes if self.compression else 0)
        return int(self.memory - vectors - work - held)

    def keep(self, reserved: int) -> Matrix:
        """Evaluate and keep the entries, leaving `reserved` bytes for a factor."""
        if not self._kept:
            host = self.memory - THREAD_BYTES
            kept = self._placement.keep(self.source, self.room - reserved, host, self.store)
            (self.matrix, self._kept_bytes), self._kept = kept, True
            if self.matrix is not self.source:
                self._compressor = None
        return self.matrix

    def compress(self, tol: float, max_rank: int | None) -> "CompressedMatrix":
        """A compression to `tol` or better, if `max_rank` and rounding allow it."""
        from gramtree.hierarchy.gofmm.compress import Compressor  # it loads Numba

        if self.compression is None or self._tolerance > 1.5 * tol:
            self.compression = None
            if self._compressor is None:
                memory = max(self.room // 2, 1)  # the factor is about as large
                self._compressor = Compressor(self.matrix, seed=self.seed, memory=memory)
            self.compression, self._tolerance = self._compressor.compress(tol, max_rank), tol
        return self.compression
