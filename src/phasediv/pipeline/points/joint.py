"""The wavefront that several sources have in common."""

from dataclasses import fields, replace
from typing import Any

import numpy as np

from phasediv.io.field_result import pooled
from phasediv.optics.values import Floats
from phasediv.solver.result import Doubt, Result
from phasediv.solver.setup import NEIGHBOURS
from phasediv.solver.terms.modes import prior_of
from phasediv.solver.trust.verdict import WIDEST_ERROR, WIDEST_SHARE

_MOST_PRIOR = 0.8  # the largest share of an answer that is taken for the prior's


def _mean(sources: Result) -> tuple[Floats, Floats]:
    """With its covariance. Each answer was drawn toward zero by the prior, which must count only once."""
    scale = prior_of(sources.basis) / sources.basis.rms
    values, covariances = sources.coefficients / scale, sources.covariance / np.outer(scale, scale)
    shares, axes = np.linalg.eigh(covariances)
    shares = np.clip(shares, 1e-12, _MOST_PRIOR)
    values = np.matvec(axes, np.vecmat(values, axes) / (1 - shares))
    noise = (axes * (shares / (1 - shares))[:, None]) @ axes.mT
    # What the sources differ by beyond their noise, across the field, by DerSimonian and Laird's estimate.
    weights, count = 1 / np.diagonal(noise, axis1=1, axis2=2), len(values)
    excess = np.sum(weights * (values - np.average(values, 0, weights)) ** 2, axis=0) - (count - 1)
    scatter = np.maximum(excess, 0) / np.maximum(
        weights.sum(0) - np.sum(weights**2, 0) / weights.sum(0), 1e-9
    )
    precisions = np.linalg.inv(noise + np.diag(scatter * (count > 1)))
    covariance = np.linalg.inv(precisions.sum(axis=0) + np.eye(len(scale)))
    mean = covariance @ np.matvec(precisions, values).sum(axis=0)
    # What the model lacks, it lacks for all of them, so that part of their errors does not average out.
    lacking = np.median(1 - 1 / np.maximum(sources.misfit, 1)) * (1 - 1 / count)
    covariance += lacking * np.average(covariances, 0, 1 / np.trace(covariances, axis1=1, axis2=2))
    return mean * scale, covariance * np.outer(scale, scale)


def joint_of(sources: Result) -> Result:
    """From a batch on the host, brightest first. It has the doubts that most of them have."""
    values: dict[str, Any] = {item.name: getattr(sources[0], item.name) for item in fields(Result)}
    every = {name: getattr(sources, name) for name in values}
    values |= pooled(every, np.ones(sources.shape, bool), (0,))
    first = 0
    for name, shape in sources.term_shapes:
        values["terms"][:, first : first + int(np.prod(shape))] *= name != NEIGHBOURS
        first += int(np.prod(shape))
    mean, covariance = (each.astype(np.float32) for each in _mean(sources))
    values.update(coefficients=mean, covariance=covariance, sigma=np.sqrt(np.diag(covariance)))
    joint = Result(**values)
    wide = not joint.error <= max(WIDEST_ERROR, WIDEST_SHARE * min(joint.rms, 1))
    flags = joint.flags | Doubt.UNCERTAIN.value if wide else joint.flags & ~Doubt.UNCERTAIN.value
    return replace(joint, flags=np.asarray(flags, np.int32), reliable=np.asarray(flags == 0))
