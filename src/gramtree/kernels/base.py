"""The calling convention that all kernels share."""

import copy
import sys
from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np

from gramtree.runtime.checks import Array, require_finite, working_dtype
from gramtree.runtime.devices import (
    check_device,
    moved,
    namespace,
    real_array_in_place,
    require_gpu,
)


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
