"""SER, the video of planetary cameras: a header of 178 bytes, and then the frames as they lie in memory."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from phasediv.errors import InputError
from phasediv.io.cube import Cube, Metadata
from phasediv.io.formats.common import lettered_cube, mapped, refuse_pick, require_size

_HEADER = struct.Struct("<18x6i136x")
_MONO, _RGB, _BGR = 0, 100, 101
_MOSAICS = {8: "RGGB", 9: "GRBG", 10: "GBRG", 11: "BGGR", 16: "CYYM", 17: "YCMY", 18: "YMCY", 19: "MYYC"}
_SAMPLE = 2**15  # values from the middle of the first frame


@contextmanager
def open_file(path: Path, pick: str | None) -> Iterator[Cube]:
    """Open a video as (time, row, column), with a last axis of red, green and blue if it has colours."""
    refuse_pick(path, pick)
    require_size(path, _HEADER.size)
    with path.open("rb") as stream:
        colour, flag, columns, rows, bits, frames = _HEADER.unpack(stream.read(_HEADER.size))
        if colour not in (_MONO, _RGB, _BGR, *_MOSAICS) or not 1 <= bits <= 16 or min(columns, rows) < 1:
            raise InputError(f"{path} is not a SER video from a camera: its header makes no sense")
        if frames < 1:
            raise InputError(f"{path} counts no frames; its recording was cut off, and it needs repair")
        sizes = {"T": frames, "Y": rows, "X": columns, "S": 3 if colour in (_RGB, _BGR) else 1}
        stream.seek(2 * max((rows * columns * sizes["S"] - _SAMPLE) // 2, 0), 1)
        dtype = "u1" if bits <= 8 else _word(stream.read(2 * min(_SAMPLE, rows * columns)), flag)
    fetch = mapped(path, _HEADER.size, list(sizes.values()), dtype)
    cube = lettered_cube(path, sizes, dtype, fetch, Metadata("SER", mosaic=_MOSAICS.get(colour)))
    yield cube.flipped(cube.ndim - 1) if colour == _BGR else cube


def _word(sample: bytes, flag: int) -> str:
    """The type of 16-bit values. Recorders use the header's flag in both senses, so the pixels decide.

    Read the wrong way round, an image's noise lands in its high bytes.
    """
    little = np.frombuffer(sample, "<u2", len(sample) // 2)
    if not (little & 0xFF).any():  # Only one byte is used. Most recorders set the flag for big-endian.
        return ">u2" if flag else "<u2"
    as_little, as_big = (abs(np.diff(each.astype(np.int32))).sum() for each in (little, little.byteswap()))
    return ">u2" if 2 * as_big < as_little else "<u2"
