"""A further camera as files describe it: which frames it saw, in which states, and how it lies."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phasediv.device import Array
from phasediv.errors import InputError
from phasediv.io.instrument import locate
from phasediv.io.protection import note_inputs
from phasediv.io.settings import is_file
from phasediv.limits import MAX_FRAMES
from phasediv.optics import Angle, parse_angle
from phasediv.optics.grid import UPRIGHT, Orientation
from phasediv.optics.values import shown
from phasediv.pipeline.observation import Observation, Request, open_observation
from phasediv.solver.arguments import as_frames
from phasediv.solver.request import Camera

SKIPPED = "-"  # in place of a state, for a frame in which the filter was moving
_SAME_SCALE = 0.1


@dataclass(frozen=True)
class Schedule:
    """`states` names one for each of the camera's frames, over and over; without any it has one image."""

    frames: tuple[int, ...] | slice | None = None
    states: tuple[str, ...] = ()
    orientation: Orientation = UPRIGHT

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Schedule:
        mirrored = settings.get("mirrored", False)
        if not isinstance(mirrored, bool):
            raise InputError(f"mirrored takes true or false, not {shown(mirrored)}")
        rotation = parse_angle(settings.get("image_rotation", 0), "image_rotation")
        return cls(
            _frames_from(settings.get("frames")),
            _states_from(settings["states"]) if "states" in settings else (),
            Orientation(float(rotation), mirrored),
        )

    @property
    def labels(self) -> list[str]:
        """Each state once, as the planes of its image: whole numbers by size, and others as they come."""
        labels = list(dict.fromkeys(state for state in self.states if state != SKIPPED))
        return sorted(labels, key=int) if all(map(str.isdecimal, labels)) else labels

    def count(self, total: int) -> int:
        """How many frames it has of a burst of so many."""
        if isinstance(self.frames, tuple):
            return len(self.frames)
        return len(range(total)[self.frames or slice(None)])

    def require(self, count: int, total: int, subject: str) -> None:
        """Refuse `count` frames that do not fit a burst of `total`."""
        if self.frames is None and count != total:
            raise InputError(
                f"{subject} has {count} frames and the burst {total}; say in that camera's file which ones it"
                ' saw, as in frames = [0, 4, 8] or frames = "0::4"'
            )
        try:
            as_frames(self.frames, count, total)
        except InputError as error:
            raise InputError(f"{subject}: {error}") from None
        if self.states and not self._places(count):
            raise InputError(f"{subject}: none of its {count} frames has a state")

    def cameras(self, images: Array, seen: Observation, total: int) -> list[Camera]:
        """One for each state that has frames, from (..., frame, channel, row, column) images."""
        rotation, mirrored = self.orientation
        whole = Camera(
            images, seen.optics, seen.diversity, None, None, self.frames, Angle(rotation), mirrored
        )
        frames = np.array(as_frames(self.frames, images.shape[-4], total) or range(total))
        each = self._places(len(frames)).values()
        return [whole._replace(images=images[..., own, :, :, :], frames=frames[own]) for own in each] or [
            whole
        ]

    def names(self, number: int, count: int) -> list[str]:
        """For `cameras`, where this is the camera of that number and has `count` frames."""
        return [f"camera {number} in state {label}" for label in self._places(count)] or [f"camera {number}"]

    def gathered(self, restored: Iterator[NDArray[Any]], count: int) -> NDArray[Any]:
        """Takes the images of `cameras`. States become (..., state, row, column); one unseen is NaN."""
        found = {label: next(restored) for label in self._places(count)}
        if not found:
            return next(restored)
        missing = np.full_like(next(iter(found.values())), np.nan)
        return np.stack([found.get(label, missing) for label in self.labels], axis=-3)

    def _places(self, count: int) -> dict[str, NDArray[np.intp]]:
        states = np.resize(self.states, count)
        return {label: np.flatnonzero(states == label) for label in self.labels if label in states}


def restored_cameras(
    images: Sequence[NDArray[Any]], schedules: Sequence[Schedule], total: int
) -> Iterator[tuple[NDArray[Any], slice, list[str]]]:
    """For each schedule: its image, its share of `Result.camera_images`, and notes for a header."""
    restored, first = iter(images), 0
    for schedule in schedules:
        count = schedule.count(total)
        share = slice(first, first := first + len(schedule.names(0, count)))
        notes = [f"The planes are the states {', '.join(schedule.labels)}"] * bool(schedule.states)
        yield schedule.gathered(restored, count), share, notes


def with_matching_region(request: Request, first: Observation) -> Request:
    """The first camera's region, on a camera that is turned or of another scale."""
    if request.region is None:
        return request
    with open_observation(replace(request, region=None), burst=True) as own:
        optics, shape = own.optics, np.array(own.frame_shape)
    if optics.wavelength is None or first.optics.wavelength is None:
        return request  # The solver refuses that.
    scale = optics.sampling / first.optics.sampling * first.optics.wavelength / optics.wavelength
    orientation = Schedule.of(request.settings).orientation
    if orientation == UPRIGHT and abs(scale - 1) < _SAME_SCALE:
        return request
    matrix, (starts, stops) = (
        scale * orientation.matrix,
        np.array([(s.start, s.stop) for s in first.region]).T,
    )
    middle = matrix @ (starts + stops - first.frame_shape) / 2 + shape / 2
    # It is cut alike on both sides, so that the middles of the two regions still coincide.
    reach = np.minimum(abs(matrix) @ (stops - starts) / 2, np.minimum(middle, shape - middle))
    if reach.min() < 1:
        raise InputError(f"--region {request.region} lies outside the field of {request.subject}")
    spans = np.rint([middle - reach, middle + reach]).astype(int).T
    return replace(request, region=",".join(f"{start}:{stop}" for start, stop in spans))


def _frames_from(written: Any) -> tuple[int, ...] | slice | None:
    if written is None or (isinstance(written, list) and all(type(each) is int for each in written)):
        return None if written is None else tuple(written)
    if found := re.fullmatch(r"(\d{0,9}):(\d{0,9})(?::([1-9]\d{0,8}))?", str(written).replace(" ", "")):
        return slice(*(int(bound) if bound else None for bound in found.groups()))
    raise InputError(
        f'frames takes a list such as [0, 4, 8], or start:stop:step as "1::4"; not {shown(written)}'
    )


def _states_from(written: Any) -> tuple[str, ...]:
    if is_file(written) and "," not in written:
        note_inputs([path := Path(locate(written))])
        try:
            written = path.read_text("utf-8-sig").splitlines()
        except (OSError, UnicodeDecodeError) as error:
            raise InputError(
                f"cannot read the states in {path}: {getattr(error, 'strerror', error)}"
            ) from None
    elif re.fullmatch(r"\d{1,9}", str(written).strip()):
        written = list(range(min(int(written), MAX_FRAMES + 1)))
    elif isinstance(written, str) and "," in written:
        written = written.strip("[] ").split(",")
    states = tuple(filter(None, (str(each).strip() for each in written))) if isinstance(written, list) else ()
    if not (set(states) - {SKIPPED} and len(states) <= MAX_FRAMES):
        raise InputError(
            f"states takes their number, a state for each of up to {MAX_FRAMES:,} frames as in 0,0,1,1, or a"
            " text file with one a line"
        )
    return states
