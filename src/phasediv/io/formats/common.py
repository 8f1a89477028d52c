"""What the readers of the formats share."""

import re
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from phasediv.errors import InputError
from phasediv.io.cube import Box, Fetch, Wavelengths, shape_text

WAVELENGTH_NAME = re.compile(r"(.*[/.])?(wavelengths?|wavelen|wvl|wl|lambdas?)", re.IGNORECASE)
_LISTED = 8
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
