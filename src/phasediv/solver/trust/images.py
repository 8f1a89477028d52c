"""Whether a restored image can be trusted: it is about what the true wavefronts would have given.

That asks less of a burst than its wavefronts' own verdicts do. The scene does not depend on their signs, and
their errors average out.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from phasediv.solver.result import Doubt, Result
from phasediv.solver.setup import differences
from phasediv.solver.trust.verdict import WIDEST_ERROR
from phasediv.solver.tuned import HIGH_MISFIT


def image_flags(result: Result) -> NDArray[np.int32]:
    """(...) bits of `Doubt`, for a result on the host: those that most frames with signal have."""
    flags = np.asarray(result.flags & ~Doubt.WHOLE_WAVE.value)  # which hardly changes a PSF
    if flags.ndim == len(result.shape) or flags.shape[-1] == 1:
        return flags.reshape(result.shape)
    lit = flags & Doubt.NO_SIGNAL == 0
    count = lit.sum(axis=-1)

    def mostly(holds: NDArray[Any]) -> NDArray[np.bool_]:
        return np.asarray(2 * (holds & lit).sum(axis=-1) > count)

    found = {doubt: mostly(flags & doubt > 0) for doubt in Doubt} | {Doubt.NO_SIGNAL: count == 0}
    # Errors as large as the wavefronts do not average out: the blur was then never measured.
    found[Doubt.UNCERTAIN] &= mostly(
        result.error**2 > np.minimum(WIDEST_ERROR**2 * count[..., None], result.rms**2)
    )
    if not differences(result.diversity)[1]:
        # With no diversity to check it, a residual is the only sign of a wrong minimum.
        unsigned = (flags & Doubt.AMBIGUOUS > 0).sum(axis=-1) == count
        found[Doubt.RESIDUAL] |= unsigned & (count > 0) & (result.misfit > HIGH_MISFIT)
        found[Doubt.AMBIGUOUS] = count == 1
    return np.asarray(sum(doubt.value * holds for doubt, holds in found.items()), np.int32)


def misfitting_cameras(result: Result) -> NDArray[np.bool_]:
    """(..., camera) which further ones the wavefronts explain far worse than the rest."""
    if result.camera_misfit is None:
        return np.zeros((*result.shape, len(result.camera_images)), bool)
    return np.asarray(result.camera_misfit > HIGH_MISFIT * np.maximum(result.misfit, 1)[..., None])
