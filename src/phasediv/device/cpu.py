"""The CPU as a device. Its steps release the interpreter lock, so threads can run problems side by side."""

import functools
import math
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from phasediv.device.base import Array, Device, Shape, Step, in_order, native
from phasediv.device.foreign import to_host

if TYPE_CHECKING:
    from phasediv.device.compiler.program import Program

_CACHE_LINE = 64


class Cpu(Device):
    name = "cpu"
    xp = np

    def empty(self, shape: Shape, dtype: DTypeLike) -> Array:
        # NumPy aligns to 16 bytes, which would make every wide vector access straddle two lines.
        count = int(shape) if isinstance(shape, int | np.integer) else math.prod(shape)
        memory = np.empty(count * np.dtype(dtype).itemsize + _CACHE_LINE, np.uint8)
        return np.ndarray(shape, dtype, memory, -memory.ctypes.data % _CACHE_LINE)

    def zeros(self, shape: Shape, dtype: DTypeLike) -> Array:
        array = self.empty(shape, dtype)
        array.fill(0)
        return array

    def asarray(self, source: Any, dtype: DTypeLike | None = None) -> Array:
        array = to_host(source)
        array = np.asarray(array, native(array.dtype if dtype is None else dtype), order="C")
        return array if array.flags.aligned else array.copy()

    def copy_into(self, target: Array, source: Any) -> None:
        np.copyto(target, to_host(source), casting="unsafe")

    def pinned(self, shape: Shape, dtype: DTypeLike) -> np.ndarray:
        return np.empty(shape, dtype)

    def synchronize(self) -> None:
        pass

    def free_memory(self) -> int:
        import psutil

        available = int(psutil.virtual_memory().available)
        # In a container or a cluster job, the group's limit is what counts.
        limit = Path("/sys/fs/cgroup/memory.max")
        if limit.exists() and (text := limit.read_text().strip()).isdigit():
            return max(0, min(available, int(text) - int(psutil.Process().memory_info().rss)))
        return available

    def stream(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def bind_fft(self, array: Array, inverse: bool) -> Step:
        import scipy.fft

        self._check_fft(array)
        transform = scipy.fft.ifft2 if inverse else scipy.fft.fft2
        norm: Any = "forward" if inverse else "backward"

        def step() -> None:
            result = transform(array, norm=norm, overwrite_x=True, workers=1)
            # SciPy does transform in place, but only promises that it may.
            if not np.may_share_memory(result, array):
                array[...] = result

        return step

    def bind_copy(self, target: Array, source: Array) -> Step:
        self._check_copy(target, source)
        return functools.partial(np.copyto, target, source.reshape(target.shape))

    def record(self, steps: Iterable[Step]) -> Step:
        return in_order(steps)

    def fork(self, first: Iterable[Step], second: Iterable[Step]) -> Step:
        return in_order([*first, *second])

    def address(self, array: Array) -> int | None:
        if isinstance(array, np.ndarray) and array.flags.c_contiguous and array.flags.aligned:
            return array.ctypes.data
        return None

    def load(self, program: "Program") -> Callable[[int, bytes], None]:
        from phasediv.device.compiler import for_cpu

        entry, sites = for_cpu.load(program), program.index_sites

        def launch(blocks: int, packed: bytes) -> None:
            if status := entry(packed):
                raise IndexError(sites[status - 1])

        return launch


CPU = Cpu()
