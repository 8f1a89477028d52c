"""The known phase by which each channel differs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from phasediv.optics.grid import PupilGrid, disc_quadrature, without_plane
from phasediv.optics.instrument import Optics
from phasediv.optics.maps import SmoothMaps
from phasediv.optics.values import ByContent, Floats, as_floats
from phasediv.optics.zernike import zernike_values

_SAME = 1e-3  # radians RMS below which two channels are one
_STRAY_LIGHT = 0.02  # share of the light that may fall beyond the reach


@dataclass(frozen=True, eq=False)
class KnownPhase(ByContent):
    """One channel's phase in radians: the sum of Zernike terms, an axial distance and a map.

    Attributes
    ----------
    terms : tuple of (Noll index, radians RMS)
    axial, sine : float
        The distance adds axial · √(1 − sine² r²), where axial = 2π z n / λ and sine = NA / n.
    phase_map : (rows, columns) array or None
        It spans the diameter, with NaN where the pupil is dark.
    """

    label: str = field(compare=False)
    terms: tuple[tuple[int, float], ...] = ()
    axial: float = 0.0
    sine: float = 0.0
    phase_map: Floats | None = None

    def evaluate(self, x: Floats, y: Floats) -> Floats:
        """(N,) radians at N points of the unit disc, with no piston."""
        phase = np.zeros(len(x))
        if self.terms:
            noll, radians = zip(*self.terms, strict=True)
            phase += np.array(radians) @ zernike_values(noll, x, y)
        if self.axial:
            # Both parts are taken from the value on the axis, which keeps their digits at low NA.
            squared, rim = self.sine**2 * (x**2 + y**2), math.sqrt(1 - self.sine**2)
            mean_sag = self.sine**2 * (1 + 2 * rim) / (3 * (1 + rim) ** 2)
            phase += self.axial * (mean_sag - squared / (1 + np.sqrt(1 - squared)))
        if self._smooth is not None:
            phase += self._smooth(x, y)[0]
        return phase

    @cached_property
    def _smooth(self) -> SmoothMaps | None:
        return None if self.phase_map is None else SmoothMaps(self.phase_map[None])


@dataclass(frozen=True, repr=False)
class Diversity:
    """The known phase of each of K channels, in radians at the reference wavelength.

    `as_diversity` makes one from what users write.
    """

    channels: tuple[KnownPhase, ...]

    def __len__(self) -> int:
        return len(self.channels)

    def __repr__(self) -> str:
        return f"Diversity({list(self.labels)})"

    @property
    def labels(self) -> tuple[str, ...]:
        """Each channel's entry in words, such as "1 wave pv"."""
        return tuple(channel.label for channel in self.channels)

    def evaluate(self, x: Floats, y: Floats) -> Floats:
        """(K, N) radians at N points of the unit disc."""
        return np.stack([channel.evaluate(x, y) for channel in self.channels])

    def sample(self, grid: PupilGrid) -> Floats:
        """(K, rows, columns) radians, with no piston over the full disc; zero wholly outside it."""
        return grid.sample(self.evaluate)

    @cached_property
    def distinct(self) -> bool:
        """Whether any two channels differ by more than piston, tip and tilt."""
        x, y, weights = disc_quadrature(16)
        phases = self.evaluate(x, y)
        return bool((without_plane(phases - phases[0], x, y, weights) ** 2 @ weights).max() > _SAME**2)

    def reach(self, optics: Optics) -> float:
        """The largest geometric blur radius among the channels, with that of the sample's depth, in λ/D.

        It holds 98 % of the rays, so the steep rim of a high-NA defocus or a step in a map
        does not set it. One wave peak to valley of defocus reaches 4 λ/D.
        """
        grid = PupilGrid.across(64)
        light = optics.transmission(grid)
        step = 1e-3
        inside = (light > 0) & (np.hypot(grid.x, grid.y) < 1 - step)
        x, y, light = grid.x[inside], grid.y[inside], light[inside]

        def phases(x: Floats, y: Floats) -> Floats:
            return self.evaluate(x, y) + (optics.emission.phase(x, y) if optics.emission else 0)

        along_x, along_y = (
            phases(x + step, y) - phases(x - step, y),
            phases(x, y + step) - phases(x, y - step),
        )
        slopes = np.hypot(along_x, along_y) / (2 * step)
        steepest = np.quantile(slopes, 1 - _STRAY_LIGHT, axis=1, weights=light, method="inverted_cdf")
        return float(steepest.max() / np.pi)

    def to_dict(self) -> dict[str, Any]:
        """Plain values for `from_dict`. Only a channel's "phase_map" can be an array."""
        return {
            "channels": [
                channel.__getstate__() | {"terms": [list(term) for term in channel.terms]}
                for channel in self.channels
            ]
        }

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Diversity:
        """The diversity that `to_dict` described."""
        return cls(
            tuple(
                KnownPhase(
                    str(entry["label"]),
                    tuple((int(noll), float(radians)) for noll, radians in entry["terms"]),
                    float(entry["axial"]),
                    float(entry["sine"]),
                    None
                    if entry["phase_map"] is None
                    else as_floats(entry["phase_map"], "map", finite=False),
                )
                for entry in values["channels"]
            )
        )
