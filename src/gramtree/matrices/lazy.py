"""A matrix given by a function for its blocks."""

import threading
from collections.abc import Callable
from contextlib import nullcontext
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gramtree.matrices.base import ROUNDING, UNKNOWN, Index, Matrix
from gramtree.matrices.operator import Operator
from gramtree.runtime.checks import Array, real_array, whole_number
from gramtree.runtime.devices import moved, namespace
from gramtree.runtime.threads import parallel_map, spans

COMPARED = 2**16  # entries that are compared with their mirror images
AFFORDABLE = 10.0  # seconds for evaluating the upper triangle too
DIAGONAL_BLOCK = 16  # balances the cost of a call against entries that are thrown away


class LazyMatrix(Operator):
    """A symmetric n × n matrix whose entries a function returns when they are needed.

    It multiplies, slices and converts like an array, and SciPy's iterative solvers take it.

    Args:
        block: `block(rows, cols)` gets two integer arrays and returns `K[np.ix_(rows, cols)]`.
        dtype: the precision in which entries are kept, float64 or float32.
        thread_safe: lets several threads call `block` at once. Otherwise they take turns.
        name: your promise that the entries are the same whenever this text is. Without one, the
            entries in a `store` are evaluated again and compared before they are used.

    Example:
        >>> import gramtree as gt
        >>> A = gt.LazyMatrix(3, lambda rows, cols: np.minimum.outer(rows, cols) + 1)
        >>> gt.solve(A, A @ [1, 2, 3]).x.round(6).tolist()
        [1.0, 2.0, 3.0]
    """

    known_symmetric = False

    def __init__(
        self,
        n: int,
        block: Callable[[Array, Array], Any],
        *,
        dtype: DTypeLike = np.float64,
        thread_safe: bool = False,
        name: str | None = None,
    ) -> None:
        if not callable(block):
            raise TypeError(f"block must be a function of (rows, cols), not {type(block).__name__}")
        if np.dtype(dtype) not in (np.float32, np.float64):
            raise ValueError(f"dtype must be float32 or float64, not {np.dtype(dtype)}")
        if not (name is None or (isinstance(name, str) and name.isprintable() and name)):
            raise ValueError(f"name must be one line of text, not {name!r}")
        super().__init__(whole_number("n", n), np.dtype(dtype))
        self._function, self._name = block, name
        self._seconds, self._compared = 0.0, False  # spent in the function; both triangles
        self._thread_safe, self._turn = thread_safe, threading.Lock()
        self._diagonal: Array | None = None

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_turn": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state | {"_turn": threading.Lock()})

    def block(self, rows: Index, cols: Index) -> Array:
        i, j = self._indices(rows), self._indices(cols)
        if not (len(i) and len(j)):
            return np.empty((len(i), len(j)), self.dtype)
        # The function may change its arguments, or reuse its result's memory.
        with nullcontext() if self._thread_safe else self._turn:
            start = perf_counter()
            values = self._function(i.astype(np.intp), j.astype(np.intp))
            self._seconds += perf_counter() - start
            block = np.array(real_array("what block returns", values), self.dtype, order="C")
        if block.shape != (len(i), len(j)):
            raise ValueError(
                f"block returned shape {block.shape} for {len(i)} rows and {len(j)} columns; "
                "it must return every pair, as K[np.ix_(rows, cols)] does"
            )
        self.count(block.size)
        self._require_finite(block, i, j)
        return block

    def diagonal(self) -> Array:
        if self._diagonal is None:
            blocks = (self.block(span, span) for span in spans(self.n, DIAGONAL_BLOCK))
            self._diagonal = np.concatenate([block.diagonal().copy() for block in blocks])
        return self._diagonal.copy()

    def fingerprint(self) -> dict[str, str]:
        kernel = UNKNOWN if self._name is None else f"LazyMatrix(name={self._name!r})"
        return super().fingerprint() | {"kernel": kernel}

    def compare_triangles(self, lower: Matrix) -> None:
        """Compares every entry with its mirror image, unless the function is too slow for that."""
        needed = self.n**2 / (1 if lower is self else 2)
        if self._compared or self._seconds * needed > AFFORDABLE * self.entries:
            return
        scale, sides = np.sqrt(np.abs(self.check())), spans(self.n, lower.side)

        def compare(place: tuple[slice, slice]) -> float:
            rows, cols = place
            block = lower.view(rows, cols)
            mirrored = block if rows == cols else moved(self.block(cols, rows), namespace(block))
            return self._difference(block, mirrored.T, rows, cols, scale)

        places = [(rows, cols) for i, rows in enumerate(sides) for cols in sides[: i + 1]]
        self.symmetric &= max(parallel_map(compare, places)) <= ROUNDING
        self._compared = True

    def _asymmetry(self, scale: Array) -> float:
        """Compares whole rows, so that a fault in any one row or column shows."""
        count = min(self.n, max(4, COMPARED // self.n))
        self._compared = count == self.n
        rows = np.sort(np.random.default_rng(0).choice(self.n, count, replace=False))
        return max(self._compare(rows, cols, scale) for cols in spans(self.n, COMPARED))
