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
from gramtree.kernels.cuda.compiler import Target, current_target
from gramtree.kernels.evaluation import DOUBLE, Gradients
from gramtree.kernels.folding import Folding
from gramtree.kernels.graph import AxesError, Graph
from gramtree.kernels.lowering.reverse import Wanted
from gramtree.kernels.plan import Plan
from gramtree.kernels.precision import delicate_margin, in_range, narrowed, saturating
from gramtree.kernels.program import Program
from gramtree.kernels.variances import key_of, require_current
from gramtree.runtime.checks import Array, whole_number
from gramtree.runtime.devices import moved, namespace
from gramtree.runtime.threads import spans

_MOST_COLOURS, _LEAST_SIDE = 4, 6  # by which inputs with their channels last are recognised
_GPU_STRIP = 1 << 25  # numbers that a GPU goes through at a time in search of delicate entries
_SPARSE = 32  # entries of a block that cost as much as one entry alone


class NetworkKernel(Kernel):
    """A kernel that a network defines. float32 inputs get float64 arithmetic where they need it."""

    _COSTLY = True

    @property
    @abstractmethod
    def _target(self) -> tuple["Layer", bool]:
        """The network, and whether its tangent kernel is meant."""

    def _program(self, dtype: np.dtype[Any], X: Array, Z: Array) -> Program:
        return _compile(*self._target, *_circumstances(X, Z), dtype)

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
        if last and any(p.spatial for p in parts) and not any(p.trusts_axes for p in parts):
            axes = "(n, channels, length)" if X.ndim == 3 else "(n, channels, height, width)"
            raise AxesError(
                f"{name} has shape {X.shape}, which seems to have its channels last, but a network "
                f"takes {axes}; pass np.moveaxis({name}, -1, 1). For inputs that really have "
                f"{X.shape[1]} channels, begin the network with ChannelsFirst()"
            )
        return X

    def block(self, X: Array, Z: Array | None, dtype: np.dtype[Any]) -> Array:
        other = X if Z is None else Z
        program = self._program(dtype, X, other)
        if not len(X) or not len(other):
            return namespace(X).zeros((len(X), len(other)), dtype)
        rows, cols = (saturating(program, side) for side in (X, other))
        if rows.all() and cols.all():
            return narrowed(self.block(X, Z, DOUBLE))
        values, of_x, of_z = program.block(X, Z)
        if not (in_range(X, of_x) and in_range(other, of_z)):
            return narrowed(self.block(X, Z, DOUBLE))
        if dtype != DOUBLE and (margin := delicate_margin(program.plan, program.tangent)):
            self._refine(X, Z, values, np.sqrt(of_x) * (1 - margin), np.sqrt(of_z))
        if rows.any() and cols.any():
            i, j = np.ix_(rows, cols)
            values[i, j] = self.block(X[i[:, 0]], None if Z is None else Z[j[0]], DOUBLE)
        return values

    def paired(self, X: Array, Z: Array | None, dtype: np.dtype[Any]) -> Array:
        other = X if Z is None else Z
        program = self._program(dtype, X, other)
        if not len(X):
            return namespace(X).zeros(0, dtype)
        margin = dtype != DOUBLE and delicate_margin(program.plan, program.tangent)
        if Z is not None:
            values, of_x, of_z = program.paired(X, Z)
        elif margin:
            return narrowed(self.paired(X, None, DOUBLE))
        else:
            of_x = of_z = moved(values := program.diagonal(X))
        if not (in_range(X, of_x) and in_range(other, of_z)):
            return narrowed(self.paired(X, Z, DOUBLE))
        again = saturating(program, X) & saturating(program, other)
        if margin:
            again |= moved(values) > np.sqrt(of_x) * (1 - margin) * np.sqrt(of_z)
        if len(rows := np.flatnonzero(again)):
            values[rows] = self.paired(X[rows], None if Z is None else Z[rows], DOUBLE)
        return values

    def _refine(self, X: Array, Z: Array | None, values: Array, left: Array, right: Array) -> None:
        """Evaluate again in float64 the entries above left[i]·right[j]."""
        xp, other = namespace(X), X if Z is None else Z
        left, right = moved(left, xp), moved(right, xp)
        for span in spans(len(X), 16 if xp is np else max(_GPU_STRIP // len(other), 1)):
            width = span.stop if Z is None else len(Z)
            delicate = values[span, :width] > left[span, None] * right[:width]
            if Z is None:
                delicate = xp.tril(delicate, span.start - 1)
            if delicate.any():
                i, j = xp.nonzero(delicate)
                values[span.start + i, j] = exact = self._exactly(X[span], other, i, j)
                if Z is None:
                    values[j, span.start + i] = exact
        if Z is None:
            xp.fill_diagonal(values, self.paired(X, None, DOUBLE))

    def _exactly(self, X: Array, Z: Array, i: Array, j: Array) -> Array:
        """k(X[i], Z[j]) in float64: from a block that holds them, or singly if they are few."""
        xp = namespace(X)
        (rows, down), (cols, across) = (xp.unique(each, return_inverse=True) for each in (i, j))
        if len(rows) * len(cols) <= _SPARSE * len(i):
            return self.block(X[rows], Z[cols], DOUBLE)[down, across]
        pieces = spans(len(i), max(_GPU_STRIP // X[0].size, 1))
        return xp.concatenate([self.paired(X[i[part]], Z[j[part]], DOUBLE) for part in pieces])

    def pullback(
        self, X: Array, Z: Array | None, cotangent: Array, dtype: np.dtype[Any], wrt: frozenset[str]
    ) -> Gradients:
        """As in the base class; if Z is None, a 1-D `cotangent` is that of k(x, x)."""
        network, sides = self._target[0], [X] if Z is None else [X, Z]
        wanted = Wanted("X" in wrt, "Z" in wrt, "parameters" in wrt)
        folding, program, pull = _differentiable(
            *self._target, *_circumstances(*sides), dtype, wanted.weights
        )
        found = None
        if dtype == DOUBLE or not all(saturating(program, side).any() for side in sides):
            found = pull(program, X, Z, cotangent, wanted)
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


def _circumstances(*inputs: Array) -> tuple[tuple[int, ...], bool, Target | None]:
    """The inputs' shape, whether they may be negative, and the GPU if they lie on one.

    Inputs that are nowhere negative get shorter code, which gives the same bits. Looking for
    that would make a GPU wait.
    """
    shape = inputs[0].shape[1:]
    if namespace(inputs[0]) is not np:
        return shape, True, current_target()
    return shape, any(X[:count].min(initial=0) < 0 for count in (1, None) for X in inputs), None


@functools.lru_cache(maxsize=32)
def _compile(
    network: "Layer",
    tangent: bool,
    shape: tuple[int, ...],
    signed: bool,
    target: Target | None,
    dtype: np.dtype[Any],
) -> Program:
    plan = network.plan(shape, signed, tangent)
    if target:
        from gramtree.kernels.cuda.program import CudaProgram

        return CudaProgram(plan, dtype, tangent, target)
    return CpuProgram(plan, dtype, tangent)


@functools.lru_cache(maxsize=8)
def _differentiable(
    network: "Layer",
    tangent: bool,
    shape: tuple[int, ...],
    signed: bool,
    target: Target | None,
    dtype: np.dtype[Any],
    weights: bool,
) -> tuple[Folding, Program, Any]:
    """The last result is the device's `Pullback`."""
    folding = Folding(network.graph(shape), signed, tangent, derivatives=True, all_biases=weights)
    if target:
        from gramtree.kernels.cuda import gradients, program

        made = program.CudaProgram(folding.plan, dtype, tangent, target, general=True)
        return folding, made, gradients.Pullback
    return folding, CpuProgram(folding.plan, dtype, tangent), Pullback


class Layer(NetworkKernel):
    """A layer, or a network of them. Calling it gives the kernel of its infinitely wide form.

    Attributes:
        spatial: whether it tells positions from channels.
        takes_signals: whether it is for inputs of shape (n, channels, length).
        trusts_axes: whether it says that the inputs have their channels first.
    """

    spatial: ClassVar[bool] = False
    takes_signals: ClassVar[bool] = False
    trusts_axes: ClassVar[bool] = False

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
