"""NumPy's .npy and .npz. Pickled objects are never loaded."""

import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import prod
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from phasediv.errors import InputError
from phasediv.io.cube import Box, Cube, Fetch, Metadata, make_cube
from phasediv.io.formats.common import (
    Entry,
    choose,
    find_wavelengths,
    mapped,
    read_through,
    refuse_pick,
    verified,
)


class Header(NamedTuple):
    """The header of one array, and the offset of its values."""

    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype[Any]
    offset: int


@contextmanager
def open_file(path: Path, pick: str | None) -> Iterator[Cube]:
    """Open an .npy file, or the member of an .npz file named `pick`."""
    if path.suffix.lower() == ".npy":
        refuse_pick(path, pick)
        with path.open("rb") as file:
            header = read_header(file)
        yield _cube(
            path, header, Metadata("NumPy"), lambda shape: mapped(path, header.offset, shape, header.dtype)
        )
        return
    with zipfile.ZipFile(path) as archive:
        headers = member_headers(path, archive)
        entries = {key: Entry(header.shape, header.dtype.kind) for key, header in headers.items()}
        key = choose(path, entries, pick)

        def vector(name: str) -> tuple[NDArray[Any], str]:
            with archive.open(f"{name}.npy") as member:
                return npy.read_array(member), ""

        metadata = Metadata("NumPy", wavelengths=lambda: find_wavelengths(entries, vector))

        def reader(shape: tuple[int, ...]) -> Fetch:
            whole, fetch = tuple(slice(0, length) for length in shape), _slabs(stream, headers[key], shape)
            part = verified(fetch, lambda: read_through(archive.open(f"{key}.npy")))
            return lambda box: (fetch if box == whole else part)(box)

        with archive.open(f"{key}.npy") as stream:
            yield _cube(path, headers[key], metadata, reader)


def read_header(stream: IO[bytes]) -> Header:
    """Read the header at the start of `stream`."""
    first_version = npy.read_magic(stream) == (1, 0)
    fields = npy.read_array_header_1_0(stream) if first_version else npy.read_array_header_2_0(stream)
    return Header(*fields, stream.tell())


def member_headers(path: Path, archive: zipfile.ZipFile) -> dict[str, Header]:
    """The header of every array in an .npz file, each checked against the size of its member."""
    headers = {}
    for member in archive.infolist():
        if member.filename.endswith(".npy"):
            with archive.open(member) as stream:
                header = read_header(stream)
            expected = header.offset + prod(header.shape) * header.dtype.itemsize
            if member.file_size < expected and not header.dtype.hasobject:
                raise InputError(
                    f"{path} is cut short: {member.filename} needs {expected:,} bytes "
                    f"and has {member.file_size:,}"
                )
            headers[member.filename.removesuffix(".npy")] = header
    return headers


def _cube(path: Path, header: Header, metadata: Metadata, reader: Callable[[tuple[int, ...]], Fetch]) -> Cube:
    if header.dtype.kind not in "biufc":
        raise InputError(f"{path} holds values of type {header.dtype}, not numbers")
    stored = header.shape[::-1] if header.fortran_order else header.shape
    cube = make_cube(str(path), stored, header.dtype, reader(stored), metadata)
    return cube.transposed(range(cube.ndim)[::-1]) if header.fortran_order else cube


def _slabs(stream: IO[bytes], header: Header, shape: tuple[int, ...]) -> Fetch:
    """A reader for a zipped member, which can only be read forward in unbroken runs."""

    def fetch(box: Box) -> NDArray[Any]:
        # The run starts at the first axis that is asked for more than once.
        depth = next((index for index, part in enumerate(box) if part.stop - part.start > 1), len(box) - 1)
        lengths = [part.stop - part.start for part in box[: depth + 1]] + list(shape[depth + 1 :])
        first = sum(part.start * prod(shape[index + 1 :]) for index, part in enumerate(box[: depth + 1]))
        stream.seek(header.offset + first * header.dtype.itemsize)
        run = np.empty(lengths, header.dtype)
        raw = run.reshape(-1).view(np.uint8)
        for start in range(0, raw.size, npy.BUFFER_SIZE):  # Small pieces stay in the cache for the checksum.
            piece = raw[start : start + npy.BUFFER_SIZE]
            piece[:] = np.frombuffer(stream.read(piece.size), np.uint8)
        return run[(slice(None),) * (depth + 1) + box[depth + 1 :]]

    return fetch
