"""The solver that a command's options ask for."""

from typing import Any

import numpy as np

from phasediv.optics import Diversity, Optics
from phasediv.pipeline.observation import Observation
from phasediv.solver.result import Result

_QUICKLY_READ = 2**24  # pixel values; the solver's own refusal then comes as soon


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
    from phasediv.solver.batch import share_out
    from phasediv.solver.request import Camera, Request

    leading = () if frames is None else (frames,)
    shape = (*leading, len(observation.channels), *observation.channels[0].shape[1:])
    if "patch" in options or np.prod(shape) < _QUICKLY_READ:
        return
    camera = Camera(np.broadcast_to(np.float32(0), shape), observation.optics, observation.diversity)
    scene = options.get("scene", "extended")
    request = Request.of([camera], frames is not None, options["modes"], device, None, scene=scene)
    share_out(request.setup, request.device, 1, False, options.get("memory"))
