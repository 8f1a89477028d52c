"""TIFF, with ImageJ and OME metadata, through tifffile."""

import logging
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray

from phasediv.errors import InputError
from phasediv.io.cube import COLUMN, ROW, Box, Cube, Fetch, Grid, Metadata, make_cube
from phasediv.io.formats.common import Entry, choose, mapped, quietly, require_size

_AXIS_NAMES = {"Y": ROW, "X": COLUMN, "Z": "z", "T": "time", "C": "channel", "S": "colour", "E": "band"}
_RESOLUTION_UNITS = {2: "inch", 3: "cm", 4: "mm", 5: "um"}


@contextmanager
def open_file(path: Path, pick: str | None) -> Iterator[Cube]:
    """Open the series that `pick` names by number."""
    with path.open("rb") as stream:
        with quietly(), _complaints() as complaints:
            tiff = tifffile.TiffFile(stream)
            _require_whole(path, tiff)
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


def _cube(path: Path, tiff: Any, number: int) -> Cube:
    series = tiff.series[number]
    names = [_AXIS_NAMES.get(letter, "") for letter in series.axes]
    if series.kind == "shaped" and "axes" not in tiff.shaped_metadata[number]:
        # A bare NumPy shape. The writer chose the samples' layout from its lengths, so that declares nothing.
        names = [""] * len(names)
    handles = {page.parent.filehandle for page in series if page is not None} if series.is_multifile else ()
    files = frozenset(Path(handle.path).resolve() for handle in handles)
    metadata = Metadata("TIFF", grid=_grid(tiff, series, number), files=files)
    if series.dataoffset is not None and not series.is_multifile:
        fetch = mapped(path, series.dataoffset, series.shape, series.dtype.newbyteorder(tiff.byteorder))
        chunks = None
    else:
        outer = next(n for n in range(series.ndim + 1) if prod(series.shape[n:]) <= series.keyframe.size)
        outer = outer if prod(series.shape[outer:]) == series.keyframe.size else 0
        fetch = _pages(series, outer)
        chunks = [1] * outer + list(series.shape[outer:])
    return make_cube(str(path), series.shape, series.dtype, fetch, metadata, names=names, chunks=chunks)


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
