"""Write an image as FITS or TIFF, with the coordinates of the pixels that it came from."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from phasediv.io.cube import Axis, Grid, Metadata

SUFFIXES = {"fits": ".fits", "tiff": ".tif"}

# Cards that describe how the input was stored, or that point at extensions which are not copied.
_STALE_CARD = re.compile(
    r"BLANK|BSCALE|BZERO|CHECKSUM|DATASUM|DATAM(IN|AX)|EXTNAME|EXTVER|INHERIT|NEXTEND|WCSAXES[A-Z]?"
    r"|(CPDIS|CPERR|CQDIS|DP|DQ|D2IM|D2IMDIS|D2IMERR)\d(\..*)?"
)
_AXIS_CARD = re.compile(r"(CTYPE|CUNIT|CRVAL|CRPIX|CDELT|CROTA|CNAME|CRDER|CSYER|LTV)(\d+)([A-Z]?)")
_MATRIX_CARD = re.compile(r"(PC|CD|LTM|PV|PS)(\d+)_(\d+)([A-Z]?)")


class Placement(NamedTuple):
    """Where an image lies in the file it came from: that file's metadata, and one `Axis` an axis."""

    metadata: Metadata
    axes: tuple[Axis, ...]


def matching_format(metadata: Metadata) -> str:
    """The output format for an input: FITS for FITS, and TIFF for all else."""
    return "fits" if metadata.format == "FITS" else "tiff"


def format_of(path: Path) -> str | None:
    """The image format that a file name asks for."""
    return {".fits": "fits", ".fit": "fits", ".fts": "fits", ".tif": "tiff", ".tiff": "tiff"}.get(
        path.suffix.lower()
    )


def write_image(
    stream: BinaryIO,
    image: NDArray[Any],
    image_format: str,
    *,
    placement: Placement | None = None,
    unit: str | None = None,
    notes: Sequence[str] = (),
) -> None:
    """Write `image` as "fits" or "tiff". `notes` become HISTORY cards, or ImageJ's Info."""
    if image_format == "fits":
        _write_fits(stream, image, placement, unit, notes)
    else:
        _write_tiff(stream, image, placement, [*notes, *([f"unit of the values: {unit}"] if unit else [])])


def _write_fits(
    stream: BinaryIO, image: NDArray[Any], placement: Placement | None, unit: str | None, notes: Sequence[str]
) -> None:
    from astropy.io import fits

    from phasediv.io.formats.common import quietly

    image = image.astype(image.dtype.newbyteorder(">"))  # Astropy's own swap would hold up other threads.
    with quietly():
        header = fits.Header()
        if placement is not None:
            if placement.metadata.header is not None:
                header = _inherited(placement.metadata.header, placement.axes)
            _move_reference_pixels(header, placement.axes)
        if unit:
            header["BUNIT"] = unit
        for note in notes:
            # FITS allows printable ASCII only. Escapes keep any name readable and on its own card.
            header.add_history(note.encode("unicode_escape").decode("ascii"))
        hdu = fits.PrimaryHDU(image, header)
        hdu.verify("silentfix+ignore")
        hdu.header.tostring()  # Cards have their say when first formatted. The pixels need no lock.
    hdu.writeto(stream, output_verify="ignore")


def _inherited(original: Any, axes: Sequence[Axis]) -> Any:
    """The input's header, with the cards of the axes that remain renumbered and those of the rest gone."""
    from astropy.io import fits

    # FITS numbers its axes from 1, fastest first.
    numbers = {
        original["NAXIS"] - axis.number: len(axes) - position
        for position, axis in enumerate(axes)
        if axis.number is not None
    }
    header = fits.Header()
    for card in original.copy(strip=True).cards:
        keyword = _renumbered(card.keyword, numbers)
        if keyword is None or _STALE_CARD.fullmatch(card.keyword):
            continue
        try:
            card.verify("silentfix+exception")
            kept = card if keyword == card.keyword else fits.Card(keyword, card.value, card.comment)
            header.append(kept, end=True)
        except (fits.VerifyError, ValueError):
            continue  # A card that breaks the standard would make the whole output unreadable.
    return header


def _renumbered(keyword: str, numbers: dict[int, int]) -> str | None:
    if found := _AXIS_CARD.fullmatch(keyword):
        number = numbers.get(int(found[2]))
        return f"{found[1]}{number}{found[3]}" if number else None
    if found := _MATRIX_CARD.fullmatch(keyword):
        first = numbers.get(int(found[2]))
        second = int(found[3]) if found[1] in ("PV", "PS") else numbers.get(int(found[3]))
        return f"{found[1]}{first}_{second}{found[4]}" if first and second is not None else None
    return keyword


def _move_reference_pixels(header: Any, axes: Sequence[Axis]) -> None:
    systems = {found[3] for key in header if (found := _AXIS_CARD.fullmatch(key)) and found[1] != "LTV"}
    for number, axis in enumerate(reversed(axes), start=1):
        if axis.start:
            # LTV gives viewers such as DS9 the pixel numbers of the full frame.
            for keyword in (f"LTV{number}", *(f"CRPIX{number}{system}" for system in sorted(systems))):
                if isinstance(value := header.get(keyword, 0.0), int | float):
                    header[keyword] = value - axis.start
            header.setdefault(f"LTM{number}_{number}", 1.0)


def _write_tiff(
    stream: BinaryIO, image: NDArray[Any], placement: Placement | None, notes: Sequence[str]
) -> None:
    import tifffile

    grid = placement.metadata.grid if placement else Grid()
    top, left = (axis.start for axis in placement.axes[-2:]) if placement else (0, 0)
    unit = grid.unit.replace("µ", "u").replace("μ", "u").encode("unicode_escape").decode("ascii")
    metadata = {
        "axes": "TZYX"[-image.ndim :],
        "unit": unit,
        "xorigin": grid.origin[1] - left,
        "yorigin": grid.origin[0] - top,
        "Info": "\n".join(note.encode(errors="replace").decode() for note in notes),
    }
    tifffile.imwrite(
        stream,
        image.astype(np.float32, copy=False),  # ImageJ has no double precision.
        imagej=True,
        photometric="minisblack",
        resolution=(1 / grid.step[1], 1 / grid.step[0]),
        metadata=metadata,
    )
