"""A known wavefront applied to the frames of an observation."""

import numpy as np
from numpy.typing import NDArray

import phasediv
from phasediv.device import to_host
from phasediv.errors import InputError
from phasediv.io.cube import require_memory
from phasediv.io.field_result import FieldResult
from phasediv.pipeline.means import Progress
from phasediv.pipeline.observation import Loaded, Observation
from phasediv.solver.result import Result

_PIXELS_AT_A_TIME = 2**23


def restore_observation(
    observation: Observation,
    result: Result,
    *,
    device: str = "auto",
    average: bool = False,
    aligned: bool = False,
    progress: Progress | None = None,
) -> NDArray[np.float32]:
    """One restored image or, for a single wavefront and several frames, (frame, row, column)."""

    def restored(loaded: Loaded) -> NDArray[np.float32]:
        known = (observation.optics, observation.diversity, result)
        return to_host(phasediv.restore(loaded.images, *known, aligned=aligned, device=device)).astype(
            np.float32
        )

    if isinstance(result, FieldResult) and not result.shared:
        raise InputError("this result has a wavefront for each patch; restore takes one, as --shared gives")
    if result.shape:
        raise InputError(
            f"this result holds a batch of shape {result.shape}; save one problem of it, as result[0]"
        )
    if np.ndim(result.reliable):
        if average or observation.frame_count != len(result.reliable):
            raise InputError(
                f"this result is of a burst of {len(result.reliable)} frames, so it restores as many "
                f"together, without --average; the images have {observation.frame_count}"
            )
        return restored(observation.burst(device))
    if average or observation.frame_count == 1:
        return restored(observation.mean(device, progress))
    frames, rows, columns = observation.channels[0].shape
    require_memory("the restored stack", (frames, rows, columns), np.float32)
    stack = np.empty((frames, rows, columns), np.float32)
    step = max(_PIXELS_AT_A_TIME // (rows * columns * len(observation.channels)), 1)
    for start in range(0, frames, step):
        stack[start : start + step] = restored(observation.frames(device, slice(start, start + step)))
        if progress is not None:
            progress(min(start + step, frames), frames)
    return stack
