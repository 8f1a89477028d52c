"""What the readers of the formats share."""

import re
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from io import BufferedIOBase
from math import prod
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from phasediv.errors import InputError
from phasediv.io.cube import (
    AXIS_NAMES,
    Box,
    Cube,
    Fetch,
    Metadata,
    Statement,
    Wavelengths,
    make_cube,
    shape_text,
)

WAVELENGTH_NAME = re.compile(r"(.*[/.])?(wavelengths?|wavelen|wvl|wl|lambdas?)", re.IGNORECASE)
_LISTED = 8
_IMMERSIONS = {"air": 1.0, "water": 1.333, "waterdipping": 1.333, "glycerol": 1.47, "oil": 1.518}
_WARNINGS_LOCK = threading.RLock()


class Entry(NamedTuple):
    """One of the arrays in a file."""

    shape: tuple[int, ...]
    kind: str  # As in `numpy.dtype.kind`.


def is_plane(entry: Entry) -> bool:
    """Whether it holds numbers along two axes or more."""
    return entry.kind in "biufc" and all(entry.shape) and sum(side > 1 for side in entry.shape) >= 2


def choose(path: Path, entries: Mapping[str, Entry], pick: str | None) -> str:
    """The key of the array that `pick` names or, without one, of the only image in the file."""
    numeric = {key: entry for key, entry in entries.items() if entry.kind in "biufc" and all(entry.shape)}
    planes = {key: entry for key, entry in numeric.items() if is_plane(entry)}
    images = {key: entry for key, entry in planes.items() if entry.kind != "b"}
    candidates = images or planes or numeric
    if pick is not None and pick in numeric:
        return pick
    if pick is None and len(candidates) == 1:
        return next(iter(candidates))
    if not candidates:
        raise InputError(f"{path} holds no array of numbers")
    keys = sorted(candidates, key=lambda key: -prod(candidates[key].shape))
    listing = ", ".join(f"{key} ({shape_text(candidates[key].shape)})" for key in keys[:_LISTED])
    if len(keys) > _LISTED:
        listing += f" and {len(keys) - _LISTED} more"
    problem = "holds several arrays" if pick is None else f"has no array {pick!r}; it holds"
    raise InputError(f"{path} {problem}: {listing}; pick one as {path}:{keys[0]}")


def choose_series(path: Path, series: Sequence[tuple[str | None, tuple[int, ...]]], pick: str | None) -> int:
    """The number of the series that `pick` names, by number or by name, among (name, shape) pairs."""
    names = [name for name, _ in series]
    if pick is not None and pick.isdecimal() and int(pick) < len(series):
        return int(pick)
    keys = [name if name and names.count(name) == 1 else str(number) for number, name in enumerate(names)]
    entries = {key: Entry(shape, "f") for key, (_, shape) in zip(keys, series, strict=True)}
    return keys.index(choose(path, entries, pick))


def lettered_cube(path: Path, sizes: Mapping[str, int], dtype: Any, fetch: Fetch, metadata: Metadata) -> Cube:
    """A cube whose axes a library names by letters. Those of length 1 go, but for rows and columns."""
    names = [(AXIS_NAMES | {"M": "tile", "H": "phase"}).get(letter, "") for letter in sizes]
    cube = make_cube(str(path), list(sizes.values()), dtype, fetch, metadata, names=names)
    key = tuple(0 if length == 1 and letter not in "YX" else slice(None) for letter, length in sizes.items())
    return cube[key] if 0 in key else cube


def immersion(medium: str, origin: str) -> Statement:
    """The usual refractive index of a medium that a file only names."""
    return Statement("index", str(_IMMERSIONS.get(medium.lower())), f"{origin} immersion {medium}")


def refuse_pick(path: Path, pick: str | None) -> None:
    """For a format that holds one array."""
    if pick is not None:
        raise InputError(f"{path} holds a single array; leave out ':{pick}'")


def envi_header(data: Path) -> Path | None:
    """The ENVI header beside a data file, if there is one."""
    names = [stem + suffix for stem in (data.name, data.stem) for suffix in (".hdr", ".HDR")]
    return next((data.with_name(name) for name in names if data.with_name(name).is_file()), None)


def require_size(path: Path, expected: int) -> None:
    """Refuse a file that ends before its header says it does."""
    actual = path.stat().st_size
    if actual < expected:
        raise InputError(f"{path} is cut short: its header needs {expected:,} bytes and it has {actual:,}")


def mapped(path: Path, offset: int, shape: Sequence[int], dtype: Any) -> Fetch:
    """A reader for values that lie in the file as they would in memory."""
    require_size(path, offset + prod(shape) * np.dtype(dtype).itemsize)

    def fetch(box: Box) -> NDArray[Any]:
        # A map of its own for each read: its pages leave the process when the caller drops the view.
        return np.asarray(np.memmap(path, dtype, "r", offset, tuple(shape))[box])

    return fetch


def by_planes(outer: int, dtype: Any, read: Callable[[tuple[int, ...], Box], NDArray[Any]]) -> Fetch:
    """A reader for a file of planes. `read(index, box)` gives part of the one at the `outer` first axes."""

    def fetch(box: Box) -> NDArray[Any]:
        values = np.empty([part.stop - part.start for part in box], dtype)
        for place in np.ndindex(values.shape[:outer]):
            index = tuple(part.start + step for part, step in zip(box, place, strict=False))
            values[place] = read(index, box[outer:])
        return values

    return fetch


def physical(
    stored: np.dtype[Any], fetch: Fetch, scale: float = 1, zero: float = 0, blanks: Sequence[float] = ()
) -> tuple[np.dtype[Any], Fetch]:
    """The type and a reader of stored · scale + zero, with NaN for the stored values in `blanks`."""
    if scale == 1 and zero == 0 and np.isnan(blanks).all():
        return stored, fetch
    dtype = np.promote_types(stored, np.float32)

    def fetch_physical(box: Box) -> NDArray[Any]:
        raw = np.asarray(fetch(box))
        values = np.asarray(raw if scale == 1 and zero == 0 else raw * np.float64(scale) + zero).astype(dtype)
        for blank in blanks:
            values[raw == float(blank)] = np.nan
        return values

    return dtype, fetch_physical


def verified(fetch: Fetch, check: Callable[[], None]) -> Fetch:
    """A reader that first has the file checked, once. Opening it for its header alone costs nothing."""
    check_once = cache(check)

    def fetch_verified(box: Box) -> NDArray[Any]:
        check_once()
        return fetch(box)

    return fetch_verified


def read_through(stream: IO[bytes] | BufferedIOBase) -> None:
    """Read a packed stream to its end, which is where its checksum is compared."""
    with stream:
        while stream.read(2**20):
            pass


def find_wavelengths(
    entries: Mapping[str, Entry], load: Callable[[str], tuple[Any, str]]
) -> Wavelengths | None:
    """The vector that a file names as its wavelengths; `load(key)` gives its values and unit."""
    for key, entry in entries.items():
        if WAVELENGTH_NAME.fullmatch(key) and entry.kind in "iuf" and sum(n > 1 for n in entry.shape) == 1:
            values, unit = load(key)
            return Wavelengths(np.asarray(values, np.float64).ravel(), unit)
    return None


@contextmanager
def quietly() -> Iterator[None]:
    """Hold back a library's remarks on an untidy header; the faults that matter are checked by name."""
    with _WARNINGS_LOCK, warnings.catch_warnings(action="ignore"):  # The filters are shared by all threads.
        yield
