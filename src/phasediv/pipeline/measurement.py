"""A user's files as the arguments of a solver, with the optics that the files state."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from numpy.typing import NDArray

from phasediv.device import to_host
from phasediv.errors import InputError
from phasediv.io.cube import Statement
from phasediv.io.instrument import KEYS
from phasediv.io.reading import open_cube
from phasediv.io.stated import statements_of
from phasediv.optics import Diversity, Optics
from phasediv.pipeline.observation import Request, open_observation


class Measurement(NamedTuple):
    """What `read_measurement` gives.

    Attributes
    ----------
    images : ([frame], channel, row, column) array
        With a frame axis only where the files hold several frames.
    optics, diversity
    taken : list of Statement
        Each value that came from the files: its `key`, `value` and `origin`.
    disagreements : list of str
        Each setting that was used although the files say otherwise.
    """

    images: NDArray[Any]
    optics: Optics
    diversity: Diversity
    taken: list[Statement]
    disagreements: list[str]


def read_measurement(
    *paths: str | os.PathLike[str],
    select: Mapping[str | int, int] | None = None,
    channel_axis: str | int | None = None,
    frame_axis: str | int | None = None,
    region: str | None = None,
    **settings: Any,
) -> Measurement:
    """Read images as `phasediv solve` does, with the optics and the z step that their files state.

    Parameters
    ----------
    *paths
        One a channel, or one with them all, as `read` takes them.
    select : mapping, optional
        One index to keep of some axes, such as ``{"channel": 1}`` for the second fluorescence channel.
    channel_axis, frame_axis : int or str, optional
        Where the diversity and the frames lie, if that is not evident.
    region : str, optional
        Rows, then columns, such as ``"348:604,348:604"``.
    **settings
        The keys of an instrument file, such as ``na=1.2`` or ``dark="darks/"``. They win over the files.
    """
    if unknown := settings.keys() - set(KEYS):
        raise InputError(f"read_measurement has no setting {min(unknown)}; it takes {', '.join(KEYS)}")
    if not paths:
        raise InputError("read_measurement takes the name of a file, or one a channel")
    given = {
        key: os.fspath(value) if isinstance(value, os.PathLike) else value
        for key, value in settings.items()
        if value is not None
    }
    channel, frame = (None if axis is None else str(axis) for axis in (channel_axis, frame_axis))
    entries = tuple(f"{axis}={index}" for axis, index in (select or {}).items())
    request = Request(tuple(os.fspath(path) for path in paths), given, channel, frame, region, entries)
    with open_observation(request, burst=True) as found:
        images = to_host(found.frames("cpu").images)
    images = images[0] if len(images) == 1 else images
    return Measurement(images, found.optics, found.diversity, found.taken, found.disagreements)


def read_optics(path: str | os.PathLike[str]) -> list[Statement]:
    """All that a file states about the optics. No pixel is read.

    Each entry has a `key` of an instrument file, a `value` such as "130 nm", its `origin` and, for a
    wavelength, the file's `channel`.
    """
    with open_cube(path) as cube:
        return statements_of([cube])
