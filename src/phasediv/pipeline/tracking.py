"""How far each part of a field moves from frame to frame and from channel to channel.

Thumbnails are correlated over the whole field first, and then in ever smaller windows, each placed by
the last. So a patch is found however far it has moved, and one with nothing to see moves with its
surroundings. The offsets are good to a pixel or two; each patch's own fit finds the rest.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phasediv.device import Array, Device, formula, map_kernel, team_kernel, to_host
from phasediv.device import maths as m
from phasediv.pipeline.tiling import Footprints, Tiling
from phasediv.solver.model.formulas import low_pass, signed, smooth_step
from phasediv.solver.model.grids import fast_side

_BAND = 0.14  # cycles a cell, at frequencies so low that blur moves nothing
_LEAST_WINDOW = 24  # cells; a smaller one cannot tell a match from chance
_NARROWING = 3.0
_FARTHEST = 1 / 3  # of a window
_BYTES_AT_A_TIME = 2**27


class Offsets(NamedTuple):
    """What the first image shows at a pixel, another shows its frame's plus its channel's offset further on.

    Attributes
    ----------
    frames : (patch, frame, 2) int
    channels : (patch, channel, 2) int
    """

    frames: NDArray[np.int32]
    channels: NDArray[np.int32]

    def of_images(self) -> NDArray[np.int32]:
        """(patch, frame, channel, 2)."""
        return self.frames[:, :, None] + self.channels[:, None]


@formula
def pixel(field: Array, mask: Array, frame: int, k: int, y: int, x: int) -> float:
    """A pixel of the field, or NaN if it is masked. An axis of the mask may have a length of 1."""
    value = m.real(field[frame, k, y, x])
    if mask is not None:
        value = m.nan if mask[min(frame, mask.shape[0] - 1), min(k, mask.shape[1] - 1), y, x] else value
    return float(value)


@map_kernel
def _thumbnail(
    frame: int, k: int, y: int, x: int, field: Array, mask: Array, cell: int, small: Array
) -> None:
    """A cell's mean without its extremes, since hot pixels do not move with the scene."""
    total, count, highest, lowest = 0.0, 0.0, -m.inf, m.inf
    for row in range(y * cell, (y + 1) * cell):
        for column in range(x * cell, (x + 1) * cell):
            value = pixel(field, mask, frame, k, row, column)
            if abs(value) < 1e30:
                total, count = total + value, count + 1.0
                highest, lowest = max(highest, value), min(lowest, value)
    small[frame, k, y, x] = (total - highest - lowest) / (count - 2.0) if count > 2.0 else m.nan


@formula
def _cell(image: Array, y: int, x: int) -> float:
    inside = y >= 0 and x >= 0 and y < image.shape[0] and x < image.shape[1]
    return float(image[y, x]) if inside else m.nan


@team_kernel
def _lift(
    window: int, frame: int, k: int, small: Array, corners: Array, rows: int, columns: int, planes: Array
) -> None:
    """A window of a thumbnail, less its mean, in units of its own contrast, and faded toward its edges."""
    image, top, left = small[frame, k], int(corners[window, frame, k, 0]), int(corners[window, frame, k, 1])
    total, count, contrast = 0.0, 0.0, 0.0
    for y, x in m.spread(rows, columns):
        value = _cell(image, top + y, left + x)
        total += value if m.isfinite(value) else 0.0
        count += 1.0 if m.isfinite(value) else 0.0
    mean = m.team_sum(total) / max(m.team_sum(count), 1.0)
    for y, x in m.spread(rows, columns):
        contrast = max(contrast, abs(_cell(image, top + y, left + x) - mean))
    unit = max(m.team_max(contrast), 1e-30)
    for y, x in m.spread(planes.shape[3], planes.shape[4]):
        fade = smooth_step(min(y + 0.5, rows - y - 0.5) * 4.0 / rows)
        fade *= smooth_step(min(x + 0.5, columns - x - 0.5) * 4.0 / columns)
        value = (_cell(image, top + y, left + x) - mean) / unit
        planes[window, frame, k, y, x] = m.cplx(fade * value if m.isfinite(value) else 0.0, 0.0)


@map_kernel
def _match(window: int, link: int, y: int, x: int, planes: Array, matches: Array) -> None:
    """Links tie each later frame to the first, and then each later channel to the first."""
    frames, total = planes.shape[1], m.cplx(0.0, 0.0)
    by_frame = link < frames - 1
    for other in range(planes.shape[2] if by_frame else frames):
        if by_frame:
            total += planes[window, link + 1, other, y, x] * m.conj(planes[window, 0, other, y, x])
        else:
            total += planes[window, other, link + 2 - frames, y, x] * m.conj(planes[window, other, 0, y, x])
    down, across = signed(y, planes.shape[3]) / planes.shape[3], signed(x, planes.shape[4]) / planes.shape[4]
    # The phase alone counts, so that vignetting and large features do not outvote the rest.
    matches[window, link, y, x] = total * (
        low_pass(down * down + across * across, _BAND) / (abs(total) + 1e-20)
    )


@team_kernel
def _summit(window: int, link: int, matches: Array, found: Array) -> None:
    """The best shift in cells, and its height over the RMS of all shifts."""
    plane, rows, columns = matches[window, link], matches.shape[2], matches.shape[3]
    height, row, column, power = -m.inf, 0, 0, 0.0
    for y, x in m.spread(rows, columns):
        value = plane[y, x].real
        power += value * value
        if value > height and max(abs(signed(y, rows)) / rows, abs(signed(x, columns)) / columns) < _FARTHEST:
            height, row, column = value, y, x
    top, rms = m.team_max(height), m.sqrt(m.team_sum(power) / (rows * columns))
    winner = m.team_min(m.real(m.lane()) if height == top else m.inf)
    if m.real(m.lane()) == winner:
        for axis in range(2):
            before = plane[(row + axis - 1) % rows, (column - axis) % columns].real
            after = plane[(row + 1 - axis) % rows, (column + axis) % columns].real
            whole = signed(column, columns) if axis else signed(row, rows)
            rest = (after - before) / max(4.0 * top - 2.0 * (before + after), 1e-20)
            found[window, link, axis] = whole + min(max(rest, -0.5), 0.5)
        found[window, link, 2] = top / max(rms, 1e-20)


def track(
    device: Device,
    field: Array,
    mask: Array | None,
    tiling: Tiling | Footprints,
    sampling: float,
    aligned: bool,
) -> Offsets:
    """Whole-pixel offsets for each patch of a (frame, channel, row, column) field on the device."""
    frames, channels = field.shape[:2]
    cell = max(2, round(2 * sampling))
    shape = (field.shape[2] // cell, field.shape[3] // cell)
    shifts, last = np.zeros((1, frames + channels, 2)), Tiling.of(shape, shape, 0)
    # The first frame and the first channel stay where they are.
    linked = np.r_[1:frames, frames + 1 : frames + (1 if aligned else channels)]
    if len(linked) and min(shape) >= _LEAST_WINDOW // 2:
        small = device.empty((frames, channels, *shape), np.float32)
        _thumbnail.bind(device, small.shape, field, mask, cell, small)()
        for windows in _levels(shape, tiling.patch, cell):
            shifts, last = shifts[last.nearest(windows.centres)], windows
            whole = np.rint(shifts).astype(np.int32)
            found = _measure(device, small, windows, Offsets(*np.split(whole, [frames], 1)), len(linked))
            chance = 1.2 * math.sqrt(2 * math.log(math.prod(windows.patch))) + 1
            clear = found[..., 2:] > chance
            moved, kept = whole[:, linked] + found[..., :2], shifts[:, linked]
            shifts[:, linked] = np.where(clear, moved, kept)
    pixels = np.rint(cell * shifts[last.nearest(tiling.centres / cell)]).astype(np.int32)
    return Offsets(*np.split(pixels, [frames], 1))


def _levels(shape: tuple[int, int], patch: tuple[int, int], cell: int) -> list[Tiling]:
    """Windows in cells, from the whole thumbnail down to about a patch."""
    finest = (np.array(patch) // cell).clip(_LEAST_WINDOW, shape)
    ratio = np.array(shape) / finest
    steps = math.ceil(math.log(ratio.max(), _NARROWING))
    sides = [np.rint(finest * ratio ** (step / max(steps, 1))).astype(int) for step in range(steps, -1, -1)]
    return [Tiling.of(shape, tuple(side.tolist()), 0.3) for side in sides]


def _measure(
    device: Device, small: Array, windows: Tiling, offsets: Offsets, links: int
) -> NDArray[np.float32]:
    """(window, link, 3) what `_summit` finds, beyond the offsets."""
    padded = tuple(map(fast_side, windows.patch))
    corners = device.asarray(windows.corners[:, None, None] + offsets.of_images(), np.int32)
    found = device.zeros((len(windows), links, 3), np.float32)
    lanes = 1024 if math.prod(padded) > 2**13 else 128
    step = max(1, _BYTES_AT_A_TIME // (8 * math.prod((*small.shape[:2], *padded))))
    for first in range(0, len(windows), step):
        some = corners[first : first + step]
        planes = device.empty((*some.shape[:3], *padded), np.complex64)
        matches = device.empty((len(some), links, *padded), np.complex64)
        _lift.bind(device, some.shape[:3], small, some, *windows.patch, planes, lanes=lanes)()
        device.bind_fft(planes, inverse=False)()
        _match.bind(device, matches.shape, planes, matches)()
        device.bind_fft(matches, inverse=True)()
        _summit.bind(device, matches.shape[:2], matches, found[first : first + step], lanes=lanes)()
    return to_host(found)
