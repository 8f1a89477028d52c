"""One camera's field on the device: patches are cut from it, and their restorations are blended."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from phasediv.device import Array, Device, formula, map_kernel, team_kernel
from phasediv.device import maths as m
from phasediv.pipeline.tiling import Footprints, held_within
from phasediv.pipeline.tracking import Offsets, pixel, track
from phasediv.solver.model.formulas import smooth_step

Indices = NDArray[np.intp]

_FAR = 2**20  # pixels: a side of a box that is open
_FADE = 12.0  # pixels over which one image alone takes over, where others lack the field


@formula
def _inset(box: Array, y: int, x: int) -> int:
    """How far a pixel lies inside a box, given as its first and its last (row, column)."""
    return int(min(min(y - box[0, 0], x - box[0, 1]), min(box[1, 0] - y, box[1, 1] - x)))


@map_kernel
def _cut(
    n: int, frame: int, k: int, y: int, x: int, field: Array, mask: Array, corners: Array, common: Array,
    chosen: Array, out: Array,
) -> None:  # fmt: skip
    value = m.nan
    if _inset(common[n], y, x) >= 0:
        value = pixel(
            field,
            mask,
            frame if chosen is None else chosen[n],
            k,
            corners[n, frame, k, 0] + y,
            corners[n, frame, k, 1] + x,
        )
    out[n, frame, k, y, x] = value


@map_kernel
def _keep(n: int, y: int, x: int, images: Array, targets: Array, kept: Array) -> None:
    if targets[n] >= 0:
        kept[targets[n], y, x] = images[n, y, x]


@map_kernel
def _fill_in(
    n: int, y: int, x: int, alone: Array, brightness: Array, targets: Array, common: Array, kept: Array
) -> None:
    patch = targets[n]
    if patch >= 0:
        share = smooth_step(_inset(common[patch], y, x) / _FADE - 0.5)
        value = alone[n, y, x] / brightness[n]
        kept[patch, y, x] = value + share * (kept[patch, y, x] - value)


@map_kernel
def _paste(
    n: int, image: int, y: int, x: int, residuals: Array, targets: Array, corners: Array,
    owners: tuple[Array, Array], across: int, out: Array,
) -> None:  # fmt: skip
    patch = targets[n]
    if patch >= 0:
        row, column = corners[patch, 0] + y, corners[patch, 1] + x
        if owners[0][row] * across + owners[1][column] == patch:
            out[image, row, column] = residuals[n, image, y, x]


@map_kernel
def _blend(
    y: int,
    x: int,
    kept: Array,
    down: tuple[Array, Array, Array],
    across: tuple[Array, Array, Array],
    places: tuple[Array, Array],
    raw: tuple[Array, Array],
    mosaic: Array,
) -> None:
    """Each pixel gathers from its patches in a fixed order, so no two writes ever meet.

    The shares are those of the first camera's pixel at the same place. With no patch it is the frames' mean.
    """
    (tops, rows, row_shares), (lefts, columns, column_shares), (inverse, corners) = down, across, places
    row, column = (
        int(m.floor(inverse[a, 0] * y + inverse[a, 1] * x + inverse[a, 2] + 0.5)) for a in m.unrolled(2)
    )
    row, column, total, weight = (
        min(max(row, 0), len(rows) - 1),
        min(max(column, 0), len(columns) - 1),
        0.0,
        0.0,
    )
    for i in range(rows[row, 0], rows[row, 1]):
        for j in range(columns[column, 0], columns[column, 1]):
            patch = i * len(lefts) + j
            v, u = y - corners[patch, 0], x - corners[patch, 1]
            if 0 <= v < kept.shape[1] and 0 <= u < kept.shape[2]:
                share = row_shares[i, row - tops[i]] * column_shares[j, column - lefts[j]]
                total, weight = total + share * kept[patch, v, u], weight + share
    for frame in range(len(raw[0]) if weight == 0.0 else 0):
        value = pixel(*raw, frame, 0, y, x)
        total, weight = (total + value, weight + 1.0) if m.isfinite(value) else (total, weight)
    mosaic[y, x] = total / weight if weight > 0.0 else m.nan


@team_kernel
def _spread_of(n: int, patches: Array, deviations: Array) -> None:
    image, total, count, apart = patches[n, 0, 0], 0.0, 0.0, 0.0
    for y, x in m.spread(image.shape[0], image.shape[1]):
        total += image[y, x] if m.isfinite(image[y, x]) else 0.0
        count += 1.0 if m.isfinite(image[y, x]) else 0.0
    count = max(m.team_sum(count), 1.0)
    mean = m.team_sum(total) / count
    for y, x in m.spread(image.shape[0], image.shape[1]):
        apart += abs(image[y, x] - mean) if m.isfinite(image[y, x]) else 0.0
    apart = m.team_sum(apart)
    if m.lane() == 0:
        deviations[n] = apart / count


def contrast_of(device: Device, patches: Array) -> Array:
    """(patch,) mean absolute deviation of each cut patch's first image, in counts."""
    deviations = device.empty(len(patches), np.float32)
    _spread_of.bind(device, deviations.shape, patches, deviations)()
    return deviations


class Lone(NamedTuple):
    """One image of each of some patches: its frame, its `Inputs.moved`, and its relative brightness."""

    images: Array
    frames: Indices
    moved: NDArray[np.float32]
    brightness: NDArray[Any]


class Canvas:
    """A (frame, channel, row, column) field, and what has been restored of it.

    Methods that take `targets` put the nth result at patch ``targets[n]``, or nowhere for −1.

    Attributes
    ----------
    followed : Offsets
        The whole pixels by which each image's patch is moved when it is cut. A burst's lie about their mean,
        unless they are `led`: (patch, frame, 2) pixels that another camera has found.
    incomplete : (count,)
        The patches of which some image lacks a part, since it has moved out of the field.
    lacking : (patch,)
        The pixels of all images that are left out for that reason.
    """

    def __init__(
        self,
        device: Device,
        field: Array,
        mask: Array | None,
        footprints: Footprints,
        sampling: float,
        aligned: bool,
        led: NDArray[np.float64] | None = None,
    ) -> None:
        self.device, self.footprints, self._field, self._mask = device, footprints, field, mask
        self.tiling, patch = footprints.tiling, footprints.patch
        # Frames that are led, in one channel, leave nothing to follow.
        tracked = field[:1] if led is not None and (aligned or field.shape[1] == 1) else field
        frames, channels = track(device, tracked, mask, footprints, sampling, aligned)
        wanted = frames - np.rint(frames.mean(axis=1, keepdims=True)) if led is None else np.rint(led)
        self.followed = _held_inside(Offsets(wanted.astype(np.int32), channels), footprints)
        self._corners = footprints.corners[:, None, None] + self.followed.of_images()
        self._common, shared = self._within_field(
            self._corners.min(axis=(1, 2)), self._corners.max(axis=(1, 2))
        )
        self.incomplete = np.flatnonzero(shared < np.prod(patch))
        self.lacking = (np.prod(patch) - shared) * np.prod(field.shape[:2])
        self._kept: Array | None = None
        self._residuals: Array | None = None

    def _within_field(self, least: NDArray[Any], most: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        """For patches with corners between these (..., 2): the box that all have, and its area."""
        patch = np.array(self.footprints.patch)
        before, after = -least, most + patch - self.footprints.field
        ends = np.where(before > 0, before, -_FAR), np.where(after > 0, patch - after - 1, _FAR)
        sides = np.maximum(patch - np.maximum(before, 0) - np.maximum(after, 0), 0)
        return np.stack(ends, axis=-2), sides.prod(axis=-1)

    def cut(self, patches: Indices) -> Array:
        """(patch, frame, channel, row, column) float32, with NaN for what is masked.

        What one image lacks is NaN in all, so that they show the same scene.
        """
        return self._cut(self._corners[patches], self._common[patches], None)

    def cut_alone(self, patches: Indices, positions: NDArray[Any]) -> Lone:
        """Of each patch, the first image of the frame that has most of it. See `position_field`."""
        places = positions[..., :2] + self.followed.frames[patches]
        corners = self.footprints.corners[patches, None] + np.rint(places)
        boxes, areas = self._within_field(corners, corners)
        distance = abs(places).sum(axis=-1)
        chosen = np.where(positions[..., 2] > 0, areas - distance / (1 + distance), -1).argmax(axis=1)
        own = np.arange(len(patches)), chosen
        images = self._cut(corners[own][:, None, None], boxes[own], self._table(chosen))
        brightness = np.where(positions[own][:, 2] > 0, positions[own][:, 2], 1)
        return Lone(images, chosen, (np.rint(places) - places)[own][:, None].astype(np.float32), brightness)

    def _cut(self, corners: NDArray[Any], boxes: NDArray[Any], chosen: Array) -> Array:
        out = self.device.empty((*corners.shape[:3], *self.footprints.patch), np.float32)
        places = (self._table(corners), self._table(boxes), chosen)
        _cut.bind(self.device, out.shape, self._field, self._mask, *places, out)()
        return out

    def keep(self, images: Array, targets: Indices) -> None:
        """Take (count, row, column) restored patches."""
        if self._kept is None:
            self._kept = self.device.empty((len(self.tiling), *self.footprints.patch), np.float32)
        _keep.bind(self.device, images.shape, images, self._table(targets), self._kept)()

    def fill_in(self, alone: Array, brightness: NDArray[Any], targets: Indices) -> None:
        """Take restorations of one image alone, for the parts that other images lack."""
        places = (
            self.device.asarray(brightness, np.float32),
            self._table(targets),
            self._table(self._common),
        )
        _fill_in.bind(self.device, alone.shape, alone, *places, self._kept)()

    def keep_residuals(self, residuals: Array, targets: Indices) -> None:
        """Take the middle of each patch's (count, [frame], channel, row, column) residuals."""
        tiling, strips = self.tiling, (self.tiling.down, self.tiling.across)
        if self._residuals is None:
            self._residuals = self.device.empty(self._field.shape, np.float32)
        planes = residuals.reshape(len(residuals), -1, *tiling.patch)
        owners = tuple(self._table(each.nearest(np.arange(each.length))) for each in strips)
        places = (self._table(targets), self._table(tiling.corners), owners, len(tiling.across))
        _paste.bind(self.device, planes.shape, planes, *places, self._residuals.reshape(-1, *tiling.field))()

    @property
    def residuals(self) -> Array:
        return self._residuals

    def mosaic(self) -> Array:
        """(row, column) blend of all the patches."""
        assert self._kept is not None
        device, tiling = self.device, self.tiling
        axes = [
            (self._table(each.starts), self._table(each.covering), device.asarray(each.shares))
            for each in (tiling.down, tiling.across)
        ]
        places = (device.asarray(self.footprints.inverse, np.float32), self._table(self.footprints.corners))
        mosaic = device.empty(self.footprints.field, np.float32)
        _blend.bind(device, mosaic.shape, self._kept, *axes, places, (self._field, self._mask), mosaic)()
        return mosaic

    def _table(self, values: NDArray[Any]) -> Array:
        return self.device.asarray(values.astype(np.int32))


def _held_inside(offsets: Offsets, footprints: Footprints) -> Offsets:
    """Offsets that keep a patch within the field, wherever that leaves its fit little to follow."""
    least = -footprints.corners[:, None]
    most = least + np.subtract(footprints.field, footprints.patch)
    channels = held_within(offsets.channels, least, most, footprints.patch)
    channels[:, 0] = 0
    low = np.minimum(least - channels.min(axis=1, keepdims=True), 0)
    high = np.maximum(most - channels.max(axis=1, keepdims=True), 0)
    return Offsets(held_within(offsets.frames, low, high, footprints.patch), channels)
