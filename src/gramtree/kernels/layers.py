"""The layers, with cnn-gp's names and arguments.

k[p, q] is the covariance between position p of one input and position q of another.
"""

import dataclasses
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from gramtree.kernels import rules
from gramtree.kernels.graph import AxesError, Graph
from gramtree.kernels.network import Layer
from gramtree.kernels.parameters import Change
from gramtree.kernels.plan import Span
from gramtree.kernels.variances import checked_variance, key_of
from gramtree.kernels.windows import PerAxis, checked_padding, checked_sizes, window_spans
from gramtree.runtime.checks import real_array, real_number, require_finite, whole_number


def settle(layer: Layer, **values: Any) -> None:
    """Store checked arguments as plain Python values, so that equal layers print alike."""
    for name, value in values.items():
        object.__setattr__(layer, name, value)


def _checked_layers(owner: str, layers: Iterable[Any]) -> tuple[Layer, ...]:
    for layer in (layers := tuple(layers)):
        if not isinstance(layer, Layer):
            raise TypeError(f"{owner} takes gramtree layers such as ReLU(), not {layer!r}")
    return layers


class Brief(Layer):
    """Prints the arguments that differ from their defaults."""

    def __repr__(self) -> str:
        arguments = [
            repr(value) if field.default is dataclasses.MISSING else f"{field.name}={value!r}"
            for field in dataclasses.fields(self)  # type: ignore[arg-type]
            if (value := getattr(self, field.name)) != field.default
        ]
        return f"{type(self).__name__}({', '.join(arguments)})"


class Weighted(Brief):
    """A layer of independent Gaussian weights of variance var_weight / fan-in, and biases."""

    var_weight: float
    var_bias: float

    def __post_init__(self) -> None:
        for name in ("var_weight", "var_bias"):
            settle(self, **{name: checked_variance(name, getattr(self, name))})

    def layers(self) -> int:
        return 1

    def mapped(self, change: Change) -> Self:
        keys = {name: key_of(name, value) for name, value in self.variances().items()}
        return self.replace(**{n: change(key, getattr(self, n)) for n, key in keys.items() if key})

    def variances(self) -> dict[str, float]:
        return {"var_weight": self.var_weight, "var_bias": self.var_bias}

    @abstractmethod
    def window(self, graph: Graph, source: int) -> tuple[Span, Span]:
        """The positions that one output sees."""

    def lower(self, graph: Graph, source: int) -> int:
        mean = graph.window(source, self.window(graph, source))
        return graph.affine(mean, self.var_weight, self.var_bias)


def _require_positions(layer: Layer, graph: Graph, axes: int) -> None:
    if graph.axes != axes:
        wanted = ["", "signals (n, channels, length)", "images (n, channels, height, width)"][axes]
        given = ["rows (n, features)", "signals", "images"][graph.axes]
        raise AxesError(f"{layer!r} takes {wanted}, but the inputs are {given}; reshape them")


@dataclass(frozen=True, repr=False)
class Convolution(Weighted):
    """What `Conv1d` and `Conv2d` share."""

    kernel_size: PerAxis
    stride: PerAxis = 1
    padding: PerAxis | str = "same"
    dilation: PerAxis = 1
    var_weight: float = 1.0
    var_bias: float = 0.0
    in_channel_multiplier: int = 1
    out_channel_multiplier: int = 1
    axes: ClassVar[int]
    spatial = True

    def __post_init__(self) -> None:
        for name in ("kernel_size", "stride", "dilation"):
            settle(self, **{name: checked_sizes(name, getattr(self, name), self.axes)})
        for name, least in ("in_channel_multiplier", 0), ("out_channel_multiplier", 1):
            settle(self, **{name: whole_number(name, getattr(self, name), least)})
        settle(self, padding=checked_padding(self.padding, self.axes))
        super().__post_init__()

    def spans(self, shape: tuple[int, int]) -> tuple[Span, Span]:
        """The window on an image of `shape`, or on a signal of (1, length)."""
        geometry = self.kernel_size, self.stride, self.padding, self.dilation
        return window_spans(shape, self.axes, *geometry)

    def window(self, graph: Graph, source: int) -> tuple[Span, Span]:
        spans = self.spans(graph.nodes[source].shape)
        if graph.axes or any(span.size > 1 or span.before for span in spans):
            _require_positions(self, graph, self.axes)
        return spans


@dataclass(frozen=True, repr=False)
class Conv2d(Convolution):
    """A convolution of images: var_bias + var_weight × the mean of k[p + d, q + d] over a window.

    Args:
        kernel_size, stride, dilation: one whole number, or (down, across).
        padding: zeros on each side, as one number or (down, across); they count in the mean.
            "valid" is 0. "same" pads dilation·((size − 1)//2) before and dilation·(size//2) after,
            at any stride. "xla-same" is the "SAME" of JAX and TensorFlow, which pads only as much
            as the last of ⌈side / stride⌉ windows needs.
        var_weight, var_bias: the variances of the weights, times their fan-in, and of the biases.
        in_channel_multiplier, out_channel_multiplier: only affect `nn`.

    Raises:
        ValueError: for an argument out of range, and when called on anything but images.

    Example:
        >>> net = Sequential(Conv2d((3, 5), stride=(1, 2), padding="valid"), ReLU(), Dense())
        >>> net(np.ones((4, 3, 32, 32))).shape
        (4, 4)
    """

    axes = 2


@dataclass(frozen=True, repr=False)
class Conv1d(Convolution):
    """A convolution of signals (n, channels, length), with the arguments of `Conv2d` for one axis.

    Example:
        >>> net = Sequential(Conv1d(9, stride=4), ReLU(), AvgPool(4), Dense())
        >>> net(np.ones((3, 1, 16_000))).shape
        (3, 3)
    """

    axes = 1
    takes_signals = True


@dataclass(frozen=True, repr=False)
class Dense(Weighted):
    """A fully connected layer, which flattens: var_bias + var_weight × the mean of k[p, p].

    Example:
        >>> Dense(var_weight=2, var_bias=0.5)(np.ones((1, 10)))
        array([[2.5]])
    """

    var_weight: float = 1.0
    var_bias: float = 0.0

    def window(self, graph: Graph, source: int) -> tuple[Span, Span]:
        return graph.whole(source)


@dataclass(frozen=True, repr=False)
class Standard(Brief):
    """A layer of weights in the standard parameterisation, which changes only the tangent kernel.

    The tangent gains fan-in × the layer's mean of k, plus 1 for a bias, where it would gain the
    layer's output (Sohl-Dickstein et al., 2020).

    Args:
        layer: a `Dense`, `Conv1d` or `Conv2d`.
        in_channels: how many channels it takes. The fan-in is that times its window's positions.
        bias: whether it has biases to train even though var_bias is 0.

    Example:
        >>> net = Sequential(Standard(Dense(2), 784), ReLU(), Standard(Dense(), 512))
    """

    layer: Weighted
    in_channels: float
    bias: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.layer, Weighted):
            raise TypeError(f"Standard takes a Dense, Conv1d or Conv2d, not {self.layer!r}")
        if self.bias not in (False, True):
            raise ValueError(f"bias must be True or False, not {self.bias!r}")
        settle(self, in_channels=real_number("in_channels", self.in_channels, positive=True))

    def layers(self) -> int:
        return 1

    def parts(self) -> Iterator[Layer]:
        yield self.layer

    @property
    def biased(self) -> bool:
        return self.layer.var_bias > 0 or bool(self.bias)

    def lower(self, graph: Graph, source: int) -> int:
        layer, spans = self.layer, self.layer.window(graph, source)
        fan_in = self.in_channels * spans[0].size * spans[1].size
        gains = fan_in, float(self.biased)
        return graph.affine(graph.window(source, spans), layer.var_weight, layer.var_bias, gains)


@dataclass(frozen=True)
class ReLU(Layer):
    """The activation max(x, 0)."""

    def lower(self, graph: Graph, source: int) -> int:
        return graph.activate(source, rules.Rectifier(signed=True))


@dataclass(frozen=True, repr=False)
class LeakyReLU(Brief):
    """x above 0 and slope·x below. Its kernel is slope·k + (1 − slope)²·ReLU(k)."""

    slope: float

    def __post_init__(self) -> None:
        settle(self, slope=real_number("slope", self.slope, signed=True))

    def lower(self, graph: Graph, source: int) -> int:
        return graph.add([source, ReLU().lower(graph, source)], [self.slope, (1 - self.slope) ** 2])


@dataclass(frozen=True)
class Erf(Layer):
    """The error function."""

    def lower(self, graph: Graph, source: int) -> int:
        return graph.activate(source, rules.ErrorFunction())


@dataclass(frozen=True)
class GELU(Layer):
    """x·Φ(x), with the exact normal distribution function Φ."""

    def lower(self, graph: Graph, source: int) -> int:
        return graph.activate(source, rules.GaussianErrorUnit())


@dataclass(frozen=True, repr=False)
class AvgPool(Brief):
    """The mean of k[p + d, q + e] over all offsets d and e in a window, without padding.

    Args:
        kernel_size: one whole number, or (down, across) for images.
        stride: likewise; `kernel_size` unless given.

    Example:
        >>> net = Sequential(Conv2d(3), ReLU(), AvgPool(2), Dense())
    """

    kernel_size: PerAxis
    stride: PerAxis | None = None
    spatial = True

    def __post_init__(self) -> None:
        size = checked_sizes("kernel_size", self.kernel_size, 2)
        stride = size if self.stride is None else checked_sizes("stride", self.stride, 2)
        settle(self, kernel_size=size, stride=None if stride == size else stride)

    def lower(self, graph: Graph, source: int) -> int:
        geometry = self.kernel_size, self.stride or self.kernel_size
        axes = 1 if graph.axes == 1 and all(isinstance(v, int) for v in geometry) else 2
        _require_positions(self, graph, axes)
        return graph.pool(source, window_spans(graph.nodes[source].shape, axes, *geometry))


@dataclass(frozen=True)
class GlobalAvgPool(Layer):
    """The mean of all k[p, q]."""

    spatial = True

    def lower(self, graph: Graph, source: int) -> int:
        _require_positions(self, graph, graph.axes or 2)
        return graph.pool(source, graph.whole(source))


@dataclass(frozen=True)
class ChannelsFirst(Layer):
    """Says that the inputs' channels come first, however many. A row is then one position.

    Example:
        >>> Sequential(ChannelsFirst(), Conv2d(3), Dense())(np.ones((2, 64, 8, 4))).shape
        (2, 2)
    """

    trusts_axes = True

    def lower(self, graph: Graph, source: int) -> int:
        graph.axes = graph.axes or 2
        return source


@dataclass(frozen=True, init=False)
class Sequential(Layer):
    """The layers in order. With none it is the identity.

    Raises:
        TypeError: if an argument is not a layer.

    Example:
        >>> Sequential(Dense(var_weight=2), ReLU(), Dense())(np.ones((1, 10))).round(6)
        array([[1.]])
    """

    mods: tuple[Layer, ...]

    def __init__(self, *mods: Layer) -> None:
        settle(self, mods=_checked_layers("Sequential", mods))

    def _rebuilt(self, arguments: dict[str, Any]) -> Self:
        return type(self)(*arguments["mods"])

    def __repr__(self) -> str:
        return f"Sequential({', '.join(map(repr, self.mods))})"

    def layers(self) -> int:
        return sum(layer.layers() for layer in self.mods)

    def parts(self) -> Iterator[Layer]:
        return (part for layer in self.mods for part in layer.parts())

    def lower(self, graph: Graph, source: int) -> int:
        for layer in self.mods:
            source = layer.lower(graph, source)
            if not isinstance(layer, Sequential):
                graph.passed(type(layer).__name__ if isinstance(layer, Branches) else layer, source)
        return source


@dataclass(frozen=True, repr=False)
class Branches(Brief):
    """A weighted sum of the kernels of several branches."""

    mods: Sequence[Layer]

    def __post_init__(self) -> None:
        name = type(self).__name__
        if not isinstance(self.mods, Iterable) or not (mods := _checked_layers(name, self.mods)):
            raise TypeError(f"{name} takes a list of one or more branches, not {self.mods!r}")
        settle(self, mods=mods)

    @property
    def proportions(self) -> list[float]:
        return [1.0] * len(self.mods)

    def layers(self) -> int:
        return max(branch.layers() for branch in self.mods)

    def parts(self) -> Iterator[Layer]:
        return Sequential(*self.mods).parts()

    def lower(self, graph: Graph, source: int) -> int:
        return graph.add([branch.lower(graph, source) for branch in self.mods], self.proportions)


@dataclass(frozen=True, repr=False)
class Sum(Branches):
    """The sum of the kernels of `mods`, a list of branches whose results have one size.

    Example:
        >>> residual = Sum([Sequential(), Sequential(ReLU(), Conv2d(3))])
    """


@dataclass(frozen=True, repr=False)
class Mixture(Branches):
    """The kernels of the branches `mods`, weighted by the softmax of the logits, or equally.

    Example:
        >>> mostly_narrow = Mixture([Conv2d(3), Conv2d(7)], logit_proportions=[2, 0])
    """

    logit_proportions: Sequence[float] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if getattr(self.logit_proportions, "requires_grad", False):
            raise TypeError("logit_proportions get no gradients; pass them detached")
        if self.logit_proportions is not None:
            logits = real_array("logit_proportions", self.logit_proportions).astype(float)
            require_finite("logit_proportions", logits)
            if logits.shape != (len(self.mods),):
                raise ValueError(
                    f"logit_proportions must hold {len(self.mods)} numbers, one for each branch, "
                    f"not shape {logits.shape}"
                )
            settle(self, logit_proportions=tuple(logits.tolist()))

    @property
    def proportions(self) -> list[float]:
        logits = np.array(self.logit_proportions or [0.0] * len(self.mods))
        weights = np.exp(logits - logits.max())
        return list(map(float, weights / weights.sum()))


def resnet_block(stride: int = 1, projection_shortcut: bool = False, multiplier: int = 1) -> Layer:
    """A pre-activation residual block of two 3×3 convolutions.

    Args:
        stride: of the first convolution.
        projection_shortcut: whether the shortcut is a 1×1 convolution even at a stride of 1.
        multiplier: of the channels in `nn`.

    Example:
        >>> net = Sequential(Conv2d(3), resnet_block(), resnet_block(stride=2), ReLU(), Dense())
    """
    stride, multiplier = whole_number("stride", stride), whole_number("multiplier", multiplier)

    def conv(size: int, stride: int) -> Conv2d:
        channels = multiplier // stride, multiplier
        return Conv2d(size, stride, "same", 1, 1.0, 0.0, *channels)

    body = conv(3, stride), ReLU(), conv(3, 1)
    if stride == 1 and not projection_shortcut:
        return Sum([Sequential(), Sequential(ReLU(), *body)])
    return Sequential(ReLU(), Sum([conv(1, stride), Sequential(*body)]))
