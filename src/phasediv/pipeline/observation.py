"""One camera's files and settings, opened lazily and turned into calibrated images."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from phasediv import limits
from phasediv.device import Array, Device, resolve_device, to_host
from phasediv.errors import InputError
from phasediv.io import settings as parsing
from phasediv.io.cube import Cube, Statement, require_memory
from phasediv.io.images import Placement
from phasediv.io.instrument import CALIBRATION_KEYS, DIVERSITY_KEYS, FILE_KEYS, Settings
from phasediv.io.layout import Layout, Region, open_channels, parse_region, require_image_size
from phasediv.io.reading import find_sources
from phasediv.io.sources import require_paired, short_name
from phasediv.io.stated import completed, statements_of
from phasediv.optics import Diversity, Optics, as_diversity
from phasediv.pipeline.calibration import (
    Calibration,
    Clipping,
    calibration_files,
    calibrations,
)
from phasediv.pipeline.means import Progress
from phasediv.pipeline.stacking import overlapped, stack_frames, threads_for
from phasediv.solver.result import Result

_RUN_BYTES = 2**24  # of raw frames at a time, so that each run is still in the cache for its second pass


@dataclass(frozen=True)
class Request:
    """What a user says about one camera. It holds no open file, so it can go to another process."""

    names: tuple[str, ...]
    settings: Settings
    channel_axis: str | None = None
    frame_axis: str | None = None
    region: str | None = None
    select: tuple[str, ...] = ()

    @property
    def subject(self) -> str:
        """The files in a few words, without their folders."""
        names = [
            short_name(name)
            for name in (self.names if len(self.names) <= 4 else self.names[:: len(self.names) - 1])
        ]
        return ", ".join(names) if len(self.names) <= 4 else f"{' to '.join(names)} ({len(self.names)} files)"

    def layout(self, entries: Any, burst: bool) -> Layout:
        """With `burst`, diversity `entries` of one channel make every plane a frame."""
        count = parsing.channel_count(entries)
        return Layout(self.channel_axis, self.frame_axis, burst and count == 1, count is None, self.select)

    def note_calibration(self) -> None:
        """Refuse calibration files that are missing, and have the others known as inputs from now on."""
        for key in FILE_KEYS:
            for name in set(calibration_files(self.settings, key)) - {"none"}:
                find_sources(name)


class Loaded(NamedTuple):
    """Images for the solver."""

    images: Array  # ([frame], channel, row, column), raw on the host or calibrated on the device
    steps: list[str]  # the calibration in words


@dataclass(frozen=True)
class Observation:
    """Open files, with the optics and the diversity that go with them.

    Attributes
    ----------
    channels : list of Cube
        Each (frame, row, column), cut to the region. Nothing is read until `frames` or `mean` asks.
    frame_shape : (int, int)
        Before the region is cut.
    taken, disagreements
        The values that came from the files, and the user's own that the files dispute.
    """

    request: Request
    optics: Optics
    diversity: Diversity
    channels: list[Cube]
    frame_shape: tuple[int, ...]
    region: Region
    saturation: float | None
    taken: list[Statement]
    disagreements: list[str]
    _calibrations: dict[Device, list[Calibration]] = field(default_factory=dict)

    @property
    def placement(self) -> Placement:
        """The coordinates of the first channel's pixels."""
        return Placement(self.channels[0].metadata, self.channels[0].axes[1:])

    @property
    def settings(self) -> Settings:
        """The user's own, and those that came from the files."""
        return self.request.settings | {each.key: each.value for each in self.taken}

    @cached_property
    def frame_count(self) -> int:
        """The number of frames. Every channel must have the same ones."""
        counts = sorted({len(channel) for channel in self.channels})
        if len(counts) > 1:
            raise InputError(f"the channels have from {counts[0]} to {counts[-1]} frames; each needs as many")
        names = self.request.names
        if counts[0] > 1 and len(names) == len(self.channels) > 1 and self.request.channel_axis is None:
            files = [find_sources(name) for name in names]
            if len(set(map(len, files))) == 1:
                require_paired(names, files)
        return counts[0]

    def require_single_frames(self, advice: str) -> None:
        """Refuse frames that the user has not said what to do with."""
        for channel in self.channels:
            if len(channel) > 1:
                raise InputError(f"{channel.name} holds {len(channel)} frames; add {advice}")

    def record(self) -> dict[str, Any]:
        """Where the images came from, for a result's settings."""
        request = self.request
        region = ",".join(f"{span.start}:{span.stop}" for span in self.region)
        axes = {"channel_axis": request.channel_axis, "frame_axis": request.frame_axis}
        return {
            "files": list(request.names),
            "region": region,
            **axes,
            "select": list(request.select),
            "saturation": self.saturation,
            "from_file": list(map(str, self.taken)),
            "disagreements": self.disagreements,
        }

    def burst(self, device: str, progress: Progress | None = None) -> Loaded:
        """All the frames, unless they are too many for one burst."""
        if self.frame_count > limits.MAX_FRAMES:
            raise InputError(
                f"{self.channels[0].name} has {self.frame_count:,} frames, and the limit of a burst is "
                f"{limits.MAX_FRAMES:,}"
            )
        return self.frames(device, progress=progress)

    def frames(self, device: str, which: slice = slice(None), progress: Progress | None = None) -> Loaded:
        """Calibrated (frame, channel, row, column) images of the frames `which`."""
        count = len(range(self.frame_count)[which])
        shape = (count, len(self.channels), *self.channels[0].shape[1:])
        dtype = np.result_type(*(channel.dtype for channel in self.channels))
        require_memory(self.channels[0].name, shape, np.promote_types(dtype, np.float32))
        if not any(key in self.request.settings for key in CALIBRATION_KEYS):
            raw = np.empty(shape, dtype)
            runs = [(index, run) for index, each in enumerate(self.channels) for run in _runs(each[which])]
            for done, (index, run) in enumerate(runs, start=1):
                raw[run, index] = self.channels[index][which][run].view()
                _report(progress, done, len(runs))
            return Loaded(raw, [])
        chosen = resolve_device(device)
        each, images = self._calibration(chosen), chosen.empty(shape, np.float32)
        for index, channel in enumerate(self.channels):
            advance = partial(_report_channel, progress, index, len(each))
            self._calibrate(channel[which], each[index], images, index, advance)
        return Loaded(images, _words(each))

    def mean(self, device: str, progress: Progress | None = None) -> Loaded:
        """Calibrated (channel, row, column) means over the frames. The means never leave the device."""
        if all(len(channel) == 1 for channel in self.channels):
            single = self.frames(device, progress=progress)
            return single._replace(images=single.images[0])
        chosen = resolve_device(device)
        each = self._calibration(chosen)
        images = chosen.empty((1, len(each), *self.channels[0].shape[1:]), np.float32)
        for index, channel in enumerate(self.channels):
            mean, peak = stack_frames(channel, chosen, partial(_report_channel, progress, index, len(each)))
            ceiling = self.saturation
            if ceiling is None:  # One saturated frame spoils the mean.
                ceiling = Clipping.of(to_host(peak)[np.newaxis].astype(channel.dtype, copy=False)).ceiling
            each[index].apply(mean[np.newaxis], images, index, ceiling, peak[np.newaxis])
        counts = " and ".join(dict.fromkeys(str(len(channel)) for channel in self.channels))
        return Loaded(images[0], [f"the mean of {counts} frames", *_words(each)])

    def _calibrate(self, frames: Cube, how: Calibration, out: Array, channel: int, advance: Progress) -> None:
        """Threads calibrate a few frames each, while this one reads on."""

        def calibrate(values: NDArray[Any], piece: slice) -> tuple[slice, Clipping]:
            values = values.astype(frames.dtype, copy=False)
            clipping = Clipping.of(values) if self.saturation is None else Clipping(-np.inf, self.saturation)
            how.apply(values, out[piece], channel, clipping.ceiling)
            return piece, clipping

        def tasks() -> Iterator[Callable[[], tuple[slice, Clipping]]]:
            for run in _runs(frames):
                values = frames[run].view()
                for part in _spans(len(values), _frames_at_a_time(frames)):
                    yield partial(
                        calibrate, values[part], slice(run.start + part.start, run.start + part.stop)
                    )

        judged = []
        for piece, clipping in overlapped(tasks(), threads_for(frames, how.device)):
            judged.append((piece, clipping))
            advance(piece.stop, len(frames))
        whole = Clipping.joined([clipping for _, clipping in judged])
        for piece, clipping in judged:
            if not clipping.agrees_with(whole):  # Too few of its pixels were clipped to show it, say.
                how.apply(frames[piece].view(), out[piece], channel, whole.ceiling)

    def _calibration(self, device: Device) -> list[Calibration]:
        if device not in self._calibrations:
            described = (self.request.settings, len(self.channels), self.frame_shape, self.region)
            self._calibrations[device] = calibrations(*described, device, self.request.select)
        return self._calibrations[device]


@contextmanager
def open_observation(
    request: Request, *, burst: bool = False, like: Result | None = None
) -> Iterator[Observation]:
    """Check a request against its files' headers. No pixel of the images is read.

    The files fill in what its settings leave open. With `burst`, a diversity of one entry makes every plane
    a frame. An earlier result, `like`, supplies the optics, and the diversity unless the request has its own.
    """
    settings = request.settings
    inherited = like is not None and not any(key in settings for key in DIVERSITY_KEYS)
    entries = like.diversity if like is not None and inherited else parsing.diversity_entries(settings)
    saturation = (
        float(parsing.number(settings["saturation"], "saturation")) if "saturation" in settings else None
    )
    layout = request.layout(entries, burst)
    if inherited and like is not None:  # Distances along the axis are a stack's planes.
        layout = replace(layout, even=sum(bool(each.axial) for each in like.diversity.channels) > 2)
    with open_channels(request.names, layout) as whole:
        request.note_calibration()
        region = parse_region(request.region, whole[0].shape[1:])
        channels = [channel[(slice(None), *region)] for channel in whole]
        require_image_size(channels[0])
        found = completed(settings, [] if inherited else statements_of(channels), optics=like is None)
        try:
            optics = parsing.optics_from(found.settings) if like is None else like.optics
        except InputError as error:
            raise found.explain(error) from None
        if inherited:
            diversity = as_diversity(entries, optics, len(channels))
        else:
            diversity = parsing.diversity_from(found.settings, entries, optics, len(channels))
        remarks = (found.taken, found.disagreements)
        yield Observation(
            request, optics, diversity, channels, whole[0].shape[1:], region, saturation, *remarks
        )


def _frames_at_a_time(frames: Cube) -> int:
    return max(_RUN_BYTES // (frames.shape[1] * frames.shape[2] * frames.dtype.itemsize), 1)


def _runs(frames: Cube) -> list[slice]:
    """Runs of frames to read at a time: all at once where the file packs or interleaves them together."""
    axis, *image = frames.axes
    together = axis.rank > min(each.rank for each in image) or any(each.chunk > 1 for each in frames.axes)
    return _spans(axis.length, axis.length if together else _frames_at_a_time(frames))


def _spans(length: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def _words(each: list[Calibration]) -> list[str]:
    return list(dict.fromkeys(step for calibration in each for step in calibration.steps))


def _report_channel(progress: Progress | None, channel: int, channels: int, done: int, total: int) -> None:
    _report(progress, channel * total + done, channels * total)


def _report(progress: Progress | None, done: int, total: int) -> None:
    if progress is not None:
        progress(done, total)
