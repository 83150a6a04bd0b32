"""Functions of a sum over two vectors' features on the card, with a thread for each entry."""

import functools
from typing import Any

import numpy as np
from numba import cuda

from gramtree.kernels.arithmetic import RUN, Formula, Term
from gramtree.kernels.cuda import writer
from gramtree.runtime.checks import Array
from gramtree.runtime.devices import moved, namespace
from gramtree.runtime.threads import spans

THREADS = 128
_MOST_BLOCKS = 1 << 14
_TILE = 1 << 25  # entries that the card holds at a time


class Pairwise:
    """A formula in one precision. Inputs lie on the card as made by `by_feature`."""

    def __init__(self, formula: Formula, dtype: np.dtype[Any]) -> None:
        self.dtype = dtype
        f = writer.Source("x, z, weights, result, first, last, pitch, paired", dtype)
        f.do("features, columns = z.shape")

        def weight(row: int, feature: object = 0) -> writer.Scalar:
            return f.number(f"weights[{row} * features + {feature}]")

        def total(term: Term[writer.Scalar], row: int) -> writer.Scalar:
            whole = f.number("real(0)")
            with f.loop(0, "features", RUN) as start:
                run = f.let("real(0)")
                with f.loop(start, f"min({start} + {RUN}, features)") as k:
                    sides = f.number(f"x[{k}, own]"), f.number(f"z[{k}, col]")
                    f.do(f"{run} += {term(*sides, lambda: weight(row, k)).name}")
                f.do(f"{whole.name} += {run}")
            return whole

        with f.loop("cuda.grid(1)", "(last - first) * pitch", "cuda.gridsize(1)") as entry:
            f.do(f"row, col = {entry} // pitch, min({entry} % pitch, columns - 1)")
            f.do("own = col if paired else first + row")
            f.do(f"result[{entry}] = {formula.value(total, weight).name}")
        self.kernel = f.function()

    def by_feature(self, X: Array) -> Any:
        """(features, n), so that neighbouring threads read neighbouring numbers."""
        return writer.upload(X.reshape(len(X), -1).T, self.dtype)

    def run(
        self, x: Any, rows: slice | None, z: Any, result: Any, pitch: int, weights: Any = None
    ) -> None:
        """Fill the flat `result` for `rows` of x against z, or if None for each z with itself.

        A row's padding up to `pitch` repeats its last entry.
        """
        first, last = (rows.start, rows.stop) if rows else (0, 1)
        blocks = min(-(-(last - first) * pitch // THREADS), _MOST_BLOCKS)
        arrays = x, z, result if weights is None else weights, result
        writer.launch(self.kernel, blocks, (THREADS,), *arrays, first, last, pitch, rows is None)

    def block(self, X: Array, Z: Array, weights: Array) -> Array:
        """The values for all pairs."""
        xp, X, Z = namespace(X), moved(X), moved(Z)
        values = np.empty((len(X), len(Z)), self.dtype)
        if values.size:
            x, z, on_card = self.by_feature(X), self.by_feature(Z), cuda.to_device(weights)
            for rows in spans(len(X), max(_TILE // len(Z), 1)):
                result = cuda.device_array(values[rows].size, self.dtype)
                self.run(x, rows, z, result, len(Z), on_card)
                result.copy_to_host(values[rows].reshape(-1))
        return moved(values, xp)

    def paired(self, X: Array, Z: Array, weights: Array) -> Array:
        """The value for each X[i] with Z[i]."""
        blocks = [self.block(X[rows], Z[rows], weights) for rows in spans(len(X), THREADS)]
        return np.concatenate([block.diagonal() for block in blocks])


pairwise = functools.cache(Pairwise)
