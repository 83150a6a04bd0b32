"""A stand-in for CuPy that computes with NumPy, but refuses what CuPy refuses or misreads.

Host and GPU arrays do not mix, nothing crosses unasked, and results such as sums stay on the GPU.
Only the operations listed here exist, and `test_standin` checks that CuPy has them.
"""

import contextlib
import sys
import threading
import weakref
from collections import Counter
from types import ModuleType, SimpleNamespace

import numpy as np
import scipy.linalg
from gpu import emulator

FUNCTIONS = """abs add all any arange argmax argmin argpartition argsort argwhere array_equal
    ascontiguousarray asfortranarray clip concatenate copyto count_nonzero cumsum diag diagonal
    divide dot einsum empty empty_like exp eye fill_diagonal flatnonzero full hstack isfinite
    isnan log matmul max maximum mean min minimum multiply negative nonzero ones ones_like outer
    searchsorted shape sort sqrt square stack subtract sum take tensordot trace tril triu unique
    vdot vstack where zeros zeros_like""".split()  # noqa: SIM905
METHODS = """all any argmax argmin argsort astype clip copy cumsum diagonal dot fill max mean min
    nonzero ravel reshape squeeze sum swapaxes take trace transpose view""".split()  # noqa: SIM905
PROPERTIES = ["T", "dtype", "flags", "itemsize", "nbytes", "ndim", "shape", "size", "strides"]
_UNKNOWN_OPTIONS = {"copyto": set(), "einsum": {"out"}}
_IN_PLACE = {"copyto", "fill", "fill_diagonal", "at"}
# Compute capability: multiprocessors, and the most shared memory of a block and a multiprocessor.
MODELS = {75: (40, 65_536, 65_536), 80: (108, 166_912, 167_936), 90: (132, 232_448, 233_472)}


class OutOfMemoryError(MemoryError):
    pass


class CUDADriverError(RuntimeError):
    pass


class CUDARuntimeError(RuntimeError):
    pass


class Gpu:
    """What has happened on the pretended GPU.

    Attributes:
        log: the calls that launch work or copy, by name. Views and `empty` are not among them.
        up, down: bytes sent to the GPU, and back. `largest_down` is the largest single copy.
        reads: copies to the host, each of which waits for the GPU.
        used, peak: bytes of its memory.
    """

    def __init__(self, memory, capability):
        self.memory, self.capability, self.used = memory, capability, 0
        self._owners = set()
        self.reset()

    def reset(self):
        self.log, self.peak = Counter(), self.used
        self.up = self.down = self.largest_down = self.reads = 0

    @property
    def calls(self):
        return self.log.total()

    def hold(self, values):
        """Count the memory of `values`, and say whether it is new."""
        while isinstance(values.base, np.ndarray):
            values = values.base
        if id(values) in self._owners:
            return False
        if self.used + values.nbytes > self.memory:
            raise OutOfMemoryError(f"Out of memory allocating {values.nbytes:,} bytes")
        self._owners.add(id(values))
        self.used += values.nbytes
        self.peak = max(self.peak, self.used)
        weakref.finalize(values, self._release, id(values), values.nbytes)
        return True

    def _release(self, owner, size):
        self._owners.remove(owner)
        self.used -= size


gpu = Gpu(0, 90)
_errors = threading.local()


def _bare(value):
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if isinstance(value, list | tuple):
        return type(value)(map(_bare, value))
    return value.values if isinstance(value, ndarray) else value


def _wrapped(value, name, worked=False):
    """A result on the GPU. It counts as a call if it has `worked` or taken new memory."""
    parts = value if isinstance(value, tuple) else (value,)
    numeric = all(isinstance(part, np.ndarray | np.generic) for part in parts) and parts
    if numeric:
        parts = [np.asarray(part) for part in parts]
        worked |= sum(map(gpu.hold, parts)) > 0
        value = tuple(map(ndarray, parts)) if isinstance(value, tuple) else ndarray(parts[0])
    if name.startswith("empty"):
        value.values[...] = np.nan if value.dtype.kind == "f" else 113
    elif worked:
        gpu.log[name] += 1
    return value


def _on_gpu(function, name=None):
    name = name or function.__name__

    def call(*arguments, **options):
        if unknown := options.keys() & _UNKNOWN_OPTIONS.get(name, {"initial", "where"}):
            raise TypeError(f"{name}() got an unexpected keyword argument {unknown.pop()!r}")
        with np.errstate(all="ignore"):
            result = function(*_bare(arguments), **{k: _bare(v) for k, v in options.items()})
        if name == "diagonal":
            result.flags.writeable = True
        into = "out" in options or len(arguments) > getattr(function, "nin", len(arguments))
        if name in ("array_equal", "count_nonzero"):
            result = np.asarray(result)
        return _wrapped(result, name, into or name in _IN_PLACE)

    return call


def _key(key):
    """CuPy takes indices from the host too, and sends them over."""
    if isinstance(key, tuple):
        return tuple(map(_key, key))
    if isinstance(key, np.ndarray | list):
        return asarray(key).values
    if isinstance(key, ndarray) and key.dtype == bool:
        gpu.reads += 1  # for the size of the result
    return key.values if isinstance(key, ndarray) else key


class ndarray(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, values):
        self.values = values

    @property
    def __cuda_array_interface__(self):
        return {}

    @property
    def device(self):
        return Device()

    @property
    def data(self):
        return SimpleNamespace(ptr=self.values.ctypes.data)

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return _on_gpu(function)(*inputs, **options)

    def __array_function__(self, function, types, arguments, options):
        module = cupy.linalg if function.__module__ == "numpy.linalg" else cupy
        if not hasattr(module, function.__name__):
            return NotImplemented
        return getattr(module, function.__name__)(*arguments, **options)

    def __dlpack__(self, **options):
        return self.values.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.values.__dlpack_device__()

    def __getattr__(self, name):
        if name in METHODS:
            return _on_gpu(getattr(self.values, name))
        if name in PROPERTIES:
            return ndarray(self.values.T) if name == "T" else getattr(self.values, name)
        raise AttributeError(name)

    def __getitem__(self, key):
        return _wrapped(self.values[_key(key)], "take")

    def __setitem__(self, key, value):
        key, value = _key(key), _bare(value)
        # After `a[i:j] += b`, CuPy sees that the two sides are the same memory.
        same = getattr(value, "__array_interface__", 0) == self.values[key].__array_interface__
        with np.errstate(all="ignore"):
            self.values[key] = value
        gpu.log["assign"] += not same

    def __len__(self):
        return len(self.values)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())

    def __reduce__(self):
        return asarray, (self.get(),)

    def item(self):
        return self.get().item()

    def tolist(self):
        return self.get().tolist()

    def get(self, stream=None, order="C", out=None, blocking=True):
        gpu.log["get"] += 1
        gpu.down, gpu.reads = gpu.down + self.nbytes, gpu.reads + 1
        gpu.largest_down = max(gpu.largest_down, self.nbytes)
        if out is None:
            return self.values.copy(order)
        self._match(out, out)
        out[...] = self.values
        return out

    def set(self, arr, stream=None):
        self._match(arr, self)
        gpu.log["set"] += 1
        gpu.up += self.nbytes
        self.values[...] = arr

    def _match(self, host, target):
        if not isinstance(host, np.ndarray) or host.dtype != self.dtype:
            raise TypeError(f"Only a numpy.ndarray of {self.dtype} can be copied to or from")
        if host.shape != self.shape:
            raise ValueError(f"Shape mismatch: {self.shape} and {host.shape}")
        if not (target.flags.c_contiguous or target.flags.f_contiguous):
            raise RuntimeError("Cannot copy into a non-contiguous array")


def asarray(a, dtype=None, order=None):
    if isinstance(a, ndarray):
        return _on_gpu(np.asarray)(a, dtype, order)
    values = np.array(a, dtype, order=order or "K")
    if values.dtype.kind not in "biufc":
        raise ValueError(f"Unsupported dtype {values.dtype}")
    gpu.up += values.nbytes
    return _wrapped(values, "asarray")


def _cholesky(a):
    try:
        return np.linalg.cholesky(a)
    except np.linalg.LinAlgError:
        if getattr(_errors, "linalg", None) == "raise":
            raise
        return np.full_like(a, np.nan)


def _solve_triangular(
    a, b, trans=0, lower=False, unit_diagonal=False, overwrite_b=False, check_finite=False
):
    """In the precision of `a`, whatever that of `b`. A zero on the diagonal is no error."""
    b = np.array(b, a.dtype, order="F", copy=None if overwrite_b else True)
    trsm = scipy.linalg.get_blas_funcs("trsm", (a,))
    options = {"lower": lower, "trans_a": trans not in (0, "N"), "diag": unit_diagonal}
    b[...] = trsm(1.0, a, b.reshape(len(b), -1), **options).reshape(b.shape)
    return b


@contextlib.contextmanager
def errstate(*, linalg=None):
    before, _errors.linalg = getattr(_errors, "linalg", None), linalg
    try:
        yield
    finally:
        _errors.linalg = before


class Device(contextlib.nullcontext):
    id = 63  # so that nothing compiled for it is taken for a real GPU's

    def __init__(self, device=None):
        super().__init__(self)

    @property
    def compute_capability(self):
        return str(gpu.capability)

    @property
    def mem_info(self):
        return gpu.memory - gpu.used, gpu.memory

    @property
    def attributes(self):
        processors, of_block, of_processor = MODELS[gpu.capability]
        return {
            "MultiProcessorCount": processors,
            "MaxSharedMemoryPerBlock": 49_152,
            "MaxSharedMemoryPerBlockOptin": of_block,
            "MaxSharedMemoryPerMultiprocessor": of_processor,
            "MaxThreadsPerBlock": 1024,
            "SingleToDoublePrecisionPerfRatio": 32 if gpu.capability == 75 else 2,
            "ClockRate": 1_500_000,
        }

    def synchronize(self):
        pass


class RawKernel:
    def __init__(self, code, name, options=()):
        self.code, self.name, self.options = code, name, options
        self._kernel, self._shared = emulator.Kernel(code, name), 49_152

    @property
    def max_dynamic_shared_size_bytes(self):
        return self._shared

    @max_dynamic_shared_size_bytes.setter
    def max_dynamic_shared_size_bytes(self, size):
        if size > MODELS[gpu.capability][1]:
            raise CUDADriverError("CUDA_ERROR_INVALID_VALUE: too much shared memory")
        self._shared = size

    def __call__(self, grid, block, args, *, shared_mem=0):
        if not all(type(each) is tuple for each in (grid, block, args)):
            raise TypeError("grid, block and args must be tuples")
        (threads,) = block
        sides = zip(grid, (2**31 - 1, 65_535, 65_535), strict=False)
        if not all(1 <= side <= most for side, most in sides):
            raise CUDADriverError(f"CUDA_ERROR_INVALID_VALUE: a grid of {grid}")
        if not 1 <= threads <= self._kernel.most_threads or shared_mem > self._shared:
            raise CUDADriverError(
                f"CUDA_ERROR_INVALID_VALUE: {threads} threads, {shared_mem} bytes"
            )
        gpu.log[self.name] += 1
        self._kernel(grid, threads, _bare(args), shared_mem)


class RawModule:
    def __init__(self, *, code, options=()):
        self.code, self.options = code, options

    def get_function(self, name):
        return RawKernel(self.code, name, self.options)


def _module(name, **contents):
    MODULES[name] = module = ModuleType(name)
    vars(module).update(contents)
    if "." in name:
        parent, _, child = name.rpartition(".")
        setattr(MODULES[parent], child, module)
    return module


MODULES = {}
_pool = SimpleNamespace(free_bytes=lambda: 0, free_all_blocks=lambda: None, get_limit=lambda: 0)
_pool.used_bytes = _pool.total_bytes = lambda: gpu.used
cupy = _module(
    "cupy",
    **{name: _on_gpu(getattr(np, name), name) for name in FUNCTIONS},
    **{each.__name__: each for each in (ndarray, asarray, RawKernel, RawModule)},
    asnumpy=lambda a: a.get() if isinstance(a, ndarray) else np.asarray(a),
    from_dlpack=lambda tensor: ndarray(np.from_dlpack(tensor)),
    get_default_memory_pool=lambda: _pool,
)
_module(
    "cupy.linalg",
    cholesky=_on_gpu(_cholesky, "cholesky"),
    **{name: _on_gpu(getattr(np.linalg, name)) for name in ("qr", "norm", "eigh")},
)
_module("cupy.cuda", Device=Device)
_module("cupy.cuda.memory", OutOfMemoryError=OutOfMemoryError)
_module("cupy.cuda.driver", CUDADriverError=CUDADriverError)
_module(
    "cupy.cuda.runtime",
    CUDARuntimeError=CUDARuntimeError,
    getDeviceCount=lambda: 1,
    memGetInfo=lambda: Device().mem_info,
)
_module("cupyx", errstate=errstate, empty_pinned=np.empty)
_module("cupyx.scipy")
_module("cupyx.scipy.linalg", solve_triangular=_on_gpu(_solve_triangular, "solve_triangular"))


def install(monkeypatch, memory=10**10, capability=90):
    """Make `import cupy` give the stand-in, on a new GPU with so many bytes. Returns its `Gpu`."""
    monkeypatch.setitem(globals(), "gpu", Gpu(memory, capability))
    for name, module in MODULES.items():
        monkeypatch.setitem(sys.modules, name, module)
    return gpu
