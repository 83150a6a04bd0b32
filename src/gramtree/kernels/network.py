"""Kernels of infinitely wide networks: the base of all layers, and the neural tangent kernel."""

import functools
import importlib.util
import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from gramtree.kernels.base import Kernel
from gramtree.kernels.cpu.program import CpuProgram
from gramtree.kernels.plan import Activate, Plan, Signal
from gramtree.kernels.program import Program
from gramtree.runtime.checks import Array, whole_number
from gramtree.runtime.devices import moved, namespace
from gramtree.runtime.threads import spans

_DOUBLE = np.dtype(np.float64)
_SINGLE = np.finfo(np.float32)
_SMALLEST_SAFE = 1e-25  # a float32 k(x, x) below this may have lost terms to underflow
_NEARLY_EQUAL = 0.01  # 1 − correlation, below which float32 angles lose their fifth digit


class NetworkKernel(Kernel):
    """A kernel that a network defines. float32 inputs get float64 arithmetic where they need it."""

    _COSTLY = True

    @property
    @abstractmethod
    def _target(self) -> tuple["Layer", bool]:
        """The network, and whether its tangent kernel is meant."""

    def _program(self, dtype: np.dtype[Any], device: str, *inputs: Array) -> Program:
        """Inputs that are nowhere negative get shorter code, which gives the same bits."""
        signed = any(X.min(initial=0) < 0 for X in inputs)
        return _compile(*self._target, inputs[0].shape[1:], signed, dtype, device)

    def inputs(self, name: str, values: Any) -> Array:
        X = super().inputs(name, values)
        if X.ndim not in (2, 4):
            raise ValueError(
                f"{name} has shape {X.shape}, but a network takes (n, features) or "
                f"(n, channels, height, width); for grey images pass {name}[:, None]"
            )
        return X

    def block(self, X: Array, Z: Array | None, dtype: np.dtype[Any]) -> Array:
        return self._where_inputs_lie(self._block, X, Z, dtype)

    def paired(self, X: Array, Z: Array | None, dtype: np.dtype[Any]) -> Array:
        return self._where_inputs_lie(self._paired, X, Z, dtype)

    def _where_inputs_lie(self, method: Any, X: Array, Z: Array | None, dtype: Any) -> Array:
        device = "cpu" if namespace(X) is np else "cuda"
        return moved(method(moved(X), None if Z is None else moved(Z), dtype, device), namespace(X))

    def _block(self, X: Array, Z: Array | None, dtype: np.dtype[Any], device: str) -> Array:
        other = X if Z is None else Z
        program = self._program(dtype, device, X, other)
        if not len(X) or not len(other):
            return np.zeros((len(X), len(other)), dtype)
        values, of_x, of_z = program.block(X, Z)
        if not (_in_range(X, of_x) and _in_range(other, of_z)):
            return _narrowed(self._block(X, Z, _DOUBLE, device))
        if dtype != _DOUBLE and (margin := _delicate_margin(program)):
            self._refine(X, Z, values, np.sqrt(of_x) * (1 - margin), np.sqrt(of_z), device)
        return values

    def _paired(self, X: Array, Z: Array | None, dtype: np.dtype[Any], device: str) -> Array:
        program = self._program(dtype, device, X)
        if not len(X):
            return np.zeros(0, dtype)
        if Z is not None:
            blocks = (self._block(X[span], Z[span], dtype, device) for span in spans(len(X), 16))
            return np.concatenate([block.diagonal() for block in blocks])
        values = program.diagonal(X)
        if _in_range(X, values) and (dtype == _DOUBLE or not _delicate_margin(program)):
            return values
        return _narrowed(self._paired(X, None, _DOUBLE, device))

    def _refine(
        self, X: Array, Z: Array | None, values: Array, left: Array, right: Array, device: str
    ) -> None:
        """Evaluate again in float64 the entries above left[i]·right[j]."""
        for span in spans(len(X), 16):
            width = span.stop if Z is None else len(Z)
            delicate = values[span, :width] > left[span, None] * right[:width]
            if Z is None:
                delicate = np.tril(delicate, span.start - 1)
            rows, cols = (np.flatnonzero(delicate.any(axis)) for axis in (1, 0))
            if len(rows):
                exact = self._block(X[span][rows], (X if Z is None else Z)[cols], _DOUBLE, device)
                i, j = np.nonzero(delicate[np.ix_(rows, cols)])
                values[span.start + rows[i], cols[j]] = exact[i, j]
                if Z is None:
                    values[cols[j], span.start + rows[i]] = exact[i, j]
        if Z is None:
            np.fill_diagonal(values, self._paired(X, None, _DOUBLE, device))


def _in_range(X: Array, diagonal: Array) -> bool:
    """Whether the precision of k(x, x) could hold it. It bounds all else at every layer."""
    finite = bool(np.isfinite(diagonal).all())
    if diagonal.dtype != _DOUBLE:
        return finite and not X[diagonal < _SMALLEST_SAFE].any()
    if not finite:
        raise OverflowError(
            "The kernel's values exceed float64; scale the inputs or var_weight down"
        )
    return True


def _narrowed(values: Array) -> Array:
    largest = np.abs(values).max()
    if largest > _SINGLE.max or 0 < largest < _SINGLE.tiny:
        raise OverflowError(
            f"The kernel's values, up to {largest:.1e}, exceed float32's range; pass float64 inputs"
        )
    return values.astype(np.float32)


def _delicate_margin(program: Program) -> float:
    """How near to 1 a correlation may come in float32.

    An angle near 0 has the square root of its cosine's rounding error. Tangents and erf pass that
    on, though a pool dilutes it among pairs of unequal positions.
    """
    rules = [node.rule for node in program.plan.nodes if isinstance(node, Activate)]
    if any(program.tangent or rule.steep for rule in rules):
        return _NEARLY_EQUAL / min(program.plan.pooled_area, 1 << 20)
    return 0.0


@functools.lru_cache(maxsize=32)
def _compile(
    network: "Layer",
    tangent: bool,
    shape: tuple[int, ...],
    signed: bool,
    dtype: np.dtype[Any],
    device: str,
) -> Program:
    plan = network.plan(shape, signed)
    if plan.flat:
        plan = network.plan((math.prod(shape),), signed)
    if device == "cuda":
        from gramtree.kernels.cuda.program import CudaProgram

        return CudaProgram(plan, dtype, tangent)
    return CpuProgram(plan, dtype, tangent)


class Layer(NetworkKernel):
    """A layer, or a network of them. Calling it gives the kernel of its infinitely wide form."""

    @abstractmethod
    def lower(self, plan: Plan, signal: Signal) -> Signal:
        """Add this layer's nodes to `plan`, and return its output."""

    def plan(self, shape: tuple[int, ...], signed: bool = True) -> Plan:
        """The plan for inputs of shape (features,) or (channels, height, width)."""
        channels, height, width = (*shape, 1, 1)[:3]
        plan = Plan(channels, (height, width), signed)
        plan.finish(self.lower(plan, plan.input))
        return plan

    def nn(
        self, channels: int, in_channels: int | None = None, out_channels: int | None = None
    ) -> Any:
        """A torch network of this shape with `channels` channels, drawn from the prior.

        `in_channels` and `out_channels`, those of the input and the last weights, default to it.
        """
        if importlib.util.find_spec("torch") is None:
            raise ModuleNotFoundError("nn() needs torch: install gramtree's extra 'torch'")
        from gramtree.kernels import finite

        channels = whole_number("channels", channels)
        inputs = channels if in_channels is None else whole_number("in_channels", in_channels)
        outputs = None if out_channels is None else whole_number("out_channels", out_channels)
        return finite.build(self, channels, inputs, outputs)

    def layers(self) -> int:
        """The number of layers with weights on the longest path."""
        return 0

    @property
    def _target(self) -> tuple["Layer", bool]:
        return self, False


@dataclass(frozen=True)
class NTK(NetworkKernel):
    """The neural tangent kernel of `network`."""

    network: Layer

    def __post_init__(self) -> None:
        if not isinstance(self.network, Layer):
            raise TypeError(f"NTK takes a network of gramtree layers, not {self.network!r}")
        object.__setattr__(self, "device", self.network.device)

    @property
    def _target(self) -> tuple[Layer, bool]:
        return self.network, True
