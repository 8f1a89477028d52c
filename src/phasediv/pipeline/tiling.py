"""Where the patches of a field lie, and how they share its pixels."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

_UNUSED = 0.2  # of the overlap, at each patch's edge, where its restoration is at its worst
SLACK = 1 / 8  # of a patch: how far it may lie off its place, for its own fit to take over


@dataclass(frozen=True)
class Strips:
    """Evenly spread spans of `side` pixels along one axis. The outer ones end with the field."""

    length: int
    side: int
    overlap: int  # at least

    @cached_property
    def starts(self) -> NDArray[np.int32]:
        spare = self.length - self.side
        gaps = math.ceil(spare / (self.side - self.overlap)) if spare else 0
        return np.linspace(0, spare, gaps + 1).round().astype(np.int32)

    def __len__(self) -> int:
        return len(self.starts)

    @cached_property
    def pixels(self) -> NDArray[np.intp]:
        """(strip, side) the field's pixels in each span."""
        return self.starts[:, None] + np.arange(self.side)

    @cached_property
    def shares(self) -> NDArray[np.float32]:
        """(strip, side) smooth weights that add up to 1 at every pixel."""
        inset = np.minimum(np.arange(self.side), np.arange(self.side)[::-1]) + 0.5
        width = self.side - (np.diff(self.starts).max() if len(self) > 1 else 0)
        rising = np.clip((inset - _UNUSED * width) / max((1 - 2 * _UNUSED) * width, 1), 0, 1)
        weights = np.tile(rising**2 * (3 - 2 * rising) + 1e-9 * inset, (len(self), 1))
        return np.asarray(weights / self._total(weights)[self.pixels], np.float32)

    @cached_property
    def covering(self) -> NDArray[np.int32]:
        """(length, 2) the first span that holds each pixel, and the first after it that does not."""
        pixels = np.arange(self.length)
        ends = [np.searchsorted(edges, pixels, "right") for edges in (self.starts + self.side, self.starts)]
        return np.stack(ends, axis=1).astype(np.int32)

    def nearest(self, pixels: NDArray[np.floating] | NDArray[np.integer]) -> NDArray[np.int32]:
        """The span whose middle is nearest to each pixel."""
        borders = (self.starts[1:] + self.starts[:-1] + self.side - 1) / 2
        return np.searchsorted(borders, pixels).astype(np.int32)

    def redundancy(self, rim: float) -> float:
        """How many spans hold a typical pixel, if each leaves out `rim` pixels at both ends."""
        inset = np.minimum(np.arange(self.side), np.arange(self.side)[::-1]) + 0.5
        cover = self._total(np.tile(inset > min(rim, self.side / 4), (len(self), 1)))
        return float((cover**2).sum() / cover.sum())

    def _total(self, values: NDArray[np.float64] | NDArray[np.bool_]) -> NDArray[np.float64]:
        return np.asarray(np.bincount(self.pixels.ravel(), values.ravel(), self.length), np.float64)


@dataclass(frozen=True)
class Tiling:
    """A grid of patches, numbered row by row."""

    down: Strips
    across: Strips

    @classmethod
    @lru_cache(maxsize=16)
    def of(cls, shape: tuple[int, ...], patch: tuple[int, ...], overlap: float) -> Tiling:
        """Patches that overlap by this share of their side. None is larger than the field."""
        sides = np.minimum(shape, patch).tolist()
        return cls(*(Strips(n, side, int(side * overlap)) for n, side in zip(shape, sides, strict=True)))

    @property
    def field(self) -> tuple[int, int]:
        return self.down.length, self.across.length

    @property
    def patch(self) -> tuple[int, int]:
        return self.down.side, self.across.side

    @property
    def grid(self) -> tuple[int, int]:
        return len(self.down), len(self.across)

    def __len__(self) -> int:
        return math.prod(self.grid)

    @cached_property
    def corners(self) -> NDArray[np.int32]:
        """(patch, 2) first row and column."""
        return np.stack(np.meshgrid(self.down.starts, self.across.starts, indexing="ij"), -1).reshape(-1, 2)

    @property
    def centres(self) -> NDArray[np.float64]:
        """(patch, 2) row and column of the middle."""
        return np.asarray(self.corners + (np.array(self.patch) - 1) / 2)

    def nearest(self, points: NDArray[np.float64]) -> NDArray[np.int32]:
        """The patch whose middle is nearest to each (row, column)."""
        return self.down.nearest(points[:, 0]) * len(self.across) + self.across.nearest(points[:, 1])


@dataclass(frozen=True, eq=False)
class Footprints:
    """Where the patches of a tiling lie on a camera that may be turned, mirrored or of another scale.

    Attributes
    ----------
    matrix : (2, 2)
        Takes a step in the tiling's pixels to one in this camera's. The middles of the two fields coincide.
    """

    tiling: Tiling
    field: tuple[int, int]
    matrix: NDArray[np.float64]

    @classmethod
    def of(cls, tiling: Tiling, field: tuple[int, int], matrix: NDArray[np.float64]) -> Footprints:
        """Fields that nearly coincide are taken to, so that the patches cover both."""
        axes = np.rint(matrix / np.sqrt(abs(np.linalg.det(matrix))))
        fitting = axes * np.divide.outer(field, tiling.field)
        apart = abs(np.linalg.solve(matrix, fitting) - np.eye(2)) @ tiling.field / 2
        return cls(tiling, field, fitting if (apart <= SLACK * np.array(tiling.patch)).all() else matrix)

    @cached_property
    def patch(self) -> tuple[int, int]:
        """Large enough to hold a turned one."""
        rows, columns = np.minimum(np.ceil(abs(self.matrix) @ self.tiling.patch - 1e-6), self.field)
        return int(rows), int(columns)

    @cached_property
    def corners(self) -> NDArray[np.int32]:
        """(patch, 2) first row and column. Those far beyond this camera's field stay there."""
        offsets = (self.tiling.centres - (np.array(self.tiling.field) - 1) / 2) @ self.matrix.T
        spare = np.subtract(self.field, self.patch)
        return held_within(np.rint(offsets + spare / 2), 0, spare, self.patch)

    @property
    def centres(self) -> NDArray[np.float64]:
        return np.asarray(self.corners + (np.array(self.patch) - 1) / 2)

    @property
    def inverse(self) -> NDArray[np.float64]:
        """(2, 3) takes a (row, column, 1) of this camera to the tiling's (row, column)."""
        back = np.linalg.inv(self.matrix)
        start = (np.array(self.tiling.field) - 1 - back @ (np.array(self.field) - 1)) / 2
        return np.column_stack([back, start])


def held_within(wanted: NDArray[Any], low: Any, high: Any, patch: tuple[int, int]) -> NDArray[np.int32]:
    """(..., 2) pixels, brought between the bounds wherever that is little for a patch of this size."""
    inside = np.clip(wanted, low, high)
    near = (abs(inside - wanted) <= SLACK * np.array(patch)) & (low <= high)
    return np.where(near, inside, wanted).astype(np.int32)
