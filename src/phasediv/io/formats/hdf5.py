"""HDF5 and NeXus, through h5py. MATLAB 7.3 files are HDF5 too."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from phasediv.errors import InputError
from phasediv.io.cube import COLUMN, ROW, Cube, Fetch, Metadata, Wavelengths, make_cube
from phasediv.io.formats.common import (
    WAVELENGTH_NAME,
    Entry,
    choose,
    find_wavelengths,
    mapped,
    physical,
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
    with file, ExitStack() as linked:
        matlab = format_name == "MATLAB"
        separator = "." if matlab else "/"  # A struct is a group.
        wanted = pick.replace(separator, "/").strip("/") if pick else _nexus_signal(file)
        entries = _entries(path, file, wanted, reverse=matlab)
        shown = {name.replace("/", separator): entry for name, entry in entries.items()}
        dataset = file[choose(path, shown, wanted and wanted.replace("/", separator)).replace(separator, "/")]
        linked.enter_context(dataset.file)  # Behind an external link it is another.
        files = frozenset(_files_of(dataset)) - {path.resolve()}
        labels = [_text(dimension.label).lower() for dimension in dataset.dims]
        yield make_cube(
            str(path),
            dataset.shape,
            *_reader(dataset),
            Metadata(format_name, wavelengths=lambda: _wavelengths(file, dataset, entries), files=files),
            names=[_AXIS_NAMES.get(label, label) for label in labels],
            chunks=dataset.chunks,
        )


def _reader(dataset: Any) -> tuple[np.dtype[Any], Fetch]:
    """Physical values, by the attributes that netCDF and the CF conventions define."""
    offset, dtype, attributes = dataset.id.get_offset(), dataset.dtype, dataset.attrs
    # h5py reads a strided part of a plain dataset a few bytes at a time; a map is far quicker.
    plain = offset is not None and dtype.kind in "iuf" and not dataset.file.userblock_size
    if plain and dataset.id.get_type() == h5py.h5t.py_create(dtype):  # No padding bits.
        fetch = mapped(Path(dataset.file.filename), offset, dataset.shape, dtype)
    else:
        fetch = dataset.__getitem__
    scale, zero = (
        float(np.ravel(attributes.get(name, usual))[0])
        for name, usual in (("scale_factor", 1), ("add_offset", 0))
    )
    blanks = [each for name in ("_FillValue", "missing_value") for each in np.ravel(attributes.get(name, []))]
    return physical(dtype, fetch, scale, zero, blanks)


def _nexus_signal(file: Any) -> str | None:
    """The path of the data that a NeXus file names as its own, if that is an image."""
    group, path = file, ""
    while "signal" not in group.attrs:
        if (name := _text(group.attrs.get("default", ""))) in ("", ".") or name not in group:
            return None
        group, path = group[name], f"{path}{name}/"
    signal = group.get(name := _text(group.attrs["signal"]))
    return path + name if name in list(group) and getattr(signal, "ndim", 2) >= 2 else None


def _entries(path: Path, file: Any, wanted: str | None, reverse: bool) -> dict[str, Entry]:
    """Each dataset once, however many links lead to it: under the name `wanted`, if that is one of them."""
    entries: dict[str, Entry] = {}
    seen = {file.id}

    def visit(name: str) -> None:
        item = file.get(name)
        if item is None and isinstance(link := file.get(name, getlink=True), h5py.ExternalLink):
            if wanted in (None, name):  # Some other array, a mask say, would pass for the image.
                raise InputError(f"{path}:{name} is a link to {link.filename}, which is missing or lacks it")
        elif item is not None and item.id not in seen:
            seen.add(item.id)
            if isinstance(item, h5py.Group):
                for child in item:
                    visit(f"{name}/{child}")
            elif (
                isinstance(item, h5py.Dataset) and item.shape is not None and "MATLAB_empty" not in item.attrs
            ):
                kinds = {"logical": "b", "char": "U"}
                kind = kinds.get(_text(item.attrs.get("MATLAB_class", "")), item.dtype.kind)
                entries[name] = Entry(item.shape[::-1] if reverse else item.shape, kind)

    for name in [*filter(None, [wanted]), *file]:
        if not name.startswith("#"):  # MATLAB keeps the contents of its cell arrays under "#refs#".
            visit(name)
    seen.clear()  # or linked files would stay open until the garbage is collected
    return entries


def _files_of(dataset: Any) -> Iterator[Path]:
    """Every file that holds some of its values. For one that is missing, HDF5 would give zeros."""
    home = Path(dataset.file.filename).resolve()
    yield home
    yield from (Path(name).resolve() for name, _, _ in dataset.external or ())
    parts = dataset.virtual_sources() if dataset.is_virtual else ()
    for name, inner in dict.fromkeys((part.file_name, part.dset_name) for part in parts):
        if "%b" in name + inner:  # A numbered series, which is as long as the files that are there.
            continue
        places = [home] if name == "." else [home.parent / name, home.parent / Path(name).name, Path(name)]
        if (found := next(filter(Path.is_file, places), None)) is None:
            raise InputError(f"{home} takes part of {dataset.name} from {name}, which is missing")
        with h5py.File(found, "r") as other:
            if inner not in other:
                raise InputError(f"{home} takes part of {dataset.name} from {name}, which lacks {inner}")
            yield from _files_of(other[inner])


def _wavelengths(file: Any, dataset: Any, entries: dict[str, Entry]) -> Wavelengths | None:
    for key, values in dataset.attrs.items():
        if WAVELENGTH_NAME.fullmatch(key) and np.asarray(values).dtype.kind in "iuf":
            unit = _text(dataset.attrs.get(f"{key}_units", ""))
            return Wavelengths(np.asarray(values, np.float64).ravel(), unit)
    return find_wavelengths(entries, lambda key: (file[key][()], _text(file[key].attrs.get("units", ""))))


def _text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
