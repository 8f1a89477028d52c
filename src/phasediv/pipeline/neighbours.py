"""What the patches around one say about its wavefront.

Arrays are by patch and frame, as `PatchFits.values` holds them.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from phasediv.optics import Basis
from phasediv.pipeline.tiling import Tiling
from phasediv.solver.result import Doubt
from phasediv.solver.setup import Setup

Values = dict[str, NDArray[Any]]

_TOO_LITTLE_SIGNAL = Doubt.NO_SIGNAL | Doubt.MASKED | Doubt.UNCERTAIN
LOST = Doubt.NOT_CONVERGED | Doubt.AMBIGUOUS
_STRAY = 0.25  # radians RMS; nearer to its neighbours than this, a patch is in the same minimum
_DONORS = 8
_NEGLIGIBLE = 0.1  # radians RMS; donors more precise than this count alike
_MISFITTING = 2.0  # times the usual misfit in the field


def squared_size(differences: NDArray[Any], basis: Basis) -> NDArray[Any]:
    """(...) mean square radians in (..., J) coefficients."""
    return np.asarray(np.vecdot(differences @ basis.overlap, differences))


def variance(covariance: NDArray[Any], basis: Basis) -> NDArray[Any]:
    """(...) expected mean square radians of error, from (..., J, J)."""
    return np.asarray(
        covariance.reshape(*covariance.shape[:-2], -1) @ basis.overlap.ravel().astype(covariance.dtype)
    )


def median(values: NDArray[Any], counted: NDArray[np.bool_]) -> NDArray[Any]:
    """Along the first axis, of the entries that are `counted`; NaN where none is."""
    counted = counted.reshape(counted.shape + (1,) * (values.ndim - counted.ndim))
    ordered, count = np.sort(np.where(counted, values, np.nan), axis=0), counted.sum(axis=0, keepdims=True)
    low, high = (np.take_along_axis(ordered, place, axis=0)[0] for place in ((count - 1) // 2, count // 2))
    return np.asarray((low + high) / 2)


def usual(quantity: NDArray[Any], values: Values, basis: Basis) -> float:
    """The median over the patches by information, since one with nothing in it always fits."""
    information = 1 / variance(values["covariance"], basis).mean(axis=1)
    return float(np.quantile(quantity, 0.5, weights=information, method="inverted_cdf"))


def misfitting(values: Values, basis: Basis) -> NDArray[np.bool_]:
    """Which patches the model fails in far worse than elsewhere: at a field stop, say, or a flaw.

    Whatever the model lacks everywhere shows more in a brighter patch, which is allowed for.
    """
    misfit = values["misfit"]
    if misfit.max() <= _MISFITTING:
        return np.zeros(len(misfit), bool)
    power = (values["contrast"].astype(np.float64) / values["noise"][:, 0].clip(1e-37)) ** 2
    brighter = np.maximum(power / max(usual(power, values, basis), 1), 1)
    return np.asarray(misfit > _MISFITTING * max(usual(misfit, values, basis), 1) * brighter)


def _own_doubts(flags: NDArray[Any]) -> NDArray[Any]:
    """Those that neighbours can end. Where a frame of a burst has a rival, it mostly has the right one."""
    rivalled = (flags & Doubt.AMBIGUOUS > 0) & (flags.shape[1] > 1)
    return np.where(rivalled, flags & ~(Doubt.AMBIGUOUS | Doubt.UNCERTAIN).value, flags)


def strays(values: Values, tiling: Tiling, basis: Basis) -> tuple[NDArray[np.bool_], NDArray[Any]]:
    """Which wavefronts may lie in a wrong minimum, and (patch, frame, J) where their neighbours are."""
    coefficients, flags = values["coefficients"], values["flags"]
    numbers = np.pad(np.arange(len(tiling)).reshape(tiling.grid), 1, constant_values=-1)
    windows = np.lib.stride_tricks.sliding_window_view(numbers, (3, 3)).reshape(-1, 9)
    around = np.delete(windows, 4, axis=1).T
    sound = (flags & (_TOO_LITTLE_SIGNAL | LOST) == 0) & ~misfitting(values, basis)[:, None]
    counted = sound[around] & (around >= 0)[..., None]
    expected = median(coefficients[around], counted)
    known = np.isfinite(expected[..., 0]) & (flags & _TOO_LITTLE_SIGNAL == 0)
    expected = np.where(known[..., None], expected, coefficients)
    apart = squared_size(coefficients - expected, basis)
    # A poor fit's error bars are mostly the model's error, which its neighbours share.
    noise = np.where(flags & Doubt.RESIDUAL, 0, variance(values["covariance"], basis))
    noise = np.fmax(noise, median(noise[around], counted))
    far = apart > np.maximum(9 * np.fmax(median(apart, known), noise), _STRAY**2)
    return known & (far | (_own_doubts(flags) & LOST > 0)), expected


def borrow(values: Values, tiling: Tiling, setup: Setup) -> NDArray[np.bool_]:
    """Replace the wavefronts that their own patches could not settle. Gives (patch, frame) which.

    If a frame has no sound patch, those with no signal at all borrow from those that have some.
    """
    flags, signed = _own_doubts(values["flags"]) if setup.signed else values["flags"], setup.signed
    # Without an even diversity every wavefront is ambiguous, and two of opposite signs have no useful mean.
    wanting = flags & (_TOO_LITTLE_SIGNAL | (Doubt.AMBIGUOUS if signed else 0)) > 0
    wanting |= misfitting(values, setup.basis)[:, None]
    wanting = np.where(wanting.all(axis=0), flags & Doubt.NO_SIGNAL > 0, wanting)
    wanting &= ~wanting.all(axis=0)
    for frame in np.flatnonzero(wanting.any(axis=0)):
        own = {name: values[name][:, frame] for name in ("coefficients", "covariance", "sigma", "fine")}
        own |= {"terms": values["terms"]} if wanting.shape[1] == 1 else {}
        _interpolate(own, wanting[:, frame], tiling.centres, setup.basis, _DONORS if signed else 1)
    return np.asarray(wanting)


def _interpolate(
    own: Values, wanting: NDArray[np.bool_], centres: NDArray[np.float64], basis: Basis, most: int
) -> None:
    """In place, by nearness and precision. The error grows with the distance as it does among the donors."""
    from scipy.spatial import KDTree

    coefficients, covariance, donors = own["coefficients"], own["covariance"], np.flatnonzero(~wanting)
    tree = KDTree(centres[donors])
    distance, nearest = map(np.asarray, tree.query(centres[wanting], range(1, min(most, len(donors)) + 1)))
    lenders = donors[nearest.astype(np.intp)]
    weights = distance**-4 / (variance(covariance, basis)[lenders] + _NEGLIGIBLE**2)
    weights /= weights.sum(axis=1, keepdims=True)
    mean, error = (
        sum(np.einsum("n,n...->n...", w, array[n]) for w, n in zip(weights.T, lenders.T, strict=True))
        for array in (coefficients, covariance)
    )
    if len(donors) > 1:
        step, next_door = (np.asarray(each)[:, 0] for each in tree.query(centres[donors], [2]))
        slopes = (coefficients[donors] - coefficients[donors[next_door]]) / step[:, None]
        drift = np.outer(distance[:, 0] ** 2, np.mean(slopes**2, axis=0))
        error += drift[:, :, None] * np.eye(drift.shape[1])
    coefficients[wanting], covariance[wanting] = mean, error
    for name in own.keys() & {"fine", "terms"}:
        lent = own[name][lenders]
        mixed = np.einsum("nd,nd...->n...", weights, lent)
        own[name][wanting] = mixed
    own["sigma"][wanting] = np.sqrt(np.diagonal(error, axis1=1, axis2=2))
