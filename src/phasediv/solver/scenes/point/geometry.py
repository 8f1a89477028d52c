"""The grids on which a point source is fitted."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from phasediv.errors import InputError
from phasediv.optics import PupilGrid
from phasediv.solver.model.grids import quick_side, reach_of
from phasediv.solver.setup import Setup

_WINGS = 12  # λ/D fitted beyond the diversity's blur, plus one for each radial order of the modes


@dataclass(frozen=True)
class Geometry:
    """Sizes in detector pixels. Each grid has the source at its origin, and wraps round.

    Attributes
    ----------
    blur : float
        The radius that holds most of the light in the widest image.
    radius : int
        Pixels are fitted up to so many rows and columns from the source.
    side, coarse_side : int
        The grids of the model, which leaves room for the wings, and of its curvature.
    oversampling : int
        Samples of the PSF along a pixel, so that coarse pixels do not alias the model.
    """

    sampling: float
    blur: float
    radius: int
    side: int
    coarse_side: int
    oversampling: int
    source_diameter: float

    def pupil(self, side: int) -> PupilGrid:
        return PupilGrid((side * self.oversampling,) * 2, self.sampling * self.oversampling)

    def response(self, side: int) -> NDArray[np.float64]:
        """The transfer function of a square pixel and a uniform disc, over the FFT's factor."""
        from scipy.special import j1

        frequency = np.fft.fftfreq(side * self.oversampling) * self.oversampling
        turn = np.maximum(np.pi * self.source_diameter * np.hypot(frequency[:, None], frequency), 1e-6)
        response: NDArray[np.float64] = np.outer(np.sinc(frequency), np.sinc(frequency)) * 2 * j1(turn) / turn
        return response / side**2


def geometry_of(setup: Setup) -> Geometry:
    view, order = setup.views[0], setup.basis.order
    sampling, reach = view.optics.sampling, reach_of(view.diversity, view.optics)
    blur = (reach + 2) * sampling + setup.source_diameter / 2
    if min(view.shape) < 2 * blur:
        needed = math.ceil(2 * blur)
        raise InputError(
            f"images of {view.shape[0]} × {view.shape[1]} pixels are too small for this diversity and source,"
            f" whose light they cannot hold; it needs at least {needed} × {needed}"
        )
    width = min(max(view.shape), 2 * (blur + (_WINGS + order) * sampling))
    coarse = quick_side(max(width, (4 * order + 4) * sampling, 24 * sampling))
    side = quick_side(max(1.5 * coarse, 64 * sampling))
    nyquist = 1.9 / min(ratio for ratio, _ in view.optics.spectrum)
    radius = min(math.ceil(width / 2), coarse // 2 - 1)
    return Geometry(
        sampling, blur, radius, side, coarse, math.ceil(nyquist / sampling), setup.source_diameter
    )
