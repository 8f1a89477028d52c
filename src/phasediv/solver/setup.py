"""Everything that a plan depends on, as one hashable value."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from phasediv.optics import Basis, Diversity, Optics
from phasediv.optics.grid import UPRIGHT, Orientation, disc_quadrature
from phasediv.optics.values import Floats

NEIGHBOURS = "neighbours"  # the term
_NOTHING = 0.01  # radians RMS


@dataclass(frozen=True)
class View:
    """What one camera contributes to a problem.

    Attributes
    ----------
    frames : tuple of int, optional
        Those of the burst that it saw. It then has their pointing and brightness from the first camera.
    orientation
        Against the first camera. `optics` is in its own axes, and `diversity` in the first one's.
    moved
        Its frames were cut from larger ones, each at a place of its own.
    """

    shape: tuple[int, int]
    optics: Optics
    diversity: Diversity
    saturation: float
    masked: bool
    frames: tuple[int, ...] | None = None
    orientation: Orientation = UPRIGHT
    moved: bool = False

    @property
    def channels(self) -> int:
        return len(self.diversity)


class Slopes(NamedTuple):
    """The cost's gradient along the columns of a level of the model, with or without its curvature."""

    level: int
    curvature: bool


@dataclass(frozen=True)
class Setup:
    """One kind of problem. The first view sets the wavelength at which radians are counted.

    Attributes
    ----------
    fixed, always, stated
        The names of terms that are never freed, that are freed without a test, and that come with values.
    slopes : Slopes, optional
        With known modes: the gradient that is wanted as a result.
    turbulent
        The wavefronts are those of a burst of several frames, even if this has only one of them.
    strong
        The wavefront blurs more than the diversity does, so grids, window and prior are made for that.
    crowded, centred
        A point source has neighbours; and it is the one in the middle of the images, not the brightest.
    map_size
        Points across a map of the wavefront, which takes the place of the fine modes; or 0.
    """

    views: tuple[View, ...]
    frames: int
    burst: bool
    basis: Basis
    scene: str = "extended"
    aligned: bool = False
    fit_modes: bool = True
    fixed: frozenset[str] = frozenset()
    always: frozenset[str] = frozenset()
    stated: frozenset[str] = frozenset()
    source_diameter: float = 0.0
    image: bool = True
    slopes: Slopes | None = None
    turbulent: bool = False
    strong: bool = False
    crowded: bool = False
    centred: bool = False
    map_size: int = 0

    @property
    def stronger(self) -> Setup | None:
        """That which takes over a problem whose wavefront is too large for this one, or that is crowded."""
        if self.frames > 1 or not self.fit_modes or self.strong or self.crowded:
            return None
        if self.scene == "extended":
            return replace(self, strong=True)
        # The light that a ripple diffracts looks like a pair of neighbours.
        return None if NEIGHBOURS in self.fixed or self.map_size else replace(self, crowded=True)

    @property
    def calibrates(self) -> bool:
        """Whether terms may be freed: here, or by a fit that takes these slopes."""
        return self.fit_modes or self.slopes is not None

    @property
    def diverse(self) -> bool:
        """Whether any camera has channels that differ."""
        return any(differences(view.diversity)[0] for view in self.views)

    @property
    def signed(self) -> bool:
        """Whether any differ by an even phase, without which a wavefront and its twin −φ(−x) fit alike."""
        return any(differences(view.diversity)[1] for view in self.views)

    def phase_ratio(self, view: View) -> float:
        """Radians in this view for one radian in the first."""
        first, own = self.views[0].optics.wavelength, view.optics.wavelength
        return 1.0 if first is None or own is None else first / own

    def frames_of(self, view: View) -> int:
        return self.frames if view.frames is None else len(view.frames)

    def pixel_matrix(self, view: View) -> Floats:
        """Takes a (row, column) step in the first view's pixels to the same step in this one's."""
        scale = self.phase_ratio(view) * view.optics.sampling / self.views[0].optics.sampling
        return scale * view.orientation.matrix

    def shift_matrix(self, view: View) -> Floats:
        """Takes the unknowns of a shift to λ/D along the view's own axes."""
        return np.eye(2) if view.frames is None else self.phase_ratio(view) * view.orientation.matrix


@lru_cache(maxsize=32)
def differences(diversity: Diversity) -> tuple[bool, bool]:
    """Whether its channels differ at all, and by an even phase. Each solve parses its diversity anew."""
    x, y, weights = disc_quadrature(16)
    even = (diversity.evaluate(x, y) + diversity.evaluate(-x, -y)) / 2
    return diversity.distinct, bool(((even - even[0]) ** 2 @ weights).max() > _NOTHING**2)
