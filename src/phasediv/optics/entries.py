"""Reads a diversity in each of the forms that users write."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from phasediv.errors import InputError
from phasediv.limits import MAX_CHANNELS, MAX_MODES
from phasediv.optics.diversity import Diversity, KnownPhase
from phasediv.optics.instrument import Optics
from phasediv.optics.maps import as_maps, blank_outside, rim_of
from phasediv.optics.units import LENGTHS, PHASES, Length, as_text, radians_per, split_quantity
from phasediv.optics.values import as_integer, as_number, read_only, shown

DEFOCUS = 4  # its Noll index
_PEAK_TO_VALLEY = 2 * math.sqrt(3)  # of one unit RMS of defocus
_MAX_RADIANS = 1e5
_TAKES = 'radians RMS of defocus, "1 wave pv", "0.3 rad rms", a distance such as "300 nm", or {noll: radians}'
_MEASURE = re.compile(r"(.*?)[ _]?\(?(rms|pv|p-v|p/v|ptv|p2v|peak[ -]to[ -]valley)\)?")
_OUTSIDE_BRACES = re.compile(r"[,;](?![^{]*\})")


def as_diversity(entries: Any, optics: Optics, channels: int | None = None) -> Diversity:
    """The known phase of each channel, from what a user wrote.

    Parameters
    ----------
    entries : sequence, str or Diversity
        An entry a channel: a number (Noll 4, radians RMS), {noll: radians}, a map of radians that
        spans the diameter, an amount of defocus such as "1 wave pv" or "100 nm rms", or a distance
        along the axis such as "300 nm". One string may list them with commas, or give the ends of
        an even series, as in "-3.6 um to 3.6 um".
    optics : Optics
    channels : int, optional
        The number of images, which the entries must match.
    """
    if not isinstance(optics, Optics):
        raise InputError(f"optics takes an Optics, such as Optics(sampling=2.0), not {shown(optics)}")
    listed: Sequence[Any] = entries.channels if isinstance(entries, Diversity) else _listed(entries, channels)
    if channels is not None and len(listed) != channels:
        comma = isinstance(entries, str) and len(listed) > channels and re.search(r"\d,\d", entries)
        raise InputError(
            f"diversity has {len(listed)} {'entry' if len(listed) == 1 else 'entries'} for {channels}"
            f' {"image" if channels == 1 else "images"}; give one a channel, such as "0, 1 wave pv"'
            + (", and write decimals with a point" if comma else "")
        )
    as_integer(len(listed), "the number of entries in diversity", 1, MAX_CHANNELS)
    if isinstance(entries, Diversity):
        return entries
    if isinstance(entries, str):
        _refuse_shared_unit(listed)
    return Diversity(
        tuple(as_known_phase(entry, optics, f"diversity[{k}]") for k, entry in enumerate(listed))
    )


def as_known_phase(entry: Any, optics: Optics, name: str = "diversity") -> KnownPhase:
    """One entry of a diversity."""
    if isinstance(entry, KnownPhase):
        return entry
    if isinstance(entry, Mapping):
        return _from_terms(list(entry.items()), optics, name)
    if isinstance(entry, Length):
        entry = f"{entry * 1e9:.12g} nm"
    if isinstance(entry, str) or hasattr(entry, "unit"):
        return _from_text(entry, optics, name)
    if isinstance(entry, list | tuple) or (isinstance(entry, np.ndarray) and entry.ndim):
        return _from_map(entry, optics, name)
    radians = as_number(entry, name, -_MAX_RADIANS, _MAX_RADIANS)
    return _defocus(f"{radians:.4g} rad rms" if radians else "0", radians)


def _listed(entries: Any, channels: int | None) -> Sequence[Any]:
    if isinstance(entries, str):
        text = as_text(entries).strip("[] ")
        plain = re.sub(r"\{[^}]*\}", "", text)
        if re.search(r"\d,\d", plain) and re.search(r", |;| to ", plain):
            raise InputError(
                f"diversity {shown(entries)} may hold a decimal comma; write decimals with a point"
            )
        ends = re.split(r"(?<!peak) to ", text)
        return _series(ends, channels) if len(ends) == 2 else [e.strip() for e in _OUTSIDE_BRACES.split(text)]
    if isinstance(entries, list | tuple | range) or (
        isinstance(entries, np.ndarray) and entries.ndim in (1, 3)
    ):
        return entries  # type: ignore[return-value]
    raise InputError(
        f'diversity takes a list with an entry a channel, such as [0, "1 wave pv"], not {shown(entries)}'
    )


def _series(ends: list[str], channels: int | None) -> list[str]:
    takes = 'the ends of an even series in one unit, such as "-3.6 um to 3.6 um"'
    (first, first_unit), (last, unit) = (split_quantity(end, "diversity", takes) for end in ends)
    if first_unit not in ("", unit):
        raise InputError(f"diversity takes {takes}, not {shown(' to '.join(ends))}")
    if channels is None:
        raise InputError("diversity must list its entries here, since the number of channels is not known")
    steps = as_integer(channels, "the number of channels in a series", 2, MAX_CHANNELS) - 1
    return [f"{float(first + (last - first) * k / steps):.12g} {unit}" for k in range(steps + 1)]


def _refuse_shared_unit(listed: Sequence[str]) -> None:
    """In "-1, 0, 1 wave pv" the unit is probably meant for all, but a bare number is radians RMS."""
    quantities = [split_quantity(text, "diversity", _TAKES) for text in listed if not _is_terms(text)]
    bare = [number for number, unit in quantities if number and not unit]
    if bare and any(unit for _, unit in quantities):
        raise InputError(
            f"diversity gives {float(bare[0]):g} no unit beside entries that have one; give each its own"
        )


def _is_terms(text: str) -> bool:
    return text.startswith(("{", "z"))


def _defocus(label: str, radians: float) -> KnownPhase:
    return KnownPhase(label, ((DEFOCUS, radians),) if radians else ())


def _from_text(entry: object, optics: Optics, name: str) -> KnownPhase:
    text = as_text(entry)
    if _is_terms(text):
        parts = re.split(r"[,;]| (?=z\d)", text.strip("{} "))
        pairs = [re.split(r" ?[:=] ?", part.strip(" +")) for part in parts if part.strip()]
        if any(len(pair) != 2 for pair in pairs):
            raise InputError(
                f'{name} takes modes as "{{4: 1.2, 5: -0.4}}" or "Z4=1.2 Z5=-0.4", not {shown(entry)}'
            )
        return _from_terms(pairs, optics, name)
    number, unit = split_quantity(entry, name, _TAKES)
    if not number and (not unit or unit in LENGTHS or unit in PHASES):
        return KnownPhase(text)
    if not unit:
        return as_known_phase(float(number), optics, name)
    if unit in LENGTHS:
        return _axial(text, float(number * LENGTHS[unit]), optics, name)
    measure = _MEASURE.fullmatch(unit)
    if measure is None and unit in PHASES:
        raise InputError(f'{name} must say how it is measured: "{text} pv" (peak to valley) or "{text} rms"')
    if measure is None or not measure[1]:
        raise InputError(f"{name} takes {_TAKES}, not {shown(entry)}")
    radians = float(number) * radians_per(measure[1], optics.wavelength, name)
    radians /= 1 if measure[2] == "rms" else _PEAK_TO_VALLEY
    return _defocus(text, as_number(radians, f"{name} in radians", -_MAX_RADIANS, _MAX_RADIANS))


def _axial(label: str, distance: float, optics: Optics, name: str) -> KnownPhase:
    if optics.na is None or optics.wavelength is None:
        raise InputError(
            f"{name} is a distance along the axis, which needs a camera, a microscope, or a telescope with"
            f' its f_number; for a wavefront error write "{label} rms" or "{label} pv"'
        )
    axial = 2 * math.pi * distance * optics.index / optics.wavelength
    return KnownPhase(label, axial=axial, sine=optics.na / optics.index)


def _from_terms(pairs: Sequence[Sequence[Any]], optics: Optics, name: str) -> KnownPhase:
    terms: dict[int, float] = {}
    for key, amount in pairs:
        digits = re.fullmatch(r"""["']?[zZ]?(\d{1,9})["']?""", key) if isinstance(key, str) else None
        noll = as_integer(int(digits[1]) if digits else key, f"a Noll index in {name}", 1, MAX_MODES)
        if noll in terms:
            raise InputError(f"{name} gives Noll {noll} twice")
        place = f"Noll {noll} in {name}"
        if isinstance(amount, str) or hasattr(amount, "unit"):
            number, unit = split_quantity(amount, place, 'radians RMS, or an amount such as "50 nm rms"')
            amount = float(number) * radians_per(unit.removesuffix("rms") or "rad", optics.wavelength, place)
        terms[noll] = as_number(amount, place, -_MAX_RADIANS, _MAX_RADIANS)
    kept = tuple((noll, radians) for noll, radians in sorted(terms.items()) if noll > 1 and radians)
    return KnownPhase(" ".join(f"Z{noll}={radians:.4g}" for noll, radians in kept) or "0", kept)


def _from_map(entry: Any, optics: Optics, name: str) -> KnownPhase:
    phase = blank_outside(as_maps(entry, f"{name}, as a phase map,", 2))
    y_edges, x_edges = (np.linspace(-1, 1, side + 1) for side in phase.shape)
    light = optics.aperture.average(y_edges, x_edges)
    # Whatever a map holds behind the obscuration or the spiders must not leak into the soft edges.
    clear = light > 0.5 * light.max()
    phase = np.where((light == 0) | (~clear & (phase == 0)), np.nan, phase)
    if np.isnan(phase[clear & ~rim_of(phase.shape)]).any() or np.isnan(phase).all():
        raise InputError(f"{name} holds NaN inside the lit pupil; a phase map takes finite radians there")
    if any((abs(np.diff(phase, axis=axis)) > 1.5 * np.pi).any() for axis in (0, 1)):
        raise InputError(
            f"{name} jumps by most of a wave between pixels; unwrap the map, in radians, or make it finer"
        )
    return KnownPhase("phase map", phase_map=read_only(phase))
