"""MATLAB files: version 5 through SciPy, version 7.3 through h5py. Both give MATLAB's own axis order."""

import io
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phasediv.errors import InputError
from phasediv.io.cube import COLUMN, ROW, Cube, Metadata, make_cube, require_memory
from phasediv.io.formats.common import Entry, choose, find_wavelengths, is_plane, quietly, require_size

_HEADER_BYTES = 128
_NAMED_WITHIN = 4096  # bytes of a variable, packed or not
_TYPES = {"double": "f8", "single": "f4", "logical": "?"} | {
    f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}


@contextmanager
def open_file(path: Path, pick: str | None) -> Iterator[Cube]:
    """Open the variable named `pick`, or a field of a struct such as `data.imgs`."""
    with path.open("rb") as stream:
        header = stream.read(_HEADER_BYTES)
    if header[-4:] in (b"\x00\x02IM", b"\x02\x00MI"):
        from phasediv.io.formats import hdf5

        with hdf5.open_file(path, pick, "MATLAB") as stored:
            yield _as_matlab_sees_it(stored)
    else:
        yield _as_matlab_sees_it(_version_5(path, _variables(path, header), pick))


def _as_matlab_sees_it(stored: Cube) -> Cube:
    """MATLAB stores its first axis fastest, and calls the first two rows and columns."""
    cube = stored.transposed(range(stored.ndim)[::-1])
    names = (ROW, COLUMN, *[""] * cube.ndim)
    return replace(
        cube, axes=tuple(axis._replace(name=name) for axis, name in zip(cube.axes, names, strict=False))
    )


def _variables(path: Path, header: bytes) -> list[tuple[str, tuple[int, ...], str]]:
    """Each variable's name, shape and class.

    SciPy is shown one at a time: it cannot list a file that holds an object, such as a string or a table,
    and its error for a short file gives no sizes.
    """
    from scipy.io import whosmat

    order = {b"IM": "<", b"MI": ">"}.get(header[-2:])
    if order is None:
        return list(whosmat(str(path)))
    listed = []
    with path.open("rb") as stream, quietly():
        end = stream.seek(_HEADER_BYTES)
        while len(tag := stream.read(8)) == 8 and any(tag):
            size = struct.unpack(f"{order}II", tag)[1]
            require_size(path, end := end + 8 + size)
            with suppress(TypeError):
                start: Any = io.BytesIO(header + tag + stream.read(min(size, _NAMED_WITHIN)))
                listed += whosmat(start)
            stream.seek(end)
    return [each for each in listed if each[0] != "__function_workspace__"]  # The objects' contents.


def _struct_fields(path: Path, names: list[str]) -> dict[str, NDArray[Any]]:
    """The numeric arrays in single structs, to any depth, by their dotted names."""
    from scipy.io import loadmat

    def load(typed: bool) -> dict[str, NDArray[Any]]:
        variables = loadmat(str(path), variable_names=names, mat_dtype=typed)
        return dict(leaf for name in names for leaf in _leaves(name, variables[name]))

    # Without mat_dtype whole numbers keep the narrow type they are stored in; with it complex ones turn real.
    with quietly(), warnings.catch_warnings(record=True, action="always") as remarks:
        fields = load(typed=True)
        if any(remark.category is np.exceptions.ComplexWarning for remark in remarks):
            fields |= {key: values for key, values in load(typed=False).items() if values.dtype.kind == "c"}
    return fields


def _leaves(name: str, value: Any) -> Iterator[tuple[str, NDArray[Any]]]:
    if not isinstance(value, np.ndarray):
        return
    if value.dtype.kind in "biufc":
        yield name, value
    elif value.dtype.names and value.size == 1:
        for field in value.dtype.names:
            yield from _leaves(f"{name}.{field}", value[field].item())


def _version_5(path: Path, listed: list[tuple[str, tuple[int, ...], str]], pick: str | None) -> Cube:
    from scipy.io import loadmat

    types = {name: np.dtype(_TYPES.get(matlab_class, "O")) for name, _, matlab_class in listed}
    entries = {name: Entry(tuple(shape), types[name].kind) for name, shape, _ in listed}
    structs = [name for name, shape, matlab_class in listed if matlab_class == "struct" and prod(shape) == 1]
    if pick is not None and (named := pick.partition(".")[0]) in structs:
        structs = [named]
    elif pick in entries or (pick is None and any(is_plane(e) and e.kind != "b" for e in entries.values())):
        structs = []  # They can only be listed by decoding them whole.
    fields = _struct_fields(path, structs) if structs else {}
    types |= {key: values.dtype for key, values in fields.items()}
    entries |= {key: Entry(values.shape, values.dtype.kind) for key, values in fields.items()}
    if all(kind == "O" for _, kind in entries.values()) and any(
        each[2] in ("struct", "cell") for each in listed
    ):
        raise InputError(
            f"{path} holds arrays only in cells or arrays of structs; save the image as a variable of its own"
        )
    name = choose(path, entries, pick)

    @cache  # The format cannot be read in parts.
    def variable(key: str) -> NDArray[Any]:
        require_memory(f"{path}:{key}", entries[key].shape, types[key])
        with quietly():
            values = (
                fields[key] if key in fields else np.asarray(loadmat(str(path), variable_names=[key])[key])
            )
        if values.dtype.kind == "c":
            raise InputError(f"{path}:{key} holds complex values, not intensities")
        return values.astype(types[key], copy=False)  # Whole numbers may be stored in a narrower type.

    metadata = Metadata(
        "MATLAB", wavelengths=lambda: find_wavelengths(entries, lambda key: (variable(key), ""))
    )
    return make_cube(
        str(path), entries[name].shape[::-1], types[name], lambda box: variable(name).T[box], metadata
    )
