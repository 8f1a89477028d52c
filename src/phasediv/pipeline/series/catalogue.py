"""Which files and frames make up each item of a series. Only headers are read."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phasediv import limits
from phasediv.errors import InputError
from phasediv.io import settings as parsing
from phasediv.io.layout import Layout, open_channels
from phasediv.io.reading import find_sources
from phasediv.io.sources import Source, in_natural_order, require_paired
from phasediv.pipeline.cameras import Schedule, with_matching_region
from phasediv.pipeline.observation import Observation, Request, open_observation
from phasediv.pipeline.series.stamps import Stamp, digest, stamp_of

_MOST_TRIED = 50  # records that may all be damaged before the fault is taken to lie in the options


class Piece(NamedTuple):
    """Frames `start` to `stop` of a record: a file for each channel, or one file with them all."""

    sources: tuple[Source, ...]
    frames: int  # in the whole record
    start: int
    stop: int

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(map(str, self.sources))


class Item(NamedTuple):
    """What is solved as one: a frame, a burst, or frames to average."""

    number: int
    pieces: tuple[Piece, ...]
    stamp: Stamp  # changes with its frames and its files
    further: tuple[Item, ...] = ()  # the same burst in each further camera

    @property
    def frames(self) -> int:
        return sum(piece.stop - piece.start for piece in self.pieces)

    @property
    def subject(self) -> str:
        """Its first record's files, without their folders."""
        return ", ".join(dict.fromkeys(source.path.name for source in self.pieces[0].sources))


@dataclass(frozen=True)
class Catalogue:
    """Frames are numbered through all the records.

    Attributes
    ----------
    model : Observation
        The first record that could be opened, by now closed. All others must be like it.
    record_bounds, item_bounds
        The first frame of each, and then the number of frames.
    further : tuple of (Catalogue, Schedule)
        Of each further camera, with as many items.
    """

    model: Observation
    layout: Layout
    records: Sequence[tuple[Source, ...]]
    stamps: Sequence[Stamp]
    record_bounds: NDArray[np.int64]
    item_bounds: NDArray[np.int64]
    further: tuple[tuple[Catalogue, Schedule], ...] = ()

    def __len__(self) -> int:
        return len(self.item_bounds) - 1

    def __getitem__(self, number: int) -> Item:
        return self._item(number, *self.item_bounds[number : number + 2].tolist())

    def beginnings(self, number: int) -> Iterator[Item]:
        """The item as it was while the series ended with each of its records."""
        first, end = self.item_bounds[number : number + 2].tolist()
        inside = self.record_bounds[(first < self.record_bounds) & (self.record_bounds < end)]
        return (self._item(number, first, stop) for stop in inside.tolist())

    def _item(self, number: int, first: int, end: int) -> Item:
        low, high = self.record_bounds.searchsorted([first, end - 1], "right").tolist()
        bounds = self.record_bounds[low - 1 : high + 1].tolist()
        pieces = tuple(
            Piece(names, stop - start, max(first, start) - start, min(end, stop) - start)
            for names, start, stop in zip(self.records[low - 1 : high], bounds, bounds[1:], strict=False)
        )
        further = tuple(
            own._item(number, start := int(own.item_bounds[number]), start + schedule.count(end - first))
            for own, schedule in self.further
        )
        stamps = zip(*self.stamps[low - 1 : high], *(item.stamp for item in further), strict=True)
        return Item(number, pieces, Stamp(*(digest(first, end, list(each)) for each in stamps)), further)

    def file_of(self, frame: int) -> str:
        """The name of the first channel's file that holds a frame."""
        return self.records[int(self.record_bounds.searchsorted(frame, "right")) - 1][0].path.name

    def chunks(self, wanted: NDArray[np.bool_], values: int, most: int) -> Iterator[list[Item]]:
        """The `wanted` items in order, in runs of one shape with about so many pixel values."""
        models = [self.model, *(own.model for own, _ in self.further)]
        each = sum(len(model.channels) * int(np.prod(model.channels[0].shape[1:])) for model in models)
        chunk: list[Item] = []
        for item in map(self.__getitem__, map(int, np.flatnonzero(wanted))):
            full = len(chunk) >= min(most, values // (each * item.frames))
            if chunk and (full or item.frames != chunk[0].frames):
                yield chunk
                chunk = []
            chunk.append(item)
        if chunk:
            yield chunk


def catalogue_of(
    request: Request, *, burst: bool, average: bool, group: int | None, cameras: Sequence[Request] = ()
) -> Catalogue:
    """List a series. Without `group`, the frames of one record make a burst, or a mean."""
    first = _listed(request, burst, average, group)
    lengths = np.diff(first.item_bounds)
    if burst and first.layout.single_channel and lengths.min() < 2:
        raise InputError("a burst in one channel needs two frames or more, and one has less; change --group")
    return replace(first, further=tuple(_further(each, first, group) for each in cameras))


def _further(request: Request, first: Catalogue, group: int | None) -> tuple[Catalogue, Schedule]:
    schedule = Schedule.of(request.settings)
    own = _listed(request, True, False, group and max(schedule.count(group), 1), first.model)
    if len(own) != len(first):
        raise InputError(
            f"{request.subject} comes to {len(own):,} bursts, and the first camera to {len(first):,}"
        )
    for count, total in np.unique(np.diff([own.item_bounds, first.item_bounds]), axis=1).T.tolist():
        schedule.require(count, total, request.subject)
    if group and schedule.states and schedule.count(group) % len(schedule.states):
        raise InputError(
            f"the states of {request.subject} repeat every {len(schedule.states)} frames and begin anew in"
            f" each burst, which has {schedule.count(group)}; make --group a whole number of rounds"
        )
    return own, schedule


def _listed(
    request: Request, burst: bool, average: bool, group: int | None, first: Observation | None = None
) -> Catalogue:
    if group is not None and not (burst or average):
        raise InputError("--group goes with --burst or --average")
    if group is not None and group < 1:
        raise InputError(f"--group takes a number of frames, 1 or more, not {group}")
    entries = parsing.diversity_entries(request.settings)
    sources, layout = _records(request, request.layout(entries, burst), parsing.channel_count(entries))
    records = [tuple(Source(each.path.absolute(), each.pick) for each in record) for record in sources]
    model = _model(request, records, layout, burst, first)
    counts = [model.frame_count] * len(records)
    if model.frame_count > 1:  # Cubes are few, and the last is often shorter.
        counts = [_frame_count(record, layout, model.frame_count) for record in records]
    elif (burst or average) and group is None:
        raise InputError("each file holds one frame; say how many belong together, as in --group 10")
    bounds = np.cumsum([0, *counts], dtype=np.int64)
    items = bounds if (burst or average) and group is None else np.r_[: bounds[-1] : group or 1, bounds[-1]]
    if burst and (longest := np.diff(items).max()) > limits.MAX_FRAMES:
        raise InputError(
            f"a burst of {longest:,} frames is over the limit of {limits.MAX_FRAMES:,}; set --group"
        )
    return Catalogue(model, layout, records, list(map(stamp_of, records)), bounds, items)


def _records(
    request: Request, layout: Layout, channels: int | None
) -> tuple[list[tuple[Source, ...]], Layout]:
    """As many names as channels are the channels. Otherwise every file holds all the channels."""
    if (layout.channel_axis or "").strip().lower() == "file":
        layout = replace(layout, channel_axis=None)
    elif (
        len(request.names) == 1
        or layout.channel_axis
        or layout.single_channel
        or not _are_channels(request, channels)
    ):
        return [
            (source,) for name in in_natural_order(request.names) for source in find_sources(name)
        ], layout
    names = in_natural_order(request.names, planes=True) if layout.even else request.names
    listed = [find_sources(name) for name in names]
    require_paired(names, listed)
    return list(zip(*listed, strict=True)), layout


def _are_channels(request: Request, channels: int | None) -> bool:
    if channels is None and all(len(find_sources(name)) == 1 for name in request.names):
        if "focus_step" not in request.settings and "defocus" not in request.settings:
            return False  # Only a file that holds the planes can state their step.
        raise _ambiguous(request)  # An even series fits any number of planes.
    return channels in (None, len(request.names))


def _ambiguous(request: Request) -> InputError:
    return InputError(
        f"is each of {request.subject} a channel, or does each hold all the channels? "
        "Say --channel-axis file for the first, or name the axis, as in --channel-axis 0"
    )


def _model(
    request: Request,
    records: Sequence[tuple[Source, ...]],
    layout: Layout,
    burst: bool,
    first: Observation | None,
) -> Observation:
    errors = []
    for record in records[:_MOST_TRIED]:
        names = tuple(map(str, record))
        try:
            with open_channels(names, layout) as channels:
                count, frames = len(channels), len(channels[0])
        except InputError as error:
            errors.append(error)
            continue
        if count == 1 and len(records) > 1 and not layout.single_channel:
            raise InputError(
                f"{names[0]} holds one channel; give a folder, or a quoted pattern, for each channel, "
                "and as many entries in --defocus"
            )
        if len(names) == frames > 1 and not (request.channel_axis or request.frame_axis):
            raise _ambiguous(request)
        one = replace(request, names=names, channel_axis=layout.channel_axis)
        with open_observation(
            one if first is None else with_matching_region(one, first), burst=burst
        ) as model:
            return model
    raise errors[0]


def _frame_count(record: tuple[Source, ...], layout: Layout, usual: int) -> int:
    try:
        with open_channels(list(map(str, record)), layout) as channels:
            return len(channels[0])
    except InputError:
        return usual  # It keeps its place in the series, and is reported when it is read.
