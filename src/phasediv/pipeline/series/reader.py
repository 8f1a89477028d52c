"""The calibrated images of a series' items, wherever they are to be solved."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import accumulate, groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from phasediv.device import Array, Device
from phasediv.errors import InputError
from phasediv.io.cube import shape_text
from phasediv.io.images import Placement
from phasediv.io.instrument import CALIBRATION_KEYS
from phasediv.io.layout import Layout, open_channels
from phasediv.io.reading import find_sources
from phasediv.pipeline.calibration import FILE_KEYS, calibration_files, calibrations
from phasediv.pipeline.observation import Observation, Request
from phasediv.pipeline.series.catalogue import Catalogue, Item, Piece

_TIME_CARDS = ("DATE-AVG", "DATE-BEG", "DATE-OBS", "DATE_OBS")


@dataclass(frozen=True)
class Recipe:
    """How to read any record. It holds no open file and no relative path, so it can go to any worker."""

    model: Observation  # without its channels
    layout: Layout
    channels: int
    average: bool

    @classmethod
    def of(cls, catalogue: Catalogue, average: bool) -> "Recipe":
        model = catalogue.model
        settings = {key: value for key, value in model.request.settings.items() if key in CALIBRATION_KEYS}
        settings |= {
            key: list(map(_absolute, calibration_files(settings, key))) for key in {*FILE_KEYS} & {*settings}
        }
        if average:  # Calibrating, even with nothing, marks the saturated pixels that a mean would hide.
            settings.setdefault("dark", [])
        bare = replace(model, request=Request((), settings), channels=[])
        return cls(bare, catalogue.layout, len(model.channels), average)


class Chunk(NamedTuple):
    """The items that could be read, and why the others could not."""

    items: list[Item]
    images: Array  # (item, frame, channel, row, column) on the device; one frame for a mean
    placements: list[Placement]
    failures: dict[int, str]


class Reader:
    """Reads chunks of items on any thread. The calibration is made once."""

    def __init__(self, recipe: Recipe, device: Device) -> None:
        self._recipe, self._device = recipe, device
        model = recipe.model
        # It is made now because a fault in a dark or a flat is the whole job's, not an item's.
        made = calibrations(model.request.settings, recipe.channels, model.frame_shape, model.region, device)
        self._model = replace(model, _calibrations={device: made})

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
        images = self._joined([images for _, images, _ in read]) if read else None
        return Chunk([item for item, _, _ in read], images, [each[0] for _, _, each in read], failures)

    def _frames(self, items: Sequence[Item]) -> tuple[Array, list[Placement]]:
        parts, placements = [], {}
        for names, run in groupby(
            (piece for item in items for piece in item.pieces), lambda piece: piece.names
        ):
            with self._opened(pieces := list(run)) as record:
                parts += [record.frames(self._device.name, span).images for span in _spans(pieces)]
                placements[names] = record.placement
        images = self._joined(parts)
        return images.reshape(len(items), -1, *images.shape[1:]), [
            placements[i.pieces[0].names] for i in items
        ]

    def _mean(self, item: Item) -> tuple[Array, list[Placement]]:
        total, placements = 0.0, []
        for piece in item.pieces:
            with self._opened([piece]) as record:
                some = replace(record, channels=[each[piece.start : piece.stop] for each in record.channels])
                mean = self._device.asarray(some.mean(self._device.name).images, np.float64)
                total = total + mean * ((piece.stop - piece.start) / item.frames)
                placements.append(record.placement)
        return self._device.asarray(total, np.float32)[None, None], placements[:1]

    def _joined(self, parts: list[Array]) -> Array:
        """One array on the device. Counts keep their type, since its maximum marks saturation."""
        if len(parts) == 1:
            return self._device.asarray(parts[0])
        if len({part.dtype for part in parts}) > 1:
            parts = [part.astype(np.float32) for part in parts]
        joined = self._device.empty((sum(map(len, parts)), *parts[0].shape[1:]), parts[0].dtype)
        for part, end in zip(parts, accumulate(map(len, parts)), strict=True):
            self._device.copy_into(joined[end - len(part) : end], part)
        return joined

    @contextmanager
    def _opened(self, pieces: Sequence[Piece]) -> Iterator[Observation]:
        recipe, model = self._recipe, self._model
        wanted = (recipe.channels, pieces[0].frames, *model.frame_shape)
        with open_channels(pieces[0].names, recipe.layout) as channels:
            for each in channels:
                if (found := (len(channels), *each.shape)) != wanted:
                    raise InputError(
                        f"{each.name} comes to {shape_text(found)} (channel, frame, row, column), "
                        f"where the series has {shape_text(wanted)}"
                    )
            cut = [each[(slice(None), *model.region)] for each in channels]
            yield replace(model, channels=cut)


def time_of(item: Item, placement: Placement) -> str:
    """When an item was taken, as its FITS header says; nothing for a later frame of a cube."""
    header = placement.metadata.header
    if header is None or item.pieces[0].start:
        return ""
    date = next((str(header[card]) for card in _TIME_CARDS if card in header), "")
    return f"{date}T{header['TIME-OBS']}" if date and "T" not in date and "TIME-OBS" in header else date


def _spans(pieces: Sequence[Piece]) -> list[slice]:
    """Pieces of one record, joined where they touch."""
    spans: list[slice] = []
    for piece in pieces:
        start = spans.pop().start if spans and spans[-1].stop == piece.start else piece.start
        spans.append(slice(start, piece.stop))
    return spans


def _absolute(name: str) -> str:
    if name != "none":
        find_sources(name)  # refuses what is missing
    return name if name == "none" else str(Path(name).expanduser().absolute())
