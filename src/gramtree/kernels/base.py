"""The calling convention that all kernels share, and their sums and products."""

import copy
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from numbers import Real
from types import ModuleType
from typing import Any, ClassVar, Self

import numpy as np

from gramtree.kernels.evaluation import DOUBLE, Evaluated, Gradients
from gramtree.kernels.fused import Fused
from gramtree.kernels.parameters import Change
from gramtree.runtime.checks import Array, real_number, require_finite, working_dtype
from gramtree.runtime.devices import (
    check_device,
    moved,
    namespace,
    real_array_in_place,
    require_gpu,
)

_ALL = "X", "Z", "parameters"


class Kernel(Evaluated):
    """A positive semi-definite function of two inputs.

    Kernels add and multiply with each other and with positive numbers. For one of your own, write
    `evaluate`. The attributes named in `learned` are those that `optimize=True` may change.

    Example:
        >>> @dataclass(frozen=True)
        ... class Brownian(Kernel):
        ...     rate: float = 1.0
        ...     learned = ("rate",)
        ...
        ...     def evaluate(self, X, Z):
        ...         return self.rate * np.minimum(X, Z.T)
        >>> (Brownian(2.0) + 1)([[1.0], [3.0]]).tolist()
        [[3.0, 3.0], [3.0, 7.0]]
    """

    __array_ufunc__ = None  # so that a NumPy number times a kernel is a kernel

    def __call__(self, x: Any, y: Any = None, same: bool | None = None, diag: bool = False) -> Any:
        """The matrix of k(x[i], y[j]), or with `diag` the vector of k(x[i], y[i]).

        Args:
            x: (n, features) or (n, channels, height, width), as an array or a torch tensor.
            y: inputs of the same kind; `x` if left out.
            same: says that `y` is `x`. Equal inputs are recognised without it.

        The result is float32 if the inputs are, else float64, and of the kind of `x`. Inputs that
        lie on a GPU are evaluated there, and do not pass through the host. Tensors that require
        gradients get them through torch's autograd.
        """
        if (torch := sys.modules.get("torch")) is not None and torch.is_grad_enabled():
            from gramtree.kernels import autograd

            if (result := autograd.recorded(self, x, y, same, diag)) is not None:
                return result
        X, Z = self._both_inputs(x, y, same, diag)
        dtype = working_dtype(X, Z)
        xp = self._module_for(X, Z)
        X, other = moved(X, xp), None if Z is X else moved(Z, xp)
        if other is not None and X.shape == other.shape and xp.array_equal(X, other):
            other = None
        if same and other is not None:
            raise ValueError("same=True, but X and Z differ; leave it out")
        values = self.paired(X, other, dtype) if diag else self.block(X, other, dtype)
        if torch is not None and isinstance(x, torch.Tensor):
            from gramtree.kernels.autograd import tensor_beside

            return tensor_beside(x, values)
        return moved(values, namespace(x))

    def vjp(
        self, X: Any, Z: Any, cotangent: Any, *, diag: bool = False, wrt: Iterable[str] = _ALL
    ) -> Gradients:
        """The derivatives of Σ cotangent·K(X, Z): a vector-Jacobian product.

        Args:
            X, Z: inputs as for a call. If Z is None, the derivative by X counts both sides.
            cotangent: an array of the shape of `kernel(X, Z, diag=diag)`.
            wrt: which of "X", "Z" and "parameters" to compute.

        Returns:
            `Gradients(X, Z, parameters)`, with None for what was not asked for. They have the
            shapes of X, Z and `parameters()`. That for an input on a GPU is a CuPy array, and all
            others are NumPy arrays.

        Raises:
            ValueError: if shapes do not match, or a value is not finite.

        Example:
            >>> Constant(2.0).vjp([[1.0], [3.0]], None, np.ones((2, 2))).parameters
            array([4.])
        """
        wanted = frozenset([wrt] if isinstance(wrt, str) else wrt)
        if not wanted <= set(_ALL):
            raise ValueError(f"wrt must name some of {_ALL}, not {wrt!r}")
        left, right = self._both_inputs(X, Z, None, diag)
        weights = real_array_in_place("cotangent", cotangent)
        if weights.shape != (shape := (len(left),) if diag else (len(left), len(right))):
            raise ValueError(f"cotangent must have the kernel's shape {shape}, not {weights.shape}")
        require_finite("cotangent", weights)
        pull = self.paired_pullback if diag else self.pullback
        xp, dtype = self._module_for(left, right), working_dtype(left, right)
        other = None if Z is None else moved(right, xp)
        *sides, slopes = pull(moved(left, xp), other, moved(weights, xp), dtype, wanted)
        of_x, of_z = (
            None if side is None else moved(side, namespace(given))
            for side, given in zip(sides, (left, right), strict=True)
        )
        return Gradients(of_x, of_z, slopes)

    def _module_for(self, *inputs: Array) -> ModuleType:
        """CuPy if this kernel or one of `inputs` is on a GPU, else NumPy."""
        on_gpu = self.device == "cuda" or any(namespace(X) is not np for X in inputs)
        return require_gpu() if on_gpu else np

    def _both_inputs(self, x: Any, y: Any, same: Any, diag: Any) -> tuple[Array, Array]:
        for name, flag in ("same", same), ("diag", diag):
            if isinstance(flag, str | tuple | list) or flag not in (None, False, True):
                raise TypeError(
                    f"{name} must be True or False, not {flag!r}. A network gives its NNGP kernel; "
                    "for the tangent kernel call NTK(network)(x, y), or use gramtree.nt"
                )
        X = self.inputs("X", x)
        Z = X if y is None or y is x else self.inputs("Z", y)
        if X.shape[1:] != Z.shape[1:]:
            raise ValueError(f"X holds inputs of shape {X.shape[1:]}, but Z of {Z.shape[1:]}")
        if (same or diag) and len(X) != len(Z):
            option = "diag" if diag else "same"
            raise ValueError(f"{option}=True needs as many X as Z, not {len(X)} and {len(Z)}")
        return X, Z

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

    def __add__(self, other: "Kernel | float") -> "Kernel":
        return KernelSum(self, _operand(other)) if _combines(other) else NotImplemented

    def __radd__(self, other: float) -> "Kernel":
        if isinstance(other, int) and other == 0:  # as `sum` begins
            return self
        return KernelSum(_operand(other), self) if _combines(other) else NotImplemented

    def __mul__(self, other: "Kernel | float") -> "Kernel":
        return KernelProduct(self, _operand(other)) if _combines(other) else NotImplemented

    def __rmul__(self, other: float) -> "Kernel":
        return KernelProduct(_operand(other), self) if _combines(other) else NotImplemented


def _combines(other: Any) -> bool:
    return isinstance(other, Kernel | Real)


def _operand(value: Any) -> Kernel:
    return value if isinstance(value, Kernel) else Constant(value)


@dataclass(frozen=True)
class Constant(Kernel):
    """The same value for every pair. It is what a number in a sum or product stands for."""

    value: float = 1.0
    learned = ("value",)

    def __post_init__(self) -> None:
        value = real_number("a number in a sum or product of kernels", self.value, positive=True)
        object.__setattr__(self, "value", value)

    def fused(self, features: int) -> Fused:
        return Fused.constant(self.value, features)

    def pullback(
        self, X: Array, Z: Array | None, cotangent: Array, dtype: np.dtype[Any], wrt: frozenset[str]
    ) -> Gradients:
        return Gradients(
            namespace(X).zeros(X.shape, dtype) if "X" in wrt else None,
            namespace(X).zeros(Z.shape, dtype) if "Z" in wrt and Z is not None else None,
            np.array([float(cotangent.sum(dtype=float))]) if "parameters" in wrt else None,
        )

    def gradient(self, X: Array, rows: Array, cotangent: Array) -> Array:
        return np.array([self.value * cotangent.sum()])


@dataclass(frozen=True, repr=False)
class _Pair(Kernel):
    """Two kernels, joined entry by entry. If both are formulas, the pair is one formula."""

    k1: Kernel
    k2: Kernel
    _SIGN: ClassVar[str]

    def __post_init__(self) -> None:
        for name in ("k1", "k2"):
            if not _combines(part := getattr(self, name)):
                raise TypeError(f"{name} must be a gramtree kernel or a number, not {part!r}")
            object.__setattr__(self, name, _operand(part))
        if "cuda" in (self.k1.device, self.k2.device):
            object.__setattr__(self, "device", "cuda")

    def __repr__(self) -> str:
        """As it is written in Python, so that reading it gives an equal kernel."""

        def text(part: Kernel, other: Kernel, right: bool) -> str:
            if isinstance(part, Constant) and not isinstance(other, Constant):
                return repr(part.value)
            looser = isinstance(part, KernelSum) and self._SIGN == "*"
            return f"({part!r})" if looser or (right and type(part) is type(self)) else repr(part)

        return f"{text(self.k1, self.k2, False)} {self._SIGN} {text(self.k2, self.k1, True)}"

    @property
    def costly(self) -> bool:
        return self.k1.costly or self.k2.costly

    @property
    def storable(self) -> bool:
        return self.k1.storable and self.k2.storable

    def _on(self, device: str) -> Self:
        return type(self)(self.k1._on(device), self.k2._on(device))

    def inputs(self, name: str, values: Any) -> Array:
        return self.k2.inputs(name, self.k1.inputs(name, values))

    def mapped(self, change: Change) -> Self:
        first = self.k1.mapped(lambda key, value: change(("k1", key), value))
        return type(self)(first, self.k2.mapped(lambda key, value: change(("k2", key), value)))

    def fused(self, features: int) -> Fused | None:
        if not ((first := self.k1.fused(features)) and (second := self.k2.fused(features))):
            return None
        return first.plus(second) if self._SIGN == "+" else first.times(second)

    def _joined(self, values: Callable[[Kernel], Array]) -> Array:
        first, second = _values(self.k1, values), _values(self.k2, values)
        return first + second if self._SIGN == "+" else first * second

    def _unfused_block(self, X: Array, Z: Array | None, dtype: np.dtype[Any]) -> Array:
        return self._joined(lambda part: part.block(X, Z, dtype))

    def _unfused_paired(self, X: Array, Z: Array | None, dtype: np.dtype[Any]) -> Array:
        return self._joined(lambda part: part.paired(X, Z, dtype))

    def _shares(
        self, cotangent: Array, values: Callable[[Kernel], Array]
    ) -> Iterator[tuple[Kernel, Array]]:
        """Each part with the cotangent that reaches it."""
        for part, other in (self.k1, self.k2), (self.k2, self.k1):
            yield part, cotangent if self._SIGN == "+" else cotangent * _values(other, values)

    def pullback(
        self, X: Array, Z: Array | None, cotangent: Array, dtype: np.dtype[Any], wrt: frozenset[str]
    ) -> Gradients:
        shares = self._shares(cotangent, lambda part: part.block(X, Z, dtype))
        first, second = (part.pullback(X, Z, share, dtype, wrt) for part, share in shares)
        joins: tuple[Any, ...] = np.add, np.add, np.append
        both = zip(joins, first, second, strict=True)
        return Gradients(*(None if a is None else join(a, b) for join, a, b in both))

    def gradient(self, X: Array, rows: Array, cotangent: Array) -> Array:
        shares = self._shares(cotangent, lambda part: part.blocks(X, rows, None, DOUBLE))
        return np.concatenate([part.gradient(X, rows, share) for part, share in shares])


def _values(part: Kernel, values: Callable[[Kernel], Array]) -> Any:
    return part.value if isinstance(part, Constant) else values(part)


class KernelSum(_Pair):
    """k1 + k2."""

    _SIGN = "+"


class KernelProduct(_Pair):
    """k1 * k2, entry by entry."""

    _SIGN = "*"
