"""A whole result in one file: NumPy's .npz, with the arrays beside one JSON description."""

import json
import os
import zipfile
from collections.abc import Mapping
from dataclasses import fields
from math import prod
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from phasediv.errors import InputError
from phasediv.io.atomic import write_files
from phasediv.io.cube import require_memory
from phasediv.io.field_result import FieldResult
from phasediv.io.formats.npy import member_headers
from phasediv.io.points_result import PointsResult
from phasediv.io.protection import note_inputs
from phasediv.io.reading import explained
from phasediv.optics import Basis, Diversity, Optics
from phasediv.solver.result import Result

# A reader of version 1 would pass over the fine modes, and so show another wavefront.
VERSION = 2
_DESCRIPTION = "result.json"
# A subclass of Result is saved, with whatever fields it adds, once it has a name here.
_KINDS: dict[str, type[Result]] = {"result": Result, "field": FieldResult, "points": PointsResult}
_OBJECTS: dict[str, Any] = {"$optics": Optics, "$diversity": Diversity, "$basis": Basis}


def save_result(result: Result, path: str | os.PathLike[str], overwrite: bool = False) -> None:
    """Write `result` with all its settings to `path`, such as ``"result.npz"``, atomically.

    Raises
    ------
    InputError
        If the file exists and `overwrite` is false, or it cannot be written.
    """
    write_files({Path(path): lambda stream: write_result(stream, result)}, overwrite=overwrite)


def write_result(stream: BinaryIO, result: Result) -> None:
    """Write the contents of a result file to `stream`."""
    host = result.to_host()
    arrays: dict[str, Any] = {}
    description = {
        "format": "phasediv result",
        "version": VERSION,
        "kind": next(kind for kind, known in _KINDS.items() if type(host) is known),
        "fields": {item.name: _packed(getattr(host, item.name), item.name, arrays) for item in fields(host)},
    }
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr(_DESCRIPTION, json.dumps(description, indent=1))
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy.write_array(member, array, allow_pickle=False)


def load_result(path: str | os.PathLike[str]) -> Result:
    """Read a result that `save_result` or `phasediv solve` wrote, from the file or from its folder.

    Nothing in the file is executed. The arrays come back in NumPy, wherever they were computed.
    """
    path = Path(path)
    if path.is_dir():
        path /= "result.npz"
    note_inputs([path])
    with explained(path, "a phasediv result"), zipfile.ZipFile(path) as archive:
        if _DESCRIPTION not in archive.namelist():
            raise InputError(f"{path} is not a phasediv result; `phasediv solve` writes one as result.npz")
        description = json.loads(archive.read(_DESCRIPTION))
        if description["version"] not in range(1, VERSION + 1) or description["kind"] not in _KINDS:
            raise InputError(
                f"{path} is a result of format version {description['version']} ({description['kind']}), and "
                f"this phasediv reads versions up to {VERSION} ({', '.join(_KINDS)}); upgrade phasediv"
            )
        headers = member_headers(path, archive).values()
        require_memory(str(path), [sum(prod(each.shape) * each.dtype.itemsize for each in headers)], np.uint8)
        kind = _KINDS[description["kind"]]
        stored = description["fields"]
        return kind(
            **{
                item.name: _unpacked(stored[item.name], archive)
                for item in fields(kind)
                if item.name in stored
            }
        )


def saved_settings(path: Path) -> dict[str, Any]:
    """The settings in a result file, without its arrays."""
    with explained(path, "a phasediv result"), zipfile.ZipFile(path) as archive:
        return dict(_unpacked(json.loads(archive.read(_DESCRIPTION))["fields"]["settings"], archive))


def _packed(value: Any, name: str, arrays: dict[str, Any]) -> Any:
    """`value` as JSON, with each array moved to `arrays` and each other type under a tag."""
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray):
        name = name if name not in arrays else f"{name}.{len(arrays)}"
        arrays[name] = value
        return {"$array": name}
    if isinstance(value, Result):
        return {
            "$result": _packed({item.name: getattr(value, item.name) for item in fields(value)}, name, arrays)
        }
    for tag, kind in _OBJECTS.items():
        if isinstance(value, kind):
            return {tag: _packed(value.to_dict(), name, arrays)}
    if isinstance(value, Mapping):
        if all(isinstance(key, str) and not key.startswith("$") for key in value):
            return {key: _packed(item, f"{name}.{key}", arrays) for key, item in value.items()}
        return {"$pairs": _packed([list(pair) for pair in value.items()], name, arrays)}
    if isinstance(value, list | tuple):
        items = [_packed(item, f"{name}.{index}", arrays) for index, item in enumerate(value)]
        return items if isinstance(value, list) else {"$tuple": items}
    if value is None or isinstance(value, str | int | float):
        return value
    raise InputError(f"cannot save {name}, a {type(value).__name__}; use numbers, text, lists and arrays")


def _unpacked(value: Any, archive: zipfile.ZipFile) -> Any:
    if isinstance(value, list):
        return [_unpacked(item, archive) for item in value]
    if not isinstance(value, dict):
        return value
    contents = {key: _unpacked(item, archive) for key, item in value.items()}
    tag, content = next(iter(contents.items()), (None, None))
    if tag == "$array":
        with archive.open(f"{content}.npy") as member:
            return npy.read_array(member, allow_pickle=False)
    if tag == "$result":
        return Result(**contents[tag])
    if tag in _OBJECTS:
        return _OBJECTS[tag].from_dict(content)
    if tag in ("$tuple", "$pairs"):
        return tuple(content or ()) if tag == "$tuple" else dict(content or ())
    return contents
