"""What stax's `kernel_fn` is, and what it returns."""

import copy
import functools
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gramtree.kernels import base
from gramtree.kernels.network import NTK
from gramtree.nt.arrays import asked, like, selected
from gramtree.nt.translation import Flatten, Flow, Step, single
from gramtree.nt.unsupported import require_defaults
from gramtree.runtime.checks import whole_number

_FIELDS = "nngp", "ntk", "cov1", "cov2", "shape1", "shape2", "is_gaussian"


class Kernel:
    """What `kernel_fn(x1, x2)` gives. Another `kernel_fn` takes it on through more layers.

    Attributes:
        nngp, ntk: the two kernels, (len(x1), len(x2)). Each is computed when it is first read.
        cov1, cov2: the NNGP's k(x, x) for x1 and for x2; `cov2` is None without x2.
        shape1, shape2: the shapes of the finite network's outputs.
    """

    def __init__(self, x1: Any, x2: Any, flow: Flow) -> None:
        self._x1, self._x2, self._flow = x1, x2, flow
        self.shape1, self.shape2 = ((len(x1 if x is None else x), *flow.shape) for x in (x1, x2))
        self.is_gaussian = flow.gaussian

    @functools.cached_property
    def nngp(self) -> Any:
        return self._values(self._flow.network(), self._x1, self._x2)

    @functools.cached_property
    def ntk(self) -> Any:
        return self._values(NTK(self._flow.network()), self._x1, self._x2)

    @functools.cached_property
    def cov1(self) -> Any:
        return self._values(self._flow.network(), self._x1, None, diag=True)

    @functools.cached_property
    def cov2(self) -> Any:
        x = self._x2
        return None if x is None else self._values(self._flow.network(), x, None, diag=True)

    def _values(self, kernel: base.Kernel, x1: Any, x2: Any, diag: bool = False) -> Any:
        x, z = (None if side is None else self._images(side) for side in (x1, x2))
        jax = sys.modules.get("jax")
        if jax is not None and any(isinstance(side, jax.core.Tracer) for side in (x, z)):
            return _traced(jax, kernel, x, z, diag)
        return like(kernel(x, z, diag=diag), x1, x2)

    def _images(self, x: Any) -> Any:
        """`x` as (n, channels, height, width), or as a row if that is all the network sees."""
        shape = tuple(x.shape[1:])
        if self._flow.parts[:1] == (Flatten(),):
            shape = (int(np.prod(shape)),)
        return x.reshape(len(x), *Flow(shape).image, shape[-1]).swapaxes(1, 3).swapaxes(2, 3)


def _traced(jax: Any, kernel: base.Kernel, x: Any, z: Any, diag: bool) -> Any:
    """The kernel as an operation that `jax.jit` and `jax.grad` can take."""
    sides = [side for side in (x, z) if side is not None]
    dtype = jax.numpy.result_type(float, *sides)
    result = jax.ShapeDtypeStruct((len(x), len(sides[-1]))[: 2 - diag], dtype)

    def value(x: Any, z: Any = None) -> Any:
        return kernel(x, z, diag=diag)

    def pull(cotangent: Any, x: Any, z: Any = None) -> Any:
        return kernel.vjp(x, z, cotangent, diag=diag, wrt=["X", "Z"])[: len(sides)]

    call = jax.custom_vjp(lambda *sides: jax.pure_callback(value, result, *sides))
    call.defvjp(
        lambda *sides: (call(*sides), sides),
        lambda sides, cotangent: jax.pure_callback(pull, sides, cotangent, *sides),
    )
    return call(*(jax.numpy.asarray(side, dtype) for side in sides))


@dataclass(frozen=True, eq=False)
class KernelFn:
    """The third of a layer's functions."""

    step: Step

    def __call__(
        self,
        x1_or_kernel: Any,
        x2: Any = None,
        get: Any = None,
        *,
        pattern: Any = None,
        mask_constant: Any = None,
        diagonal_batch: bool | None = None,
        diagonal_spatial: bool | None = None,
    ) -> Any:
        """The kernel named `get`, a named tuple of several, or without `get` a `Kernel`.

        Inputs have their channels last. They are NumPy or JAX arrays or torch tensors, and so is
        the result. float32 inputs give float32, and all others float64.
        """
        require_defaults(
            "kernel_fn",
            "leave it out",
            pattern=(pattern, None),
            mask_constant=(mask_constant, None),
            diagonal_batch=(diagonal_batch, None, True),
            diagonal_spatial=(diagonal_spatial, None, False),
        )
        if isinstance(before := x1_or_kernel, Kernel) and x2 is None:
            x1, x2, flow = before._x1, before._x2, before._flow
        else:
            x1, x2 = (_inputs(x, keep=get is None) for x in (x1_or_kernel, x2))
            if x2 is not None and x1.shape[1:] != x2.shape[1:]:
                raise ValueError(f"x1 has shape {tuple(x1.shape)}, but x2 {tuple(x2.shape)}")
            flow = Flow(tuple(x1.shape[1:]))
        kernel = Kernel(x1, x2, single("The result", lambda flow: flow)(self.step(flow)))
        if get is None:
            return kernel
        if not set(asked(get)) <= set(_FIELDS):
            raise ValueError(f"get must name some of {', '.join(_FIELDS)}, not {get!r}")
        return selected("AnalyticKernel", get, functools.partial(getattr, kernel))


def _inputs(x: Any, keep: bool) -> Any:
    """`x`, copied if it is to be kept and its owner could change it."""
    if x is None:
        return None
    if len(getattr(x, "shape", ())) < 2:
        found = f"shape {tuple(x.shape)}" if hasattr(x, "shape") else f"a {type(x).__name__}"
        raise TypeError(f"kernel_fn takes arrays of shape (n, …, channels), not {found}")
    if keep and hasattr(x, "clone") and hasattr(x, "requires_grad"):
        return x.clone()
    return copy.copy(x) if keep else x


def batch(
    kernel_fn: Callable[..., Any],
    batch_size: int = 0,
    device_count: int = -1,
    store_on_device: bool = True,
) -> Callable[..., Any]:
    """`kernel_fn` itself, which already works in blocks of bounded memory on all threads.

    The other arguments do not change any result. The inputs need not divide into batches.
    """
    whole_number("batch_size", batch_size, 0)
    whole_number("device_count", device_count, -1)
    return kernel_fn
