"""Which patches of a field have a say in one wavefront for all, and where its fit starts."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phasediv.io.field_result import pooled
from phasediv.pipeline.neighbours import LOST, Values, median, misfitting, squared_size, variance
from phasediv.pipeline.patch_fits import PatchFits
from phasediv.solver.result import Doubt
from phasediv.solver.scenes.patches import Patches, fit_together

_OUTLYING = 3.0  # times the distance that a patch's own error and the field's variation explain
_RIM = 4.5  # λ/D at a patch's edge that its fit all but leaves out
_OF_ONE_PATCH = Doubt.UNCERTAIN | Doubt.NOT_CONVERGED | Doubt.RESIDUAL | Doubt.SWAPPED
_SHARED = ("coefficients", "sigma", "covariance", "reliable", "flags", "terms", "fine")


def fit_jointly(fits: PatchFits) -> tuple[Values, NDArray[np.bool_]]:
    """The small arrays of one result, with a frame axis, and which patches had a say. All are restored."""
    values, setup = fits.values, fits.setup
    start, counted = _consensus(fits)
    if not counted.any():
        return pooled(values, np.ones_like(values["reliable"]), (0,)), counted
    say = np.tile(counted[:, None], setup.frames)
    usual, rim = pooled(values, say, (0,)), _RIM * setup.views[0].optics.sampling
    patches = Patches(
        partial(fits.slopes, np.flatnonzero(counted)),
        fits.tiling.down.redundancy(rim) * fits.tiling.across.redundancy(rim),
        float(usual["misfit"]),
        usual["flags"] & ~_OF_ONE_PATCH.value,
    )
    joint = fit_together(setup, patches, start * setup.basis.rms, fits.stated)
    for name in ("coefficients", "terms", "fine"):
        values[name][:] = joint[name]
    fits.impose(np.arange(len(counted)))
    return pooled(values, say, (0,)) | {name: joint[name] for name in _SHARED}, counted


def _consensus(fits: PatchFits) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """A (frame, J) start, and which patches can be believed."""
    values, basis = fits.values, fits.setup.basis
    found, own = values["coefficients"], variance(values["covariance"], basis).mean(axis=1)
    lit = (values["flags"] & Doubt.NO_SIGNAL == 0).any(axis=1) & ~misfitting(values, basis)
    if not lit.any() or not fits.setup.signed:  # Each patch has then picked its own signs.
        return found[np.where(lit, own, np.inf).argmin()], lit
    # The half of the information that the best patches hold decides, however many faint ones there are.
    best = own <= 2 * np.quantile(own[lit], 0.5, weights=1 / own[lit], method="inverted_cdf")
    start = median(found, lit & best)
    apart = squared_size(found - start, basis).mean(axis=1)
    explained = own + max(median(apart - own, lit & best), 0)
    # A patch that only lost its way is still good evidence at the right wavefront.
    return start, lit & ((apart <= _OUTLYING**2 * explained) | (values["flags"] & LOST > 0).any(axis=1))
