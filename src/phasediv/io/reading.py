"""Open whatever a user names: a file, one array in a file, a folder or a pattern."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from importlib import import_module
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phasediv import limits
from phasediv.errors import InputError, PhasedivError
from phasediv.io.cube import Box, Cube, Statement, shape_text, stack
from phasediv.io.formats import FORMATS, format_by_name, is_store
from phasediv.io.formats.common import envi_header
from phasediv.io.protection import note_inputs
from phasediv.io.sources import Source, listed


def read(path: str | os.PathLike[str]) -> NDArray[Any]:
    """Read an image file as an array of physical values.

    FITS, TIFF, MATLAB, HDF5, ENVI, NumPy, PNG and SER need nothing more. ND2, CZI, LIF, MRC, DeltaVision
    and OME-Zarr need the ``microscopy`` extra.

    Parameters
    ----------
    path
        The file. ``"data.mat:name"`` or ``"data.fits:2"`` picks one of several arrays. A folder or
        a pattern such as ``"frames/*.tif"`` gives its files along a new first axis, in natural order.

    Returns
    -------
    numpy.ndarray
        In native byte order, with the file's own axes; an ENVI cube is (row, column, band).

    Raises
    ------
    InputError
        If the file is missing, damaged, ambiguous or too large.
    """
    with open_cube(path) as cube:
        return cube.load()


@contextmanager
def open_cube(*names: str | os.PathLike[str]) -> Iterator[Cube]:
    """Open what `read` takes, without reading its values. Several names are stacked like a folder."""
    sources = [source for name in names for source in find_sources(name)]
    sources = one_a_set(sources) if len(names) > 1 else sources
    with _open_source(sources[0]) as first:
        if len(sources) == 1:
            yield first
            return

        def fetch_from(index: int, box: Box) -> NDArray[Any]:
            if index == 0:
                return first.fetch(box)
            with _open_source(sources[index]) as other:  # One at a time: a folder may hold thousands.
                _require_alike(first, other)
                return other.fetch(box).astype(first.dtype, copy=False)

        label = os.fspath(names[0]) if len(names) == 1 else f"{sources[0]} to {sources[-1]}"
        yield stack(label, first, len(sources), fetch_from, "file")


def find_sources(name: str | os.PathLike[str]) -> list[Source]:
    """The arrays that `name` stands for, in natural order."""
    return one_a_set(listed(name))


def one_a_set(sources: list[Source]) -> list[Source]:
    """The first of each set of files that are one array: any file of an OME-TIFF set gives all of it."""
    if len(sources) == 1 or format_by_name(sources[0].path) != "tiff":
        return sources
    kept: list[Source] = []
    covered: set[Source] = set()
    for source in sources:
        if Source(source.path.resolve(), source.pick) not in covered:
            with _open_source(source) as cube:
                covered |= {Source(path, source.pick) for path in cube.metadata.files}
            if not covered:  # Plain files, which may be thousands, are not all opened.
                return sources
            kept.append(source)
    return kept


def files_of(source: Source) -> list[Path]:
    """Every file that an array's values depend on, its own first. Only formats that can spread are opened."""
    path, kind = source.path, _kind_of(source.path)
    if kind == "zarr":
        return sorted(each for each in path.rglob("*") if each.is_file())
    if kind in ("envi", "hdf5") or (kind == "tiff" and ".ome." in path.name.lower()):
        with suppress(InputError), _open_source(source) as cube:  # Reading it will say what is wrong.
            return [path, *sorted(cube.metadata.files - {path.resolve()})]
    return [path]


def _kind_of(path: Path) -> str | None:
    return format_by_name(path) or ("zarr" if is_store(path) else "envi" if envi_header(path) else None)


@contextmanager
def _open_source(source: Source) -> Iterator[Cube]:
    path, kind = source.path, _kind_of(source.path)
    if kind is None:
        known = ", ".join(f"{each.name} ({each.endings[0]})" for each in FORMATS.values())
        raise InputError(f"{path} is of no known type; phasediv reads {known}")
    if kind != "zarr" and (not path.is_file() or path.stat().st_size == 0):
        raise InputError(f"{path} is empty")
    name, _, extra = FORMATS[kind]
    with ExitStack() as opened:
        with explained(path, name):
            try:
                reader = import_module(f"phasediv.io.formats.{kind}")
                cube: Cube = opened.enter_context(reader.open_file(path, source.pick))
            except ModuleNotFoundError as error:
                if extra is None:
                    raise
                raise InputError(
                    f"{path} needs {error.name}: run pip install '.[{extra}]' in your clone of phasediv"
                ) from error
        _require_usable(str(source), cube)
        note_inputs(cube.metadata.files)

        def fetch(box: Box) -> NDArray[Any]:
            with explained(path, name):
                return np.asarray(cube.fetch(box))

        def stated() -> list[Statement]:
            with suppress(Exception):  # Odd metadata must not keep the pixels from a user who has flags.
                return list(cube.metadata.stated())
            return []

        yield replace(cube, name=str(source), fetch=fetch, metadata=replace(cube.metadata, stated=stated))


@contextmanager
def explained(path: Path, format_name: str) -> Iterator[None]:
    """Name the file in whatever a format's library raises: on a damaged file, that can be anything."""
    try:
        yield
    except PhasedivError, MemoryError:
        raise
    except Exception as error:
        reason = getattr(error, "strerror", None) or " ".join(str(error).split()) or type(error).__name__
        raise InputError(f"cannot read {path} as {format_name}: {reason[:200]}") from error


def _require_usable(name: str, cube: Cube) -> None:
    shape = shape_text(cube.shape)
    if cube.dtype.kind == "c":
        raise InputError(f"{name} holds complex values, not intensities")
    if min(cube.shape, default=1) < 1:
        raise InputError(f"{name} is empty ({shape})")
    # One axis may be longer than any image: a long series, or a list of spectra.
    if sum(length > limits.MAX_SIDE for length in cube.shape) > 1:
        raise InputError(f"{name} is {shape}; the limit is {limits.MAX_SIDE:,} pixels a side")
    if prod(cube.shape) > limits.MAX_FILE_VALUES:
        raise InputError(f"{name} is {shape}; the limit is {limits.MAX_FILE_VALUES:,} values a file")


def _require_alike(first: Cube, other: Cube) -> None:
    if other.shape != first.shape:
        raise InputError(
            f"the images differ in shape: {first.name} is {shape_text(first.shape)} "
            f"and {other.name} is {shape_text(other.shape)}"
        )
    if not np.can_cast(other.dtype, first.dtype):
        raise InputError(
            f"the files differ in type: {first.name} is {first.dtype} and {other.name} is {other.dtype}"
        )
