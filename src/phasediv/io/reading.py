"""Open whatever a user names: a file, one array in a file, a folder or a pattern."""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from importlib import import_module
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from phasediv import limits
from phasediv.errors import InputError, PhasedivError
from phasediv.io.cube import Box, Cube, shape_text, stack
from phasediv.io.formats.common import envi_header

_FITS = (".fits", ".fit", ".fts")
# Module in `formats`: the format's name, and how its files end.
_FORMATS = {
    "fits": ("FITS", (*_FITS, ".fz", *(end + packed for end in _FITS for packed in (".gz", ".bz2")))),
    "tiff": ("TIFF", (".tif", ".tiff", ".btf", ".tf8")),
    "matlab": ("MATLAB", (".mat",)),
    "hdf5": ("HDF5", (".h5", ".hdf5", ".hdf", ".he5", ".nxs")),
    "envi": ("ENVI", (".hdr",)),
    "npy": ("NumPy", (".npy", ".npz")),
    "png": ("PNG", (".png",)),
}


class Source(NamedTuple):
    """A file, and the array in it that the user picked."""

    path: Path
    pick: str | None = None

    def __str__(self) -> str:
        return str(self.path) if self.pick is None else f"{self.path}:{self.pick}"


def read(path: str | os.PathLike[str]) -> NDArray[Any]:
    """Read a FITS, TIFF, MATLAB, HDF5, ENVI, NumPy or PNG file as an array of physical values.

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
    """The files that `name` stands for, in natural order (frame2 before frame10)."""
    text = os.fspath(name)
    # The whole text first, since file names may hold colons; then each colon as the start of a pick.
    splits = [(text, None)] + [
        (text[: colon.start()], text[colon.end() :]) for colon in re.finditer(":", text)
    ]
    for stem, pick in splits:
        if stem and (paths := _matching(Path(stem).expanduser())):
            return one_a_set([Source(path, pick or None) for path in paths])
    raise InputError(f"{text}: no such file" if not glob.has_magic(text) else f"{text}: no file matches")


def one_a_set(sources: list[Source]) -> list[Source]:
    """The first of each set of files that are one array: any file of an OME-TIFF set gives all of it."""
    if len(sources) == 1 or _format_by_name(sources[0].path) != "tiff":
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


def paths_of(names: Iterable[str]) -> list[Path]:
    """Every file that `names` stand for."""
    return [source.path for name in names for source in find_sources(name)]


def _matching(path: Path) -> list[Path]:
    if path.is_dir():
        files = [each for each in path.iterdir() if not each.name.startswith(".") and _format_by_name(each)]
        kinds = sorted({_FORMATS[kind][0] for each in files if (kind := _format_by_name(each))})
        if len(kinds) != 1:
            held = (
                f"{' and '.join(kinds)} files; name one kind, as in '{path / '*.tif'}'"
                if kinds
                else "no images"
            )
            raise InputError(f"the folder {path} holds {held}")
        return _naturally_sorted(files)
    if path.exists():
        return [path]
    matches = map(Path, glob.glob(str(path)))  # noqa: PTH207 (Path.glob takes no absolute pattern)
    return _naturally_sorted([each for each in matches if each.is_file()])


def _naturally_sorted(paths: Sequence[Path]) -> list[Path]:
    def key(path: Path) -> list[Any]:
        parts = re.split(r"(\d+)", str(path).casefold())
        return [int(part) if index % 2 else part for index, part in enumerate(parts)]

    return sorted(sorted(paths), key=key)


def _format_by_name(path: Path) -> str | None:
    return next((kind for kind, (_, ends) in _FORMATS.items() if path.name.lower().endswith(ends)), None)


@contextmanager
def _open_source(source: Source) -> Iterator[Cube]:
    path = source.path
    kind = _format_by_name(path) or ("envi" if envi_header(path) else None)
    if kind is None:
        known = ", ".join(f"{name} ({ends[0]})" for name, ends in _FORMATS.values())
        raise InputError(f"{path} is of no known type; phasediv reads {known}")
    if not path.is_file() or path.stat().st_size == 0:
        raise InputError(f"{path} is empty")
    reader = import_module(f"phasediv.io.formats.{kind}")
    with ExitStack() as opened:
        with explained(path, _FORMATS[kind][0]):
            cube: Cube = opened.enter_context(reader.open_file(path, source.pick))
        _require_usable(str(source), cube)

        def fetch(box: Box) -> NDArray[Any]:
            with explained(path, _FORMATS[kind][0]):
                return np.asarray(cube.fetch(box))

        yield replace(cube, name=str(source), fetch=fetch)


@contextmanager
def explained(path: Path, format_name: str) -> Iterator[None]:
    """Name the file in whatever a format's library raises: on a damaged file, that can be anything."""
    try:
        yield
    except (PhasedivError, MemoryError):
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
