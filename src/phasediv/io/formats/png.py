"""PNG, through imagecodecs, which keeps all 16 bits of colour images too."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import imagecodecs
import numpy as np

from phasediv import limits
from phasediv.errors import InputError
from phasediv.io.cube import COLUMN, ROW, Cube, Metadata, make_cube
from phasediv.io.formats.common import refuse_pick, require_size

_SIGNATURE = b"\x89PNG\r\n\x1a\n"


@contextmanager
def open_file(path: Path, pick: str | None) -> Iterator[Cube]:
    """Open a PNG. Transparency is dropped, and a grey picture saved in colour is one plane."""
    refuse_pick(path, pick)
    data = path.read_bytes()
    if not data.startswith(_SIGNATURE):
        raise InputError(f"{path} is not a PNG file")
    columns, rows = struct.unpack_from(">II", data, 16)
    if max(rows, columns) > limits.MAX_SIDE:
        raise InputError(f"{path} is {rows:,} × {columns:,} pixels; the limit is {limits.MAX_SIDE:,} a side")
    end = len(_SIGNATURE)
    while data[end + 4 : end + 8] != b"IEND":  # Each chunk: length, type, data, checksum.
        end += 12 + int.from_bytes(data[end : end + 4])
        if end > len(data):
            require_size(path, end)

    values = np.atleast_3d(imagecodecs.png_decode(data))
    values = values[..., :3] if values.shape[2] >= 3 else values[..., :1]
    if values.shape[2] == 1 or (values == values[..., :1]).all():
        values = values[..., 0]
    names = (ROW, COLUMN, "colour")
    yield make_cube(str(path), values.shape, values.dtype, values.__getitem__, Metadata("PNG"), names=names)
