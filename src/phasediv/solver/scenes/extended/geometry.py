"""The grids on which an extended scene is fitted."""

import math
from dataclasses import dataclass

from phasediv.errors import InputError
from phasediv.optics import PupilGrid
from phasediv.solver import tuned
from phasediv.solver.model.grids import fast_side, quick_side, reach_of
from phasediv.solver.setup import Setup, View
from phasediv.solver.terms.fine_modes import FINE
from phasediv.solver.terms.layout import layout_of
from phasediv.solver.terms.term import DETAIL, INSTRUMENT, SEARCH

_CURVATURE_SIDE = 4 / 3  # of the samples that the pupil's phase asks for
# At each level. Aliasing only folds the weak outer frequencies, which a curvature can bear. But those are
# where a wrong sampling shows, so the levels that test it give up some of the pupil's samples instead.
_CURVATURE_SAMPLING = (4 / 3, 1.5, 1.5)


@dataclass(frozen=True)
class Geometry:
    """Sizes in pixels, for one view.

    Attributes
    ----------
    padded : (int, int)
        The images, grown to a size with a quick FFT.
    working : (int, int)
        The same field at about two pixels per λ/D: fewer for finer pixels, more for coarser ones.
    pupil, curvature : tuple of PupilGrid
        At each level: for the cost and its gradient, and a coarser one for its curvature.
    field : float
        The images' width in λ/D.
    margin, ramp : float
        The window is zero so far from an edge, and then rises over this length.
    """

    sampling: float
    padded: tuple[int, int]
    working: tuple[int, int]
    pupil: tuple[PupilGrid, ...]
    curvature: tuple[PupilGrid, ...]
    field: float
    margin: float
    ramp: float

    @property
    def frequency_steps(self) -> tuple[float, float]:
        """Between the rows and the columns of a spectrum, in units of the cut-off."""
        return self.sampling / self.padded[0], self.sampling / self.padded[1]


def geometry_of(setup: Setup, view: View) -> Geometry:
    sampling, side = view.optics.sampling, min(view.shape)
    reach, order = reach_of(view.diversity, view.optics), setup.basis.order
    needed = math.ceil(4 * max(reach, 2) * sampling)
    if side < needed:
        raise InputError(
            f"images of {view.shape[0]} × {view.shape[1]} pixels are too small for this diversity, which"
            f" blurs a point over {2 * reach * sampling:.0f} pixels; it needs at least {needed} × {needed}"
        )
    reach += tuned.STRONG_REACH * setup.strong
    padded = (fast_side(view.shape[0]), fast_side(view.shape[1]))
    nyquist = 2 / min(ratio for ratio, _ in view.optics.spectrum)
    near = 0.9 <= sampling / nyquist <= 1.2
    rows, columns = padded if near else (fast_side(n * nyquist / sampling) for n in padded)
    down, across = sampling * rows / padded[0], sampling * columns / padded[1]

    # A coarse pupil biases the modes as 1 / samples², and the noise falls as 1 / field.
    field = math.sqrt(math.prod(view.shape)) / sampling
    samples = max(32 * min(max(math.sqrt(field / 64), 1), 2), 4 * order, 4 * reach + 16)
    coarse = max(4 * order + 4, 3 * reach + 12)
    orders = [layout_of(setup).order(level) for level in (SEARCH, INSTRUMENT, DETAIL)]

    def pupil(samples: float) -> PupilGrid:
        shape = (min(rows, quick_side(samples * down)), min(columns, quick_side(samples * across)))
        return PupilGrid(shape, across, down / across)

    def curvature(order: int, own_sampling: float) -> PupilGrid:
        side = quick_side(_CURVATURE_SIDE * max(coarse, 3 * order + 3))
        return PupilGrid((side, side), own_sampling)

    # The later levels have one grid, so that either gives the same transfer functions for the restoration.
    finer = pupil(max(samples, 3 * orders[DETAIL]))
    return Geometry(
        sampling,
        padded,
        (rows, columns),
        (finer if FINE in setup.stated else pupil(samples), finer, finer),
        tuple(map(curvature, orders, _CURVATURE_SAMPLING, strict=True)),
        field=field,
        margin=min(sampling * max(2, reach / 2), side / 16),
        ramp=min(sampling * max(5, 1.25 * reach), side / 5),
    )
