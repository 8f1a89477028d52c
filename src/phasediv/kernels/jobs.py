"""A public kernel's launches for one set of shapes and types, and the checks on its `out`."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from phasediv.device import Array, Device, Kernel, Layout, Step, device_of
from phasediv.device.base import in_order
from phasediv.device.cpu import cores
from phasediv.device.tuning import Launch
from phasediv.errors import InputError
from phasediv.kernels.memory import unwrap

# Starting a CPU thread costs as much as moving a few megabytes, and a dozen or so saturate the memory.
_BYTES_FOR_A_THREAD = 12 * 2**20
_MOST_THREADS = 16


class Stage(NamedTuple):
    """One launch. `slots` gives its arrays, in order, as places among the inputs, outputs and scratch."""

    kernel: Kernel
    grid: tuple[int, ...]
    arguments: tuple[Any, ...]
    slots: Sequence[int]
    launch: Launch


@dataclass(frozen=True)
class Recipe:
    """How to serve a request."""

    outputs: tuple[Layout, ...]
    stages: tuple[Stage, ...]
    scratch: tuple[Layout, ...] = ()
    in_place: bool = False  # whether `out` may be one of the inputs


class Job:
    """A recipe compiled for a device."""

    def __init__(self, name: str, device: Device, inputs: Sequence[Layout], recipe: Recipe) -> None:
        self.name, self.device, self.recipe, self.outputs = name, device, recipe, recipe.outputs
        self._input_sizes = [layout.nbytes for layout in inputs]
        self._wanted = [(layout.shape, layout.dtype, layout.nbytes) for layout in recipe.outputs]
        self._scratch = recipe.scratch
        self._plans = []
        layouts = (*inputs, *recipe.outputs, *recipe.scratch)
        for kernel, grid, arguments, slots, launch in recipe.stages:
            moved = sum(layouts[slot].nbytes for slot in slots)
            threads = max(1, min(cores(), _MOST_THREADS, moved // _BYTES_FOR_A_THREAD))
            self._plans.append(
                (kernel.plan(device, grid, *arguments, **launch._asdict(), threads=threads), slots)
            )

    def run(
        self, addresses: list[int], out: Sequence[Any] | None, numbers: Sequence[float], foreign: bool
    ) -> Sequence[Array]:
        """Compute into `out`, or into new arrays, from the inputs at `addresses`."""
        device = self.device
        held: list[Array] = []  # until the launch is queued
        if out is None:
            out = device.allocate(self.outputs, addresses)
        else:
            foreign |= self._accept(out, addresses, held)
        if self._scratch:
            held += device.allocate(self._scratch, addresses)
        device.borrowed(functools.partial(self._launch, addresses, numbers), foreign)
        return out

    def _launch(self, addresses: list[int], numbers: Sequence[float]) -> None:
        for plan, slots in self._plans:
            plan.run([addresses[slot] for slot in slots], numbers)

    def bind(self, inputs: Sequence[Array]) -> tuple[Step, list[Array]]:
        """The job as a step on these inputs, and its outputs followed by its scratch, to keep alive."""
        addresses = [self.device.address(array) or 0 for array in inputs]
        arrays = self.device.allocate(self.outputs + self._scratch, addresses)
        return in_order(plan.step([addresses[slot] for slot in slots]) for plan, slots in self._plans), arrays

    def _accept(self, out: Sequence[Any], addresses: list[int], held: list[Array]) -> bool:
        """Check `out` and add its addresses. Return whether any of it belongs to another library."""
        device, name, sizes, foreign = self.device, self.name, self._input_sizes.copy(), False
        if len(out) != len(self._wanted):
            raise InputError(f"{name} has {len(self._wanted)} results, but out holds {len(out)}")
        for array, (shape, dtype, size) in zip(out, self._wanted, strict=True):
            if not isinstance(array, device.xp.ndarray):
                foreign |= array is unwrap(array)
                held.append(array := self._writable_view(unwrap(array)))
            start = device.address(array)
            if array.shape != shape or array.dtype != dtype:
                raise InputError(f"{name} needs out of {dtype} {shape}, not {array.dtype} {array.shape}")
            if start is None or not device.is_writable(array):
                raise InputError(f"{name} needs out to be C-contiguous and writable")
            for place, other in enumerate(addresses):
                if start < other + sizes[place] and other < start + size:
                    self._allow_overlap(place, (start, size) == (other, sizes[place]))
            addresses.append(start)
            sizes.append(size)
        return foreign

    def _writable_view(self, array: Any) -> Array:
        name, device = self.name, self.device
        # Of the arrays that DLPack describes, only JAX's are immutable, and only they have `at`.
        if not hasattr(array, "__dlpack__") or hasattr(array, "at") or device_of(array) is not device:
            raise InputError(f"{name} needs out to be a writable array on the {device.name}, like its inputs")
        return device.adopt(array)

    def _allow_overlap(self, place: int, identical: bool) -> None:
        # A single result cannot be stored before the value that it replaces has been read.
        in_place = self.recipe.in_place and len(self.outputs) == 1
        if not (in_place and identical and place < len(self._input_sizes)):
            raise InputError(f"{self.name} needs an out that shares no memory with its other arrays")
