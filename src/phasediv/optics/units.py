"""Quantities as people type them, such as "525nm", "0.525 µm" or "55 mas"."""

import math
import re
import unicodedata
from fractions import Fraction
from typing import Any

from phasediv.errors import InputError
from phasediv.optics.values import shown


class Length(float):
    """Metres. Unlike a bare number, it is accepted wherever a length is asked for."""

    __slots__ = ()


class Angle(float):
    """Radians. Unlike a bare number, it is accepted wherever an angle is asked for."""

    __slots__ = ()


def _spellings(table: dict[str, Fraction]) -> dict[str, Fraction]:
    """One entry a spelling, with the plural of each spelt-out name."""
    single = {name: size for names, size in table.items() for name in names.split()}
    return single | {f"{name}s": size for name, size in single.items() if len(name) > 2}


# Exact fractions make "525 nm", "0.525 um" and "5250 Å" the very same float.
_DEGREE = Fraction(math.pi) / 180
LENGTHS = _spellings(
    {
        "m metre meter": Fraction(1),
        "cm centimetre centimeter": Fraction(1, 10**2),
        "mm millimetre millimeter": Fraction(1, 10**3),
        "um μm μ micron micrometre micrometer": Fraction(1, 10**6),
        "nm nanometre nanometer": Fraction(1, 10**9),
        "å a aa angstrom ångström ångstrom": Fraction(1, 10**10),
        "in inch inches": Fraction(254, 10**4),
    }
)
ANGLES = _spellings(
    {
        "rad radian": Fraction(1),
        "mrad milliradian": Fraction(1, 10**3),
        "urad μrad microradian": Fraction(1, 10**6),
        "nrad nanoradian": Fraction(1, 10**9),
        "deg degree ° º": _DEGREE,
        "arcmin arcminute ' ′ ’": _DEGREE / 60,
        "arcsec arcsecond asec as \" '' ″ ”": _DEGREE / 3600,
        "mas milliarcsec milliarcsecond": _DEGREE / 3_600_000,
    }
)
PHASES = _spellings({"rad radian": Fraction(1), "wave λ lambda": Fraction(2 * math.pi)})

_QUANTITY = re.compile(r"([+-]?(?:\d{1,30}(?:\.\d{0,30})?|\.\d{1,30})(?:e[+-]?\d{1,2})?) ?([^\d.,]*)")
_PER_PIXEL = re.compile(r" ?(/ ?|per )(px|pix|pixel)$")
_DASHES = str.maketrans(dict.fromkeys("−–‐‑", "-"))


def as_text(value: Any) -> str:
    """Lower-case text with plain spaces and minus signs, from a string or an Astropy quantity."""
    text = f"{value.value} {value.unit}" if hasattr(value, "unit") else str(value)
    # Megametres must not pass for millimetres once the case is gone.
    text = re.sub(r"Mm\b", "megametre", unicodedata.normalize("NFC", text))
    return " ".join(text.translate(_DASHES).casefold().split())


def split_quantity(value: object, name: str, takes: str) -> tuple[Fraction, str]:
    """The number in a quantity and the text after it, which is empty where there is no unit."""
    text = as_text(value)
    match = _QUANTITY.fullmatch(text)
    if match is None:
        hint = "; write decimals with a point, not a comma" if re.search(r"\d,\d", text) else ""
        raise InputError(f"{name} takes {takes}, not {shown(value)}{hint}")
    return Fraction(match[1]), match[2]


def _parse(value: object, name: str, takes: str, *kinds: type[Length | Angle]) -> Any:
    if isinstance(value, kinds) and math.isfinite(value):
        return value
    number, unit = split_quantity(value, name, takes)
    unit = _PER_PIXEL.sub("", unit)
    for kind in kinds:
        sizes = LENGTHS if kind is Length else ANGLES
        if unit in sizes:
            return kind(number * sizes[unit])
    fault = "has a unit that does not fit" if unit else "has no unit"
    raise InputError(f"{name} takes {takes}; {shown(value)} {fault}")


def _require_positive(size: float, value: object, name: str) -> None:
    if size <= 0:
        raise InputError(f"{name} must be greater than zero, not {shown(value)}")


def parse_length(value: object, name: str, example: str = "525 nm") -> Length:
    """A positive length in metres, from text such as "525 nm". Errors name the parameter `name`."""
    length: Length = _parse(value, name, f'a length with its unit, such as "{example}"', Length)
    _require_positive(length, value, name)
    return length


def parse_angle(value: object, name: str, example: str = "30 deg") -> Angle:
    """An angle of either sign in radians, from text such as "30 deg". Zero needs no unit."""
    if not isinstance(value, Angle) and as_text(value) in ("0", "0.0"):
        return Angle(0.0)
    angle: Angle = _parse(value, name, f'an angle with its unit, such as "{example}"', Angle)
    return angle


def parse_extent(value: object, name: str) -> Length | Angle:
    """A positive size that is either an angle on the sky or a length."""
    takes = 'an angle or a length with its unit, such as "0.055 arcsec" or "6.5 um"'
    extent: Length | Angle = _parse(value, name, takes, Angle, Length)
    _require_positive(extent, value, name)
    return extent


def radians_per(unit: str, wavelength: float | None, name: str = "unit") -> float:
    """The phase in one `unit` of wavefront: "rad", "waves", or a length of optical path such as "nm"."""
    text = as_text(unit)
    if text in PHASES:
        return float(PHASES[text])
    if text not in LENGTHS:
        raise InputError(f'{name} takes "rad", "waves" or a length such as "nm", not {shown(unit)}')
    if wavelength is None:
        raise InputError(f"{name} in {text} needs the wavelength; give the optics one, or use rad or waves")
    return 2 * math.pi * float(LENGTHS[text]) / wavelength
