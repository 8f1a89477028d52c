"""TIFF, with ImageJ and OME metadata, through tifffile."""

import logging
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile
from numpy.typing import NDArray

from phasediv.errors import InputError
from phasediv.io.cube import AXIS_NAMES, Box, Cube, Fetch, Grid, Metadata, Statement, make_cube
from phasediv.io.formats import ome
from phasediv.io.formats.common import Entry, choose, mapped, physical, quietly, require_size

_RESOLUTION_UNITS = {2: "inch", 3: "cm", 4: "mm", 5: "um"}
# By Orientation: whether rows and columns change places, and which are then reversed.
_TURNS = {2: "X", 3: "XY", 4: "Y", 5: "T", 6: "TX", 7: "TXY", 8: "TY"}


@contextmanager
def open_file(path: Path, pick: str | None) -> Iterator[Cube]:
    """Open the series that `pick` names by number."""
    with path.open("rb") as stream:
        with quietly(), _complaints() as complaints:
            tiff = tifffile.TiffFile(stream)
            _require_whole(path, tiff)
            _require_set(path, tiff)
            entries = {str(number): Entry(series.shape, "f") for number, series in enumerate(tiff.series)}
            number = int(choose(path, entries, pick))
            cube = _cube(path, tiff, number)
        with tiff:
            if complaints:  # tifffile would carry on with fewer planes, or with zeros for the lost ones.
                raise InputError(f"{path} is a damaged TIFF: {complaints[0]}")
            yield cube


@contextmanager
def _complaints() -> Iterator[list[str]]:
    """Keep tifffile's log off the terminal, and collect what it says about lost image data."""
    found: list[str] = []
    thread = threading.get_ident()

    def collect(record: logging.LogRecord) -> bool:
        if record.thread != thread:
            return True
        message = record.getMessage()
        if any(
            sign in message for sign in ("missing", "failed to read", "corrupted file", "invalid page offset")
        ):
            found.append(message.partition("> ")[2] or message)
        return False

    tifffile.logger().addFilter(collect)
    try:
        yield found
    finally:
        tifffile.logger().removeFilter(collect)


def _require_whole(path: Path, tiff: Any) -> None:
    if len(tiff.pages):
        first, last = tiff.pages.first, tiff.pages[-1]
        planes = (tiff.imagej_metadata or {}).get("images", 1)
        if first.is_final and planes > len(tiff.pages):  # ImageJ counts its planes in the first header.
            require_size(path, first.dataoffsets[0] + planes * first.nbytes)
        require_size(path, max(map(sum, zip(last.dataoffsets, last.databytecounts, strict=True)), default=0))
    tiff.filehandle.seek(tiff.pages.next_page_offset or tiff.tiff.offsetsize)
    link = tiff.filehandle.read(tiff.tiff.offsetsize).ljust(tiff.tiff.offsetsize, b"\0")
    require_size(path, struct.unpack(tiff.tiff.offsetformat, link)[0])


def _require_set(path: Path, tiff: Any) -> None:
    """tifffile gives zeros for the planes of an OME set that it cannot find, and says so only in its log."""
    for root in _ome_xml(tiff):
        for link in root.iterfind(".//{*}TiffData/{*}UUID[@FileName]"):
            if link.text != root.get("UUID") and not (path.parent / link.attrib["FileName"]).exists():
                raise InputError(f"{path} is one of a set of files, and {link.attrib['FileName']} is missing")
    for series in tiff.series:
        if series.kind == "ome" and (lost := sum(page is None for page in series)):
            raise InputError(f"{path} is a damaged TIFF: {lost} of the planes that it lists are missing")


def _ome_xml(tiff: Any) -> list[ElementTree.Element]:
    with suppress(ElementTree.ParseError):  # tifffile then reads it as a plain TIFF.
        return [ElementTree.fromstring(tiff.ome_metadata)] if tiff.is_ome else []
    return []


def _cube(path: Path, tiff: Any, number: int) -> Cube:
    series = tiff.series[number]
    names = [AXIS_NAMES.get(letter, "") for letter in series.axes]
    if series.kind == "shaped" and "axes" not in tiff.shaped_metadata[number]:
        # A bare NumPy shape. The writer chose the samples' layout from its lengths, so that declares nothing.
        names = [""] * len(names)
    handles = {page.parent.filehandle for page in series if page is not None} if series.is_multifile else ()
    files = frozenset(Path(handle.path).resolve() for handle in handles)
    grid, page = _grid(tiff, series, number), series.keyframe
    mosaic = "CFA" if page.photometric == tifffile.PHOTOMETRIC.CFA else None
    metadata = Metadata(
        "TIFF", grid=grid, files=files, stated=lambda: _statements(tiff, number, grid), mosaic=mosaic
    )
    if series.dataoffset is not None and not series.is_multifile:
        fetch = mapped(path, series.dataoffset, series.shape, series.dtype.newbyteorder(tiff.byteorder))
        chunks = None
    else:
        outer = next(n for n in range(series.ndim + 1) if prod(series.shape[n:]) <= series.keyframe.size)
        outer = outer if prod(series.shape[outer:]) == series.keyframe.size else 0
        fetch = _pages(series, outer)
        chunks = [1] * outer + list(series.shape[outer:])
    dtype, fetch = _intensities(path, tiff, page, fetch)
    cube = make_cube(str(path), series.shape, dtype, fetch, metadata, names=names, chunks=chunks)
    return _upright(cube, series.axes, _TURNS.get(page.tags.valueof("Orientation"), ""))


def _intensities(path: Path, tiff: Any, page: Any, fetch: Fetch) -> tuple[np.dtype[Any], Fetch]:
    """Undo ImageJ's linear calibration, or values that fall as the light rises."""
    dtype = page.dtype
    if (imagej := tiff.imagej_metadata) is not None:  # There MinIsWhite only stands for an inverted display.
        line = (imagej.get("c1", 1), imagej.get("c0", 0)) if imagej.get("cf") == 0 else (1, 0)
        if line == (1, -32768) and dtype == np.uint16:  # How it saves signed values.
            return np.dtype(np.int16), lambda box: np.asarray(fetch(box) ^ np.uint16(0x8000)).view(np.int16)
        return physical(dtype, fetch, *line)
    if page.photometric != tifffile.PHOTOMETRIC.MINISWHITE or "PhotometricInterpretation" not in page.tags:
        return dtype, fetch
    if dtype.kind == "f":
        raise InputError(f"{path} is MinIsWhite, which floating point gives no black; save it as MinIsBlack")
    black = np.array(2**page.bitspersample - 1 if dtype.kind == "u" else -1).astype(dtype)
    return dtype, lambda box: np.asarray(fetch(box) ^ black)


def _upright(cube: Cube, letters: str, turn: str) -> Cube:
    """With the first row at the top and the first column on the left."""
    if "T" in turn:
        row, column, order = letters.index("Y"), letters.index("X"), list(range(cube.ndim))
        order[row], order[column] = column, row
        turned, grid = cube.transposed(order), cube.metadata.grid
        axes = tuple(new._replace(name=old.name) for new, old in zip(turned.axes, cube.axes, strict=True))
        cube = replace(
            turned, axes=axes, metadata=replace(cube.metadata, grid=grid._replace(step=grid.step[::-1]))
        )
    for letter in turn.removeprefix("T"):
        cube = cube.flipped(letters.index(letter))
    return cube


def _statements(tiff: Any, number: int, grid: Grid) -> Iterator[Statement]:
    """A plain TIFF's resolution is for a printer, and so is one that ImageJ holds in inches."""
    imagej = tiff.imagej_metadata or {}
    if tiff.series[number].kind == "ome":
        yield from ome.statements(_ome_xml(tiff)[0], number)
    elif imagej.get("unit", "inch") != "inch":
        units = [
            str(imagej.get(f"{axis}unit", imagej["unit"])).replace("\\u00B5", "u") for axis in ("y", "", "z")
        ]
        for size, unit in zip(grid.step, units, strict=False):
            yield Statement("pixel", f"{size} {unit}", "ImageJ resolution")
        yield Statement("focus_step", f"{imagej.get('spacing')} {units[2]}", "ImageJ spacing")


def _pages(series: Any, outer: int) -> Fetch:
    """A reader that decodes only the pages asked for; the first `outer` axes run across pages."""

    def fetch(box: Box) -> NDArray[Any]:
        numbers = np.arange(prod(series.shape[:outer])).reshape(series.shape[:outer])[box[:outer]]
        whole = numbers.size == prod(series.shape[:outer])
        with quietly() if series.is_multifile else nullcontext():  # It remarks on each file that it reopens.
            pages = series.asarray() if whole else series.asarray(key=numbers.ravel().tolist())
        return np.asarray(pages.reshape(*numbers.shape, *series.shape[outer:])[(..., *box[outer:])])

    return fetch


def _grid(tiff: Any, series: Any, number: int) -> Grid:
    if series.kind == "ome":
        images = tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]
        pixels = (images[number] if isinstance(images, list) else images)["Pixels"]
        if "PhysicalSizeX" in pixels:
            width = float(pixels["PhysicalSizeX"])
            height = float(pixels.get("PhysicalSizeY", width))
            return Grid((height, width), unit=pixels.get("PhysicalSizeXUnit", "µm"))
    page, imagej = series.keyframe, tiff.imagej_metadata or {}
    unit = imagej.get("unit") or _RESOLUTION_UNITS.get(int(page.resolutionunit))
    origin = (float(imagej.get("yorigin", 0)), float(imagej.get("xorigin", 0)))
    across, down = page.resolution
    if not unit or "XResolution" not in page.tags or not (across > 0 and down > 0):
        return Grid(origin=origin)
    return Grid((1 / down, 1 / across), origin, str(unit))
