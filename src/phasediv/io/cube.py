"""An array that stays in its file until a part of it is asked for."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from phasediv.errors import InputError

Box = tuple[slice, ...]  # One slice an axis, each with a start and a stop and no step.
Fetch = Callable[[Box], NDArray[Any]]

ROW, COLUMN = "row", "column"
# By the letters that OME and the microscopes' libraries use.
AXIS_NAMES = {"Y": ROW, "X": COLUMN, "Z": "z", "T": "time", "C": "channel", "S": "colour", "E": "band"}


class Axis(NamedTuple):
    """One axis of a cube, and how it lies in the file."""

    length: int
    name: str = ""  # As the file declares it.
    number: int | None = None  # Its position among the file's axes.
    start: int = 0  # The index in the file of its first element.
    rank: int = 0  # Axes of higher rank vary faster in the file.
    chunk: int = 1  # The file is decoded this many elements at a time.


class Wavelengths(NamedTuple):
    """The wavelength of each band, in `unit` (empty where the file names none)."""

    values: NDArray[np.float64]
    unit: str


class Grid(NamedTuple):
    """A TIFF's calibration: position = (index - origin) * step, for (row, column), in `unit`."""

    step: tuple[float, float] = (1.0, 1.0)
    origin: tuple[float, float] = (0.0, 0.0)
    unit: str = "pixel"


class Statement(NamedTuple):
    """One thing that a file says about the optics, such as ("pixel", "130 nm", "OME PhysicalSizeX")."""

    key: str  # as in an instrument file
    value: str
    origin: str
    channel: int | None = None  # where it holds for one of the file's channels alone

    def __str__(self) -> str:
        return f"{self.key.replace('_', ' ').replace('na', 'NA')} {self.value} from {self.origin}"


@dataclass(frozen=True)
class Metadata:
    """What a file says about its array."""

    format: str
    header: Any = None  # astropy.io.fits.Header
    grid: Grid = field(default_factory=Grid)
    wavelengths: Callable[[], Wavelengths | None] = lambda: None
    files: frozenset[Path] = frozenset()  # Resolved; only where the array is spread over several.
    stated: Callable[[], Iterable[Statement]] = tuple  # Placeholders included. Ask while the file is open.
    mosaic: str | None = None  # The filters of a raw colour frame, such as "RGGB".


@dataclass(frozen=True)
class Cube:
    """A lazy array. Indexing and transposing give another `Cube`; `view` and `load` read the file."""

    name: str
    axes: tuple[Axis, ...]
    dtype: np.dtype[Any]
    fetch: Fetch
    metadata: Metadata

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.length for axis in self.axes)

    @property
    def ndim(self) -> int:
        return len(self.axes)

    def __len__(self) -> int:
        return self.axes[0].length

    def __getitem__(self, key: int | slice | tuple[int | slice, ...]) -> Self:
        """Select by integers and by slices without a step."""
        given = key if isinstance(key, tuple) else (key,)
        entries = given + (slice(None),) * (self.ndim - len(given))
        spans = [range(axis.length)[entry] for axis, entry in zip(self.axes, entries, strict=True)]
        axes = tuple(
            axis._replace(length=len(span), start=axis.start + span.start)
            for axis, span in zip(self.axes, spans, strict=True)
            if isinstance(span, range)
        )

        def fetch(box: Box) -> NDArray[Any]:
            parts = iter(box)
            inner = [
                span[next(parts)] if isinstance(span, range) else range(span, span + 1) for span in spans
            ]
            dropped = tuple(index for index, span in enumerate(spans) if isinstance(span, int))
            return self.fetch(tuple(slice(part.start, part.stop) for part in inner)).squeeze(dropped)

        return replace(self, axes=axes, fetch=fetch)

    def transposed(self, order: Sequence[int]) -> Self:
        """The same array with its axes in `order`."""
        inverse = np.argsort(order)
        return replace(
            self,
            axes=tuple(self.axes[index] for index in order),
            fetch=lambda box: self.fetch(tuple(box[index] for index in inverse)).transpose(order),
        )

    def flipped(self, axis: int) -> Self:
        """The same array with one axis reversed."""
        length = self.axes[axis].length

        def fetch(box: Box) -> NDArray[Any]:
            mirrored = slice(length - box[axis].stop, length - box[axis].start)
            return np.flip(self.fetch((*box[:axis], mirrored, *box[axis + 1 :])), axis)

        return replace(self, fetch=fetch)

    def stating(self, kept: Callable[[Statement], bool]) -> Self:
        """The same array, with only those of its file's statements that hold for it."""
        stated = self.metadata.stated
        return replace(self, metadata=replace(self.metadata, stated=lambda: filter(kept, stated())))

    def view(self) -> NDArray[Any]:
        """The values, perhaps as a read-only map of the file in the file's own byte order."""
        require_memory(self.name, self.shape, self.dtype)
        return self.fetch(tuple(slice(0, length) for length in self.shape))

    def load(self) -> NDArray[Any]:
        """The values as a writable array in native byte order."""
        values = self.view()
        return values.astype(self.dtype, copy=not values.flags.writeable)

    def describe(self) -> str:
        """The shape with the declared axis names, such as `3 (channel) × 300 (row) × 300 (column)`."""
        return " × ".join(
            f"{axis.length} ({axis.name})" if axis.name else str(axis.length) for axis in self.axes
        )

    def find_axis(self, text: str, option: str) -> int:
        """The position of the axis that a user calls `text`: a number, a declared name, first or last."""
        word = text.strip().lower()
        names = [axis.name for axis in self.axes]
        if word not in names:
            word = {"first": "0", "last": "-1", "color": "colour"}.get(word) or AXIS_NAMES.get(
                word.upper(), word
            )
        if word and word in names:
            return names.index(word)
        if word.removeprefix("-").isdecimal() and -self.ndim <= int(word) < self.ndim:
            return int(word) % self.ndim
        raise InputError(
            f"{option}: {self.name} has no axis {text!r}; its axes, numbered from 0, are {self.describe()}"
        )

    def image_axes(self, excluded: Sequence[int] = ()) -> tuple[int, int]:
        """The positions of the rows and the columns: as declared, or else the last two not `excluded`."""
        free = [index for index in range(self.ndim) if index not in excluded]
        declared = [index for name in (ROW, COLUMN) for index in free if self.axes[index].name == name]
        if len(declared) == 2:
            return declared[0], declared[1]
        if len(free) < 2:
            raise InputError(f"{self.name} has shape {self.describe()}, which leaves no rows and columns")
        return free[-2], free[-1]


def make_cube(
    name: str,
    shape: Sequence[int],
    dtype: Any,
    fetch: Fetch,
    metadata: Metadata,
    *,
    names: Sequence[str] | None = None,
    chunks: Sequence[int] | None = None,
) -> Cube:
    """A cube whose axes are given in the order in which the file stores them, slowest first."""
    names = names or [""] * len(shape)
    chunks = chunks or [1] * len(shape)
    axes = tuple(
        Axis(int(length), names[index], number=index, rank=index, chunk=int(chunks[index]))
        for index, length in enumerate(shape)
    )
    return Cube(name, axes, np.dtype(dtype).newbyteorder("="), fetch, metadata)


def stack(
    name: str, first: Cube, count: int, fetch_from: Callable[[int, Box], NDArray[Any]], axis: str
) -> Cube:
    """`count` arrays shaped like `first` along a new leading axis; `fetch_from(index, box)` reads one."""

    def fetch(box: Box) -> NDArray[Any]:
        indices = range(box[0].start, box[0].stop)
        if len(indices) == 1:
            return fetch_from(indices[0], box[1:])[np.newaxis]
        values = np.empty([part.stop - part.start for part in box], first.dtype)
        for position, index in enumerate(indices):
            values[position] = fetch_from(index, box[1:])
        return values

    slowest = min((each.rank for each in first.axes), default=0) - 1
    return replace(first, name=name, axes=(Axis(count, axis, rank=slowest), *first.axes), fetch=fetch)


def require_memory(name: str, shape: Sequence[int], dtype: Any) -> None:
    """Refuse an array that the free memory cannot hold, before any of it is taken."""
    needed = prod(shape) * np.dtype(dtype).itemsize
    if needed <= 2**28:
        return
    from phasediv.device import resolve_device

    if needed > (free := resolve_device("cpu").free_memory()):
        raise InputError(
            f"{name} ({shape_text(shape)}) needs {needed / 1e9:,.1f} GB and {free / 1e9:,.1f} GB are free; "
            "take a region of it, or reduce it with `phasediv mean`"
        )


def shape_text(shape: Sequence[int]) -> str:
    """A shape as `2 × 256 × 256`."""
    return " × ".join(map(str, shape)) or "1"
