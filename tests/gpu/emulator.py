"""Runs CUDA text on the CPU through g++, at the block shapes that a GPU would use.

Each thread is a coroutine that runs alone until its next barrier, so a missing barrier gives wrong
values. Shared memory starts as NaN. Each array ends at a page that cannot be touched, and begins
after NaNs that must not change.
"""

import ctypes
import functools
import hashlib
import mmap
import os
import re
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

HEADER = Path(__file__).with_name("emulator.h")
BUILT = Path(__file__).parent / "__pycache__" / "emulated"
COMPILER = ["g++", "-std=c++17", "-O1", "-march=native", "-ffp-contract=off", "-fno-math-errno"]
COMPILER += [
    "-fno-strict-aliasing",
    "-U_FORTIFY_SOURCE",
    "-fcf-protection=none",
    "-shared",
    "-fPIC",
]
TYPES = {"float": "f4", "double": "f8", "int": "i4", "long long": "i8", "bool": "?"}
FAULTS = {
    1: "threads of a warp or block met different barriers",
    2: "misaligned address",
    3: "a write beyond the block's shared memory",
}
_ONE_AT_A_TIME = threading.Lock()


class Kernel:
    """The function `name` of `source`. Blocks have one dimension."""

    def __init__(self, source, name):
        if sys.platform != "linux" or not shutil.which(COMPILER[0]):
            pytest.skip("the emulator needs Linux and g++")
        head = (
            rf'extern "C" __global__ void (?:__launch_bounds__\((\d+)[^)]*\)\s+)?{name}\(([^)]*)\)'
        )
        if not (found := re.search(head, source)):
            raise LookupError(f"named symbol not found: {name}")
        self.most_threads = int(found[1] or 1024)
        self.parameters = [
            re.sub(r"(__restrict__\s*)?\w+$", "", p.strip()) for p in found[2].split(",")
        ]
        given = ", ".join(f"*({kind}*)arguments[{i}]" for i, kind in enumerate(self.parameters))
        self._text = (
            f"{HEADER.read_text()}{source}\nvoid emulator::run_kernel() {{ ::{name}({given}); }}"
        )

    def __call__(self, grid, threads, arguments, shared_bytes):
        """`arguments` are NumPy arrays, which stand for the GPU's, and NumPy scalars."""
        pairs = list(zip(self.parameters, arguments, strict=True))
        for kind, value in pairs:
            _check(kind, value)
        arrays = {(a.ctypes.data, a.nbytes): a for kind, a in pairs if "*" in kind}
        fenced = {key: _Fenced(array) for key, array in arrays.items()}
        held = [
            np.array(fenced[a.ctypes.data, a.nbytes].address if "*" in kind else a)
            for kind, a in pairs
        ]
        pointers = (ctypes.c_void_p * len(held))(*(value.ctypes.data for value in held))
        with _ONE_AT_A_TIME:
            sides = (ctypes.c_uint * 3)(*(*grid, 1, 1)[:3])
            fault = _built(self._text)(sides, threads, ctypes.c_size_t(shared_bytes), pointers)
        if fault:
            raise RuntimeError(FAULTS[fault])
        for kind, array in pairs:
            if "*" in kind and "const" not in kind:
                fenced[array.ctypes.data, array.nbytes].copy_to(array)


def _check(kind, value):
    dtype = np.dtype(TYPES[re.sub(r"const|\*", "", kind).strip()])
    if not isinstance(value, np.ndarray if "*" in kind else np.generic) or value.dtype != dtype:
        what = getattr(value, "dtype", "Python"), type(value).__name__
        raise TypeError("The kernel would misread a {} {} as its ".format(*what) + kind)
    if "*" in kind and not value.flags.c_contiguous:
        raise ValueError("A kernel ignores strides, but its argument is not contiguous")


class _Fenced:
    """A copy of an array that keeps its address modulo 16."""

    def __init__(self, array):
        page = mmap.PAGESIZE
        end = (array.nbytes // page + 2) * page
        memory = np.frombuffer(mmap.mmap(-1, end + page), np.uint8)
        start = end - array.nbytes - (-array.ctypes.data - array.nbytes) % 16
        self._bytes, self._margin = memory[start : start + array.nbytes], memory[:start]
        self._margin[:] = 0xFF
        self._bytes[:] = array.reshape(-1).view(np.uint8)
        self.address = memory.ctypes.data + start
        ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + end), page, 0)

    def copy_to(self, array):
        if (self._margin != 0xFF).any():
            raise RuntimeError("a write before the start of an array")
        array.reshape(-1).view(np.uint8)[:] = self._bytes


@functools.cache
def _built(text):
    library = BUILT / f"{hashlib.sha256(repr((text, COMPILER)).encode()).hexdigest()[:32]}.so"
    if not library.exists():
        BUILT.mkdir(parents=True, exist_ok=True)
        partial = library.with_suffix(f".{os.getpid()}")
        subprocess.run([*COMPILER, "-xc++", "-", "-o", partial], input=text, text=True, check=True)
        partial.replace(library)
    return ctypes.CDLL(library).launch
