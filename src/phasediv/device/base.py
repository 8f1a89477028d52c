"""What every device can do."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from types import ModuleType
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike

from phasediv.device.compiler.program import Program
from phasediv.errors import InputError

# A NumPy or a CuPy array. The two share no base class.
type Array = Any
type Step = Callable[[], object]
# Makes a launch of a compiled kernel, from a number of GPU blocks and the packed arguments.
type Launcher = Callable[[int, bytes], Step]
# Gives new arrays, and a token that is the same whenever their addresses are.
type Allocator = Callable[[], tuple[list[Array], Hashable]]
type Shape = int | Sequence[int]


@dataclass(frozen=True, slots=True)
class Layout:
    """A C-contiguous array without its memory, to plan a launch with."""

    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def reshape(self, *shape: int) -> Layout:
        return Layout(shape, self.dtype)


class Usage(Protocol):
    """The account of a memory budget."""

    def used_bytes(self) -> int:
        """What the arrays made within the budget hold now."""


class Device(ABC):
    """The CPU or one GPU. On a GPU, every operation is queued on the calling thread's current stream."""

    name: str  # "cpu" or "gpu"
    xp: ModuleType  # numpy or cupy
    chip_bytes = 0  # the most scratch that a team can have on the chip itself
    multiprocessors = 0  # a GPU's; each can run a team of its own
    # For hot paths, with no checks: an `xp` array's address, and that with all that describes the array.
    start_of: Callable[[Array], int]
    identity_of: Callable[[Array], Hashable]

    def __repr__(self) -> str:
        return f"<device {self.name}>"

    def empty(self, shape: Shape, dtype: DTypeLike) -> Array:
        """A new uninitialised C-contiguous array."""
        return self.xp.empty(shape, dtype)

    def allocator(self, layouts: Sequence[Layout], together: bool) -> Allocator:
        """A quick way to make these arrays again and again. `together` lets them share one allocation."""

        def allocate() -> tuple[list[Array], Hashable]:
            arrays = [self.empty(layout.shape, layout.dtype) for layout in layouts]
            return arrays, tuple(map(self.start_of, arrays))

        return allocate

    def zeros(self, shape: Shape, dtype: DTypeLike) -> Array:
        """A new C-contiguous array of zeros."""
        return self.xp.zeros(shape, dtype)

    @abstractmethod
    def adopt(self, source: Any) -> Array:
        """An array that another library holds on this device as an `xp` array on the same memory."""

    @abstractmethod
    def asarray(self, source: Any, dtype: DTypeLike | None = None) -> Array:
        """The values as a C-contiguous array of this device in native byte order, copied only if need be."""

    @abstractmethod
    def copy_into(self, target: Array, source: Any) -> None:
        """Assign to `target`, with broadcasting and casting, from and to any layout, host or device.

        A host source may be reused as soon as the call returns, unless it is `pinned`. A host target is
        complete on return, unless it is `pinned`. Both exceptions last until `synchronize`.
        """

    @abstractmethod
    def pinned(self, shape: Shape, dtype: DTypeLike) -> np.ndarray:
        """An uninitialised host array that the device copies to and from without making the host wait."""

    @abstractmethod
    def synchronize(self) -> None:
        """Wait for the work on the current stream."""

    @abstractmethod
    def free_memory(self) -> int:
        """The bytes that can still be allocated, within any budget."""

    @abstractmethod
    def budget(self, limit: int) -> AbstractContextManager[Usage]:
        """A block in which this thread's arrays may hold at most `limit` bytes at once."""

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """The hardware and the software that drives it. The entry "model" names the hardware."""

    @abstractmethod
    def lend(self, step: Step) -> Callable[[Iterable[Array]], object]:
        """The step as a function of the user's arrays that it touches, in order with their other streams."""

    @abstractmethod
    def stream(self) -> AbstractContextManager[Any]:
        """A queue of its own, for one thread at a time to enter, as often as it likes.

        Its work follows what the creator has queued so far. Whenever the block is left, the creator's
        further work follows it in turn.
        """

    @abstractmethod
    def bind_fft(self, array: Array, inverse: bool, threads: int = 1, lit: range | None = None) -> Step:
        """An in-place transform of the last two axes of a complex array, unnormalised both ways.

        `lit` saves work: only these rows hold anything before a forward transform, or count after an inverse.
        """

    def fft_workspace(self, shape: tuple[int, int]) -> int:
        """The bytes that a single-precision transform holds for each image, beside the array."""
        return 0

    @abstractmethod
    def bind_copy(self, target: Array, source: Array) -> Step:
        """A copy between contiguous arrays of one type and size, on the device or `pinned`."""

    @abstractmethod
    def record(self, steps: Iterable[Step]) -> Step:
        """The steps as one, which owns them: a CUDA graph on the GPU. Recording runs nothing.

        They act as if in turn, but a GPU runs side by side those that write nothing which the other uses.
        """

    def repeat(self, steps: Iterable[Step], count: Array) -> Step | None:
        """For `record`: the steps, again and again until int32 `count[0]` is not above zero after them.

        None where the device cannot loop by itself.
        """
        return None

    @abstractmethod
    def address(self, array: Array) -> int | None:
        """Where an array starts, or None if it is not a contiguous, aligned array of this device."""

    def is_current(self) -> bool:
        """Whether this thread's work goes to this device."""
        return True

    def is_writable(self, array: Array) -> bool:
        return self.name == "gpu" or bool(array.flags.writeable)

    @abstractmethod
    def load(self, program: Program) -> Launcher:
        """Compile a program for this device."""

    def _check_fft(self, array: Array) -> None:
        if self.address(array) is None or array.dtype.kind != "c" or array.ndim < 2:
            raise InputError(f"an FFT needs a contiguous complex array of images on the {self.name}")

    @staticmethod
    def _check_copy(target: Array, source: Array) -> None:
        contiguous = target.flags.c_contiguous and source.flags.c_contiguous
        if not contiguous or target.dtype != source.dtype or target.size != source.size:
            raise InputError("a bound copy needs contiguous arrays of one type and size")


def in_order(steps: Iterable[Step]) -> Step:
    """One step that runs the given ones in turn."""
    sequence = tuple(steps)

    def run() -> None:
        for step in sequence:
            step()

    return run


def native(dtype: DTypeLike) -> np.dtype:
    """The same type in this machine's byte order."""
    given = np.dtype(dtype)
    return given if given.isnative else np.dtype(given.type)
