"""The solver that a command's options ask for."""

from math import prod
from typing import Any

import numpy as np

from phasediv.device import resolve_device
from phasediv.errors import InputError
from phasediv.io.cube import shape_text
from phasediv.optics import Diversity, Optics
from phasediv.pipeline.observation import Observation
from phasediv.solver.result import Result

_QUICKLY_READ = 2**24  # pixel values; the solver's own refusal then comes as soon
_SAMPLE_SIDE = 2048
_HOST_BYTES = 16  # a pixel value, beside the plan: the images, the results, and their copies for writing


def solve_as_asked(
    images: Any, optics: Optics, diversity: Diversity, *, burst: bool, **options: Any
) -> Result:
    """`solve_field` if the options hold a patch, and otherwise `solve_burst` or `solve`."""
    if "patch" in options:
        from phasediv.pipeline.field import solve_field

        return solve_field(images, optics, diversity, burst=burst, **options)
    from phasediv.solver.api import solve, solve_burst

    return (solve_burst if burst else solve)(images, optics, diversity, **options)


def require_room(observation: Observation, frames: int | None, *, device: str, **options: Any) -> None:
    """Refuse, from the files' headers, a problem that the memory cannot hold. Only a burst has `frames`."""
    from phasediv.solver.request import Camera, Request
    from phasediv.solver.runtime.plan import footprint

    leading, sides = () if frames is None else (frames,), observation.channels[0].shape[1:]
    shape = (*leading, len(observation.channels), *sides)
    if "patch" in options or options.get("scene") == "points" or prod(shape) < _QUICKLY_READ:
        return
    # Sizing a plan makes its tables, so a smaller one is sized and scaled up.
    sample = np.broadcast_to(np.float32(0), (*shape[:-2], *(min(side, _SAMPLE_SIDE) for side in sides)))
    cameras = [Camera(sample, observation.optics, observation.diversity)]
    shaping = {name: options[name] for name in ("scene", "fixed") if name in options}
    request = Request.of(cameras, frames is not None, options["modes"], device, None, **shaping)
    plan = footprint(request.setup, request.device)
    working = (plan.fixed + plan.each) * prod(shape) // sample.size
    on_host = _HOST_BYTES * prod(shape) + working * (request.device.name == "cpu")
    for needed, free, where in (
        (working, options.get("memory") or working, "--memory allows"),
        (working, request.device.free_memory(), f"the {request.device.name.upper()} has free"),
        (on_host, resolve_device("cpu").free_memory(), "this machine has free"),
    ):
        if needed > free:
            raise InputError(
                f"images of {shape_text(shape)} need about {needed / 1e9:,.1f} GB at once, and {where} "
                f"{free / 1e9:,.1f} GB; take a --region, or solve in patches with --patch 128"
            )
