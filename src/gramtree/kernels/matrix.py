"""A kernel and its inputs, seen as a matrix."""

import copy
from typing import Any

import numpy as np

from gramtree.kernels.base import Kernel
from gramtree.matrices.base import Index, Matrix, digest
from gramtree.runtime.checks import Array, working_dtype
from gramtree.runtime.devices import moved, on_device


class KernelMatrix(Matrix):
    """K(X, X), evaluated block by block as it is asked for: in float32 if X is, else in float64."""

    def __init__(self, kernel: Kernel, X: Any) -> None:
        if not isinstance(kernel, Kernel):
            raise TypeError(
                f"kernel must be a gramtree kernel, not {kernel!r}; "
                "for a function of your own use LazyMatrix"
            )
        self.kernel = kernel
        self.X = moved(kernel.inputs("X", X))
        if not len(self.X):
            raise ValueError("X holds no inputs")
        super().__init__(len(self.X), working_dtype(self.X))

    def block(self, rows: Index, cols: Index) -> Array:
        X = self._inputs(rows)
        Z = X if rows is cols else self._inputs(cols)
        same = Z is X or (
            len(X) == len(Z) and np.array_equal(self._indices(rows), self._indices(cols))
        )
        block = self.kernel.host_block(X, None if same else Z, self.dtype)
        self.count(len(block) * (len(block) + 1) // 2 if same else block.size)
        return block

    def blocks(self, rows: Array, cols: Array | None = None) -> Array:
        blocks = self.kernel.blocks(self.X, rows, cols, self.dtype)
        self.count(blocks.size if cols is not None else (blocks.size + rows.size) // 2)
        return blocks

    def product(self, W: Array, mirror: bool = True) -> Array:
        self.count(self.n * (self.n + 1) // 2)
        return self.kernel.product(self.X, None, moved(W), self.dtype)

    def _inputs(self, index: Index) -> Array:
        # `take` is several times faster than indexing, but would first copy an X with gaps.
        if isinstance(index, np.ndarray) and index.dtype.kind == "i" and self.X.flags.c_contiguous:
            return self.X.take(index, axis=0)
        return self.X[index]

    def diagonal(self) -> Array:
        self.count(self.n)
        return moved(self.kernel.paired(on_device(self.X, self.kernel.device), None, self.dtype))

    def fingerprint(self) -> dict[str, str]:
        return {"kernel": repr(self.kernel.cpu()), "data": digest(self.X)}

    def on(self, device: str) -> Matrix:
        if device == self.kernel.device:
            return self
        other = copy.copy(self)
        other.kernel = self.kernel.to(device)
        return other
