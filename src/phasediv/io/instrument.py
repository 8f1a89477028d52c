"""The instrument file: TOML whose keys are the names of the command line's options."""

import difflib
import json
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from phasediv.errors import InputError
from phasediv.io.output_names import instrument_in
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
        "sample_index",
        "depth",
        "vectorial",
        "magnification",
        "pixel",
        "sampling",
    ),
    *("obscuration", "spiders", "spider_width", "rotation", "pupil", "band"),
)
DIVERSITY_KEYS = ("defocus", "focus_step", "focus_plane")
FILE_KEYS = ("dark", "flat", "flat_dark", "mask")
CALIBRATION_KEYS = (*FILE_KEYS, "saturation")
KEYS = (*OPTICS_KEYS, *DIVERSITY_KEYS, *CALIBRATION_KEYS)
FIXED, FITTED = "fixed", "fitted"  # These two say nothing of how images are read.
CAMERA_KEYS = ("frames", "states", "image_rotation", "mirrored")  # of a further camera alone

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


class Fitted(NamedTuple):
    """The [fitted] table of the file at `path`, with what its `terms` were measured against."""

    path: Path
    terms: dict[str, dict[str, Any]]
    against: Settings
    scene: str | None
    channels: int | None
    doubt: str | None  # why that fit was not reliable


def locate(name: str) -> str:
    """The path that `name` stands for."""
    return str(name.folder / Path(name).expanduser()) if isinstance(name, FileName) else name


def load_instrument(path: str | os.PathLike[str]) -> dict[str, dict[str, Any]]:
    """The calibration in an instrument file, or in an output folder of `phasediv solve`, for `instrument=`.

    It is ``{term: {"value": …, "sigma": …}}``, and empty where the instrument was found to be as stated.
    It holds for the optics and the diversity in that file.
    """
    fitted: Fitted | None = read_instrument(Path(path).expanduser()).get(FITTED)
    return {} if fitted is None else fitted.terms


def read_instrument(path: Path, further: bool = False) -> Settings:
    """The settings in an instrument file, or an output folder's: those in `KEYS`, `FIXED` and `FITTED`.

    That of a `further` camera may also have `CAMERA_KEYS`.
    """
    path = instrument_in(path) if path.is_dir() else path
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
    fitted = document.pop(FITTED, None)
    _collect(path, document, settings)
    if not further and (stray := [key for key in CAMERA_KEYS if key in settings]):
        raise InputError(f"{path}: {stray[0]} is for the file of a further camera, which --camera takes")
    return settings if fitted is None else settings | {FITTED: _as_fitted(path, fitted, settings)}


def overridden(settings: Mapping[str, Any], flags: Mapping[str, Any]) -> Settings:
    """`settings` with the `flags` that were given laid over them."""
    given = {key: value for key, value in flags.items() if key in (*KEYS, FIXED) and value is not None}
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
        if key not in (keys := (*KEYS, FIXED, *CAMERA_KEYS)):
            known = (*_SECTIONS, FITTED) if isinstance(value, dict) else (*keys, "diversity", *_OTHER_WORDS)
            close = difflib.get_close_matches(key, known, n=1)
            advice = (
                f"did you mean {_OTHER_WORDS.get(close[0], close[0])}?"
                if close
                else f"keys: {', '.join(keys)}"
            )
            raise InputError(f"{path}: unknown key {written!r}; {advice}")
        if key in settings:
            raise InputError(f"{path} gives {key} twice")
        settings[key] = anchored(value, path.parent)


def _as_fitted(path: Path, table: Any, against: Settings) -> Fitted:
    from phasediv.solver.stated import as_stated  # Only a calibration needs the solver's terms.

    if not isinstance(table, dict):
        raise InputError(f"{path}: fitted takes a table, as in [fitted] and then diversity = 1.17")
    scene, channels, doubt = (table.pop(key, None) for key in ("scene", "channels", "doubt"))
    if scene not in (None, "extended", "point", "points") or not isinstance(channels, int | None):
        raise InputError(f'{path}: in [fitted], scene takes "extended" or "point", and channels a count')
    try:
        stated = as_stated(table)
    except InputError as error:
        raise InputError(f"{path}, in [fitted]: {error}") from None
    terms = {
        name: {"value": value.tolist(), "sigma": sigma.tolist()} for name, (value, sigma) in stated.items()
    }
    return Fitted(path, terms, against, scene, channels, doubt)


def anchored(value: Any, folder: Path) -> Any:
    """`value` with its text marked as written in a file in `folder`."""
    if isinstance(value, list):
        return [anchored(item, folder) for item in value]
    if isinstance(value, str):
        value = FileName(value)
        value.folder = folder
    return value
