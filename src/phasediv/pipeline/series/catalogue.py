"""Which files and frames make up each item of a series. Only headers are read."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phasediv import limits
from phasediv.errors import InputError
from phasediv.io import settings as parsing
from phasediv.io.layout import Layout, open_channels
from phasediv.io.reading import Source, find_sources
from phasediv.optics import as_diversity
from phasediv.pipeline.observation import Observation, Request, open_observation

_MOST_TRIED = 50  # records that may all be damaged before the fault is taken to lie in the options


class Piece(NamedTuple):
    """Frames `start` to `stop` of a record: a file for each channel, or one file with them all."""

    names: tuple[str, ...]
    frames: int  # in the whole record
    start: int
    stop: int


class Item(NamedTuple):
    """What is solved as one: a frame, a burst, or frames to average."""

    number: int
    pieces: tuple[Piece, ...]
    stamp: bytes  # changes with its files' names, sizes and times

    @property
    def frames(self) -> int:
        return sum(piece.stop - piece.start for piece in self.pieces)

    @property
    def subject(self) -> str:
        """Its first record's files, without their folders."""
        return ", ".join(dict.fromkeys(Path(name).name for name in self.pieces[0].names))


@dataclass(frozen=True)
class Catalogue:
    """Frames are numbered through all the records.

    Attributes
    ----------
    model : Observation
        The first record that could be opened, by now closed. All others must be like it.
    record_bounds, item_bounds
        The first frame of each, and then the number of frames.
    """

    model: Observation
    layout: Layout
    records: Sequence[tuple[str, ...]]
    stamps: Sequence[bytes]
    record_bounds: NDArray[np.int64]
    item_bounds: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.item_bounds) - 1

    def __getitem__(self, number: int) -> Item:
        first, end = self.item_bounds[number : number + 2].tolist()
        low, high = self.record_bounds.searchsorted([first, end - 1], "right").tolist()
        bounds = self.record_bounds[low - 1 : high + 1].tolist()
        pieces = tuple(
            Piece(names, stop - start, max(first, start) - start, min(end, stop) - start)
            for names, start, stop in zip(self.records[low - 1 : high], bounds, bounds[1:], strict=False)
        )
        return Item(number, pieces, _digest(first, end, self.stamps[low - 1 : high]))

    def file_of(self, frame: int) -> str:
        """The name of the first channel's file that holds a frame."""
        return Path(self.records[int(self.record_bounds.searchsorted(frame, "right")) - 1][0]).name

    def chunks(self, wanted: NDArray[np.bool_], values: int, most: int) -> Iterator[list[Item]]:
        """The `wanted` items in order, in runs of one shape with about so many pixel values."""
        each = len(self.model.channels) * int(np.prod(self.model.channels[0].shape[1:]))
        chunk: list[Item] = []
        for item in map(self.__getitem__, map(int, np.flatnonzero(wanted))):
            full = len(chunk) >= min(most, values // (each * item.frames))
            if chunk and (full or item.frames != chunk[0].frames):
                yield chunk
                chunk = []
            chunk.append(item)
        if chunk:
            yield chunk


def catalogue_of(request: Request, *, burst: bool, average: bool, group: int | None) -> Catalogue:
    """List a series. Without `group`, the frames of one record make a burst, or a mean."""
    if group is not None and not (burst or average):
        raise InputError("--group goes with --burst or --average")
    if group is not None and group < 1:
        raise InputError(f"--group takes a number of frames, 1 or more, not {group}")
    entries = parsing.diversity_entries(request.settings)
    layout = Layout(request.channel_axis, request.frame_axis, burst and parsing.is_single_channel(entries))
    sources, layout = _records(request, layout, entries)
    records = [tuple(str(Source(each.path.absolute(), each.pick)) for each in record) for record in sources]
    model = _model(request, records, layout, burst)
    counts = [model.frame_count] * len(records)
    if model.frame_count > 1:  # Cubes are few, and the last is often shorter.
        counts = [_frame_count(names, layout, model.frame_count) for names in records]
    elif (burst or average) and group is None:
        raise InputError("each file holds one frame; say how many belong together, as in --group 10")
    bounds = np.cumsum([0, *counts], dtype=np.int64)
    items = bounds if (burst or average) and group is None else np.r_[: bounds[-1] : group or 1, bounds[-1]]
    if burst and (longest := np.diff(items).max()) > limits.MAX_FRAMES:
        raise InputError(
            f"a burst of {longest:,} frames is over the limit of {limits.MAX_FRAMES:,}; set --group"
        )
    if burst and layout.single_channel and np.diff(items).min() < 2:
        raise InputError("a burst in one channel needs two frames or more, and one has less; change --group")
    return Catalogue(model, layout, records, [stamp_of(record) for record in sources], bounds, items)


def stamp_of(sources: Sequence[Source]) -> bytes:
    """What tells files from others, or from their later selves, wherever their folder has moved."""
    states = []
    for path, pick in sources:
        with suppress(OSError):  # Reading it will say what is wrong.
            states.append((path.name, pick, (status := path.stat()).st_size, status.st_mtime_ns))
    return _digest(states)


def _digest(*parts: object) -> bytes:
    return hashlib.blake2b(repr(parts).encode(), digest_size=8).digest()


def _records(request: Request, layout: Layout, entries: object) -> tuple[list[tuple[Source, ...]], Layout]:
    """As many names as channels are the channels. Otherwise every file holds all the channels."""
    listed, names = [find_sources(name) for name in request.names], request.names
    if (layout.channel_axis or "").strip().lower() == "file":
        layout = replace(layout, channel_axis=None)
    elif (
        len(names) == 1 or layout.channel_axis or layout.single_channel or not _are_channels(request, entries)
    ):
        return [(source,) for sources in listed for source in sources], layout
    for name, sources in zip(names, listed, strict=True):
        if len(sources) != len(listed[0]):
            raise InputError(
                f"{names[0]} has {len(listed[0]):,} files and {name} has {len(sources):,}; "
                "the channels' files are paired in order, so each needs as many"
            )
    return list(zip(*listed, strict=True)), layout


def _are_channels(request: Request, entries: object) -> bool:
    optics, names = parsing.optics_from(request.settings), request.names
    if entries is None or (isinstance(entries, str) and " to " in entries.replace("peak to ", "")):
        if all(len(find_sources(name)) == 1 for name in names):  # An even series fits any number of planes.
            raise _ambiguous(request)
        return True
    return len(as_diversity(entries, optics)) == len(names)


def _ambiguous(request: Request) -> InputError:
    return InputError(
        f"is each of {request.subject} a channel, or does each hold all the channels? "
        "Say --channel-axis file for the first, or name the axis, as in --channel-axis 0"
    )


def _model(request: Request, records: Sequence[tuple[str, ...]], layout: Layout, burst: bool) -> Observation:
    errors = []
    for names in records[:_MOST_TRIED]:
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
        with open_observation(
            replace(request, names=names, channel_axis=layout.channel_axis), burst=burst
        ) as model:
            return model
    raise errors[0]


def _frame_count(names: tuple[str, ...], layout: Layout, usual: int) -> int:
    try:
        with open_channels(names, layout) as channels:
            return len(channels[0])
    except InputError:
        return usual  # It keeps its place in the series, and is reported when it is read.
