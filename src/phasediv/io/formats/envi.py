"""ENVI cubes, with the header read by Spectral Python. Every interleave gives (row, column, band)."""

import html
import json
import tempfile
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from spectral.io import envi

from phasediv.errors import InputError
from phasediv.io.cube import COLUMN, ROW, Cube, Metadata, Wavelengths, make_cube
from phasediv.io.formats.common import envi_header, mapped, physical, quietly, refuse_pick

_DATA_SUFFIXES = ("", ".img", ".raw", ".dat", ".bin", ".bsq", ".bil", ".bip", ".hyspex")
_STORED_ORDER = {"bsq": ("band", ROW, COLUMN), "bil": (ROW, "band", COLUMN), "bip": (ROW, COLUMN, "band")}
_LENGTH_KEYS = {ROW: "lines", COLUMN: "samples", "band": "bands"}


@contextmanager
def open_file(path: Path, pick: str | None) -> Iterator[Cube]:
    """Open a cube by its header or by its data file."""
    refuse_pick(path, pick)
    header_path, data_path = _pair(path)
    header = {"byte order": "0", "header offset": "0"} | _read_header(header_path)

    def option(key: str, allowed: Any) -> str:
        value = str(header.get(key, "")).lower()
        if value not in allowed:
            raise InputError(f"{header_path}: '{key}' is {header.get(key)!r}; it takes {', '.join(allowed)}")
        return value

    def count(key: str) -> int:
        if not str(header.get(key)).isdecimal():
            raise InputError(f"{header_path}: '{key}' is {header.get(key)!r}; it takes a whole number")
        return int(header[key])

    names = _STORED_ORDER[option("interleave", _STORED_ORDER)]
    shape = [count(_LENGTH_KEYS[name]) for name in names]
    stored = np.dtype(envi.envi_to_dtype[option("data type", envi.envi_to_dtype)])
    stored = stored.newbyteorder(">" if option("byte order", ("0", "1")) == "1" else "<")
    envi.check_compatibility(header)
    if not prod(shape):
        raise InputError(f"{header_path} describes an empty cube")
    blanks = [float(header["data ignore value"])] if "data ignore value" in header else []
    dtype, fetch = physical(stored, mapped(data_path, count("header offset"), shape, stored), blanks=blanks)
    files = frozenset([header_path.resolve(), data_path.resolve()])
    metadata = Metadata(
        "ENVI", wavelengths=lambda: _wavelengths(header_path, header, count("bands")), files=files
    )
    cube = make_cube(str(path), shape, dtype, fetch, metadata, names=names)
    yield cube.transposed([names.index(name) for name in _STORED_ORDER["bip"]])


def _pair(path: Path) -> tuple[Path, Path]:
    if path.suffix.lower() != ".hdr":
        return envi_header(path) or path, path
    for suffix in _DATA_SUFFIXES:
        for spelling in (suffix, suffix.upper()):
            if (data := path.with_name(path.stem + spelling)).is_file():
                return path, data
    raise InputError(f"{path} has no data file beside it, such as {path.stem}.raw or {path.stem}.img")


def _read_header(path: Path) -> dict[str, Any]:
    # Spectral Python takes only a path and opens it in the locale's encoding, so it gets an ASCII copy.
    data = path.read_bytes()
    text = unicodedata.normalize("NFKC", data.decode(json.detect_encoding(data), errors="replace")).strip()
    if not text.startswith("ENVI"):
        raise InputError(f"{path} is not an ENVI header: it must be text that starts with ENVI")
    with tempfile.TemporaryDirectory() as folder, quietly():
        copy = Path(folder, "header.hdr")
        copy.write_bytes(text.encode("ascii", errors="xmlcharrefreplace"))
        try:
            return {" ".join(key.split()): value for key, value in envi.read_envi_header(str(copy)).items()}
        except envi.EnviHeaderParsingError as error:
            raise InputError(f"{path} has a list that opens with {{ and never closes") from error


def _wavelengths(path: Path, header: dict[str, Any], bands: int) -> Wavelengths | None:
    listed = [word for word in header.get("wavelength", []) if word]
    if not listed:
        return None
    try:
        values = np.array(listed, np.float64)
    except ValueError as error:
        raise InputError(f"{path}: 'wavelength' takes numbers between commas ({error})") from error
    if len(values) != bands:
        raise InputError(f"{path} lists {len(values)} wavelengths for {bands} bands")
    return Wavelengths(values, html.unescape(str(header.get("wavelength units", ""))).strip("\0"))
