"""A public kernel's launches for one set of shapes and types, and the checks on its `out`."""

from collections.abc import Callable, Hashable, Iterable, Sequence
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
_MOST_LOANS = 64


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
        self._scratch = [(layout.shape, layout.dtype) for layout in recipe.scratch]
        self._fresh = [(layout.shape, layout.dtype) for layout in recipe.outputs] + self._scratch
        self._loans: dict[Hashable, Callable[[Iterable[Array]], object]] = {}
        self._plans = []
        layouts = (*inputs, *recipe.outputs, *recipe.scratch)
        for kernel, grid, arguments, slots, launch in recipe.stages:
            moved = sum(layouts[slot].nbytes for slot in slots)
            threads = max(1, min(cores(), _MOST_THREADS, moved // _BYTES_FOR_A_THREAD))
            self._plans.append(
                (kernel.plan(device, grid, *arguments, **launch._asdict(), threads=threads), slots)
            )

    def run(
        self,
        inputs: tuple[Array, ...],
        out: Sequence[Any] | None,
        numbers: Sequence[float],
        prepared: bool = False,
    ) -> Sequence[Array] | None:
        """Compute into `out` or into new arrays. Return None if these inputs need preparing first.

        Everything that was checked for some arrays holds for any like them at the same addresses, so a
        repeated call, or one that gets the same memory from the pool, goes straight to its launch.
        """
        device = self.device
        if not device.is_current():
            return None
        start_of = device.start_of
        if out is None:
            touched, fresh = inputs, device.empties(self._fresh)
            key: Any = tuple(map(start_of, (*inputs, *fresh)))
            results: Sequence[Array] = fresh[: len(self.outputs)] if self._scratch else fresh
        else:
            results, fresh = out, device.empties(self._scratch) if self._scratch else []
            try:
                identities = tuple(map(device.identity_of, out))
            except AttributeError:
                out = [self._writable_view(unwrap(array)) for array in out]
                identities = tuple(map(device.identity_of, out))
            touched, key = (*inputs, *out), (*map(start_of, inputs), identities, *map(start_of, fresh))
        loan = None if numbers else self._loans.get(key)
        if loan is None:
            if not (prepared or are_aligned(device, inputs)):
                return None
            if out is not None:
                self._check_out(inputs, out)
            loan = device.lend(self._step([*map(start_of, touched), *map(start_of, fresh)], numbers))
            if len(self._loans) >= _MOST_LOANS:
                self._loans = {}
            self._loans[key] = loan
        loan(touched)
        return results

    def bind(self, inputs: Sequence[Array]) -> tuple[Step, list[Array]]:
        """The job as a step on these inputs, and its outputs followed by its scratch, to keep alive."""
        fresh = self.device.empties(self._fresh)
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
