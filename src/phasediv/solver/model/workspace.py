"""The device arrays of one plan, and the shapes in which kernels walk over them."""

import math
from collections import Counter
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from phasediv.device import Array, Device, Kernel, Layout, Static, Step, chains
from phasediv.device.chains import Apply, Transform

_THREAD_BYTES = 2**16  # of an array, to be worth handing to another thread
_USUAL_LANES, _WIDENING, _MOST_LANES = 256, 4, 1024
_RESIDENT_TEAMS = 16  # of half the usual size, on one multiprocessor
_MOST_STRIPS = 128
_STRIP_PIXELS = 2048  # eight a lane keeps a lone problem spread over the GPU


class Workspace:
    """Hands out arrays with a leading axis of `capacity` problems, and adds up their size.

    With a capacity of zero it only measures, which is how a batch is fitted into a memory budget.
    `chip_bytes` is then that of the device for which it measures.
    """

    def __init__(
        self, device: Device, capacity: int, threads: int = 1, chip_bytes: int | None = None
    ) -> None:
        self.device, self.capacity, self.threads = device, capacity, threads
        self.chip_bytes = device.chip_bytes if chip_bytes is None else chip_bytes
        self.problem_bytes = 0
        self.table_bytes = 0
        self.transformed: Counter[tuple[int, int]] = Counter()  # off the chip, for one problem

    def array(self, *shape: int, dtype: DTypeLike = np.float32) -> Array:
        """Zeros of this shape for each problem."""
        self.problem_bytes += math.prod(shape) * np.dtype(dtype).itemsize
        return self.device.zeros((self.capacity, *shape), dtype)

    def on_chip(self, *shape: int) -> bool:
        """Whether a team can hold and transform planes of this shape."""
        return chains.fits(shape, self.chip_bytes)

    def planes(self, *shape: int, together: int = 1) -> Array:
        """Complex planes that will be transformed, in chains whose teams hold so many `together`."""
        if not self.on_chip(together, *shape[-2:]):
            self.transformed[shape[-2], shape[-1]] += math.prod(shape[:-2])
        return self.array(*shape, dtype=np.complex64)

    def passing_planes(self, *shape: int, held: int = 3) -> Array:
        """Planes that last only through a chain, whose teams hold so many axes. They may need no memory."""
        if self.on_chip(*shape[-held:]):
            return Layout((self.capacity, *shape), np.dtype(np.complex64))
        return self.planes(*shape, together=math.prod(shape[-held:-2]))

    def table(self, values: ArrayLike, dtype: DTypeLike = np.float32) -> Array:
        """Constants that all problems share."""
        host = np.array(values, dtype, order="C")
        self.table_bytes += host.nbytes
        return self.device.asarray(host) if self.capacity else host

    def costly_table(self, shape: tuple[int, ...], make: Callable[[], ArrayLike]) -> Array:
        """The same, for constants that are not worth making only to be measured."""
        if self.capacity:
            return self.device.asarray(make(), np.float32)
        self.table_bytes += 4 * math.prod(shape)
        return np.broadcast_to(np.float32(0), shape)

    def bind(self, kernel: Kernel, grid: tuple[int, ...], *arguments: object, **options: int) -> Step:
        """A team kernel that is given no `lanes` must work with any number."""
        threads = self._threads_for(_largest(arguments)) if self.threads > 1 else 1
        if kernel.cooperative:
            # Where teams crowd a GPU, smaller ones spend less on their sums.
            crowded = self._teams(grid) > _RESIDENT_TEAMS * self.device.multiprocessors
            options.setdefault("lanes", _USUAL_LANES // 2 if crowded else self.lanes(grid, _USUAL_LANES))
        return kernel.bind(self.device, grid, *arguments, **options, threads=threads)

    def lanes(self, teams: tuple[int, ...], usual: int) -> int:
        """More lanes where teams are too few to fill a GPU, so that each waits for memory less often."""
        few = self._teams(teams) <= self.device.multiprocessors
        return max(min(_WIDENING * usual, _MOST_LANES), usual) if few else usual

    def transform(self, planes: Array, count: int, inverse: bool = False) -> Step:
        """An unnormalised FFT, in place, of the first `count` problems."""
        if planes.size and self.on_chip(*planes.shape[-2:]):
            stack = planes[:count].reshape(-1, *planes.shape[-2:])
            return chains.fuse(self.device, stack.shape[:1], [Transform(stack, inverse)])
        return self._by_library(Transform(planes, inverse), count)

    def chain(self, teams: tuple[int, ...], *links: Apply | Transform, active: Array = None) -> list[Step]:
        """One kernel where the chip can hold a team's planes, and otherwise a step for each link."""
        held = chains.held_by(links)
        if held and all(self.on_chip(*planes.shape[len(teams) :]) for planes in held):
            lanes = self.lanes(teams, chains.lanes_for(links, len(teams)))
            return [chains.fuse(self.device, teams, links, active, lanes)]
        return [
            self._by_library(link, teams[0])
            if isinstance(link, Transform)
            else self.bind(link.kernel, (*teams, *link.grid), *link.arguments)
            for link in links
        ]

    def _teams(self, grid: tuple[int, ...]) -> int:
        """At full capacity, so that a plan's smaller batches compile nothing more."""
        return self.capacity * math.prod(grid[1:])

    def _by_library(self, link: Transform, count: int) -> Step:
        threads = self._threads_for(link.planes.nbytes)
        return self.device.bind_fft(link.planes[:count], link.inverse, threads, link.lit)

    def _threads_for(self, size: int) -> int:
        return max(1, min(self.threads, size // _THREAD_BYTES))


def _largest(argument: object) -> int:
    return (
        max(map(_largest, argument), default=0)
        if isinstance(argument, tuple)
        else getattr(argument, "nbytes", 0)
    )


def strips_of(shape: tuple[int, int]) -> int:
    """Into how many bands of rows a sum over an image is cut. It never depends on the batch."""
    return max(1, min(_MOST_STRIPS, shape[0], shape[0] * shape[1] // _STRIP_PIXELS))


def flat(planes: Array) -> Array:
    """The same memory with its last two axes as one."""
    return planes.reshape(*planes.shape[:-2], planes.shape[-2] * planes.shape[-1])


def compiled_in(count: int) -> Static | int:
    """The commonest counts as constants, so that a kernel's loop over them unrolls."""
    return Static(count) if count <= 2 else count
