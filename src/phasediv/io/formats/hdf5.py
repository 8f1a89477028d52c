"""HDF5, through h5py. MATLAB 7.3 files are HDF5 too."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from phasediv.io.cube import COLUMN, ROW, Cube, Metadata, Wavelengths, make_cube
from phasediv.io.formats.common import (
    WAVELENGTH_NAME,
    Entry,
    choose,
    find_wavelengths,
    mapped,
    require_size,
)

_AXIS_NAMES = {"y": ROW, "x": COLUMN, "t": "time", "c": "channel", "wavelength": "band"}


@contextmanager
def open_file(path: Path, pick: str | None, format_name: str = "HDF5") -> Iterator[Cube]:
    """Open the dataset whose path in the file is `pick`."""
    try:
        file = h5py.File(path, "r")
    except OSError as error:
        if claimed := re.search(r"truncated file.*stored_eof = (\d+)", str(error)):
            require_size(path, int(claimed[1]))
        raise
    with file:
        matlab = format_name == "MATLAB"
        entries = _entries(file, reverse=matlab)
        separator = "." if matlab else "/"  # A struct is a group.
        shown = {name.replace("/", separator): entry for name, entry in entries.items()}
        key = choose(path, shown, pick and pick.strip("/").replace("/", separator))
        dataset = file[key.replace(separator, "/")]
        offset = dataset.id.get_offset()
        # h5py reads a strided part of a plain dataset a few bytes at a time; a map is far quicker.
        plain = offset is not None and dataset.dtype.kind in "iuf" and not file.userblock_size
        fetch = (
            mapped(path, offset, dataset.shape, dataset.dtype)
            if plain
            else lambda box: np.asarray(dataset[box])
        )
        labels = [_text(dimension.label).lower() for dimension in dataset.dims]
        yield make_cube(
            str(path),
            dataset.shape,
            dataset.dtype,
            fetch,
            Metadata(format_name, wavelengths=lambda: _wavelengths(file, dataset, entries)),
            names=[_AXIS_NAMES.get(label, label) for label in labels],
            chunks=dataset.chunks,
        )


def _entries(file: Any, reverse: bool) -> dict[str, Entry]:
    entries: dict[str, Entry] = {}

    def note(name: str, item: Any) -> None:
        # MATLAB keeps the contents of its cell arrays under "#refs#".
        if isinstance(item, h5py.Dataset) and item.shape is not None and not name.startswith("#"):
            matlab_class = _text(item.attrs.get("MATLAB_class", ""))
            kind = {"logical": "b", "char": "U"}.get(matlab_class, item.dtype.kind)
            if "MATLAB_empty" not in item.attrs:
                entries[name] = Entry(item.shape[::-1] if reverse else item.shape, kind)

    file.visititems(note)
    return entries


def _wavelengths(file: Any, dataset: Any, entries: dict[str, Entry]) -> Wavelengths | None:
    for key, values in dataset.attrs.items():
        if WAVELENGTH_NAME.fullmatch(key) and np.asarray(values).dtype.kind in "iuf":
            unit = _text(dataset.attrs.get(f"{key}_units", ""))
            return Wavelengths(np.asarray(values, np.float64).ravel(), unit)
    return find_wavelengths(entries, lambda key: (file[key][()], _text(file[key].attrs.get("units", ""))))


def _text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
