"""Sort a user's files and axes into channels, each a lazy stack of (frame, row, column)."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from phasediv import limits
from phasediv.errors import InputError
from phasediv.io.cube import AXIS_NAMES, Cube, shape_text, stack
from phasediv.io.reading import find_sources, one_a_set, open_cube
from phasediv.io.sources import in_natural_order

Region = tuple[slice, slice]

_SPAN = r"\s*(-?\d+)?\s*:\s*(-?\d+)?\s*"


@dataclass(frozen=True)
class Layout:
    """What a user says about the axes of their files. An axis is named as `Cube.find_axis` takes it."""

    channel_axis: str | None = None
    frame_axis: str | None = None
    single_channel: bool = False  # Every plane is a frame of one channel.
    even: bool = False  # The channels are planes at even steps, so the numbers in their names order them.
    select: tuple[str, ...] = ()  # Entries such as "channel=1": keep one index of an axis.


@contextmanager
def open_channels(names: Sequence[str], layout: Layout) -> Iterator[list[Cube]]:
    """Open `names` as one (frame, row, column) cube a channel. No pixel is read.

    Each name is a channel, unless there is only one or the channels lie along an axis. Every other
    axis that is not a row or a column, the files of a folder included, counts frames.
    """
    if len(names) > 1 and len(one_a_set([each for name in names for each in find_sources(name)])) == 1:
        names = names[:1]  # A shell has listed the files of one OME-TIFF set.
    a_name_a_channel = (layout.channel_axis or "file").strip().lower() == "file" and not layout.single_channel
    if layout.even or not a_name_a_channel:
        names = in_natural_order(names, planes=a_name_a_channel)
    with ExitStack() as opened:
        if len(names) > 1 and layout.channel_axis is None and not layout.single_channel:
            _require_channels(len(names), "the list of files")
            cubes = [_selected(opened.enter_context(open_cube(name)), layout.select) for name in names]
            frames = [as_frames(cube, _find(cube, layout.frame_axis, "--frame-axis")) for cube in cubes]
            channels = list(map(_without_step, frames))
        else:
            channels = _split(_selected(opened.enter_context(open_cube(*names)), layout.select), layout)
        for channel in channels:
            if mosaic := channel.metadata.mosaic:
                raise InputError(
                    f"{channel.name} is a raw Bayer frame ({mosaic}), whose colour filters would pass for "
                    "detail; extract one colour as grey levels, whose pixels lie twice as far apart"
                )
        for other in channels[1:]:
            if other.shape[1:] != channels[0].shape[1:]:
                raise InputError(
                    f"the images differ in shape: {channels[0].name} is {shape_text(channels[0].shape[1:])} "
                    f"and {other.name} is {shape_text(other.shape[1:])}"
                )
        yield channels


def as_frames(cube: Cube, named: Sequence[int] = ()) -> Cube:
    """`cube` as (frame, row, column): all its other axes, with the `named` ones, run together as frames."""
    image = _image_axes(cube, named)
    others = [index for index in range(cube.ndim) if index not in image]
    for index in others:
        if cube.axes[index].name == "colour" and cube.shape[index] > 1 and index not in named:
            raise InputError(
                f"{cube.name} is a colour image; save the colour that you measured in as grey levels, "
                "or add --select colour=1 (0 is red, 1 green and 2 blue)"
            )
    cube = cube.transposed([*others, *image])
    if len(others) == 1:
        return cube
    lengths = cube.shape[:-2]

    def plane(index: int) -> Cube:
        return cube[tuple(map(int, np.unravel_index(index, lengths)))] if lengths else cube

    return stack(cube.name, plane(0), prod(lengths), lambda index, box: plane(index).fetch(box), "frame")


def parse_region(text: str | None, shape: Sequence[int]) -> Region:
    """Rows and columns from `348:604,348:604`, counted from 0 with the end left out, as in Python."""
    found = re.fullmatch(rf"\s*\[?{_SPAN},{_SPAN}\]?\s*", ":,:" if text is None else text)
    if not found:
        raise InputError(f"--region takes rows, then columns, as in 348:604,348:604; got {text!r}")
    spans = []
    for length, first, last in zip(shape, found.groups()[::2], found.groups()[1::2], strict=True):
        start, stop = (int(bound) + length * (int(bound) < 0) for bound in (first or 0, last or length))
        if not 0 <= start < stop <= length:
            raise InputError(f"--region {text} is empty or reaches outside the images of {shape_text(shape)}")
        spans.append(slice(start, stop))
    return spans[0], spans[1]


def require_image_size(cube: Cube) -> None:
    """Refuse frames that are too large or too small to solve."""
    sides = cube.shape[-2:]
    if max(sides) > limits.MAX_SIDE or min(sides) < limits.MIN_SIDE:
        raise InputError(
            f"the images of {cube.name} come to {shape_text(sides)} pixels, and a side takes "
            f"{limits.MIN_SIDE} to {limits.MAX_SIDE:,}; check --region and --channel-axis"
        )


def in_the_same_light(cube: Cube, select: Sequence[str]) -> Cube:
    """A dark or a flat, in the fluorescence channel or the colour that was selected of the images."""
    for entry in select:
        name = entry.partition("=")[0].strip().lower()
        name = AXIS_NAMES.get(name.upper(), name).replace("color", "colour")
        if name in ("channel", "colour") and any(axis.name == name and axis.length > 1 for axis in cube.axes):
            cube = _selected(cube, [entry])
    return cube


def _selected(cube: Cube, entries: Sequence[str]) -> Cube:
    """With one index kept of some axes. They stay, with a length of 1, so the others keep their numbers."""
    for entry in entries:
        name, _, number = entry.partition("=")
        if not number.strip().isdecimal():
            raise InputError(f"--select takes an axis and an index from 0, as in channel=1; got {entry!r}")
        (axis,), index = _find(cube, name, "--select"), int(number)
        if index >= cube.shape[axis]:
            raise InputError(f"--select {entry}: indices count from 0, and {cube.name} is {cube.describe()}")
        cube = cube[(*[slice(None)] * axis, slice(index, index + 1))]
    chosen = [axis.start for axis in cube.axes if axis.name == "channel" and axis.length == 1]
    return cube.stating(lambda each: each.channel in (None, *chosen)) if chosen else cube


def _without_step(cube: Cube) -> Cube:
    """A file's z step is the diversity only where its z axis holds the channels."""
    return cube.stating(lambda each: each.key != "focus_step")


def _split(cube: Cube, layout: Layout) -> list[Cube]:
    frames = _find(cube, layout.frame_axis, "--frame-axis")
    channel = _find(cube, layout.channel_axis, "--channel-axis")
    if channel and channel == frames:
        raise InputError("--channel-axis and --frame-axis name the same axis")
    if not channel and not layout.single_channel:
        channel = _only_other_axis(cube, frames)
    if not channel or cube.axes[channel[0]].name != "z":
        cube = _without_step(cube)
    if not channel:
        return [as_frames(cube, frames)]
    count = cube.shape[channel[0]]
    _require_channels(count, f"{cube.name} ({cube.describe()})", "; name the right axis with --channel-axis")
    rest = [index for index in range(cube.ndim) if index not in channel]
    planes = cube.transposed([*channel, *rest])
    named = [rest.index(index) for index in frames]
    return [replace(as_frames(planes[index], named), name=f"{cube.name} [{index}]") for index in range(count)]


def _only_other_axis(cube: Cube, frames: list[int]) -> list[int]:
    """The axis that must hold the channels, since there is no other or the file says so."""
    taken = {*frames, *_image_axes(cube, frames)}
    free = [index for index, axis in enumerate(cube.axes) if index not in taken and axis.length > 1]
    free = [index for index in free if cube.axes[index].name != "colour"]
    if len(free) > 1:
        # A z-stack in several fluorescence channels is as likely as channels in time: only time is certain.
        free = [index for index in free if cube.axes[index].name != "time"]
    if len(free) > 1:
        other = next(
            (name for index in free if (name := cube.axes[index].name) not in ("", "z", "file")), None
        )
        raise InputError(
            f"{cube.name} has axes {cube.describe()}; say which holds the channels with --channel-axis"
            + (f", or keep one {other} with --select {other}=0" if other else "")
        )
    return free


def _image_axes(cube: Cube, named: Sequence[int]) -> tuple[int, int]:
    # An axis of length one is no image's side, so (row, column, 1) is an image.
    single = [index for index, length in enumerate(cube.shape) if length == 1 and index not in named]
    return cube.image_axes([*named, *single] if cube.ndim - len(named) - len(single) >= 2 else named)


def _find(cube: Cube, text: str | None, option: str) -> list[int]:
    if text is None:
        return []
    if cube.axes and cube.axes[0].name == "file" and text.strip().lower() != "file":
        return [1 + cube[0].find_axis(text, option)]  # Users count the axes of one file.
    return [cube.find_axis(text, option)]


def _require_channels(count: int, where: str, advice: str = "") -> None:
    if count > limits.MAX_CHANNELS:
        raise InputError(f"{where} gives {count:,} channels, and the limit is {limits.MAX_CHANNELS}{advice}")
