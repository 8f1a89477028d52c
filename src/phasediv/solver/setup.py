"""Everything that a plan depends on, as one hashable value."""

from dataclasses import dataclass

from phasediv.optics import Basis, Diversity, Optics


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
    """One kind of problem. The first view sets the wavelength at which radians are counted."""

    views: tuple[View, ...]
    frames: int
    burst: bool
    basis: Basis
    scene: str = "extended"
    aligned: bool = False
    fit_modes: bool = True
    fit_defocus_scale: bool = False
    fit_amplitude: bool = False
    source_diameter: float = 0.0
    image: bool = True

    @property
    def diverse(self) -> bool:
        """Whether any camera has channels that differ, without which the even modes have no sign."""
        return any(view.diversity.distinct for view in self.views)

    def phase_ratio(self, view: View) -> float:
        """Radians in this view for one radian in the first."""
        first, own = self.views[0].optics.wavelength, view.optics.wavelength
        return 1.0 if first is None or own is None else first / own
