"""Kernels of infinitely wide networks: the base of all layers, and the neural tangent kernel."""

import functools
import importlib.util
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from gramtree.kernels.base import Kernel
from gramtree.kernels.cpu.gradients import Pullback
from gramtree.kernels.cpu.program import CpuProgram
from gramtree.kernels.evaluation import DOUBLE, Gradients
from gramtree.kernels.folding import Folding
from gramtree.kernels.graph import Graph
from gramtree.kernels.lowering.reverse import Wanted
from gramtree.kernels.plan import Plan
from gramtree.kernels.precision import delicate_margin, in_range, narrowed, saturating
from gramtree.kernels.program import Program
from gramtree.kernels.variances import key_of, require_current
from gramtree.runtime.checks import Array, whole_number
from gramtree.runtime.devices import moved, namespace
from gramtree.runtime.threads import spans

_MOST_COLOURS, _LEAST_SIDE = 4, 6  # by which inputs with their channels last are recognised


class NetworkKernel(Kernel):
    """A kernel that a network defines. float32 inputs get float64 arithmetic where they need it."""

    _COSTLY = True

    @property
    @abstractmethod
    def _target(self) -> tuple["Layer", bool]:
        """The network, and whether its tangent kernel is meant."""

    def _program(self, dtype: np.dtype[Any], device: str, *inputs: Array) -> Program:
        return _compile(*self._target, inputs[0].shape[1:], _signed(*inputs), dtype, device)

    def inputs(self, name: str, values: Any) -> Array:
        X, parts = super().inputs(name, values), list(self._target[0].parts())
        for variance in (item for part in parts for item in part.variances().items()):
            require_current(*variance)
        if X.ndim > 4 or (X.ndim == 3 and not any(part.takes_signals for part in parts)):
            raise ValueError(
                f"{name} has shape {X.shape}, but a network takes (n, features), (n, channels, "
                f"height, width) or, if it has a Conv1d, (n, channels, length); for grey images "
                f"pass {name}[:, None]"
            )
        last = X.ndim > 2 and X.shape[-1] <= _MOST_COLOURS and min(X.shape[1:-1]) >= _LEAST_SIDE
        if last and any(part.spatial for part in parts):
            axes = "(n, channels, length)" if X.ndim == 3 else "(n, channels, height, width)"
            raise ValueError(
                f"{name} has shape {X.shape}, which seems to have its channels last, but a network "
                f"takes {axes}; pass np.moveaxis({name}, -1, 1). For inputs that really have "
                f"{X.shape[1]} channels, put their longest side last, or use gramtree.nt"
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
        rows, cols = (saturating(program, side) for side in (X, other))
        if rows.all() and cols.all():
            return narrowed(self._block(X, Z, DOUBLE, device))
        values, of_x, of_z = program.block(X, Z)
        if not (in_range(X, of_x) and in_range(other, of_z)):
            return narrowed(self._block(X, Z, DOUBLE, device))
        if dtype != DOUBLE and (margin := delicate_margin(program.plan, program.tangent)):
            self._refine(X, Z, values, np.sqrt(of_x) * (1 - margin), np.sqrt(of_z), device)
        if rows.any() and cols.any():
            exact = self._block(X[rows], None if Z is None else Z[cols], DOUBLE, device)
            values[np.ix_(rows, cols)] = exact
        return values

    def _paired(self, X: Array, Z: Array | None, dtype: np.dtype[Any], device: str) -> Array:
        program = self._program(dtype, device, X)
        if not len(X):
            return np.zeros(0, dtype)
        if Z is not None:
            blocks = (self._block(X[span], Z[span], dtype, device) for span in spans(len(X), 16))
            return np.concatenate([block.diagonal() for block in blocks])
        values = program.diagonal(X)
        delicate = dtype != DOUBLE and delicate_margin(program.plan, program.tangent)
        if delicate or not in_range(X, values):
            return narrowed(self._paired(X, None, DOUBLE, device))
        if (rows := saturating(program, X)).any():
            values[rows] = self._paired(X[rows], None, DOUBLE, device)
        return values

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
                exact = self._block(X[span][rows], (X if Z is None else Z)[cols], DOUBLE, device)
                i, j = np.nonzero(delicate[np.ix_(rows, cols)])
                values[span.start + rows[i], cols[j]] = exact[i, j]
                if Z is None:
                    values[cols[j], span.start + rows[i]] = exact[i, j]
        if Z is None:
            np.fill_diagonal(values, self._paired(X, None, DOUBLE, device))

    def pullback(
        self, X: Array, Z: Array | None, cotangent: Array, dtype: np.dtype[Any], wrt: frozenset[str]
    ) -> Gradients:
        """As in the base class; if Z is None, a 1-D `cotangent` is that of k(x, x)."""
        network, sides = self._target[0], [X] if Z is None else [X, Z]
        wanted = Wanted("X" in wrt, "Z" in wrt, "parameters" in wrt)
        folding, program = _differentiable(
            *self._target, X.shape[1:], _signed(*sides), dtype, wanted.weights
        )
        found = None
        if dtype == DOUBLE or not all(saturating(program, side).any() for side in sides):
            found = Pullback(program, X, Z, cotangent, wanted)
            if not (all(map(in_range, sides, found.diagonals)) and found.finite):
                found = None
        if found is None and dtype == DOUBLE:
            raise OverflowError("The derivatives exceed float64; scale the cotangent down")
        if found is None:
            *of_sides, of_parameters = self.pullback(X, Z, cotangent, DOUBLE, wrt)
            of_x, of_z = (None if side is None else narrowed(side) for side in of_sides)
            return Gradients(of_x, of_z, of_parameters)
        if not wanted.weights:
            return Gradients(found.of_x, found.of_z, None)
        keys = (key_of(*item) for part in network.parts() for item in part.variances().items())
        sums: dict[Any, float] = {}
        for key, slope in zip(keys, folding.pullback(found.of_weights), strict=True):
            sums[key] = sums.get(key, 0) + slope
        return Gradients(found.of_x, found.of_z, np.array([sums[key] for key in sums if key]))

    def paired_pullback(
        self, X: Array, Z: Array | None, cotangent: Array, dtype: np.dtype[Any], wrt: frozenset[str]
    ) -> Gradients:
        pull = self.pullback if Z is None else super().paired_pullback
        return pull(X, Z, cotangent, dtype, wrt)

    def nn(
        self, channels: int, in_channels: int | None = None, out_channels: int | None = None
    ) -> Any:
        """A torch network of this shape, drawn from the prior. It needs the extra `torch`.

        As `channels` grows, the covariance of its outputs tends to the network's kernel. That of
        `NTK(network)` has weights of variance 1 and scales them when called, so its empirical
        tangent kernel tends to `NTK(network)`.

        Args:
            channels: of each layer, times its `out_channel_multiplier`.
            in_channels, out_channels: those of the input and of the last weights, times their
                multipliers; `channels` unless given.

        Example:
            >>> module = architecture("n5").nn(16, in_channels=1, out_channels=10)  # doctest: +SKIP
        """
        if importlib.util.find_spec("torch") is None:
            raise ModuleNotFoundError("nn() needs torch: install gramtree's extra 'torch'")
        from gramtree.kernels import finite

        channels = whole_number("channels", channels)
        inputs = channels if in_channels is None else whole_number("in_channels", in_channels)
        outputs = None if out_channels is None else whole_number("out_channels", out_channels)
        return finite.build(*self._target, channels, inputs, outputs)


def _signed(*inputs: Array) -> bool:
    """Inputs that are nowhere negative get shorter code, which gives the same bits."""
    return any(X[:count].min(initial=0) < 0 for count in (1, None) for X in inputs)


@functools.lru_cache(maxsize=32)
def _compile(
    network: "Layer",
    tangent: bool,
    shape: tuple[int, ...],
    signed: bool,
    dtype: np.dtype[Any],
    device: str,
) -> Program:
    plan = network.plan(shape, signed, tangent)
    if device == "cuda":
        from gramtree.kernels.cuda.program import CudaProgram

        return CudaProgram(plan, dtype, tangent)
    return CpuProgram(plan, dtype, tangent)


@functools.lru_cache(maxsize=8)
def _differentiable(
    network: "Layer",
    tangent: bool,
    shape: tuple[int, ...],
    signed: bool,
    dtype: np.dtype[Any],
    weights: bool,
) -> tuple[Folding, CpuProgram]:
    folding = Folding(network.graph(shape), signed, tangent, derivatives=True, all_biases=weights)
    return folding, CpuProgram(folding.plan, dtype, tangent)


class Layer(NetworkKernel):
    """A layer, or a network of them. Calling it gives the kernel of its infinitely wide form.

    Attributes:
        spatial: whether it tells positions from channels.
        takes_signals: whether it is for inputs of shape (n, channels, length).
    """

    spatial: ClassVar[bool] = False
    takes_signals: ClassVar[bool] = False

    @abstractmethod
    def lower(self, graph: Graph, source: int) -> int:
        """Add this layer's operations on node `source` to `graph`, and return its output."""

    def graph(self, shape: tuple[int, ...]) -> Graph:
        """The graph for inputs of shape (features,), (channels, length) or (channels, h, w)."""
        graph = Graph(shape)
        graph.finish(self.lower(graph, 0))
        return graph

    def plan(self, shape: tuple[int, ...], signed: bool = True, tangent: bool = True) -> Plan:
        """The `graph` with its weights folded; see `Folding`."""
        return Folding(self.graph(shape), signed, tangent).plan

    def parts(self) -> Iterator["Layer"]:
        """The layers in it that hold no others, in order."""
        yield self

    def variances(self) -> dict[str, float]:
        """Its own var_weight and var_bias, if it has them."""
        return {}

    def layers(self) -> int:
        """The number of layers with weights on the longest path."""
        return 0

    @property
    def _target(self) -> tuple["Layer", bool]:
        return self, False


@dataclass(frozen=True)
class NTK(NetworkKernel):
    """The neural tangent kernel of `network`: in the NTK parameterisation, but for `Standard`.

    Example:
        >>> NTK(Dense(var_weight=2))(np.ones((1, 10)))
        array([[2.]])
    """

    network: Layer

    def __post_init__(self) -> None:
        if not isinstance(self.network, Layer):
            raise TypeError(f"NTK takes a network of gramtree layers, not {self.network!r}")
        object.__setattr__(self, "device", self.network.device)

    @property
    def _target(self) -> tuple[Layer, bool]:
        return self.network, True
