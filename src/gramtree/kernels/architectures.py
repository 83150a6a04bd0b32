"""Networks from the literature, by name."""

from collections.abc import Callable
from functools import partial

from gramtree.kernels.activations import ExpNormalized, Normalize
from gramtree.kernels.layers import (
    AvgPool,
    Conv2d,
    Dense,
    GlobalAvgPool,
    ReLU,
    Sequential,
    Sum,
    resnet_block,
)
from gramtree.kernels.network import Layer


def _convnet() -> Sequential:
    layer = Conv2d(7, var_weight=2.79 * 7**2, var_bias=7.86), ReLU()
    return Sequential(*layer * 7, Conv2d(28, padding=0, var_weight=2.79, var_bias=7.86))


def _residual_cnn() -> Sequential:
    layer = Conv2d(4, var_weight=7.27 * 4**2, var_bias=4.69), ReLU()
    blocks = [Sum([Sequential(), Sequential(*layer)])] * 8
    return Sequential(*blocks, *layer, Conv2d(28, padding=0, var_weight=7.27, var_bias=4.69))


def _resnet() -> Sequential:
    blocks = [
        resnet_block(stride if i == 0 else 1, projection_shortcut=i == 0, multiplier=multiplier)
        for stride, multiplier in [(1, 1), (2, 2), (2, 4)]
        for i in range(5)
    ]
    return Sequential(
        Conv2d(3),
        *blocks,
        Conv2d(7, padding=0, in_channel_multiplier=4, out_channel_multiplier=4),
        ReLU(),
        Conv2d(1, padding=0, in_channel_multiplier=4),
    )


def _strided(last: int) -> Sequential:
    return Sequential(Conv2d(3), ReLU(), Conv2d(3, stride=2), ReLU(), Conv2d(last, padding=0))


def _shallow(side: int) -> Sequential:
    weight, bias = 2.79 * 7**2, 7.86
    first = Conv2d(3, var_weight=weight, var_bias=bias)
    return Sequential(first, ReLU(), Conv2d(side, padding=0, var_weight=weight, var_bias=bias))


def _myrtle(first: int, second: int, third: int) -> Sequential:
    layer = Conv2d(3, var_weight=2.0), ReLU()
    stages = *layer * first, AvgPool(2), *layer * second, AvgPool(2), *layer * third
    return Sequential(*stages, GlobalAvgPool(), Dense(var_weight=2.0))


def _shankar(first: int, second: int, third: int, exponential: bool) -> Sequential:
    """Each activation keeps the variance, and the last one follows the normalised pooled kernel."""
    weight, activation = (1.0, ExpNormalized()) if exponential else (2.0, ReLU())
    layer = Conv2d(3, var_weight=weight), activation
    stages = *layer * first, AvgPool(2), *layer * second, AvgPool(2), *layer * third
    return Sequential(*stages, GlobalAvgPool(), Normalize(), Dense(weight), activation)


_MYRTLES = {5: (2, 1, 1), 7: (2, 2, 2), 10: (3, 3, 3)}
ARCHITECTURES: dict[str, Callable[[], Layer]] = {
    # Garriga-Alonso, Rasmussen and Aitchison (2019), for 28×28 images
    "convnet-gp": _convnet,
    "residual-cnn-gp": _residual_cnn,
    "resnet-gp": _resnet,
    # Li (2023), for sides of 14, 6, 2, 28, 14 and 7
    "n1": lambda: _strided(7),
    "n2": lambda: _strided(3),
    "n3": lambda: Sequential(Conv2d(2), ReLU(), Conv2d(2, padding=0)),
    "n5": lambda: _shallow(28),
    "n6": lambda: _shallow(14),
    "n7": lambda: _shallow(7),
    # For any size: as in neural-tangents, and as in Shankar et al. (2020)
    **{f"myrtle{depth}": partial(_myrtle, *stages) for depth, stages in _MYRTLES.items()},
    **{f"shankar{depth}": partial(_shankar, *stages, False) for depth, stages in _MYRTLES.items()},
    **{f"shankar{n}-exp": partial(_shankar, *stages, True) for n, stages in _MYRTLES.items()},
}


def architecture(name: str) -> Layer:
    """The network called `name`, in any letter case and with - or _.

    Raises:
        ValueError: for an unknown name. The message lists the known ones.

    Example:
        >>> architecture("convnet-gp").layers()
        8
    """
    key = str(name).strip().lower().replace("_", "-")
    if key not in ARCHITECTURES:
        raise ValueError(
            f"No architecture is called {name!r}; choose from {', '.join(ARCHITECTURES)}"
        )
    return ARCHITECTURES[key]()
