"""One wavefront for all the patches of a field.

Each patch's fit is a quadratic likelihood of the wavefront, with that patch's own scene, shift and gain
eliminated. They are added up with the prior counted once, not once a patch.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from phasediv.io.field_result import pooled
from phasediv.pipeline.neighbours import LOST, Values, median, squared_size, variance
from phasediv.pipeline.patch_fits import PatchFits
from phasediv.solver.newton import prior_precision
from phasediv.solver.parameters import parameters_of
from phasediv.solver.result import Doubt
from phasediv.solver.verdict import WIDEST_ERROR

_OUTLYING = 3.0  # times the distance that a patch's own error and the field's variation explain
_ROUNDS = 4
_RIM = 4.5  # λ/D at a patch's edge that its fit all but leaves out

_precision: Any = prior_precision  # a formula of scalars that takes arrays as well


class _Estimate(NamedTuple):
    coefficients: NDArray[np.float64]  # (J,)
    covariance: NDArray[np.float64]  # (J, J)
    counted: NDArray[np.bool_]  # (patch,)


def fit_jointly(fits: PatchFits) -> tuple[Values, NDArray[np.bool_]]:
    """The small arrays of one result, with a frame axis, and (patch, frame) which patches had a say."""
    values = fits.values
    lit = values["flags"] & Doubt.NO_SIGNAL == 0
    start, _, counted = _estimates(fits) if fits.setup.diverse else _best_patch(fits)
    # A likelihood that was expanded about another minimum says nothing about this one.
    again = np.flatnonzero((lit & (~counted | (values["flags"] & (LOST | Doubt.UNCERTAIN) > 0))).any(axis=1))
    fits.fit(again, np.broadcast_to(start, (len(again), *start.shape)))
    coefficients, covariance, counted = _estimates(fits)

    joint = pooled(values, counted | ~counted.any(axis=0), (0,))
    flags = joint["flags"] & ~Doubt.UNCERTAIN.value
    flags |= (variance(covariance, fits.setup.basis) > WIDEST_ERROR**2) * lit.any(axis=0) * Doubt.UNCERTAIN.value
    return joint | {
        "coefficients": coefficients.astype(np.float32),
        "covariance": covariance.astype(np.float32),
        "sigma": np.sqrt(np.diagonal(covariance, axis1=1, axis2=2), dtype=np.float32),
        "flags": flags.astype(np.int32),
        "reliable": flags == 0,
    }, counted


def _best_patch(fits: PatchFits) -> _Estimate:
    """Without diversity each patch picks its own signs, so all must first be brought to one patch's."""
    values = fits.values
    best = variance(values["covariance"], fits.setup.basis).sum(axis=1).argmin()
    return _Estimate(values["coefficients"][best], values["covariance"][best], values["reliable"])


def _estimates(fits: PatchFits) -> _Estimate:
    """With a frame axis, which in `counted` comes last."""
    each = [_estimate(fits, frame) for frame in range(fits.setup.frames)]
    coefficients, covariance, counted = map(np.array, zip(*each, strict=True))
    return _Estimate(coefficients, covariance, counted.T)


def _estimate(fits: PatchFits, frame: int) -> _Estimate:
    setup, basis, values = fits.setup, fits.setup.basis, fits.values
    found, errors = (values[name][:, frame].astype(np.float64) for name in ("coefficients", "covariance"))
    lit = values["flags"][:, frame] & Doubt.NO_SIGNAL == 0
    if not lit.any():
        return _Estimate(found[0], errors[0], lit)
    spread = parameters_of(setup).spread[: len(basis)] / basis.rms
    # A fit widens its covariance by its misfit, and that thins its prior too.
    priors = _precision(found, spread) / np.maximum(values["misfit"], 1)[:, None]
    weights = np.linalg.inv(np.where(lit[:, None, None], errors, np.eye(len(basis))))
    rim = _RIM * setup.views[0].optics.sampling
    repeats = fits.tiling.down.redundancy(rim) * fits.tiling.across.redundancy(rim)

    own, joint = variance(errors, basis), median(found, lit)
    deviations = found - joint
    for _ in range(_ROUNDS):
        apart = squared_size(deviations, basis)
        counted = lit & (apart <= _OUTLYING**2 * (own + max(median(apart - own, lit), 0)))
        information = weights[counted].sum(axis=0) - np.diag(priors[counted].sum(axis=0))
        strengths, directions = np.linalg.eigh(information / repeats)
        information = (directions * np.maximum(strengths, 0)) @ directions.T
        covariance = np.linalg.inv(information + np.diag(_precision(joint, spread)))
        joint = covariance @ np.matvec(weights[counted], found[counted]).sum(axis=0) / repeats
        # Each patch is expected where its prior would have drawn the joint wavefront.
        deviations = found - joint + np.matvec(errors, priors * joint)
    # Patches that differ by more than their errors do not share one wavefront to that precision.
    scatter = np.mean(deviations[counted] ** 2 / np.diagonal(errors[counted], axis1=1, axis2=2), axis=0)
    widening = np.sqrt(np.maximum(scatter, 1))
    return _Estimate(joint, covariance * np.outer(widening, widening), counted)
