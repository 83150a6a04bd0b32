"""Finite torch networks whose random outputs have a network's kernel as their covariance."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from gramtree.kernels import activations, layers
from gramtree.kernels.network import Layer


def build(
    network: Layer, tangent: bool, channels: int, in_channels: int, out_channels: int | None
) -> nn.Module:
    """See `NetworkKernel.nn`."""
    first = next((part for part in network.parts() if part.layers()), None)
    inputs = in_channels * max(getattr(first, "in_channel_multiplier", 1), 1)
    signals = any(part.takes_signals for part in network.parts())
    return _Builder(channels, tangent, 1 if signals else 2).build(network, inputs, out_channels)[0]


class _Builder:
    def __init__(self, channels: int, tangent: bool, axes: int) -> None:
        self.channels, self.tangent, self.axes = channels, tangent, axes

    def build(self, layer: Layer, inputs: int, outputs: int | None) -> tuple[nn.Module, int]:
        """The module and its number of channels; its last weights give `outputs` if that is set."""
        match layer:
            case layers.Weighted() | layers.Standard():
                multiplier = getattr(next(layer.parts()), "out_channel_multiplier", 1)
                width = (outputs or self.channels) * multiplier
                return self._weighted(layer, inputs, width), width
            case layers.Sequential():
                weighted = [i for i, part in enumerate(layer.mods) if part.layers()]
                modules = nn.Sequential()
                for i, part in enumerate(layer.mods):
                    module, inputs = self.build(
                        part, inputs, outputs if [i] == weighted[-1:] else None
                    )
                    modules.append(module)
                return modules, inputs
            case layers.Branches():
                built = [self.build(branch, inputs, outputs) for branch in layer.mods]
                width = max(width for _, width in built)
                return _Sum(layer, [module for module, _ in built], width), width
        return _weightless(layer, self.axes), inputs

    def _weighted(
        self, layer: layers.Weighted | layers.Standard, inputs: int, outputs: int
    ) -> nn.Module:
        prior = _Prior(layer, self.tangent)
        if not isinstance(prior.layer, layers.Convolution):
            return _Dense(prior, outputs)
        return (_Conv1d if prior.layer.axes == 1 else _Conv2d)(prior, inputs, outputs)


def _ends_in_weights(layer: Layer) -> bool:
    if isinstance(layer, layers.Sequential):
        return bool(layer.mods) and _ends_in_weights(layer.mods[-1])
    return isinstance(layer, layers.Weighted | layers.Standard)


def _weightless(layer: Layer, axes: int) -> nn.Module:
    plain = {layers.ReLU: nn.ReLU, layers.GELU: nn.GELU}
    functions = {
        layers.Erf: torch.erf,
        activations.Exp: torch.exp,
        activations.Normalize: _normalize,
    }
    match layer:
        case layers.LeakyReLU():
            return nn.LeakyReLU(layer.slope)
        case layers.AvgPool():
            pool: Any = nn.AvgPool1d if axes == 1 else nn.AvgPool2d
            return pool(layer.kernel_size, layer.stride)
        case layers.GlobalAvgPool():
            return nn.AdaptiveAvgPool1d(1) if axes == 1 else nn.AdaptiveAvgPool2d(1)
        case activations.Scale():
            return _Function(partial(_affine, layer.factor, layer.offset))
        case activations.Sin():
            return nn.Sequential(_Function(partial(_affine, 1, layer.phase)), _Function(torch.sin))
    if type(layer) not in plain | functions:
        raise TypeError(f"{type(layer).__name__} has no finite form")
    return plain[type(layer)]() if type(layer) in plain else _Function(functions[type(layer)])  # type: ignore[index,arg-type]


def _affine(factor: float, offset: float, x: Tensor) -> Tensor:
    return factor * x + offset


def _normalize(x: Tensor) -> Tensor:
    return functional.normalize(x) * math.sqrt(x.shape[1])


class _Function(nn.Module):
    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: Tensor) -> Tensor:
        return self.function(x)


class _Prior:
    """A layer's weights and biases: drawn small, or for the `tangent` kernel scaled when used."""

    def __init__(self, layer: layers.Weighted | layers.Standard, tangent: bool) -> None:
        self.standard = layer if isinstance(layer, layers.Standard) else None
        self.layer: Any = layer.layer if isinstance(layer, layers.Standard) else layer
        self.tangent = tangent
        self.biased = self.standard.biased if self.standard else self.layer.var_bias > 0

    def _factors(self, module: Any) -> tuple[float, float]:
        """What multiplies the stored weights and biases."""
        if not self.tangent:
            return 1, 1
        if self.standard:  # as if its input had in_channels
            return math.sqrt(self.standard.in_channels / module.channels), 1
        return self._deviations(module)

    def _deviations(self, module: Any) -> tuple[float, float]:
        fan_in = module.weight[0].numel()
        return math.sqrt(self.layer.var_weight / fan_in), math.sqrt(self.layer.var_bias)

    def draw(self, module: Any) -> None:
        each = module.weight, module.bias
        for values, std, factor in zip(
            each, self._deviations(module), self._factors(module), strict=True
        ):
            if values is not None:
                nn.init.normal_(values, std=std / factor if factor else 1)

    def scaled(self, module: Any) -> tuple[Tensor, Tensor | None]:
        weight, bias = self._factors(module)
        return weight * module.weight, None if module.bias is None else bias * module.bias


class _Convolution:
    """Pads by itself, since the two sides can differ, and can depend on the input's size."""

    def __init__(self: Any, prior: _Prior, inputs: int, outputs: int) -> None:
        layer = prior.layer
        geometry = layer.kernel_size, layer.stride, 0, layer.dilation
        super().__init__(inputs, outputs, *geometry, bias=prior.biased)  # type: ignore[call-arg]
        self.prior, self.channels = prior, inputs
        prior.draw(self)

    def forward(self: Any, input: Tensor) -> Tensor:
        layer = self.prior.layer
        spans = layer.spans((1, *input.shape[2:])[-2:])[::-1][: layer.axes]
        zeros = [count for span in spans for count in (span.before, span.after)]
        return self._conv_forward(functional.pad(input, zeros), *self.prior.scaled(self))


class _Conv1d(_Convolution, nn.Conv1d):
    pass


class _Conv2d(_Convolution, nn.Conv2d):
    pass


class _Dense(nn.LazyLinear):
    """Flattens; its weights are drawn at the first call, when the size of its input is known.

    Images stay images, of one position, so that any layer may follow.
    """

    cls_to_become = None  # type: ignore[assignment]

    def __init__(self, prior: _Prior, outputs: int) -> None:
        super().__init__(outputs, bias=prior.biased)
        self.prior = prior

    def reset_parameters(self) -> None:
        if self.in_features:
            self.prior.draw(self)

    def initialize_parameters(self, input: Tensor) -> None:  # type: ignore[override]
        self.channels = input.shape[1]
        super().initialize_parameters(input.flatten(1))

    def forward(self, input: Tensor) -> Tensor:
        output = functional.linear(input.flatten(1), *self.prior.scaled(self))
        return output.view(*output.shape, *[1] * (input.ndim - 2))


class _Sum(nn.Module):
    """Adds branches so that their kernels add.

    That needs them uncorrelated. One that ends in random weights is; of the rest, all but the first
    get a random sign for each channel. A branch of fewer channels is repeated.
    """

    def __init__(self, layer: layers.Branches, branches: list[nn.Module], width: int) -> None:
        super().__init__()
        self.branches = nn.ModuleList(branches)
        factors = torch.tensor(layer.proportions).sqrt()[:, None].repeat(1, width)
        for i in [i for i, branch in enumerate(layer.mods) if not _ends_in_weights(branch)][1:]:
            factors[i] *= 2 * torch.randint(2, (width,)) - 1
        self.factors: Tensor = nn.Buffer(factors)

    def forward(self, x: Tensor) -> Tensor:
        channels = torch.arange(self.factors.shape[1], device=x.device)
        terms = []
        for branch, factors in zip(self.branches, self.factors, strict=True):
            y = branch(x)
            terms.append(y[:, channels % y.shape[1]] * factors.view(-1, *[1] * (y.ndim - 2)))
        return sum(terms[1:], terms[0])
