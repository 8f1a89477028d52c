"""The grids on which a point source is fitted."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from phasediv.errors import InputError
from phasediv.optics import PupilGrid
from phasediv.solver.model.filters import Spectrum
from phasediv.solver.model.grids import quick_side, reach_of
from phasediv.solver.setup import Setup
from phasediv.solver.terms.layout import layout_of
from phasediv.solver.terms.term import DETAIL, INSTRUMENT, SEARCH

_WINGS = 12  # λ/D fitted beyond the diversity's blur, plus one for each radial order of the modes
_CURVATURE_SAMPLING = 2.0  # points a λ/D that stand in for finer pixels
# λ/D round the model's lattice from one side of the fitted pixels to the other, for what blurs them.
_ROOM = 16
_PERIOD, _LONGEST_PERIOD = 64, 96  # λ/D after which the model's PSF repeats
_RIM_SLOPE = 12  # λ/D of that period for each radial order, whose steep rim throws light far out
_MOST_SPILL = 4  # the widest blur, in widths of the frame


@dataclass(frozen=True)
class Lattice:
    """`side` × `side` points, `pitch` detector pixels apart. The source is at its origin. It wraps round.

    The PSF has `oversampling` samples from point to point, so that coarse pixels do not alias the model.
    """

    side: int
    pitch: float
    oversampling: int
    sampling: float

    @property
    def pupil(self) -> PupilGrid:
        return PupilGrid((self.side * self.oversampling,) * 2, self.sampling * self.oversampling / self.pitch)

    @property
    def spectrum(self) -> Spectrum:
        return Spectrum(1 / (self.side * self.pitch), 1 / (self.side * self.pitch), self.sampling)

    @property
    def response(self) -> NDArray[np.float64]:
        """The transfer function of a square pixel, times what turns an inverse FFT into the light in one."""
        along = np.sinc(np.fft.fftfreq(self.side * self.oversampling) * self.oversampling / self.pitch)
        return np.outer(along, along) / (self.side * self.pitch) ** 2


@dataclass(frozen=True)
class Geometry:
    """Sizes in detector pixels.

    Attributes
    ----------
    blur : float
        The radius that holds most of the light in the widest image, as far as the frame does.
    spills : bool
        That light is wider than the frame.
    radius : int
        Pixels are fitted up to so many rows and columns from the source.
    model, curvature
        The model's lattice is the detector's. Each level's curvature has one of its own.
    pupils
        By level. The model's PSF is made on this wider grid and then cut, so that little light wraps round.
    """

    sampling: float
    blur: float
    spills: bool
    radius: int
    model: Lattice
    curvature: tuple[Lattice, ...]
    pupils: tuple[PupilGrid, ...]


def geometry_of(setup: Setup) -> Geometry:
    view, order = setup.views[0], setup.basis.order
    sampling, reach = view.optics.sampling, reach_of(view.diversity, view.optics)
    blur = (reach + 2) * sampling + setup.source_diameter / 2
    if 2 * blur > _MOST_SPILL * min(view.shape):
        needed = math.ceil(2 * blur / _MOST_SPILL)
        raise InputError(
            f"images of {view.shape[0]} × {view.shape[1]} pixels are too small for this diversity and source,"
            f" which spread the light over {2 * blur:.0f} pixels; it needs at least {needed} × {needed}"
        )
    if 2 * min(view.shape) < setup.map_size * sampling:
        raise InputError(
            f"a map of {setup.map_size} points shows in the light up to {setup.map_size * sampling / 2:.0f}"
            f" pixels from the source; take a map_size of {int(min(view.shape) / sampling)}, or wider images"
        )
    # In a cut-out of a field, the outermost pixels only show the neighbours whose light comes in.
    frame = max(max(view.shape) - 2 * blur * setup.centred, max(view.shape) / 2)
    width = min(frame, 2 * (blur + max(_WINGS + order, setup.map_size / 2) * sampling))
    # Light that spills past one side of the frame must not wrap round into the other.
    crowd = blur * setup.crowded  # how far beyond the fitted pixels a neighbour may lie
    span = max(width + crowd, blur + width / 2, (4 * order + 4) * sampling, 24 * sampling)
    oversampling = math.ceil(1.9 / min(ratio for ratio, _ in view.optics.spectrum) / sampling)
    pitch = max(sampling / _CURVATURE_SAMPLING, 1.0) if oversampling == 1 else 1.0
    sides = [
        quick_side(max(span, (3 * layout_of(setup).order(level) + 3) * sampling) / pitch)
        for level in (SEARCH, INSTRUMENT, DETAIL)
    ]
    model = Lattice(
        quick_side(width + max(_ROOM * sampling, 2 * crowd) + setup.source_diameter),
        1.0,
        oversampling,
        sampling,
    )
    least = max(model.side, 1.5 * quick_side(width), 1.25 * span, _PERIOD * sampling)
    reviewed = max(least, min(_RIM_SLOPE * order, _LONGEST_PERIOD) * sampling)
    if setup.map_size:  # It lies on one grid, and its finest ripples must not wrap round.
        least = reviewed = max(reviewed, 1.1 * setup.map_size * sampling + 2 * blur)
    return Geometry(
        sampling,
        min(blur, min(view.shape) / 2),
        2 * blur >= min(view.shape),
        min(math.ceil(width / 2), int(sides[SEARCH] * pitch / 2) - 1),
        model,
        tuple(Lattice(side, pitch, oversampling, sampling) for side in sides),
        tuple(replace(model, side=quick_side(period)).pupil for period in (least, reviewed, reviewed)),
    )
