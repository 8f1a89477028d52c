"""An NVIDIA GPU as a device, through CuPy."""

import functools
import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from operator import attrgetter
from typing import Any

import cupy
import numpy as np
from cupy.cuda import get_current_stream, runtime
from numpy.typing import DTypeLike

from phasediv.device.base import Allocator, Array, Device, Launcher, Layout, Shape, Step, Usage, native
from phasediv.device.compiler import for_gpu
from phasediv.device.compiler.cuda_source import entry_name, shared_bytes
from phasediv.device.compiler.program import Program
from phasediv.device.copying import bind_byte_copy
from phasediv.device.cuda_errors import CUDA_ERRORS, explain, explained
from phasediv.device.foreign import is_gpu_array, plain
from phasediv.device.gpu_launch import Function
from phasediv.device.gpu_loops import Loop, can_loop
from phasediv.device.lending import Fence, Loan
from phasediv.device.schedule import Access, declare
from phasediv.device.streams import CAPTURE_LOCK, DEFAULT_STREAMS, Graph, Stream
from phasediv.errors import DeviceError

# Below this many bytes, asking the pool takes longer than a kernel, and results share one block.
_LARGEST_SHARED = 2 * 2**20
_OVERLAPPING_DRIVER = 12040  # from which a graph's kernels may overlap
_LARGEST_BY_KERNEL = 256  # bytes; a graph takes several microseconds to hand over to a copy engine


def probe() -> None:
    """Raise what CuPy raises if it cannot reach a GPU, its compiler or its transforms."""
    from cupy.cuda import cufft

    runtime.getDeviceCount()
    cufft.getVersion()
    target_of(runtime.getDeviceProperties(runtime.getDevice()))


def target_of(properties: dict[str, Any]) -> tuple[str, bool]:
    """The architecture to compile for, and whether as PTX: the driver translates that for a newer card."""
    card, known = 10 * properties["major"] + properties["minor"], for_gpu.architectures()
    if card < min(known):
        raise DeviceError(
            f"CUDA {for_gpu.version()[0]} cannot compile for this GPU (sm_{card}). From sm_50 to sm_72, "
            "uninstall CuPy and run pip install '.[cuda12]' in your clone of phasediv"
        )
    nearest = max(each for each in known if each <= card)
    return f"sm_{nearest}", nearest != card


@explained
def current_gpu() -> Gpu:
    """The GPU that is current in this thread."""
    return _gpu(runtime.getDevice())


@functools.cache
def _gpu(index: int) -> Gpu:
    return Gpu(index)


def adopt(array: Any) -> Array:
    """A GPU array of any library as a CuPy array on the same memory, ordered after its producer."""
    adopted = array if isinstance(array, cupy.ndarray) else cupy.from_dlpack(plain(array))
    fence, stream = current_gpu().fence, get_current_stream().ptr
    if on_default_stream := stream in DEFAULT_STREAMS:
        with CAPTURE_LOCK:
            fence.follow_all(stream)
    if on_default_stream or adopted is not array:
        fence.guard(adopted)
    return adopted


@explained
def download(array: Any) -> np.ndarray:
    return np.asarray(adopt(array).get())


class _Usage:
    """A budget's pool, without the memory that is only held for work under way."""

    def __init__(self, pool: Any, fence: Fence) -> None:
        self._pool, self._fence = pool, fence

    def used_bytes(self) -> int:
        self._fence.release(wait=True)
        return int(self._pool.used_bytes())


class Gpu(Device):
    name = "gpu"
    xp = cupy
    start_of = attrgetter("data.ptr")
    identity_of = attrgetter("__class__", "shape", "strides", "dtype", "data.ptr")

    def __init__(self, index: int) -> None:
        from phasediv.device.cufft_plans import Plans

        self.index = index
        self.properties = runtime.getDeviceProperties(index)
        self.architecture = f"sm_{self.properties['major']}{self.properties['minor']}"
        self.chip_bytes = self.properties["sharedMemPerBlockOptin"]
        self.multiprocessors = self.properties["multiProcessorCount"]
        runtime.setDevice(index)  # creates the context
        self.plans, self.fence = Plans(), Fence()
        self._idle_streams: list[Any] = []

    def _allocating[T](self, allocate: Callable[..., T], *arguments: Any) -> T:
        """Call a function that takes memory, giving up what lies idle before failing for want of it."""
        try:
            try:
                return allocate(*arguments)
            except cupy.cuda.memory.OutOfMemoryError:
                self.plans.clear()
                self.fence.release(wait=True)
                return allocate(*arguments)
        except CUDA_ERRORS as error:
            raise explain(error) from None

    def empty(self, shape: Shape, dtype: DTypeLike) -> Array:
        return self._allocating(cupy.ndarray, shape, dtype)

    def allocator(self, layouts: Sequence[Layout], together: bool) -> Allocator:
        *offsets, size = itertools.accumulate((-(-x.nbytes // 512) * 512 for x in layouts), initial=0)
        if not together or not 0 < size <= _LARGEST_SHARED:
            return super().allocator(layouts, together)
        places = [
            (layout.shape, layout.dtype, offset) for layout, offset in zip(layouts, offsets, strict=True)
        ]
        take, array_type = cupy.cuda.alloc, cupy.ndarray

        def allocate() -> tuple[list[Array], Hashable]:
            try:
                memory = take(size)
            except CUDA_ERRORS:
                memory = self._allocating(take, size)
            arrays = [array_type(shape, dtype, memory + offset) for shape, dtype, offset in places]
            return arrays, memory.ptr

        return allocate

    def zeros(self, shape: Shape, dtype: DTypeLike) -> Array:
        return self._allocating(cupy.zeros, shape, dtype)

    @explained
    def adopt(self, source: Any) -> Array:
        return adopt(source)

    @explained
    def asarray(self, source: Any, dtype: DTypeLike | None = None) -> Array:
        source = adopt(source) if is_gpu_array(source) else np.asarray(plain(source))
        wanted = native(source.dtype if dtype is None else dtype)
        if source.dtype == wanted and self.address(source) is not None:
            return source
        array = self.empty(source.shape, wanted)
        self.copy_into(array, source)
        return array

    @explained
    def copy_into(self, target: Array, source: Any) -> None:
        source = adopt(source) if is_gpu_array(source) else np.asarray(plain(source))
        alike = source.shape == target.shape and native(source.dtype) == target.dtype
        direct = alike and target.flags.c_contiguous
        if isinstance(target, np.ndarray):
            if direct and self.address(source) is not None:
                _copy(target, source)
            else:
                np.copyto(target, cupy.asnumpy(source), casting="unsafe")
            return
        if isinstance(source, np.ndarray):
            # The narrower type crosses the bus, and the cast happens on the side where that allows.
            narrow = source.dtype.itemsize <= target.dtype.itemsize and source.dtype.kind in "biufc"
            host = np.asarray(source, native(source.dtype) if narrow else target.dtype, order="C")
            direct = host.shape == target.shape and host.dtype == target.dtype and target.flags.c_contiguous
            source = target if direct else self.empty(host.shape, host.dtype)
            _copy(source, host)
        elif direct and self.address(source) is not None and not _overlap(target, source):
            _copy(target, source)
            return
        if source is not target:
            cupy.copyto(target, source, casting="unsafe")

    @explained
    def pinned(self, shape: Shape, dtype: DTypeLike) -> np.ndarray:
        import cupyx

        return np.asarray(cupyx.empty_pinned(shape, dtype))

    @explained
    def synchronize(self) -> None:
        get_current_stream().synchronize()
        self.fence.release()

    @explained
    def free_memory(self) -> int:
        self.fence.release(wait=True)
        pool = getattr(cupy.cuda.get_allocator(), "__self__", cupy.get_default_memory_pool())
        free = runtime.memGetInfo()[0] + pool.free_bytes()
        if limit := pool.get_limit():
            free = min(free, limit - pool.used_bytes())
        return int(max(free, 0))

    @contextmanager
    def budget(self, limit: int) -> Iterator[Usage]:
        pool = cupy.cuda.MemoryPool()
        pool.set_limit(size=limit)
        try:
            with cupy.cuda.using_allocator(pool.malloc):
                yield _Usage(pool, self.fence)
        except CUDA_ERRORS as error:
            raise explain(error) from None
        finally:
            self.plans.clear()
            self.fence.release(wait=True)
            pool.free_all_blocks()

    @explained
    def describe(self) -> dict[str, Any]:
        def dotted(version: int) -> str:
            return f"{version // 1000}.{version % 1000 // 10}"

        return {
            "model": self.properties["name"].decode(),
            "index": self.index,
            "architecture": self.architecture,
            "multiprocessors": self.multiprocessors,
            "L2 cache bytes": self.properties["l2CacheSize"],
            "memory bytes": self.properties["totalGlobalMem"],
            "driver CUDA": dotted(runtime.driverGetVersion()),
            "NVRTC": ".".join(map(str, for_gpu.version())),
            "CuPy": cupy.__version__,
        }

    def lend(self, step: Step) -> Callable[[Iterable[Array]], object]:
        return Loan(self.fence, step).run

    @property
    def blas(self) -> Any:
        """CuPy's thin wrappers of cuBLAS, for comparisons."""
        from cupy import cublas

        return cublas

    @explained
    def stream(self) -> AbstractContextManager[Any]:
        return Stream(self.index, self._idle_streams)

    def fft_workspace(self, shape: tuple[int, int]) -> int:
        return self._allocating(self.plans.workspace, shape)

    def bind_fft(self, array: Array, inverse: bool, threads: int = 1, lit: range | None = None) -> Step:
        self._check_fft(array)
        if not array.size:
            return lambda: None
        lease = self._allocating(self.plans.lease, array)
        return declare(functools.partial(lease.transform, inverse), [_access(array, True)])

    def bind_copy(self, target: Array, source: Array) -> Step:
        self._check_copy(target, source)
        if target.nbytes <= _LARGEST_BY_KERNEL:
            return bind_byte_copy(self, self._mapped(target), self._mapped(source))
        accesses = _access(target, True), _access(source, False)
        return declare(functools.partial(_copy, target, source), accesses)

    def _mapped(self, array: Array) -> Array:
        """Kernels reach page-locked memory at the host's own address."""
        if not isinstance(array, np.ndarray):
            return array
        memory = cupy.cuda.UnownedMemory(_start(array), array.nbytes, array, self.index)
        return cupy.ndarray(array.shape, array.dtype, cupy.cuda.MemoryPointer(memory, 0))

    @explained
    def record(self, steps: Iterable[Step]) -> Step:
        return Graph(steps)

    def repeat(self, steps: Iterable[Step], count: Array) -> Step | None:
        return Loop(steps, count) if self._can_loop else None

    @functools.cached_property
    def _can_loop(self) -> bool:
        return can_loop()

    def address(self, array: Array) -> int | None:
        if isinstance(array, cupy.ndarray) and array.flags.c_contiguous:
            start = array.data
            if start.device_id == self.index and not start.ptr % array.itemsize:
                return int(start.ptr)
        return None

    def is_current(self) -> bool:
        current: int = runtime.getDevice()
        return current == self.index

    @explained
    def load(self, program: Program) -> Launcher:
        architecture, ptx = target_of(self.properties)
        code = for_gpu.build(program, architecture, ptx=ptx)
        lanes, shared = program.target.lanes, shared_bytes(program.scratch)
        early = self.properties["major"] >= 9 and runtime.driverGetVersion() >= _OVERLAPPING_DRIVER
        return Function(code, entry_name(program), lanes, shared, self.index, early).step


def _start(array: Array) -> int:
    return int(array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr)


def _access(array: Array, writes: bool) -> Access:
    return Access(_start(array), _start(array) + array.nbytes, writes)


def _overlap(first: Array, second: Array) -> bool:
    return bool(abs(first.data.ptr - second.data.ptr) < first.nbytes)


def _copy(target: Array, source: Array) -> None:
    """Queue a copy of contiguous bytes. CUDA itself finishes with pageable memory before returning."""
    stream = get_current_stream().ptr
    runtime.memcpyAsync(_start(target), _start(source), target.nbytes, runtime.memcpyDefault, stream)
