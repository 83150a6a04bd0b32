"""The layers, with cnn-gp's names and arguments. k[p, q] is as in `plan`."""

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from gramtree.kernels import rules
from gramtree.kernels.network import Layer
from gramtree.kernels.parameters import Change
from gramtree.kernels.plan import Plan, Signal, Span
from gramtree.runtime.checks import real_array, real_number, require_finite, whole_number


def _settle(layer: Layer, **values: Any) -> None:
    """Store checked arguments as plain Python values, so that equal layers print alike."""
    for name, value in values.items():
        object.__setattr__(layer, name, value)


def _checked_layers(owner: str, layers: Iterable[Any]) -> tuple[Layer, ...]:
    for layer in (layers := tuple(layers)):
        if not isinstance(layer, Layer):
            raise TypeError(f"{owner} takes gramtree layers such as ReLU(), not {layer!r}")
    return layers


class _Brief(Layer):
    """Prints the arguments that differ from their defaults."""

    def __repr__(self) -> str:
        arguments = [
            repr(value) if field.default is dataclasses.MISSING else f"{field.name}={value!r}"
            for field in dataclasses.fields(self)  # type: ignore[arg-type]
            if (value := getattr(self, field.name)) != field.default
        ]
        return f"{type(self).__name__}({', '.join(arguments)})"


class Weighted(_Brief):
    """A layer of independent Gaussian weights of variance var_weight / fan-in, and biases."""

    var_weight: float
    var_bias: float

    def __post_init__(self) -> None:
        for name in ("var_weight", "var_bias"):
            _settle(self, **{name: real_number(name, getattr(self, name))})

    def layers(self) -> int:
        return 1

    def mapped(self, change: Change) -> Self:
        variances = ("var_weight", self.var_weight), ("var_bias", self.var_bias)
        return self.replace(**{name: change((name, v), v) for name, v in variances if v})


@dataclass(frozen=True, repr=False)
class Conv2d(Weighted):
    """var_bias + var_weight × the mean of k[p + d, q + d] over the window's offsets d.

    Padding counts as zeros in the mean. "same" pads dilation·((size − 1)//2) before and
    dilation·(size//2) after, whatever the stride. The multipliers only affect `nn`.
    """

    kernel_size: int
    stride: int = 1
    padding: int | str = "same"
    dilation: int = 1
    var_weight: float = 1.0
    var_bias: float = 0.0
    in_channel_multiplier: int = 1
    out_channel_multiplier: int = 1

    def __post_init__(self) -> None:
        for name in ("kernel_size", "stride", "dilation", "out_channel_multiplier"):
            _settle(self, **{name: whole_number(name, getattr(self, name))})
        multiplier = whole_number("in_channel_multiplier", self.in_channel_multiplier, least=0)
        _settle(self, in_channel_multiplier=multiplier)
        if self.padding != "same":
            _settle(self, padding=whole_number("padding, unless 'same',", self.padding, least=0))
        super().__post_init__()

    @property
    def span(self) -> Span:
        size, dilation = self.kernel_size, self.dilation
        if isinstance(self.padding, int):
            return Span(size, self.stride, dilation, self.padding, self.padding)
        return Span(
            size, self.stride, dilation, dilation * ((size - 1) // 2), dilation * (size // 2)
        )

    def lower(self, plan: Plan, signal: Signal) -> Signal:
        mean = plan.window(signal, (self.span, self.span))
        return plan.combine([mean], [self.var_weight], self.var_bias)


@dataclass(frozen=True, repr=False)
class Dense(Weighted):
    """Flattens: var_bias + var_weight × the mean of k[p, p]."""

    var_weight: float = 1.0
    var_bias: float = 0.0

    def lower(self, plan: Plan, signal: Signal) -> Signal:
        mean = plan.window(signal, (Span(signal.shape[0]), Span(signal.shape[1])))
        return plan.combine([mean], [self.var_weight], self.var_bias)


@dataclass(frozen=True)
class ReLU(Layer):
    """max(x, 0)."""

    def lower(self, plan: Plan, signal: Signal) -> Signal:
        return plan.activate(signal, rules.Rectifier(signal.signed))


@dataclass(frozen=True, repr=False)
class LeakyReLU(_Brief):
    """x above 0 and slope·x below. Its kernel is slope·k + (1 − slope)²·ReLU(k)."""

    slope: float

    def __post_init__(self) -> None:
        _settle(self, slope=real_number("slope", self.slope, signed=True))

    def lower(self, plan: Plan, signal: Signal) -> Signal:
        rectified = ReLU().lower(plan, signal)
        return plan.combine([signal, rectified], [self.slope, (1 - self.slope) ** 2])


@dataclass(frozen=True)
class Erf(Layer):
    """The error function."""

    def lower(self, plan: Plan, signal: Signal) -> Signal:
        return plan.activate(signal, rules.ErrorFunction())


@dataclass(frozen=True)
class GELU(Layer):
    """x·Φ(x), with the exact normal distribution function Φ."""

    def lower(self, plan: Plan, signal: Signal) -> Signal:
        return plan.activate(signal, rules.GaussianErrorUnit())


@dataclass(frozen=True, repr=False)
class AvgPool(_Brief):
    """The mean of k[p + d, q + e] over all offsets d and e in the window, without padding.

    `stride` is `kernel_size` unless given.
    """

    kernel_size: int
    stride: int | None = None

    def __post_init__(self) -> None:
        size = whole_number("kernel_size", self.kernel_size)
        stride = size if self.stride is None else whole_number("stride", self.stride)
        _settle(self, kernel_size=size, stride=None if stride == size else stride)

    def lower(self, plan: Plan, signal: Signal) -> Signal:
        span = Span(self.kernel_size, self.stride or self.kernel_size)
        return plan.pool(signal, (span, span))


@dataclass(frozen=True)
class GlobalAvgPool(Layer):
    """The mean of all k[p, q]."""

    def lower(self, plan: Plan, signal: Signal) -> Signal:
        return plan.pool(signal, (Span(signal.shape[0]), Span(signal.shape[1])))


@dataclass(frozen=True, init=False)
class Sequential(Layer):
    """The layers in order. With none it is the identity."""

    mods: tuple[Layer, ...]

    def __init__(self, *mods: Layer) -> None:
        _settle(self, mods=_checked_layers("Sequential", mods))

    def _rebuilt(self, arguments: dict[str, Any]) -> Self:
        return type(self)(*arguments["mods"])

    def __repr__(self) -> str:
        return f"Sequential({', '.join(map(repr, self.mods))})"

    def layers(self) -> int:
        return sum(layer.layers() for layer in self.mods)

    def lower(self, plan: Plan, signal: Signal) -> Signal:
        for layer in self.mods:
            signal = layer.lower(plan, signal)
            if not isinstance(layer, Sequential):
                plan.passed(type(layer).__name__ if isinstance(layer, Branches) else layer, signal)
        return signal


@dataclass(frozen=True, repr=False)
class Branches(_Brief):
    """A weighted sum of the kernels of several branches."""

    mods: Sequence[Layer]

    def __post_init__(self) -> None:
        name = type(self).__name__
        if not isinstance(self.mods, Iterable) or not (mods := _checked_layers(name, self.mods)):
            raise TypeError(f"{name} takes a list of one or more branches, not {self.mods!r}")
        _settle(self, mods=mods)

    @property
    def proportions(self) -> list[float]:
        return [1.0] * len(self.mods)

    def layers(self) -> int:
        return max(branch.layers() for branch in self.mods)

    def lower(self, plan: Plan, signal: Signal) -> Signal:
        return plan.combine([branch.lower(plan, signal) for branch in self.mods], self.proportions)


@dataclass(frozen=True, repr=False)
class Sum(Branches):
    """The sum of the branches' kernels."""


@dataclass(frozen=True, repr=False)
class Mixture(Branches):
    """The branches' kernels weighted by the softmax of the logits, or equally."""

    logit_proportions: Sequence[float] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.logit_proportions is not None:
            logits = real_array("logit_proportions", self.logit_proportions).astype(float)
            require_finite("logit_proportions", logits)
            if logits.shape != (len(self.mods),):
                raise ValueError(
                    f"logit_proportions must hold {len(self.mods)} numbers, one for each branch, "
                    f"not shape {logits.shape}"
                )
            _settle(self, logit_proportions=tuple(logits.tolist()))

    @property
    def proportions(self) -> list[float]:
        logits = np.array(self.logit_proportions or [0.0] * len(self.mods))
        weights = np.exp(logits - logits.max())
        return list(map(float, weights / weights.sum()))


def resnet_block(stride: int = 1, projection_shortcut: bool = False, multiplier: int = 1) -> Layer:
    """A pre-activation residual block of two 3×3 convolutions."""
    stride, multiplier = whole_number("stride", stride), whole_number("multiplier", multiplier)

    def conv(size: int, stride: int) -> Conv2d:
        channels = multiplier // stride, multiplier
        return Conv2d(size, stride, "same", 1, 1.0, 0.0, *channels)

    body = conv(3, stride), ReLU(), conv(3, 1)
    if stride == 1 and not projection_shortcut:
        return Sum([Sequential(), Sequential(ReLU(), *body)])
    return Sequential(ReLU(), Sum([conv(1, stride), Sequential(*body)]))
