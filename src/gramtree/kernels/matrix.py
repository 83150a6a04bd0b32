"""A kernel and its inputs, seen as a matrix."""

import math
from typing import Any

import numpy as np

from gramtree.kernels.base import Kernel
from gramtree.matrices.base import UNKNOWN, Index, digest
from gramtree.matrices.operator import Operator
from gramtree.runtime.checks import Array, working_dtype
from gramtree.runtime.devices import moved, namespace, on_device


class KernelMatrix(Operator):
    """K(X, X), evaluated block by block as it is asked for: in float32 if X is, else in float64.

    It multiplies, slices and converts like an array, and SciPy's iterative solvers take it.

    Args:
        kernel: any gramtree kernel.
        X: its n inputs. If they or the kernel are on a GPU, entries are evaluated there.

    Example:
        >>> import gramtree as gt
        >>> A = gt.KernelMatrix(gt.Gaussian(1.0), [[0.0], [1.0], [2.0]])
        >>> (A @ [1, 0, 0]).round(2).tolist(), A[1:, :1].shape
        ([1.0, 0.61, 0.14], (2, 1))
    """

    def __init__(self, kernel: Kernel, X: Any) -> None:
        if not isinstance(kernel, Kernel):
            raise TypeError(
                f"kernel must be a gramtree kernel, not {kernel!r}; "
                "for a function of your own use LazyMatrix"
            )
        self.kernel, self.X = kernel.cpu(), kernel.inputs("X", X)
        if kernel.device != "cpu":
            self.X = on_device(self.X, kernel.device)
        if not len(self.X):
            raise ValueError("X holds no inputs")
        super().__init__(len(self.X), working_dtype(self.X))
        features = math.prod(self.X.shape[1:])
        if fused := self.kernel.fused(features):
            self.entry_flops = len(fused.weights) * (45 + 4 * features)
            self.sparse = fused.reach(1e-16) is not None
        elif self.kernel.costly:  # a network: a matrix product, and on images a few convolutions
            self.entry_flops = 400.0 + features * (100 if self.X.ndim > 2 else 3)

    @property
    def xp(self) -> Any:
        return namespace(self.X)

    def block(self, rows: Index, cols: Index) -> Array:
        return moved(self.view(rows, cols))

    def view(self, rows: Index, cols: Index) -> Array:
        X = self._inputs(rows)
        Z = X if rows is cols else self._inputs(cols)
        same = Z is X or (
            len(X) == len(Z) and np.array_equal(self._indices(rows), self._indices(cols))
        )
        block = self.kernel.block(X, None if same else Z, self.dtype)
        self.count(len(block) * (len(block) + 1) // 2 if same else block.size)
        return block

    def blocks(self, rows: Array, cols: Array | None = None) -> Array:
        blocks = self.kernel.blocks(self.X, rows, cols, self.dtype)
        self.count(blocks.size if cols is not None else (blocks.size + rows.size) // 2)
        return blocks

    def product(self, W: Array, mirror: bool = True) -> Array:
        self.count(self.n * (self.n + 1) // 2)
        return self.kernel.product(self.X, None, W, self.dtype)

    def diagonal(self) -> Array:
        self.count(self.n)
        return moved(self.kernel.paired(self.X, None, self.dtype))

    def fingerprint(self) -> dict[str, str]:
        name = repr(self.kernel) if self.kernel.storable else UNKNOWN
        return {"kernel": name, "data": digest(self.X)}

    def _inputs(self, index: Index) -> Array:
        if isinstance(index, slice):
            return self.X[index]
        if self.xp is not np:  # CuPy would wrap an index that is out of range
            return self.X[self._indices(index)]
        # `take` is several times faster than indexing, but would first copy an X with gaps.
        if index.dtype.kind == "i" and self.X.flags.c_contiguous:
            return self.X.take(index, axis=0)
        return self.X[index]
