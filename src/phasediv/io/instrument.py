"""The instrument file: TOML whose keys are the names of the command line's options."""

import difflib
import json
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from phasediv.errors import InputError
from phasediv.io.protection import note_inputs

Settings = dict[str, Any]

OPTICS_KEYS = (
    *(
        "wavelength",
        "diameter",
        "focal_length",
        "f_number",
        "na",
        "index",
        "magnification",
        "pixel",
        "sampling",
    ),
    *("obscuration", "spiders", "spider_width", "rotation", "pupil", "band"),
)
DIVERSITY_KEYS = ("defocus", "focus_step", "focus_plane")
CALIBRATION_KEYS = ("dark", "flat", "flat_dark", "mask", "saturation")
KEYS = (*OPTICS_KEYS, *DIVERSITY_KEYS, *CALIBRATION_KEYS)

_SECTIONS = ("optics", "diversity", "calibration", "instrument", "telescope", "camera", "microscope")
# Words in common use that no spelling check would lead to the right key.
_OTHER_WORDS = {"lambda": "wavelength", "aperture": "diameter", "numerical_aperture": "na", "n": "index"} | {
    "refractive_index": "index",
    "pixel_size": "pixel",
    "pixel_scale": "pixel",
    "plate_scale": "pixel",
    "z_step": "focus_step",
    "bandwidth": "band",
}
# Two ways to say one thing: a flag on either side sets the file's other side aside.
_RIVALS = (
    ({"sampling"}, {"diameter", "focal_length", "pixel", "magnification"}),
    ({"na"}, {"diameter", "focal_length", "f_number"}),
    ({"focal_length"}, {"f_number"}),
    ({"defocus"}, {"focus_step", "focus_plane"}),
)
_MAX_BYTES = 2**20


class FileName(str):
    """Text from an instrument file. If it names a file, that is sought from the instrument file's folder."""

    folder: Path


def locate(name: str, origin: object = None) -> str:
    """The path that `name` stands for, given the setting (`origin`, by default `name`) that it came from."""
    origin = name if origin is None else origin
    return str(origin.folder / Path(name).expanduser()) if isinstance(origin, FileName) else name


def read_instrument(path: Path) -> Settings:
    """The settings in an instrument file, by the names in `KEYS`."""
    note_inputs([path])
    try:
        with path.open("rb") as stream:
            data = stream.read(_MAX_BYTES + 1)
        if len(data) > _MAX_BYTES:
            raise InputError(f"{path} is over 1 MB, so it is no instrument file")
        text = data.decode(json.detect_encoding(data))
        document = tomllib.loads("\n".join(text.replace("\N{NO-BREAK SPACE}", " ").splitlines()))
    except OSError as error:
        raise InputError(f"cannot read the instrument file {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}, is not UTF-8; save the file as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{path} is not valid TOML: {error}; put values with units in straight quotes, as in "
            'wavelength = "525 nm", and write decimals with a point and paths with /'
        ) from error
    settings: Settings = {}
    _collect(path, document, settings)
    return settings


def overridden(settings: Mapping[str, Any], flags: Mapping[str, Any]) -> Settings:
    """`settings` with the `flags` that were given laid over them."""
    given = {key: value for key, value in flags.items() if key in KEYS and value is not None}
    displaced: set[str] = set()
    for one, other in _RIVALS:
        displaced |= other if one & given.keys() else set()
        displaced |= one if other & given.keys() else set()
    return {key: value for key, value in settings.items() if key not in displaced} | given


def _collect(path: Path, table: Mapping[str, Any], settings: Settings) -> None:
    for written, value in table.items():
        key = written.strip().lower().replace("-", "_").replace(" ", "_")
        if key in _SECTIONS and isinstance(value, dict):
            _collect(path, value, settings)
            continue
        key = "defocus" if key == "diversity" else key
        if key not in KEYS:
            known = _SECTIONS if isinstance(value, dict) else (*KEYS, "diversity", *_OTHER_WORDS)
            close = difflib.get_close_matches(key, known, n=1)
            advice = (
                f"did you mean {_OTHER_WORDS.get(close[0], close[0])}?"
                if close
                else f"keys: {', '.join(KEYS)}"
            )
            raise InputError(f"{path}: unknown key {written!r}; {advice}")
        if key in settings:
            raise InputError(f"{path} gives {key} twice")
        settings[key] = _anchored(value, path.parent)


def _anchored(value: Any, folder: Path) -> Any:
    if isinstance(value, list):
        return [_anchored(item, folder) for item in value]
    if isinstance(value, str):
        value = FileName(value)
        value.folder = folder
    return value
