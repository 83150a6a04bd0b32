"""The calling convention that all kernels share."""

import copy
import itertools
import sys
from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np

from gramtree.matrices.base import TILE, index_sets, tiles
from gramtree.matrices.product import tiled_product
from gramtree.runtime import progress
from gramtree.runtime.checks import Array, require_finite, working_dtype
from gramtree.runtime.devices import (
    check_device,
    moved,
    namespace,
    on_device,
    real_array_in_place,
    require_gpu,
)
from gramtree.runtime.threads import spans


class Kernel(ABC):
    """A positive semi-definite function of two inputs. Subclasses are frozen dataclasses.

    `block` and `paired` evaluate where their inputs lie: NumPy arrays on the CPU, CuPy arrays on
    the GPU. `device` tells callers where to put inputs that are on the host.
    """

    device = "cpu"

    def __call__(self, x: Any, y: Any = None, same: bool | None = None, diag: bool = False) -> Any:
        """The matrix of k(x[i], y[j]), or with `diag` the vector of k(x[i], y[i]).

        Args:
            x: (n, features) or (n, channels, height, width), as an array or a torch tensor.
            y: inputs of the same kind; `x` if left out.
            same: says that `y` is `x`. Equal inputs are recognised without it.

        The result is float32 if the inputs are, else float64, and of the kind of `x`. Inputs that
        lie on a GPU are evaluated there, and do not pass through the host.
        """
        X = self.inputs("X", x)
        Z = X if y is None or y is x else self.inputs("Z", y)
        if X.shape[1:] != Z.shape[1:]:
            raise ValueError(f"X holds inputs of shape {X.shape[1:]}, but Z of {Z.shape[1:]}")
        if (same or diag) and len(X) != len(Z):
            option = "diag" if diag else "same"
            raise ValueError(f"{option}=True needs as many X as Z, not {len(X)} and {len(Z)}")
        dtype = working_dtype(X, Z)
        on_gpu = self.device == "cuda" or namespace(X) is not np or namespace(Z) is not np
        xp = require_gpu() if on_gpu else np
        X, other = moved(X, xp), None if Z is X else moved(Z, xp)
        if other is not None and X.shape == other.shape and xp.array_equal(X, other):
            other = None
        if same and other is not None:
            raise ValueError("same=True, but X and Z differ; leave it out")
        values = self.paired(X, other, dtype) if diag else self.block(X, other, dtype)
        torch = sys.modules.get("torch")
        if torch is not None and isinstance(x, torch.Tensor):
            return torch.from_dlpack(values) if x.is_cuda else torch.from_numpy(moved(values))
        return moved(values, namespace(x))

    def cuda(self) -> Self:
        """A copy that evaluates on the first visible NVIDIA GPU. Raises if there is none."""
        require_gpu()
        return self._on("cuda")

    def cpu(self) -> Self:
        """This kernel, evaluating inputs that are on the host on the CPU."""
        return self._on("cpu")

    def to(self, device: Any) -> Self:
        """`cuda()` or `cpu()`, by name."""
        return self.cuda() if check_device(device) == "cuda" else self.cpu()

    def _on(self, device: str) -> Self:
        if device == self.device:
            return self
        other = copy.copy(self)
        object.__setattr__(other, "device", device)
        return other

    def inputs(self, name: str, values: Any) -> Array:
        """`values` as an array of inputs that this kernel takes, or an error saying why not.

        A CUDA tensor or a CuPy array gives a CuPy array.
        """
        X = real_array_in_place(name, values)
        if X.ndim < 2 or 0 in X.shape[1:]:
            raise ValueError(
                f"{name} must have shape (n, features) or (n, channels, height, width), "
                f"not {X.shape}"
            )
        require_finite(name, X)
        return X

    @abstractmethod
    def block(self, X: Array, Z: Array | None, dtype: np.dtype[Any]) -> Array:
        """K(X, Z), or the exactly symmetric K(X, X) if Z is None, for checked inputs."""

    @abstractmethod
    def paired(self, X: Array, Z: Array | None, dtype: np.dtype[Any]) -> Array:
        """k(X[i], Z[i]), or k(X[i], X[i]) if Z is None, for checked inputs."""

    def blocks(self, X: Array, rows: Array, cols: Array | None, dtype: np.dtype[Any]) -> Array:
        """K(X[rows[b]], X[cols[b]]) for each b; `cols` None means `rows`. All on the host."""
        down, across = index_sets(rows, cols, len(X))
        result = np.empty((*down.shape, across.shape[1]), dtype)
        for b in range(len(down)):
            result[b] = self.host_block(X[down[b]], None if cols is None else X[across[b]], dtype)
        return result

    def product(self, X: Array, Z: Array | None, W: Array, dtype: np.dtype[Any]) -> Array:
        """K(X, Z)·W, or K(X, X)·W if Z is None, for checked inputs on the host and a 2-D W.

        Entries are in `dtype` and sums in float64. The matrix is never held whole.
        """
        inner = len(X if Z is None else Z)
        if W.ndim != 2 or len(W) != inner:
            raise ValueError(f"W must have shape ({inner}, k), not {W.shape}")
        if not (len(X) and W.size):
            return np.zeros((len(X), W.shape[1]))
        return self._product(X, Z, W, dtype)

    def _product(self, X: Array, Z: Array | None, W: Array, dtype: np.dtype[Any]) -> Array:
        def tile(rows: slice, cols: slice) -> Array:
            other = Z[cols] if Z is not None else None if rows == cols else X[cols]
            return self.host_block(X[rows], other, dtype)

        if Z is None:
            return tiled_product(tile, tiles(len(X)), W, mirror=True)
        result = np.zeros((len(X), W.shape[1]))
        with progress.task("Multiplying", len(X) * len(Z)) as advance:
            for rows, cols in itertools.product(tiles(len(X)), spans(len(Z), 4 * TILE)):
                block = tile(rows, cols)
                result[rows] += block.astype(np.float64, copy=False) @ W[cols]
                advance(block.size)
        return result

    def host_block(self, X: Array, Z: Array | None, dtype: np.dtype[Any]) -> Array:
        """`block` with inputs and result on the host, evaluated on `device`."""
        other = None if Z is None else on_device(Z, self.device)
        return moved(self.block(on_device(X, self.device), other, dtype))
