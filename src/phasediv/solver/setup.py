"""Everything that a plan depends on, as one hashable value."""

from dataclasses import dataclass

from phasediv.optics import Basis, Diversity, Optics
from phasediv.optics.grid import disc_quadrature

_NOTHING = 0.01  # radians RMS


@dataclass(frozen=True)
class View:
    """What one camera contributes to a problem."""

    shape: tuple[int, int]
    optics: Optics
    diversity: Diversity
    saturation: float
    masked: bool

    @property
    def channels(self) -> int:
        return len(self.diversity)


@dataclass(frozen=True)
class Setup:
    """One kind of problem. The first view sets the wavelength at which radians are counted.

    Attributes
    ----------
    fixed, always, stated
        The names of terms that are never freed, that are freed without a test, and that come with values.
    slopes_at : int, optional
        With known modes: the level of the model whose gradient and curvature are wanted as results.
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
    slopes_at: int | None = None

    @property
    def diverse(self) -> bool:
        """Whether any camera has channels that differ."""
        return any(view.diversity.distinct for view in self.views)

    @property
    def signed(self) -> bool:
        """Whether any differ by an even phase, without which a wavefront and its twin −φ(−x) fit alike."""
        x, y, weights = disc_quadrature(16)
        for view in self.views:
            even = (view.diversity.evaluate(x, y) + view.diversity.evaluate(-x, -y)) / 2
            if ((even - even[0]) ** 2 @ weights).max() > _NOTHING**2:
                return True
        return False

    def phase_ratio(self, view: View) -> float:
        """Radians in this view for one radian in the first."""
        first, own = self.views[0].optics.wavelength, view.optics.wavelength
        return 1.0 if first is None or own is None else first / own
