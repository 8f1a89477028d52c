"""The modes of a segmented mirror."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from phasediv.errors import InputError
from phasediv.limits import MAX_MODES
from phasediv.optics.aperture import as_pupil_map
from phasediv.optics.basis import Basis
from phasediv.optics.instrument import Optics
from phasediv.optics.maps import as_maps, map_axes
from phasediv.optics.values import Floats, as_integer, as_number, read_only

_SIDE = 256  # of the hexagons' masks
_MARGIN = 0.025  # of the diameter: a grid's cell on an edge may have its centre so far outside
_NARROWEST = 1 / 24  # of the diameter
_TILT_SPREAD = 0.4  # of the pistons'


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Segments(Basis):
    """Piston, tip and tilt of each segment in turn, in radians of wavefront; tip and tilt as RMS over it.

    Images cannot show what all segments do together, so the mean piston, tip and tilt are zero.
    Optics that have no `pupil` map take the sum of the masks.

    Parameters
    ----------
    masks : (segment, n, n) array
        From 0 to 1, in maps that span the diameter of the circle around the mirror. They may not overlap.
    tilts : bool
        False leaves the pistons alone.
    """

    masks: NDArray[np.float32]
    tilts: bool

    def __init__(self, masks: ArrayLike, tilts: bool = True) -> None:
        stack = np.nan_to_num(as_maps(masks, "masks", 3))
        as_integer(len(stack), "the number of masks", 2, MAX_MODES // (3 if tilts else 1))
        if stack.min() < 0 or not (peaks := stack.max(axis=(1, 2))).all():
            raise InputError("masks takes values from 0 to 1, and each segment needs some above zero")
        stack = stack / peaks[:, None, None]
        if ((stack > 0.5).sum(axis=0) > 1).any():
            raise InputError("masks overlap; each pixel may belong to one segment")
        as_pupil_map(stack.sum(axis=0))
        if (width := math.sqrt(stack.mean(axis=(1, 2)).min())) < _NARROWEST:
            raise InputError(
                f"a segment is 1/{1 / width:.0f} of the diameter wide; the limit is 1/{1 / _NARROWEST:.0f}"
            )
        self._assign(masks=read_only(stack.astype(np.float32)), tilts=bool(tilts))

    @classmethod
    def hexagonal(
        cls, rings: int = 2, *, gap: float = 0.02, centre: bool = False, tilts: bool = True
    ) -> Segments:
        """Rings of hexagons, from the inside out; each from +x toward +y. Their corners touch the circle.

        `gap` is a share of the distance between two centres. With `centre`, a first segment fills the middle.
        """
        rings, gap = as_integer(rings, "rings", 1, 6), as_number(gap, "gap", 0, 0.5)
        turns = np.exp(1j * np.pi / 3 * np.arange(7))
        centres = [0j] * bool(centre) + [
            turns[side] * (ring - n) + turns[side + 1] * n
            for ring in range(1, rings + 1)
            for side in range(6)
            for n in range(ring)
        ]
        half = (1 - gap) / 2  # from a centre to an edge, in those distances
        radius = abs(rings + half * (1 + 1j / math.sqrt(3)))
        x, y = map_axes((_SIDE, _SIDE))
        offsets = ((x + 1j * y) * radius - centre for centre in centres)
        outward = np.array([abs((each[..., None] / turns[:3]).real).max(axis=-1) for each in offsets])
        return cls(np.clip((half - outward) * _SIDE / (2 * radius) + 0.5, 0, 1), tilts)

    def __repr__(self) -> str:
        return f"Segments(<{len(self.masks)} masks>, tilts={self.tilts})"

    @cached_property
    def names(self) -> tuple[str, ...]:
        kinds = ("piston", "tip", "tilt")[: self._each]
        return tuple(f"segment {n + 1} {kind}" for n in range(len(self.masks)) for kind in kinds)

    @cached_property
    def overlap(self) -> Floats:
        return read_only(
            np.diag(self.masks.mean(axis=(1, 2), dtype=np.float64).repeat(self._each) * 4 / np.pi)
        )

    @property
    def periods(self) -> Floats:
        return np.tile([math.tau, 0, 0][: self._each], len(self.masks))

    @property
    def unseen(self) -> tuple[Floats, Floats]:
        (x, y), (wide, high), each = *self._moments, self._each
        planes = np.array([[1 + 0 * x, 0 * x, 0 * x], [x, wide, 0 * x], [y, 0 * y, high]]).mT
        return planes[:each, :, :each].reshape(each, -1), np.tile(np.eye(each), len(self.masks)) * self.rms**2

    def evaluate(self, x: Floats, y: Floats) -> Floats:
        side = self.masks.shape[1]
        rows, columns = (np.clip((each + 1) * side / 2, 0, side - 1).astype(np.intp) for each in (y, x))
        points = np.flatnonzero((owners := self._owners[rows, columns]) >= 0)
        own, (centres, widths) = owners[points], self._moments
        values = np.zeros((len(self.masks), self._each, len(x)))
        values[own, 0, points] = 1
        if self.tilts:
            values[own, 1:, points] = ((np.array([x, y])[:, points] - centres[:, own]) / widths[:, own]).T
        return values.reshape(len(self), -1)

    def lit_in(self, optics: Optics) -> Optics:
        if optics.pupil is not None:
            return optics
        if optics.rotation:
            raise InputError(
                "rotation turns the pupil but not the segments; turn the masks, and leave it out"
            )
        return replace(optics, pupil=self.masks.sum(axis=0, dtype=np.float64))

    def to_dict(self) -> dict[str, Any]:
        return {"kind": "segments", "masks": self.masks, "tilts": self.tilts}

    @property
    def _each(self) -> int:
        return 3 if self.tilts else 1

    def _deviations(self) -> Floats:
        return np.tile([1, _TILT_SPREAD, _TILT_SPREAD][: self._each], len(self.masks))

    def _order_holding(self, share: float) -> int:
        """No series holds a step. Grids for this order have about eight samples across a segment."""
        return math.ceil(1.7 / math.sqrt(self.masks.mean(axis=(1, 2)).min())) - 1

    @cached_property
    def _moments(self) -> tuple[Floats, Floats]:
        """(2, segment) x and y of each one's centre, and their RMS about it."""
        places, shares = np.array(np.broadcast_arrays(*map_axes(self.masks.shape))), self.masks.astype(float)
        shares /= shares.sum(axis=(1, 2), keepdims=True)
        centres, squares = (np.einsum("ayx,syx->as", each, shares) for each in (places, places**2))
        return centres, np.sqrt(squares - centres**2)

    @cached_property
    def _owners(self) -> NDArray[np.intp]:
        """Each pixel's nearest segment, or −1 far from all."""
        from scipy.ndimage import distance_transform_edt

        distance, nearest = distance_transform_edt(self.masks.sum(axis=0) < 0.5, return_indices=True)
        owners = self.masks.argmax(axis=0)[tuple(nearest)]
        return np.asarray(np.where(distance <= _MARGIN * len(distance), owners, -1))
