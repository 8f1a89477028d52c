"""What a FITS header says about the optics."""

import math
import re
from collections.abc import Iterator
from typing import Any

from phasediv.io.cube import Statement

CELESTIAL = re.compile(r"(RA--|DEC-|.LON|.LAT|..LN|..LT)(-.*)?")  # as a CTYPE
_PLATE_SCALES = ("PIXSCALE", "SECPIX", "SECPIX1", "PIXSCAL1")
_WAVELENGTHS = ("WAVELNTH", "WAVELEN", "WAVELENG", "LAMBDA")
_LENGTH_UNIT = re.compile(
    r"\b(nm|nanomet\w+|um|microns?|micromet\w+|angstroms?)\b|[\[(](a|m)[\])]", re.IGNORECASE
)
_ANGLE_UNIT = re.compile(r"\b(mas|deg)\b", re.IGNORECASE)


def statements(header: Any) -> Iterator[Statement]:
    yield from list(_from_coordinates(header)) or _from_keywords(header)
    for keyword in _WAVELENGTHS:
        if value := _number(header, keyword):
            yield Statement("wavelength", f"{value} {_wavelength_unit(header, keyword)}", f"FITS {keyword}")
    yield Statement("diameter", f"{_number(header, 'APTDIA')} mm", "FITS APTDIA")


def _from_coordinates(header: Any) -> Iterator[Statement]:
    """The length of a step along each of the first two pixel axes, however they are turned."""
    units = {str(header.get(f"CUNIT{axis}", "")).strip() for axis in (1, 2)}
    on_the_sky = all(CELESTIAL.fullmatch(str(header.get(f"CTYPE{axis}", ""))) for axis in (1, 2))
    if len(units) > 1 or not (unit := units.pop() or "deg" * on_the_sky):
        return
    matrix = any(f"CD{world}_{axis}" in header for world in (1, 2) for axis in (1, 2))

    def element(world: int, axis: int) -> float:
        if matrix:
            return _number(header, f"CD{world}_{axis}")
        return _number(header, f"CDELT{world}", 1) * _number(header, f"PC{world}_{axis}", world == axis)

    for axis in (1, 2):
        size = math.hypot(element(1, axis), element(2, axis))
        if size != 1 or (f"CDELT{axis}" in header and unit != "deg"):  # 1 is the standard's default.
            yield Statement("pixel", f"{size} {unit}", "FITS CD" if matrix else f"FITS CDELT{axis}")


def _from_keywords(header: Any) -> Iterator[Statement]:
    """The plate scale as observatories write it, or as amateurs' programs give its parts."""
    for keyword in _PLATE_SCALES:
        if scale := _number(header, keyword):
            unit = _ANGLE_UNIT.search(header.comments[keyword])
            yield Statement("pixel", f"{scale} {unit[0] if unit else 'arcsec'}", f"FITS {keyword}")
            return
    if focal_length := _number(header, "FOCALLEN"):  # Millimetres, and binned pixels in micrometres.
        yield Statement("pixel", f"{_number(header, 'XPIXSZ') / focal_length} mrad", "FITS XPIXSZ / FOCALLEN")


def _wavelength_unit(header: Any, keyword: str) -> str:
    """From WAVEUNIT, a name or a power of ten of the metre, or else from the card's comment."""
    unit = header.get("WAVEUNIT", "")
    if isinstance(unit, int):
        return {-10: "angstrom", -9: "nm", -6: "um", 0: "m"}.get(unit, "")
    found = _LENGTH_UNIT.search(header.comments[keyword])
    return str(unit or (found[1] or found[2] if found else ""))


def _number(header: Any, keyword: str, default: float = 0) -> float:
    value = header.get(keyword, default)
    return float(value) if isinstance(value, int | float) else 0.0
