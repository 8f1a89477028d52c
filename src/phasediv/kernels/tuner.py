"""Finds the fastest way to launch a kernel on this machine."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from phasediv.device import Array, Device, tuning
from phasediv.device.kernel import BLOCK_SIZES
from phasediv.device.tuning import Launch
from phasediv.errors import InputError
from phasediv.kernels.custom import Elementwise
from phasediv.kernels.fields import PUPIL_FIELDS, pupil_fields
from phasediv.kernels.jobs import Job, Recipe
from phasediv.kernels.means import MEAN, mean
from phasediv.kernels.operation import Operation, Request
from phasediv.kernels.spectra import CROSS_SPECTRA, cross_spectra

# A smaller gain than this is noise, and the default stays.
_WORTHWHILE = 0.98


@dataclass(frozen=True)
class Tuning:
    """What `tune` found.

    Attributes
    ----------
    size_class
        "small", "medium" or "large". `best` now serves every call of this class and these types.
    seconds
        The device's time for each launch (threads in a block, work a thread) that gave the right bits.
    rejected
        Any launches that did not.
    """

    kernel: str
    size_class: str
    bytes_moved: int
    default: Launch
    best: Launch
    seconds: Mapping[Launch, float]
    rejected: tuple[Launch, ...]


def tune(kernel: Callable[..., Any], *arguments: Any) -> Tuning:
    """Time every launch of `kernel(*arguments)`, and keep the fastest on disk for later calls.

    `kernel` is `pupil_fields`, `cross_spectra`, `mean` or an `elementwise` function. The arguments are
    only read, and a launch is only kept if its result has the very bits of the default's.
    """
    operation, inputs, setting = _operation(kernel, arguments)
    device, arrays, request = operation.request(inputs, setting)
    default = operation.default(request)
    trial = _Trial(operation, device, arrays, request)
    results = {launch: trial.seconds(launch) for launch in [default, *candidates(operation, request)]}
    seconds = {launch: time for launch, time in sorted(results.items()) if time is not None}
    # One-thread blocks are timed only to show what they cost.
    usable = [launch for launch in results if launch in seconds and launch.lanes > 1]
    best = min(usable, key=lambda launch: (seconds[launch], launch.work != default.work))
    if seconds[best] > _WORTHWHILE * seconds[default]:
        best = default
    tuning.remember(device, operation.subject(request), best)
    operation.forget()
    rejected = tuple(launch for launch in results if launch not in seconds)
    size_class, moved = operation.size_class(request), operation.bytes_moved(request)
    return Tuning(operation.name, size_class, moved, default, best, seconds, rejected)


def candidates(operation: Operation, request: Request) -> list[Launch]:
    """The launches worth timing. The CPU has no blocks, so only the work varies there."""
    if not request.gpu:
        return [Launch(operation.default(request).lanes, work) for work in operation.works]
    return [Launch(1, 1), *(Launch(lanes, work) for lanes in BLOCK_SIZES for work in operation.works)]


def _operation(
    kernel: Callable[..., Any], arguments: tuple[Any, ...]
) -> tuple[Operation, Sequence[Any], Any]:
    if isinstance(kernel, Elementwise):
        return kernel.operation, *kernel.split(*arguments)[:2]
    if kernel is mean and len(arguments) == 2:
        return MEAN, arguments[:1], (arguments[1], False, None)
    if kernel is pupil_fields and len(arguments) == 4:
        return PUPIL_FIELDS, arguments, None
    if kernel is cross_spectra and len(arguments) == 2:
        return CROSS_SPECTRA, arguments, None
    raise InputError("tune takes a kernel and then its inputs, such as tune(kernels.mean, cube, (0, 1))")


class _Trial:
    """Runs launches into arrays of its own. The first one sets the answer that the rest must give."""

    def __init__(
        self, operation: Operation, device: Device, inputs: Sequence[Array], request: Request
    ) -> None:
        self._operation, self._device, self._inputs, self._request = operation, device, inputs, request
        self._expected: list[Array] = []
        self._timed: list[tuple[Recipe, float | None]] = []

    def seconds(self, launch: Launch) -> float | None:
        """The time that a launch takes, or None if its answer is wrong."""
        recipe = self._operation.recipe(self._request, launch)
        for earlier, time in self._timed:
            if earlier == recipe:  # this shape has no use for the difference
                return time
        self._timed.append((recipe, self._measure(recipe)))
        return self._timed[-1][1]

    def _measure(self, recipe: Recipe) -> float | None:
        job = Job(self._operation.name, self._device, self._request.inputs, recipe)
        step, arrays = job.bind(self._inputs)
        found = [array.reshape(-1).view(np.uint8) for array in arrays[: len(job.outputs)]]
        for output in found:
            output.fill(0xA5)  # the pool may hand back an earlier, right answer
        step()
        self._expected = self._expected or found
        if not all(self._device.xp.array_equal(*pair) for pair in zip(found, self._expected, strict=True)):
            return None
        return tuning.device_seconds(self._device, step)
