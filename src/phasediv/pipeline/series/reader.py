"""The calibrated images of a series' items, wherever they are to be solved."""

import threading
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from phasediv.device import Array, Device
from phasediv.errors import InputError
from phasediv.io.cube import Cube, shape_text
from phasediv.io.images import Placement
from phasediv.io.instrument import CALIBRATION_KEYS, FILE_KEYS
from phasediv.io.layout import Layout, open_channels
from phasediv.io.stated import differ, statements_of
from phasediv.pipeline.calibration import calibration_files, calibrations
from phasediv.pipeline.observation import Observation, Request
from phasediv.pipeline.series.catalogue import Catalogue, Item, Piece

_TIME_CARDS = ("DATE-AVG", "DATE-BEG", "DATE-OBS", "DATE_OBS")


@dataclass(frozen=True)
class Recipe:
    """How to read any record. It holds no open file and no relative path, so it can go to any worker."""

    model: Observation  # without its channels
    layout: Layout
    channels: int
    dtype: np.dtype[np.generic]
    average: bool

    @classmethod
    def of(cls, catalogue: Catalogue, average: bool) -> Recipe:
        model = catalogue.model
        settings = {key: value for key, value in model.request.settings.items() if key in CALIBRATION_KEYS}
        settings |= {
            key: list(map(_absolute, calibration_files(settings, key))) for key in {*FILE_KEYS} & {*settings}
        }
        if average:  # Calibrating, even with nothing, marks the saturated pixels that a mean would hide.
            settings.setdefault("dark", [])
        bare = replace(model, request=Request((), settings), channels=[])
        dtype = np.result_type(*(channel.dtype for channel in model.channels))
        return cls(bare, catalogue.layout, len(model.channels), dtype, average)


class Chunk(NamedTuple):
    """The items that could be read, and why the others could not."""

    items: list[Item]
    images: Array  # (item, frame, channel, row, column) on the device; one frame for a mean
    placements: list[Placement]
    failures: dict[int, str]
    further: tuple[Chunk, ...] = ()  # of each further camera

    def part(self, span: slice | None) -> Chunk:
        """Some of the items; or all, without their images."""
        further = tuple(each.part(span) for each in self.further)
        if span is None:
            return self._replace(images=None, further=further)
        return Chunk(self.items[span], self.images[span], self.placements[span], self.failures, further)


class _Open(NamedTuple):
    names: tuple[str, ...]
    channels: list[Cube]
    files: ExitStack


class Reader:
    """Reads chunks of items on any thread. The calibration is made once."""

    def __init__(self, recipe: Recipe, device: Device) -> None:
        self._recipe, self._device = recipe, device
        model = recipe.model
        # It is made now because a fault in a dark or a flat is the whole job's, not an item's.
        described = (model.request.settings, recipe.channels, model.frame_shape, model.region)
        made = calibrations(*described, device, recipe.layout.select)
        self._model = replace(model, _calibrations={device: made})
        self._open: dict[int, _Open] = {}

    def read(self, items: Sequence[Item]) -> Chunk:
        """For items with equally many frames."""
        if not self._recipe.average:
            try:
                return Chunk(list(items), *self._frames(items), {})
            except InputError:
                pass  # One by one, then, to see which.
        read, failures = [], {}
        for item in items:
            try:
                read.append((item, *(self._mean(item) if self._recipe.average else self._frames([item]))))
            except InputError as error:
                failures[item.number] = str(error)
        kept, parts, placements = zip(*read, strict=True) if read else ((), (), ())
        images = self._device.xp.concatenate(parts) if parts else None
        return Chunk(list(kept), images, [each[0] for each in placements], failures)

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].files.close()

    def _frames(self, items: Sequence[Item]) -> tuple[Array, list[Placement]]:
        recipe, device, placements, first = self._recipe, self._device, {}, 0
        sides = [span.stop - span.start for span in recipe.model.region]
        shape, raw = (
            (len(items) * items[0].frames, recipe.channels, *sides),
            not recipe.model.request.settings,
        )
        # Raw counts go straight to memory that a GPU can fetch while it solves.
        images = device.pinned(shape, recipe.dtype) if raw else device.empty(shape, np.float32)
        for piece in _joined([piece for item in items for piece in item.pieces]):
            record = self._frames_of(piece)
            placements[piece.names] = record.placement
            target = images[first : (first := first + piece.stop - piece.start)]
            if raw:
                for index, channel in enumerate(record.channels):
                    target[:, index] = channel.view()
            else:
                target[...] = record.frames(device.name).images
        on_device = device.asarray(images.reshape(len(items), -1, *shape[1:]))
        device.synchronize()  # before the host's copy is reused
        return on_device, [placements[item.pieces[0].names] for item in items]

    def _mean(self, item: Item) -> tuple[Array, list[Placement]]:
        total, placements = 0.0, []
        for piece in item.pieces:
            record = self._frames_of(piece)
            mean = self._device.asarray(record.mean(self._device.name).images, np.float64)
            total = total + mean * ((piece.stop - piece.start) / item.frames)
            placements.append(record.placement)
        return self._device.asarray(total, np.float32)[None, None], placements[:1]

    def _frames_of(self, piece: Piece) -> Observation:
        """Each thread keeps its last record open, since a long file can be slow to open."""
        thread = threading.get_ident()
        if thread in self._open and self._open[thread].names != piece.names:
            self._open.pop(thread).files.close()
        if thread not in self._open:
            with ExitStack() as files:
                channels = files.enter_context(open_channels(piece.names, self._recipe.layout))
                self._require_like_the_rest(channels, piece.frames)
                self._open[thread] = _Open(piece.names, channels, files.pop_all())
        part = (slice(piece.start, piece.stop), *self._model.region)
        return replace(self._model, channels=[each[part] for each in self._open[thread].channels])

    def _require_like_the_rest(self, channels: Sequence[Cube], frames: int) -> None:
        recipe = self._recipe
        wanted = (recipe.channels, frames, *recipe.model.frame_shape)
        for each in channels:
            if (found := (len(channels), *each.shape)) != wanted:
                raise InputError(
                    f"{each.name} comes to {shape_text(found)} (channel, frame, row, column), "
                    f"where the series has {shape_text(wanted)}"
                )
            if not np.can_cast(each.dtype, recipe.dtype):
                raise InputError(f"{each.name} holds {each.dtype}, where the series has {recipe.dtype}")
        stated = statements_of(channels) if recipe.model.taken else []
        for taken, own in product(recipe.model.taken, stated):
            if own.key == taken.key and differ(own.key, own.value, taken.value):
                raise InputError(f"{channels[0].name} states {own}, where the series has {taken.value}")


def time_of(item: Item, placement: Placement) -> str:
    """When an item was taken, as its FITS header says; nothing for a later frame of a cube."""
    header = placement.metadata.header
    if header is None or item.pieces[0].start:
        return ""
    date = next((str(header[card]) for card in _TIME_CARDS if card in header), "")
    return f"{date}T{header['TIME-OBS']}" if date and "T" not in date and "TIME-OBS" in header else date


def _joined(pieces: Sequence[Piece]) -> list[Piece]:
    """With those that follow each other in a record as one."""
    joined: list[Piece] = []
    for piece in pieces:
        touching = joined and joined[-1].names == piece.names and joined[-1].stop == piece.start
        joined.append(joined.pop()._replace(stop=piece.stop) if touching else piece)
    return joined


def _absolute(name: str) -> str:
    return name if name == "none" else str(Path(name).expanduser().absolute())
