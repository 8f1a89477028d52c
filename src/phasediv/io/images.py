"""Write an image as FITS or TIFF, with the coordinates of the pixels that it came from."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from phasediv.io.cube import Axis, Grid, Metadata
from phasediv.io.formats.fits_optics import CELESTIAL
from phasediv.io.keywords import Keyword
from phasediv.io.text import printable

# Cards that describe how the input was stored, or that point at extensions which are not copied.
_STALE_CARD = re.compile(
    r"BLANK|BSCALE|BZERO|CHECKSUM|DATASUM|DATAM(IN|AX)|EXTNAME|EXTVER|INHERIT|NEXTEND|WCSAXES[A-Z]?"
    r"|(CPDIS|CPERR|CQDIS|DP|DQ|D2IM|D2IMDIS|D2IMERR)\d(\..*)?"
)
_AXIS_CARD = re.compile(r"(CTYPE|CUNIT|CRVAL|CRPIX|CDELT|CROTA|CNAME|CRDER|CSYER|LTV)(\d+)([A-Z]?)")
_SECTION = re.compile(r"\s*\[[\d\s]+:[\d\s]+(,[\d\s]+:[\d\s]+)*\]\s*")  # as DATASEC holds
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
    grid: Grid | None = None,
    unit: str | None = None,
    keywords: Sequence[Keyword] = (),
    notes: Sequence[str] = (),
) -> None:
    """Write `image` as "fits" or "tiff".

    `grid` is its scale where the input has none of its own to carry over. `keywords` and `notes` become
    cards, or ImageJ's Info.
    """
    if unit:
        keywords = [Keyword("BUNIT", unit, ""), *keywords]
    write = _write_fits if image_format == "fits" else _write_tiff
    write(stream, image, placement, grid, keywords, notes)


def _write_fits(
    stream: BinaryIO,
    image: NDArray[Any],
    placement: Placement | None,
    grid: Grid | None,
    keywords: Sequence[Keyword],
    notes: Sequence[str],
) -> None:
    from astropy.io import fits

    from phasediv.io.formats.common import quietly

    image = image.astype(image.dtype.newbyteorder(">"))  # Astropy's own swap would hold up other threads.
    with quietly():
        header = fits.Header()
        if placement is not None and placement.metadata.header is not None:
            header = _inherited(placement.metadata.header, placement.axes)
        systems = set(map(_system_of, header)) - {None}
        if " " not in systems and (grid or systems):  # Astropy reads no others without the main one.
            header.update(_scale_cards(grid or Grid()))
        if placement is not None:
            _move_reference_pixels(header, placement.axes)
        # The input's WAVEUNIT also holds for its other wavelengths.
        theirs = ("WAVELNTH", "WAVEUNIT") if "WAVELNTH" in header or "WAVEUNIT" in header else ()
        header.update([each for each in keywords if each.name not in theirs])
        for note in notes:
            # FITS allows printable ASCII only. Escapes keep any name readable and on its own card.
            header.add_history(note.encode("unicode_escape").decode("ascii"))
        hdu = fits.PrimaryHDU(image, header)
        hdu.verify("silentfix+ignore")
        hdu.header.tostring()  # Cards have their say when first formatted. The pixels need no lock.
    hdu.writeto(stream, output_verify="ignore")


def _scale_cards(grid: Grid) -> dict[str, Any]:
    """Plain offsets. FITS has no unit for λ/D or a pupil's radius, so only CNAME tells those."""
    cards: dict[str, Any] = {}
    for number, step, origin in zip((1, 2), grid.step[::-1], grid.origin[::-1], strict=True):
        cards |= {f"CTYPE{number}": "XY"[number - 1], f"CRPIX{number}": origin + 1.0, f"CRVAL{number}": 0.0}
        cards |= {f"CDELT{number}": step, f"CNAME{number}": f"{'xy'[number - 1]} in {grid.unit}"}
        if grid.unit in ("m", "um", "arcsec"):
            cards[f"CUNIT{number}"] = grid.unit
    return cards


def _inherited(original: Any, axes: Sequence[Axis]) -> Any:
    """The input's header, with the cards of the axes that remain renumbered and those of the rest gone."""
    from astropy.io import fits

    # FITS numbers its axes from 1, fastest first.
    numbers = {
        original["NAXIS"] - axis.number: len(axes) - position
        for position, axis in enumerate(axes)
        if axis.number is not None
    }
    whole = [(axis.number, axis.length) for axis in reversed(axes)] == [
        (original["NAXIS"] - number, original[f"NAXIS{number}"]) for number in range(1, len(axes) + 1)
    ]
    header = fits.Header()
    for card in original.copy(strip=True).cards:
        keyword = _renumbered(card.keyword, numbers)
        if keyword is None or _STALE_CARD.fullmatch(card.keyword):
            continue
        try:
            card.verify("silentfix+exception")
            if not whole and "SEC" in keyword and _SECTION.fullmatch(str(card.value)):
                continue
            kept = card if keyword == card.keyword else fits.Card(keyword, card.value, card.comment)
            header.append(kept, end=True)
        except fits.VerifyError, ValueError:
            continue  # A card that breaks the standard would make the whole output unreadable.
    broken = _broken_systems(header)
    for keyword in {keyword for keyword in header if _system_of(keyword) in broken}:
        header.remove(keyword, remove_all=True)
    return header


def _system_of(keyword: str) -> str | None:
    """The letter of the coordinate system that a card belongs to, with a space for the main one."""
    found = _AXIS_CARD.fullmatch(keyword) or _MATRIX_CARD.fullmatch(keyword)
    return None if found is None or found[1].startswith("LT") else found.groups()[-1] or " "


def _broken_systems(header: Any) -> set[str | None]:
    """Those that look up a table, which is not copied, or that have lost one of a pair of sky axes."""
    types = [(_system_of(keyword), str(header[keyword])) for keyword in header if keyword.startswith("CTYPE")]
    sky = [system for system, kind in types if CELESTIAL.fullmatch(kind)]
    return {system for system, kind in types if system and (kind.endswith("-TAB") or sky.count(system) == 1)}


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
    stream: BinaryIO,
    image: NDArray[Any],
    placement: Placement | None,
    grid: Grid | None,
    keywords: Sequence[Keyword],
    notes: Sequence[str],
) -> None:
    import tifffile

    own = placement.metadata.grid if placement else Grid()
    # Inches are a printer's, and say nothing of the optics.
    grid = own if grid is None or own.unit not in ("pixel", "inch") else grid
    lines = [*(f"{name} = {value}" for name, value, _ in keywords), *notes]
    top, left = (axis.start for axis in placement.axes[-2:]) if placement else (0, 0)
    unit = grid.unit.replace("µ", "u").replace("μ", "u").encode("unicode_escape").decode("ascii")
    metadata = {
        "axes": "TZYX"[-image.ndim :],
        "unit": unit,
        "xorigin": grid.origin[1] - left,
        "yorigin": grid.origin[0] - top,
        "Info": "\n".join(printable(line) for line in lines),
    }
    tifffile.imwrite(
        stream,
        image.astype(np.float32, copy=False),  # ImageJ has no double precision.
        imagej=True,
        photometric="minisblack",
        resolution=(1 / grid.step[1], 1 / grid.step[0]),
        metadata=metadata,
    )
