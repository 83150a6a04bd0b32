"""What solvers and estimators ask of a kernel: blocks, products and derivatives."""

import itertools
import math
from typing import Any, ClassVar, NamedTuple

import numpy as np

from gramtree.kernels.cpu.product import fusing_pays
from gramtree.kernels.fused import Fused
from gramtree.kernels.parameters import Parametrised
from gramtree.matrices.base import index_sets, tile_side, tiles
from gramtree.matrices.product import tiled_product
from gramtree.runtime import progress
from gramtree.runtime.checks import Array, real_array, require_finite, working_dtype
from gramtree.runtime.devices import moved, namespace
from gramtree.runtime.threads import spans

DOUBLE = np.dtype(np.float64)
PARAMETERS = frozenset({"parameters"})
_STEP = 1e-5  # of central differences, in logarithms; their error is about its square
_PAIRS = 32  # taken from the diagonal of one block


class Gradients(NamedTuple):
    """The derivatives of Σ cotangent·K. What was not asked for is None."""

    X: Array | None
    Z: Array | None
    parameters: Array | None


class Evaluated(Parametrised):
    """Every method takes checked inputs, and rests on `fused` if there is one, else on `evaluate`.

    `block` and `paired` evaluate where their inputs lie: NumPy arrays on the CPU, CuPy arrays on
    the GPU.

    Attributes:
        device: where callers should put inputs that are on the host.
    """

    device = "cpu"
    _COSTLY: ClassVar[bool] = False

    @property
    def costly(self) -> bool:
        """Whether entries cost far more than solving with them, so that float32 pays."""
        return self._COSTLY

    @property
    def storable(self) -> bool:
        """Whether the repr determines the values, so that files can know the kernel by it."""
        return type(self).__module__.startswith("gramtree.")

    def evaluate(self, X: Array, Z: Array) -> Array:
        """The (len(X), len(Z)) matrix of k(X[i], Z[j]): the one method that a subclass writes."""
        return self.block(X, Z, working_dtype(X, Z))

    def fused(self, features: int) -> Fused | None:
        """This kernel as one formula, if it is one."""
        return None

    def _fused_for(self, X: Array) -> Fused | None:
        return self.fused(math.prod(X.shape[1:]))

    def block(self, X: Array, Z: Array | None, dtype: np.dtype[Any]) -> Array:
        """K(X, Z), or the exactly symmetric K(X, X) if Z is None."""
        fused = self._fused_for(X)
        return fused.block(X, Z, dtype) if fused else self._unfused_block(X, Z, dtype)

    def _unfused_block(self, X: Array, Z: Array | None, dtype: np.dtype[Any]) -> Array:
        name, other = f"{type(self).__name__}.evaluate(X, Z)", X if Z is None else Z
        if type(self).evaluate is Evaluated.evaluate:
            raise TypeError(f"a Kernel needs the method {name}, which gives the matrix of values")
        if not (len(X) and len(other)):
            return namespace(X).zeros((len(X), len(other)), dtype)
        values = real_array(name, self.evaluate(*(moved(a).astype(dtype) for a in (X, other))))
        if values.shape != (len(X), len(other)):
            raise ValueError(f"{name} must have shape {len(X), len(other)}, not {values.shape}")
        values = values.astype(dtype, order="C")
        require_finite(name, values)
        if Z is None:
            if np.abs(values - values.T).max() > 1e-4 * np.abs(values).max():
                raise ValueError(f"{name} is not symmetric in X and Z, so it is not a kernel")
            values = (values + values.T) / 2
        return moved(values, namespace(X))

    def paired(self, X: Array, Z: Array | None, dtype: np.dtype[Any]) -> Array:
        """k(X[i], Z[i]), or k(X[i], X[i]) if Z is None."""
        if (fused := self._fused_for(X)) is None:
            return self._unfused_paired(X, Z, dtype)
        if Z is None and fused.diagonal is not None:
            return namespace(X).full(len(X), fused.diagonal, dtype)
        return fused.paired(X, Z, dtype)

    def _unfused_paired(self, X: Array, Z: Array | None, dtype: np.dtype[Any]) -> Array:
        values = namespace(X).empty(len(X), dtype)
        for span in spans(len(X), _PAIRS):
            values[span] = self.block(X[span], None if Z is None else Z[span], dtype).diagonal()
        return values

    def blocks(self, X: Array, rows: Array, cols: Array | None, dtype: np.dtype[Any]) -> Array:
        """K(X[rows[b]], X[cols[b]]) for each b; `cols` None means `rows`. It lies on the host."""
        if namespace(X) is np and (fused := self._fused_for(X)):
            return fused.blocks(X, rows, cols, dtype)
        down, across = index_sets(rows, cols, len(X))
        result = np.empty((*down.shape, across.shape[1]), dtype)
        for b in range(len(down)):
            result[b] = moved(self.block(X[down[b]], None if cols is None else X[across[b]], dtype))
        return result

    def product(self, X: Array, Z: Array | None, W: Array, dtype: np.dtype[Any]) -> Array:
        """K(X, Z)·W, or K(X, X)·W if Z is None, for a 2-D W. It lies where W does.

        Entries are in `dtype` and sums in float64. The matrix is never held whole.
        """
        inner = len(X if Z is None else Z)
        if W.ndim != 2 or len(W) != inner:
            raise ValueError(f"W must have shape ({inner}, k), not {W.shape}")
        if not (len(X) and W.size):
            return np.zeros((len(X), W.shape[1]))
        fused = self._fused_for(X) if namespace(X) is np and fusing_pays(X, inner) else None
        return fused.product(X, Z, W, dtype) if fused else self._product(X, Z, W, dtype)

    def _product(self, X: Array, Z: Array | None, W: Array, dtype: np.dtype[Any]) -> Array:
        def tile(rows: slice, cols: slice) -> Array:
            other = Z[cols] if Z is not None else None if rows == cols else X[cols]
            return self.block(X[rows], other, dtype)

        xp = namespace(X)
        sides = tiles(len(X), tile_side(xp))
        if Z is None:
            return tiled_product(tile, sides, W, True, xp)
        V, result = moved(W, xp), xp.zeros((len(X), W.shape[1]))
        with progress.task("Multiplying", len(X) * len(Z)) as advance:
            for rows, cols in itertools.product(sides, spans(len(Z), 4 * tile_side(xp))):
                block = tile(rows, cols)
                result[rows] += block.astype(np.float64, copy=False) @ V[cols]
                advance(block.size)
        return moved(result, namespace(W))

    def pullback(
        self, X: Array, Z: Array | None, cotangent: Array, dtype: np.dtype[Any], wrt: frozenset[str]
    ) -> Gradients:
        """The derivatives of Σ cotangent·K(X, Z) by those of X, Z and parameters that `wrt` names.

        If Z is None, that by X counts both sides. Those by inputs lie where the inputs do. A kernel
        that only has `evaluate` gets central differences for its parameters.
        """
        if wrt - PARAMETERS:
            raise NotImplementedError(f"{type(self).__name__} has no derivatives by its inputs")
        values = self.parameters()
        slopes = np.zeros(len(values))
        for i, move in enumerate(np.exp(_STEP * np.eye(len(values)))):
            above, below = (self.with_parameters(values * m) for m in (move, 1 / move))
            change = above.block(X, Z, DOUBLE) - below.block(X, Z, DOUBLE)
            slopes[i] = float(np.vdot(cotangent, change)) / (2 * _STEP * values[i])
        return Gradients(None, None, slopes)

    def paired_pullback(
        self, X: Array, Z: Array | None, cotangent: Array, dtype: np.dtype[Any], wrt: frozenset[str]
    ) -> Gradients:
        """`pullback` for `paired`, with a 1-D cotangent."""
        parts = [
            self.pullback(X[s], None if Z is None else Z[s], np.diag(cotangent[s]), dtype, wrt)
            for s in spans(max(len(X), 1), _PAIRS)
        ]
        joins: tuple[Any, ...] = np.concatenate, np.concatenate, sum
        each = zip(joins, zip(*parts, strict=True), strict=True)
        return Gradients(*(None if values[0] is None else join(values) for join, values in each))

    def gradient(self, X: Array, rows: Array, cotangent: Array) -> Array:
        """The derivative of Σ cotangent·`blocks(X, rows)` by the parameters' logarithms.

        `cotangent` is (blocks, size, size), with each block symmetric. All is in float64.
        """
        total = np.zeros(len(values := self.parameters()))
        for chosen, weights in zip(rows, cotangent, strict=True) if len(values) else ():
            total += np.asarray(self.pullback(X[chosen], None, weights, DOUBLE, PARAMETERS)[2])
        return total * values
