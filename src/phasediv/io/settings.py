"""Optics, diversity and modes from settings as people type them, on the command line or in a file."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phasediv import limits
from phasediv.errors import InputError
from phasediv.io.cube import shape_text
from phasediv.io.instrument import FileName, anchored, locate
from phasediv.io.layout import as_frames
from phasediv.io.reading import open_cube
from phasediv.optics import Basis, Diversity, KarhunenLoeve, Optics, Segments, as_basis, as_diversity
from phasediv.optics.maps import MAX_MAP_SIDE
from phasediv.optics.units import as_text, split_quantity

_OUTSIDE_BRACES = re.compile(r"[,;](?![^{]*\})")
_FILE_NAME = re.compile(r"[^{].*\.[a-z]([a-z][a-z0-9]*|5)(:.+)?", re.IGNORECASE)
_BYTE_UNITS = {"k": 1, "m": 2, "g": 3, "t": 4}
_OF_THE_LIGHT = ("sample_index", "depth", "vectorial")
# For each kind of instrument: its constructor, the keys that it needs, and those that it also takes.
_KINDS: dict[str, tuple[Any, tuple[str, ...], tuple[str, ...]]] = {
    "sampling": (Optics, ("sampling",), ("wavelength", "na", "index", *_OF_THE_LIGHT)),
    "diameter": (Optics.telescope, ("wavelength", "diameter", "pixel"), ("focal_length", "f_number")),
    "na": (Optics.microscope, ("wavelength", "na", "pixel"), ("index", "magnification", *_OF_THE_LIGHT)),
    "f_number": (Optics.camera, ("wavelength", "f_number", "pixel"), ()),
}
_DIMENSIONS = {key for _, needed, optional in _KINDS.values() for key in needed + optional}
_NUMBERS = (
    "sampling",
    "na",
    "index",
    "sample_index",
    "f_number",
    "magnification",
    "obscuration",
    "spider_width",
    "spiders",
)


def dimensions_of(settings: Mapping[str, Any]) -> tuple[str, ...]:
    """The keys that go with the kind of instrument that the settings describe, if they describe one."""
    kind = next((key for key in _KINDS if key in settings), None)
    return () if kind is None else _KINDS[kind][1] + _KINDS[kind][2]


def optics_from(settings: Mapping[str, Any]) -> Optics:
    """A telescope, a microscope, a camera or plain sampling, whichever the settings describe."""
    kind = next((key for key in _KINDS if key in settings), None)
    if kind is None:
        raise InputError(
            "describe the optics: --wavelength and --pixel with --diameter (telescope), --na (microscope) "
            "or --f-number (camera); or --sampling; or an --instrument file"
        )
    constructor, needed, optional = _KINDS[kind]
    if missing := [key for key in needed if key not in settings]:
        raise InputError(f"optics given by {flag(kind)} also need {' and '.join(map(flag, missing))}")
    if extra := sorted(_DIMENSIONS & settings.keys() - {*needed, *optional}):
        raise InputError(f"{flag(extra[0])} does not go with {flag(kind)}; leave one of them out")
    keys = (*needed, *optional, "obscuration", "spiders", "spider_width", "rotation", "band")
    values: dict[str, Any] = {
        key: number(settings[key], key) if key in _NUMBERS else settings[key]
        for key in keys
        if key in settings
    }
    if isinstance(values.get("band"), str) and ":" in values["band"]:
        lines = [line.partition(":") for line in values["band"].strip("{} ").split(",")]
        values["band"] = {line: number(weight, "band") for line, _, weight in lines}
    if isinstance(answer := values.get("vectorial"), str):
        values["vectorial"] = {"yes": True, "true": True, "no": False, "false": False}.get(
            answer.lower(), answer
        )
    if "pupil" in settings:
        values["pupil"] = read_map(settings["pupil"], "--pupil")
    optics: Optics = constructor(**values)
    return optics


def diversity_entries(settings: Mapping[str, Any]) -> Any:
    """The diversity as `as_diversity` takes it, with phase maps read; None if it is left to a focus step."""
    if "defocus" not in settings:
        return None
    if "focus_step" in settings:
        raise InputError("give --defocus or --focus-step, not both")
    if "focus_plane" in settings:
        raise InputError("--focus-plane goes with --focus-step")
    written = settings["defocus"]
    entries = written_entries(written)
    if not any(map(is_file, entries)):
        return str(written) if isinstance(written, str) else entries
    if len(entries) == 1:
        return list(read_maps(entries[0], "--defocus"))
    return [read_map(entry, "--defocus") if is_file(entry) else entry for entry in entries]


def written_entries(written: Any) -> list[Any]:
    """The entries of a diversity that is written as text or as a list."""
    if not isinstance(written, str):
        return written if isinstance(written, list) else [written]
    parts = [part.strip() for part in _OUTSIDE_BRACES.split(written.strip("[] "))]
    return list(anchored(parts, written.folder)) if isinstance(written, FileName) else parts


def channel_count(entries: Any) -> int | None:
    """The channels that `diversity_entries` describes; None for an even series, which fits any number."""
    if isinstance(entries, str):
        return None if re.search(r"(?<!peak) to ", as_text(entries)) else len(_OUTSIDE_BRACES.split(entries))
    return None if entries is None else len(entries)


def diversity_from(settings: Mapping[str, Any], entries: Any, optics: Optics, channels: int) -> Diversity:
    """The diversity of `channels` images, from `diversity_entries` or from the focus step."""
    if entries is None:
        if "focus_step" not in settings:
            raise InputError(
                'give the diversity: --defocus "0, 1 wave pv", or --focus-step 300nm for a stack'
            )
        step, unit = split_quantity(settings["focus_step"], "--focus-step", 'a distance such as "300 nm"')
        if not unit:
            raise InputError(
                f'--focus-step takes a distance such as "300 nm"; {settings["focus_step"]!r} has no unit'
            )
        middle = number(settings.get("focus_plane", (channels - 1) / 2), "focus_plane")
        entries = [f"{(plane - middle) * float(step) + 0.0:.12g} {unit}" for plane in range(channels)]
    return as_diversity(entries, optics, channels)


def basis_from(text: str) -> Basis:
    """Modes from `21`, `4-11,22`, `kl44`, `segments=2`, `pistons=masks.fits` or a file of maps."""
    words = text.strip().lower()
    if found := re.fullmatch(r"kl[ :=]?(\d{1,9})", words):
        return KarhunenLoeve(int(found[1]))
    if found := re.fullmatch(r"(segments|pistons)[:=](.+)", text.strip(), re.IGNORECASE):
        tilts = found[1].lower() == "segments"
        if found[2].isdecimal():
            return Segments.hexagonal(int(found[2]), tilts=tilts)
        return Segments(read_maps(found[2], "--modes"), tilts)
    if words.isdecimal():
        return as_basis(int(words))
    spans = [re.fullmatch(r"\s*z?(\d{1,4})(?:\s*[-–]\s*z?(\d{1,4}))?\s*", part) for part in words.split(",")]
    if all(spans):
        return as_basis(
            [noll for span in spans if span for noll in range(int(span[1]), int(span[2] or span[1]) + 1)]
        )
    if is_file(text) or "/" in text:
        return as_basis(read_maps(text, "--modes"))
    raise InputError(
        f"--modes takes the last Noll index, a list as in 4-11,22, kl44, segments=2, or a file of"
        f" maps; got {text!r}"
    )


def number(value: Any, key: str) -> float:
    """A plain number, also as "32.4 %", "f/20" or "60x" where that is how it is usually written."""
    text = as_text(value)
    percent = key in ("obscuration", "spider_width", "overlap") and text.endswith("%")
    text = re.sub({"f_number": r"^f ?/?", "magnification": r" ?[x×]$"}.get(key, "^"), "", text)
    amount, unit = split_quantity(text.removesuffix("%").strip() if percent else text, flag(key), "a number")
    if unit:
        fraction = " (a fraction of the diameter)" * (key in ("obscuration", "spider_width"))
        raise InputError(f"{flag(key)} takes a number with no unit{fraction}, not {str(value)!r}")
    amount /= 100 if percent else 1
    return int(amount) if amount.denominator == 1 else float(amount)


def byte_count(text: str) -> int:
    """Bytes from a size such as "2 GB" or "512MiB"."""
    takes = 'a size such as "2 GB"'
    amount, unit = split_quantity(text, "--memory", takes)
    found = re.fullmatch(r"([kmgt])(i?)b?", unit)
    if found is None or amount <= 0:
        raise InputError(f"--memory takes {takes}, not {text!r}")
    return int(amount * (1024 if found[2] else 1000) ** _BYTE_UNITS[found[1]])


def read_maps(name: Any, option: str) -> NDArray[Any]:
    """(count, rows, columns) maps of the pupil plane from a file."""
    if not isinstance(name, str):
        raise InputError(f"{option} takes the name of a file, not {name!r}")
    with open_cube(locate(name)) as cube:
        maps = as_frames(cube)
        if len(maps) > limits.MAX_MODES or max(maps.shape[1:]) > MAX_MAP_SIDE:
            raise InputError(
                f"{option}: {cube.name} is {shape_text(maps.shape)}; the limit is {limits.MAX_MODES} maps "
                f"of {MAX_MAP_SIDE:,} pixels a side"
            )
        return maps.load()


def read_map(name: Any, option: str) -> NDArray[Any]:
    """One map of the pupil plane from a file."""
    maps = read_maps(name, option)
    if len(maps) != 1:
        raise InputError(f"{option} takes one map here, and {name} holds {len(maps)}")
    return np.asarray(maps[0])


def is_file(entry: Any) -> bool:
    return isinstance(entry, str) and _FILE_NAME.fullmatch(entry) is not None


def flag(key: str) -> str:
    """The option of the command line for a setting."""
    return f"--{key.replace('_', '-')}"
