"""A public kernel's launches for one set of shapes and types, and the checks on its `out`."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from phasediv.device import Array, Device, Kernel, Layout, Step, device_of
from phasediv.device.base import in_order
from phasediv.device.cpu import cores
from phasediv.device.tuning import Launch
from phasediv.errors import InputError

# Starting a CPU thread costs as much as moving a few megabytes, and a dozen or so saturate the memory.
_BYTES_FOR_A_THREAD = 12 * 2**20
_MOST_THREADS = 16
_MOST_LOANS = 8

# Runs on the given arrays and returns those that it made; None if another GPU has become current.
Call = Callable[[Sequence[Array]], list[Array] | None]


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


def are_aligned(device: Device, arrays: Iterable[Array]) -> bool:
    """Whether the arrays are contiguous, on the device, and start where its widest access may."""
    multiple = 16 if device.name == "gpu" else 1
    return all((start := device.address(array)) is not None and start % multiple == 0 for array in arrays)


class Job:
    """A recipe compiled for a device."""

    def __init__(self, name: str, device: Device, inputs: Sequence[Layout], recipe: Recipe) -> None:
        self.name, self.device, self.recipe, self.outputs = name, device, recipe, recipe.outputs
        # What a call must allocate when it is given `out`, and when it is not.
        self._allocators = (
            device.allocator(recipe.scratch, together=True) if recipe.scratch else None,
            device.allocator(recipe.outputs + recipe.scratch, together=not recipe.scratch),
        )
        self._plans = []
        layouts = (*inputs, *recipe.outputs, *recipe.scratch)
        for kernel, grid, arguments, slots, launch in recipe.stages:
            moved = sum(layouts[slot].nbytes for slot in slots)
            threads = max(1, min(cores(), _MOST_THREADS, moved // _BYTES_FOR_A_THREAD))
            self._plans.append(
                (kernel.plan(device, grid, *arguments, **launch._asdict(), threads=threads), slots)
            )

    def call(
        self, inputs: Sequence[Array], out: Sequence[Any] | None, numbers: Sequence[float]
    ) -> tuple[Call, Sequence[Array]]:
        """Check `out`, and give the call on these arrays with the arrays to pass to it.

        The call serves any others like them at the same addresses, with no further checks.
        """
        device, count = self.device, len(self.outputs)
        loans: dict[Hashable, Callable[[Iterable[Array]], object]] = {}
        if out is not None:
            out = [x if isinstance(x, device.xp.ndarray) else self._writable_view(x) for x in out]
            self._check_out(inputs, out)
        given = [*inputs, *(out or ())]
        starts, allocate = list(map(device.start_of, given)), self._allocators[out is None]
        is_current, trim = device.is_current, bool(self.recipe.scratch)

        def call(arrays: Sequence[Array]) -> list[Array] | None:
            if not is_current():
                return None
            fresh, token = allocate() if allocate else ([], None)
            loan = loans.get(token)
            if loan is None:  # in a loop, the pool soon hands out the same memory again
                if len(loans) >= _MOST_LOANS:
                    loans.clear()
                loan = loans[token] = device.lend(
                    self._step([*starts, *map(device.start_of, fresh)], numbers)
                )
            loan(arrays)
            return fresh[:count] if trim else fresh

        return call, given

    def bind(self, inputs: Sequence[Array]) -> tuple[Step, list[Array]]:
        """The job as a step on these inputs, and its outputs followed by its scratch, to keep alive."""
        fresh = self.device.allocator(self.outputs + self.recipe.scratch, together=False)()[0]
        return self._step(list(map(self.device.start_of, (*inputs, *fresh))), ()), fresh

    def _step(self, addresses: list[int], numbers: Sequence[float]) -> Step:
        steps = [plan.step([addresses[slot] for slot in slots], numbers) for plan, slots in self._plans]
        return steps[0] if len(steps) == 1 else in_order(steps)

    def _check_out(self, inputs: Sequence[Array], out: Sequence[Array]) -> None:
        device, name = self.device, self.name
        if len(out) != len(self.outputs):
            raise InputError(f"{name} has {len(self.outputs)} results, but out holds {len(out)}")
        taken = [(device.start_of(array), array.nbytes) for array in inputs]
        # A single result cannot be stored before the value that it replaces has been read.
        in_place = self.recipe.in_place and len(out) == 1
        for array, wanted in zip(out, self.outputs, strict=True):
            if array.shape != wanted.shape or array.dtype != wanted.dtype:
                raise InputError(
                    f"{name} needs out of {wanted.dtype} {wanted.shape}, not {array.dtype} {array.shape}"
                )
            start, size = device.address(array), array.nbytes
            if start is None or not device.is_writable(array):
                raise InputError(f"{name} needs out to be C-contiguous and writable, on the {device.name}")
            for other, length in taken:
                if (
                    start < other + length
                    and other < start + size
                    and not (in_place and (start, size) == (other, length))
                ):
                    raise InputError(f"{name} needs an out that shares no memory with its other arrays")
            taken.append((start, size))

    def _writable_view(self, array: Any) -> Array:
        name, device = self.name, self.device
        # Of the arrays that DLPack describes, only JAX's are immutable, and only they have `at`.
        if not hasattr(array, "__dlpack__") or hasattr(array, "at") or device_of(array) is not device:
            raise InputError(f"{name} needs out to be a writable array on the {device.name}, like its inputs")
        return device.adopt(array)
