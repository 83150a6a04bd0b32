"""The family of the default kernel for vectors: one Matérn, or one plus a multiple of another."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag

from gramtree.kernels.base import Kernel
from gramtree.kernels.classic import Gaussian, Matern
from gramtree.runtime.checks import Array

SMOOTHNESSES = (0.5, 1.5, 2.5, math.inf)
_FIRMNESS = 3.0  # nats for a length scale that is e times what its spread suggests


@dataclass(frozen=True, eq=False)
class Part:
    """weight × Matérn, with a length scale for each feature."""

    lengths: Array
    nu: float
    weight: float = 1.0

    def kernel(self) -> Kernel:
        """Without the weight."""
        lengths = self.lengths.tolist()
        return Gaussian(lengths) if self.nu == math.inf else Matern(lengths, self.nu)


def kernel_of(parts: list[Part]) -> Kernel:
    """Their sum, scaled so that the first has weight 1."""
    first, *others = parts
    return sum((p.weight / first.weight * p.kernel() for p in others), first.kernel())


def parts_of(kernel: Kernel) -> list[Part]:
    """The inverse of `kernel_of`."""

    def part(matern: Kernel, weight: float = 1.0) -> Part:
        arguments = matern.arguments()
        return Part(np.atleast_1d(arguments["lengthscale"]), arguments.get("nu", math.inf), weight)

    if "k1" not in (found := kernel.nested_arguments()):
        return [part(kernel)]
    return [part(found["k1"]), part(found["k2__k2"], found["k2__k1__value"])]


def together(kernel: Kernel) -> Array:
    """The moves of the parameters' logarithms in which each part's scales keep their ratios."""
    blocks = []
    for part in parts_of(kernel):
        blocks += [np.ones((1, 1)), np.ones((np.isfinite(part.lengths).sum(), 1))]
    return block_diag(*blocks[1:])


class Prior:
    """A penalty that draws each part's length scales towards equal multiples of the spreads.

    The firm one is Gaussian in their logarithms. The loose one is Cauchy: it holds those that the
    data say little about, and lets the others go almost freely.
    """

    def __init__(self, kernel: Kernel, spread: Array, firm: bool, strength: float) -> None:
        self.firm, self.strength = firm, strength
        self._parts: list[tuple[slice, Array]] = []
        start = 0
        for part in parts_of(kernel):
            centres = np.log(spread[np.isfinite(part.lengths)])
            self._parts.append((slice(start, start + len(centres)), centres))
            start += len(centres) + 1  # and the next part's weight

    def __call__(self, logarithms: Array) -> tuple[float, Array]:
        """Its value and gradient at the logarithms of the kernel's parameters."""
        value, gradient = 0.0, np.zeros(len(logarithms))
        for place, centres in self._parts:
            offsets = logarithms[place] - centres
            offsets -= offsets.mean()
            value += np.sum(_FIRMNESS * offsets**2 if self.firm else np.log1p(offsets**2))
            slopes = 2 * offsets * (_FIRMNESS if self.firm else 1 / (1 + offsets**2))
            gradient[place] = slopes - slopes.mean()
        return self.strength * value, self.strength * gradient
