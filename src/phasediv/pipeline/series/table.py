"""One table of a series, written a block at a time from its parts, and its trend for a plot."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from phasediv.io.coefficients import INSTRUMENT_COLUMNS, ModeTable, instrument_cells, mode_table
from phasediv.io.field_result import FieldResult
from phasediv.io.result_file import load_result
from phasediv.io.text import to_csv
from phasediv.optics.units import radians_per
from phasediv.pipeline.series.catalogue import Catalogue
from phasediv.pipeline.series.ledger import Ledger
from phasediv.solver.result import Doubt, Result

_BLOCK_ROWS = 1024
_MOST_BINS = 500
_BY_ROW = ("coefficients", "sigma", "covariance", "reliable", "flags")
SKIPPED, BLANK, DOUBTFUL, RELIABLE = range(4)
_STATUS = ("skipped", "not reliable", "not reliable", "reliable")


class _Block(NamedTuple):
    """Rows in order, one a wavefront. `result` has one axis, and neither terms nor fine modes."""

    result: Result
    items: NDArray[np.int64]
    frames: NDArray[np.int64]
    times: NDArray[np.str_]
    patches: NDArray[np.float64]  # the share of a field's that are reliable
    rms: NDArray[np.float64]  # in the table's unit
    instrument: NDArray[np.object_]  # (row, column)
    images: NDArray[np.bool_]  # whether those of its item are reliable, in every camera and patch

    @property
    def status(self) -> NDArray[np.int64]:
        return np.select(
            [self.result.reliable, self.result.flags & Doubt.NO_SIGNAL > 0], [RELIABLE, BLANK], DOUBTFUL
        )


class Trend:
    """The rows of a table in a fixed number of bins, so that a series of any length takes the same memory.

    Attributes
    ----------
    counts : (status, bin)
    sums, squares, errors, lows, highs : (status, bin, J + 1)
        Of each coefficient and then the RMS: values, their squares, their errors, and their extremes.
    frames, seconds : (bin,)
        Sums over the rows that were solved; NaN seconds where one has no time.
    """

    def __init__(self, table: ModeTable, frames: int, rows: int) -> None:
        bins = min(rows, _MOST_BINS)
        self.table, self.length = table, frames
        self.counts = np.zeros((len(_STATUS), bins), np.int64)
        shape = (len(_STATUS), bins, len(table.indices) + 1)
        self.sums, self.squares, self.errors = np.zeros(shape), np.zeros(shape), np.zeros(shape)
        self.lows, self.highs = np.full(shape, np.inf), np.full(shape, -np.inf)
        self.frames, self.seconds = np.zeros(bins), np.zeros(bins)

    def bins(self, frames: NDArray[np.int64]) -> NDArray[np.int64]:
        return (2 * frames + 1) * len(self.frames) // (2 * self.length)

    def add(self, block: _Block, table: ModeTable) -> None:
        bins, values = self.bins(block.frames), np.column_stack([table.coefficients, block.rms])
        place = (block.status, bins)
        np.add.at(self.counts, place, 1)
        np.add.at(self.sums, place, values)
        np.add.at(self.squares, place, values**2)
        np.add.at(self.errors[..., :-1], place, table.sigma)
        np.minimum.at(self.lows, place, values)
        np.maximum.at(self.highs, place, values)
        np.add.at(self.frames, bins, block.frames)
        np.add.at(self.seconds, bins, [_seconds(time) for time in block.times])

    @property
    def solved(self) -> int:
        return int(self.counts[BLANK:].sum())

    @property
    def reliable(self) -> int:
        return int(self.counts[RELIABLE].sum())

    @property
    def mostly_reliable(self) -> bool:
        return bool(self.reliable > self.counts[DOUBTFUL].sum())

    def overall(self) -> tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.float64]]:
        """(J + 1,) mean, scatter and mean error: of the reliable rows if most are, or all with signal."""
        least = RELIABLE if self.mostly_reliable else DOUBTFUL if self.counts[DOUBTFUL].any() else BLANK
        mean, square, error = (
            each[least:].sum(axis=(0, 1)) / self.counts[least:].sum()
            for each in (self.sums, self.squares, self.errors)
        )
        return mean, np.sqrt(np.maximum(square - mean**2, 0)), error


@dataclass
class SeriesTable:
    """A row for each wavefront, and for each item that was skipped. A field's row is its mean wavefront."""

    catalogue: Catalogue
    ledger: Ledger
    failures: Mapping[int, str]
    burst: bool
    order: str | None
    unit: str
    trend: Trend | None = None  # once it is written

    def write(self, stream: BinaryIO) -> None:
        """As CSV. The ledger must hold a part."""
        skipped, heading = sorted(self.failures, reverse=True), list[str]()
        for block in self._blocks():
            table, rows = mode_table(block.result, self.order, self.unit), []
            if self.trend is None:
                length = int(self.catalogue.item_bounds[-1])
                self.trend = Trend(table, length, length if self.burst else len(self.catalogue))
                rows.append(heading := _heading(table))
            self.trend.add(block, table)
            for item, row in zip(block.items, self._rows(block, table), strict=True):
                while skipped and skipped[-1] < item:
                    rows.append(self._skipped(skipped.pop(), len(heading)))
                rows.append(row)
            stream.write(to_csv(rows[0], rows[1:]))
        for number in reversed(skipped):
            stream.write(to_csv(self._skipped(number, len(heading)), []))

    def _rows(self, block: _Block, table: ModeTable) -> Iterator[list[Any]]:
        result, status, rms = block.result, block.status, block.rms
        numbers = np.stack([table.coefficients, table.sigma], axis=-1).reshape(len(rms), -1).tolist()
        for row, (item, reason) in enumerate(zip(block.items.tolist(), result.reason, strict=True)):
            patches = "" if np.isnan(block.patches[row]) else block.patches[row]
            verdict = (_STATUS[status[row]], reason, result.misfit[row], patches)
            where = self._place(item, int(block.frames[row]))
            yield [
                *where,
                str(block.times[row]),
                *verdict,
                table.unit,
                table.normalisation,
                rms[row],
                *numbers[row],
                *block.instrument[row],
                block.images[row],
            ]

    def _skipped(self, number: int, width: int) -> list[Any]:
        assert self.trend is not None
        frame = self.catalogue.item_bounds[number : number + 1]
        self.trend.counts[SKIPPED, self.trend.bins(frame)] += 1
        row = [*self._place(number, int(frame[0])), "", _STATUS[SKIPPED], self.failures[number]]
        return row + [""] * (width - len(row))

    def _place(self, item: int, frame: int) -> tuple[int, int, str]:
        return item, frame, self.catalogue.file_of(frame)

    def _blocks(self) -> Iterator[_Block]:
        held: list[_Block] = []
        following = 0
        for _, last, path in self.ledger.parts():
            if last >= following:  # Parts overlap where items were solved again.
                held.append(self._block(load_result(path), following))
                following = last + 1
            if sum(len(block.items) for block in held) >= _BLOCK_ROWS:
                yield _joined(held)
                held = []
        if held:
            yield _joined(held)

    def _block(self, part: Result, first: int) -> _Block:
        items = np.array(part.settings["items"])
        part, times, items = (
            part[items >= first],
            np.array(part.settings["times"])[items >= first],
            items[items >= first],
        )
        images = (part.image_reliable & part.camera_reliable.all(axis=-1)).reshape(len(items), -1).all(axis=1)
        patches = np.full(part.reliable.shape, np.nan)
        if isinstance(part, FieldResult):
            patches = (~part.borrowed if part.shared else part.reliable).mean(axis=(1, 2))
            part = part.average()
        frames = part.reliable.size // len(items)
        flat = {
            name: getattr(part, name).reshape(-1, *getattr(part, name).shape[part.reliable.ndim :])
            for name in _BY_ROW
        }
        result = replace(
            part, **flat, misfit=part.misfit.repeat(frames), terms=None, term_shapes=(), fine=None
        )
        radians = radians_per(self.unit, part.optics.wavelength)
        found = (
            np.ravel(part.rms) / radians,
            instrument_cells(part, radians).reshape(part.reliable.size, -1),
        )
        numbers = (self.catalogue.item_bounds[items, None] + np.arange(frames)).ravel()
        times = np.where(np.arange(frames) == 0, times[:, None], "").ravel()
        return _Block(
            result, items.repeat(frames), numbers, times, patches.ravel(), *found, images.repeat(frames)
        )


def _joined(blocks: list[_Block]) -> _Block:
    results, *columns = zip(*blocks, strict=True)
    arrays = {
        name: np.concatenate([getattr(each, name) for each in results]) for name in (*_BY_ROW, "misfit")
    }
    return _Block(replace(results[0], **arrays), *map(np.concatenate, columns))


def _heading(table: ModeTable) -> list[str]:
    modes = [f"{table.order}_{index}{end}" for index in table.indices for end in ("", "_sigma")]
    verdict = ("status", "reason", "misfit", "reliable_patches")
    return [
        "item",
        "frame",
        "file",
        "time",
        *verdict,
        "unit",
        "normalisation",
        "rms",
        *modes,
        *INSTRUMENT_COLUMNS,
        "image_reliable",
    ]


def _seconds(time: str) -> float:
    try:
        moment = datetime.fromisoformat(time)
    except ValueError:
        return np.nan
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
