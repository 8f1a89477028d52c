"""One camera's field on the device: patches are cut from it, and their restorations are blended."""

import numpy as np
from numpy.typing import NDArray

from phasediv.device import Array, Device, formula, map_kernel, team_kernel
from phasediv.device import maths as m
from phasediv.pipeline.tiling import Tiling
from phasediv.pipeline.tracking import Offsets, pixel, track
from phasediv.solver.model.formulas import smooth_step

Indices = NDArray[np.intp]

_FOLLOWED = 1 / 8  # of a patch: an offset that its own fit can take over at the field's edge
_FAR = 2**20  # pixels: a side of a box that is open
_FADE = 12.0  # pixels over which the first image alone takes over, where others lack the field


@formula
def _inset(box: Array, y: int, x: int) -> int:
    """How far a pixel lies inside a box, given as its first and its last (row, column)."""
    return int(min(min(y - box[0, 0], x - box[0, 1]), min(box[1, 0] - y, box[1, 1] - x)))


@map_kernel
def _cut(
    n: int, frame: int, k: int, y: int, x: int, field: Array, mask: Array, corners: Array, common: Array,
    out: Array,
) -> None:  # fmt: skip
    value = m.nan
    if _inset(common[n], y, x) >= 0:
        value = pixel(field, mask, frame, k, corners[n, frame, k, 0] + y, corners[n, frame, k, 1] + x)
    out[n, frame, k, y, x] = value


@map_kernel
def _keep(n: int, y: int, x: int, images: Array, targets: Array, kept: Array) -> None:
    if targets[n] >= 0:
        kept[targets[n], y, x] = images[n, y, x]


@map_kernel
def _fill_in(n: int, y: int, x: int, alone: Array, targets: Array, common: Array, kept: Array) -> None:
    patch = targets[n]
    if patch >= 0:
        share = smooth_step(_inset(common[patch], y, x) / _FADE - 0.5)
        kept[patch, y, x] = alone[n, y, x] + share * (kept[patch, y, x] - alone[n, y, x])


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
    mosaic: Array,
) -> None:
    """Each pixel gathers from its patches in a fixed order, so no two writes ever meet."""
    (tops, rows, row_shares), (lefts, columns, column_shares), total = down, across, 0.0
    for i in range(rows[y, 0], rows[y, 1]):
        for j in range(columns[x, 0], columns[x, 1]):
            v, u = y - tops[i], x - lefts[j]
            total += row_shares[i, v] * column_shares[j, u] * kept[i, j, v, u]
    mosaic[y, x] = total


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


class Canvas:
    """A (frame, channel, row, column) field, and what has been restored of it.

    Methods that take `targets` put the nth result at patch ``targets[n]``, or nowhere for −1.

    Attributes
    ----------
    offsets : (patch, frame, channel, 2)
        The whole pixels by which each image's patch is moved when it is cut.
    incomplete : (count,)
        The patches of which some image lacks a part, since it has moved out of the field.
    lacking : (patch,)
        The pixels of all images that are left out for that reason.
    """

    def __init__(
        self, device: Device, field: Array, mask: Array | None, tiling: Tiling, sampling: float, aligned: bool
    ) -> None:
        self.device, self.tiling, self._field, self._mask = device, tiling, field, mask
        self.offsets = _held_inside(track(device, field, mask, tiling, sampling, aligned), tiling).of_images()
        self._corners = tiling.corners[:, None, None] + self.offsets
        before = -self._corners.min(axis=(1, 2))
        after = self._corners.max(axis=(1, 2)) + tiling.patch - tiling.field
        self.incomplete = np.flatnonzero((np.maximum(before, after) > 0).any(axis=1))
        ends = np.where(before > 0, before, -_FAR), np.where(after > 0, tiling.patch - after - 1, _FAR)
        self._common = np.stack(ends, axis=1)
        shared = np.maximum(tiling.patch - np.maximum(before, 0) - np.maximum(after, 0), 0).prod(axis=1)
        self.lacking = (np.prod(tiling.patch) - shared) * np.prod(field.shape[:2])
        self._kept: Array | None = None
        self._residuals: Array | None = None

    def cut(self, patches: Indices, first_only: bool = False) -> Array:
        """(patch, frame, channel, row, column) float32, with NaN for what is masked.

        What one image lacks is NaN in all, so that they show the same scene.
        """
        corners = self._corners[patches, :1, :1] if first_only else self._corners[patches]
        common = np.full((len(patches), 2, 2), [[-_FAR], [_FAR]]) if first_only else self._common[patches]
        out = self.device.empty((*corners.shape[:3], *self.tiling.patch), np.float32)
        _cut.bind(
            self.device, out.shape, self._field, self._mask, self._table(corners), self._table(common), out
        )()
        return out

    def keep(self, images: Array, targets: Indices) -> None:
        """Take (count, row, column) restored patches."""
        if self._kept is None:
            self._kept = self.device.empty((len(self.tiling), *self.tiling.patch), np.float32)
        _keep.bind(self.device, images.shape, images, self._table(targets), self._kept)()

    def fill_in(self, alone: Array, targets: Indices) -> None:
        """Take restorations of the first image alone, for the parts that other images lack."""
        common = self._table(self._common)
        _fill_in.bind(self.device, alone.shape, alone, self._table(targets), common, self._kept)()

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
        mosaic = device.empty(tiling.field, np.float32)
        _blend.bind(device, mosaic.shape, self._kept.reshape(*tiling.grid, *tiling.patch), *axes, mosaic)()
        return mosaic

    def _table(self, values: NDArray[np.integer]) -> Array:
        return self.device.asarray(values, np.int32)


def _held_inside(offsets: Offsets, tiling: Tiling) -> Offsets:
    """Offsets that keep a patch within the field, wherever that leaves its fit little to follow."""
    slack = np.array(tiling.patch) * _FOLLOWED
    least = -tiling.corners[:, None]
    most = least + np.subtract(tiling.field, tiling.patch)

    def held(
        wanted: NDArray[np.int32], low: NDArray[np.integer], high: NDArray[np.integer]
    ) -> NDArray[np.int32]:
        inside = np.clip(wanted, low, high)
        return np.where((abs(inside - wanted) <= slack) & (low <= high), inside, wanted).astype(np.int32)

    channels = held(offsets.channels, least, most)
    low = np.minimum(least - channels.min(axis=1, keepdims=True), 0)
    high = np.maximum(most - channels.max(axis=1, keepdims=True), 0)
    return Offsets(held(offsets.frames, low, high), channels)
