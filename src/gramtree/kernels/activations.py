"""The less common activations, and layers that only scale."""

import math
from dataclasses import dataclass

from gramtree.kernels import more_rules
from gramtree.kernels.graph import Graph
from gramtree.kernels.layers import Brief, settle
from gramtree.runtime.checks import real_number


@dataclass(frozen=True, repr=False)
class Scale(Brief):
    """factor·x + offset, with nothing to train. Its kernel is factor²·k + offset², for x of mean 0.

    Example:
        >>> wide_erf = Sequential(Scale(0.5), Erf(), Scale(2))  # 2·erf(x/2)
    """

    factor: float
    offset: float = 0.0

    def __post_init__(self) -> None:
        for name in ("factor", "offset"):
            settle(self, **{name: real_number(name, getattr(self, name), signed=True)})

    def lower(self, graph: Graph, source: int) -> int:
        return graph.add([source], [self.factor * self.factor], self.offset * self.offset)


@dataclass(frozen=True, repr=False)
class Sin(Brief):
    """The activation sin(x + phase). At a phase of π/4 its kernel is half the Gaussian kernel.

    Example:
        >>> cosine = Sin(math.pi / 2)
    """

    phase: float = 0.0

    def __post_init__(self) -> None:
        settle(self, phase=real_number("phase", self.phase, signed=True))

    def lower(self, graph: Graph, source: int) -> int:
        cosine = math.cos(2 * self.phase)
        return graph.activate(source, more_rules.Sine(cosine if abs(cosine) > 1e-15 else 0.0))


@dataclass(frozen=True, repr=False)
class Exp(Brief):
    """The activation exp(x)."""

    def lower(self, graph: Graph, source: int) -> int:
        return graph.activate(source, more_rules.Exponential())


@dataclass(frozen=True, repr=False)
class ExpNormalized(Brief):
    """The kernel √(ab)·exp(gamma·(cos θ − 1)) of Shankar et al. (2020), in place of an activation.

    Here a and b are the variances at the two positions, and cos θ is the correlation.
    """

    gamma: float = 1.0

    def __post_init__(self) -> None:
        settle(self, gamma=real_number("gamma", self.gamma, positive=True))

    def lower(self, graph: Graph, source: int) -> int:
        return graph.activate(source, more_rules.NormalizedExponential(self.gamma))


@dataclass(frozen=True, repr=False)
class Normalize(Brief):
    """Scales the channels at each position to a mean square of 1, so k becomes a correlation."""

    def lower(self, graph: Graph, source: int) -> int:
        return graph.activate(source, more_rules.Normalization())
