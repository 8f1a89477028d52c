"""The CPU as a device. Its steps release the interpreter lock, so threads can run problems side by side."""

import functools
import math
import os
import platform
import re
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from phasediv.device.base import Array, Device, Launcher, Shape, Step, Usage, native
from phasediv.device.compiler import for_cpu
from phasediv.device.compiler.llvm_source import llvm_source
from phasediv.device.compiler.program import Program
from phasediv.device.copying import bind_byte_copy
from phasediv.device.cpu_fft import fft_steps
from phasediv.device.cpu_graphs import Call, Graph
from phasediv.device.foreign import is_gpu_array, plain
from phasediv.errors import DeviceError

_CACHE_LINE = 64


def cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def to_host(array: Any) -> np.ndarray:
    """The values as a NumPy array. A GPU array is copied once the work queued on it is done."""
    if isinstance(array, np.ndarray) or not is_gpu_array(array):
        return np.asarray(plain(array))
    from phasediv.device.gpu import download

    return download(array)


class _Budget:
    """Counts the arrays made under it for as long as they live."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._arrays: weakref.WeakValueDictionary[int, np.ndarray] = weakref.WeakValueDictionary()

    def used_bytes(self) -> int:
        return sum(memory.nbytes for memory in list(self._arrays.values()))

    def charge(self, memory: np.ndarray) -> None:
        # NumPy has only reserved addresses so far: no page is taken until it is written.
        if (used := self.used_bytes()) + memory.nbytes > self.limit:
            raise DeviceError(
                f"out of memory: {memory.nbytes:,} bytes on top of {used:,} exceed the budget of "
                f"{self.limit:,}; use a smaller batch, free other arrays or raise the budget"
            )
        self._arrays[id(memory)] = memory


_BUDGET: ContextVar[_Budget | None] = ContextVar("budget", default=None)


class Cpu(Device):
    name = "cpu"
    xp = np
    start_of = attrgetter("ctypes.data")
    identity_of = attrgetter("__class__", "shape", "strides", "dtype", "ctypes.data", "flags.writeable")

    def empty(self, shape: Shape, dtype: DTypeLike) -> Array:
        # NumPy aligns to 16 bytes, which would make every wide vector access straddle two lines.
        count = int(shape) if isinstance(shape, int | np.integer) else math.prod(shape)
        memory = np.empty(count * np.dtype(dtype).itemsize + _CACHE_LINE, np.uint8)
        if (budget := _BUDGET.get()) is not None:
            budget.charge(memory)
        return np.ndarray(shape, dtype, memory, -memory.ctypes.data % _CACHE_LINE)

    def zeros(self, shape: Shape, dtype: DTypeLike) -> Array:
        array = self.empty(shape, dtype)
        array.fill(0)
        return array

    def adopt(self, source: Any) -> Array:
        return to_host(source)

    def asarray(self, source: Any, dtype: DTypeLike | None = None) -> Array:
        array = to_host(source)
        array = np.asarray(array, native(array.dtype if dtype is None else dtype), order="C")
        return array if array.flags.aligned else array.copy()

    def copy_into(self, target: Array, source: Any) -> None:
        with np.errstate(over="ignore"):
            np.copyto(target, to_host(source), casting="unsafe")

    def pinned(self, shape: Shape, dtype: DTypeLike) -> np.ndarray:
        return np.empty(shape, dtype)

    def synchronize(self) -> None:
        pass

    def free_memory(self) -> int:
        from phasediv.device import host_memory

        available = host_memory.available()
        if (budget := _BUDGET.get()) is not None:
            available = min(available, budget.limit - budget.used_bytes())
        return max(available, 0)

    @contextmanager
    def budget(self, limit: int) -> Iterator[Usage]:
        account = _Budget(limit)
        token = _BUDGET.set(account)
        try:
            yield account
        finally:
            _BUDGET.reset(token)

    def describe(self) -> dict[str, Any]:
        from importlib.metadata import version

        import psutil

        design, features = for_cpu.processor()
        widest = next(
            (name for name in ("avx512f", "avx2", "avx", "sve", "neon") if f"+{name}" in features), ""
        )
        info = Path("/proc/cpuinfo")
        brand = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
        return {
            "model": f"{brand[1] if brand else platform.machine()} ({design})",
            "cores": cores(),
            "vector instructions": widest.upper() or "baseline",
            "memory bytes": psutil.virtual_memory().total,
            **{name: version(name) for name in ("NumPy", "SciPy", "llvmlite")},
        }

    def lend(self, step: Step) -> Callable[[Iterable[Array]], object]:
        return lambda arrays: step()

    def stream(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def bind_fft(self, array: Array, inverse: bool, threads: int = 1, lit: range | None = None) -> Step:
        self._check_fft(array)
        return Graph(fft_steps(self, array, inverse, threads, lit) if array.size else ())

    def bind_copy(self, target: Array, source: Array) -> Step:
        self._check_copy(target, source)
        return bind_byte_copy(self, target, source)

    def record(self, steps: Iterable[Step]) -> Step:
        return Graph(steps)

    def address(self, array: Array) -> int | None:
        if isinstance(array, np.ndarray) and array.flags.c_contiguous and array.flags.aligned:
            return array.ctypes.data
        return None

    def load(self, program: Program) -> Launcher:
        entry = for_cpu.load(program.identity, functools.partial(llvm_source, program))
        sites = program.index_sites

        def checked(packed: bytes) -> None:
            if status := entry(packed):
                raise IndexError(sites[status - 1])

        return lambda blocks, packed: functools.partial(checked, packed) if sites else Call(entry, packed)


CPU = Cpu()
