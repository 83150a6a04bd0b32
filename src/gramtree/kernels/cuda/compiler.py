"""From CUDA text to kernels, through CuPy, which keeps the machine code on disk."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gramtree.runtime.checks import Array
from gramtree.runtime.devices import namespace, require_gpu

OPTIONS = "--std=c++17", "--fmad=false"


@dataclass(frozen=True)
class Target:
    """A GPU, as far as it shapes the code and its launches.

    Attributes:
        shared: the most bytes of shared memory that a block may have.
    """

    number: int
    processors: int
    shared: int


def current_target() -> Target:
    """CuPy's current GPU, which is the first visible one unless the caller has chosen another."""
    device = require_gpu().cuda.Device()
    return _target(device.id, device.compute_capability)


@functools.cache
def _target(number: int, capability: str) -> Target:
    attributes = require_gpu().cuda.Device(number).attributes
    shared = attributes["MaxSharedMemoryPerBlockOptin"]
    return Target(number, attributes["MultiProcessorCount"], shared)


class Module:
    """Compiled CUDA text, whose kernels all have `threads` threads and `shared` bytes a block."""

    def __init__(self, text: str, target: Target, threads: int, shared: int) -> None:
        self.target, self._threads, self._shared = target, threads, shared
        self._module = require_gpu().RawModule(code=text, options=OPTIONS)
        self._kernels: dict[str, Any] = {}
        self._compared = False

    def launch(self, name: str, blocks: int, *arguments: Any) -> None:
        """Python's integers are passed as `int`; other scalars must have a NumPy type."""
        given = tuple(np.int32(value) if isinstance(value, int) else value for value in arguments)
        if name not in self._kernels:
            kernel = self._module.get_function(name)
            kernel.max_dynamic_shared_size_bytes = self._shared
            self._kernels[name] = kernel
        self._kernels[name]((blocks,), (self._threads,), given, shared_mem=self._shared)

    def compare_once(self, comparison: Callable[[], None]) -> None:
        """Run `comparison` unless one has passed for this code."""
        if not self._compared:
            comparison()
            self._compared = True


module = functools.lru_cache(maxsize=64)(Module)


def contiguous(X: Array, dtype: np.dtype[Any]) -> Array:
    """`X` as a kernel reads it: kernels ignore strides."""
    return namespace(X).ascontiguousarray(X, dtype)


def require_agreement(found: Array, expected: Array, tolerance: float) -> None:
    """Raise unless the GPU's numbers are the CPU's, to `tolerance` of the largest.

    If one of the CPU's has overflowed, the others mean nothing.
    """
    if not np.isfinite(expected).all():
        return
    allowed = tolerance * np.abs(expected).max() + 1e10 * np.finfo(found.dtype).tiny
    if (wrong := ~(np.abs(found - expected) <= allowed)).any():
        raise RuntimeError(
            f"The kernel's code gives {found[wrong][0]} on the GPU, but {expected[wrong][0]} on "
            "the CPU. Use device='cpu', and report this with the kernel, the inputs' shape and "
            "the output of cupy.show_config()"
        )
