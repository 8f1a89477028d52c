"""One wavefront for all the patches of a field.

The cost is the sum of the patches' own, each with its own scene, shifts and gains, plus one prior. It is
minimised from the median of the patches' separate fits. A weighted mean of those would not do: each is
drawn toward zero and bent by its own noise, and neither averages out.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from phasediv.io.field_result import pooled
from phasediv.pipeline.mosaic import Indices
from phasediv.pipeline.neighbours import LOST, Values, median, misfitting, squared_size, variance
from phasediv.pipeline.patch_fits import PatchFits
from phasediv.solver.result import Doubt
from phasediv.solver.search.newton import prior_precision
from phasediv.solver.terms.layout import parameters_of
from phasediv.solver.trust.verdict import HIGHEST_MISFIT, WIDEST_ERROR, WIDEST_SHARE

_OUTLYING = 3.0  # times the distance that a patch's own error and the field's variation explain
_RIM = 4.5  # λ/D at a patch's edge that its fit all but leaves out
_SLACK = 1.2  # between two reckonings of the same noise
_PATCH_BIAS = 0.012  # of the wavefront, in noiseless simulations: from a patch's edges and its coarse pupil
_MOST_STEPS = 12
_LONGEST_STEP = 0.5  # radians RMS
_TOLERANCE = 0.05  # the last step, squared, in error bars a mode

_precision: Any = prior_precision  # a formula of scalars that takes arrays as well


class _Point(NamedTuple):
    """The joint cost at one wavefront, in radians RMS."""

    gradient: NDArray[np.float64]  # (frame, J)
    inverse: NDArray[np.float64]  # (block, J, J) of the curvature
    scores: NDArray[np.float64]  # (patch, frame, J) each patch's part in the gradient

    def solve(self, vectors: NDArray[np.float64]) -> NDArray[np.float64]:
        """The inverse curvature times (..., frame, J) vectors; only roughly so for a burst."""
        together = np.matvec(self.inverse[-1], vectors.sum(axis=-2, keepdims=True))
        return np.asarray(together + (np.matvec(self.inverse[:-1], vectors) if len(self.inverse) > 1 else 0))


def fit_jointly(fits: PatchFits) -> tuple[Values, NDArray[np.bool_]]:
    """The small arrays of one result, with a frame axis, and which patches had a say. All are restored."""
    values, basis, frames = fits.values, fits.setup.basis, fits.setup.frames
    start, counted = _consensus(fits)
    if not counted.any():
        return pooled(values, np.ones_like(values["reliable"]), (0,)), counted
    patches = np.flatnonzero(counted)
    radians, point, converged = _minimise(fits, patches, start * basis.rms)
    coefficients = radians / basis.rms
    covariance = _covariance(fits, patches, radians, point) / np.outer(basis.rms, basis.rms)
    fits.impose(np.arange(len(counted)), np.broadcast_to(coefficients, values["coefficients"].shape))

    joint = pooled(values, np.tile(counted[:, None], frames), (0,))
    flags = joint["flags"] & ~(Doubt.UNCERTAIN | Doubt.NOT_CONVERGED).value
    widest = np.maximum(WIDEST_ERROR**2, WIDEST_SHARE**2 * squared_size(coefficients, basis))
    flags |= (variance(covariance, basis) > widest) * Doubt.UNCERTAIN.value
    flags |= (joint["misfit"] > HIGHEST_MISFIT) * Doubt.RESIDUAL.value
    flags |= 0 if converged else Doubt.NOT_CONVERGED.value
    return joint | {
        "coefficients": coefficients.astype(np.float32),
        "covariance": covariance.astype(np.float32),
        "sigma": np.sqrt(np.diagonal(covariance, axis1=1, axis2=2), dtype=np.float32),
        "flags": flags.astype(np.int32),
        "reliable": flags == 0,
    }, counted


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


def _minimise(fits: PatchFits, patches: Indices, radians: NDArray[Any]) -> tuple[NDArray[Any], _Point, bool]:
    """Gauss–Newton steps, each scaled by how the last one changed the gradient."""
    point, scale = _evaluate(fits, patches, radians), 1.0
    for _ in range(_MOST_STEPS):
        direction = point.solve(point.gradient)
        step = -direction * min(
            scale, _LONGEST_STEP / np.sqrt(np.mean(np.vecdot(direction, direction)) + 1e-30)
        )
        radians = radians + step
        if np.vdot(direction, point.gradient) < _TOLERANCE * radians.size:
            return radians, point, True
        last, point = point, _evaluate(fits, patches, radians)
        change = point.gradient - last.gradient
        scale = float(np.clip(np.vdot(step, change) / (np.vdot(change, point.solve(change)) + 1e-30), 0.2, 2))
    return radians, point, False


def _evaluate(fits: PatchFits, patches: Indices, radians: NDArray[Any]) -> _Point:
    setup, repeats = fits.setup, _repeats(fits)
    scores, curvature = [], 0.0
    for some, slopes in fits.slopes(patches, radians / setup.basis.rms):
        # A residual above the noise is error that the noise does not account for.
        weights = 1 / (np.maximum(fits.values["misfit"][some], 1) * repeats)
        scores.append(slopes.gradient * weights[:, None, None])
        curvature = curvature + np.tensordot(weights, slopes.curvature, 1)
    prior = _precision(radians, parameters_of(setup).spread[: len(setup.basis)])
    held = prior if setup.frames == 1 else np.vstack([prior, prior.sum(axis=0)])
    each = np.concatenate(scores)
    inverse = np.linalg.inv(curvature + held[:, :, None] * np.eye(len(setup.basis)))
    return _Point(each.sum(axis=0) + prior * radians, inverse, each)


def _covariance(
    fits: PatchFits, patches: Indices, radians: NDArray[Any], point: _Point
) -> NDArray[np.float64]:
    """(frame, J, J) from the noise, from the patches' disagreement, and from what all get wrong alike."""
    noise = point.inverse[-1:] + (point.inverse[:-1] if len(point.inverse) > 1 else 0)
    variances = np.diagonal(noise, axis1=1, axis2=2)
    pulls = point.solve(point.scores - point.scores.mean(axis=0))
    widening = np.sqrt(np.maximum(_repeats(fits) * (pulls**2).sum(axis=0) / variances, 1))
    # Whatever a patch's own error holds beyond noise is the model's fault, and does not average down.
    own = variance(fits.values["covariance"][patches], fits.setup.basis)
    typical, joint = len(patches) / (1 / own).sum(axis=0), variances.sum(axis=1)
    common = np.maximum(typical - _SLACK * joint * len(patches) / _repeats(fits), 0)
    common += _PATCH_BIAS**2 * np.vecdot(radians, radians)
    return np.asarray(noise * (widening[:, :, None] * widening[:, None] + (common / joint)[:, None, None]))


def _repeats(fits: PatchFits) -> float:
    """How many patches' fits see a typical pixel."""
    rim = _RIM * fits.setup.views[0].optics.sampling
    return fits.tiling.down.redundancy(rim) * fits.tiling.across.redundancy(rim)
