"""Whether a flat field still holds its dark."""

import numpy as np
from numpy.typing import NDArray

from phasediv.errors import InputError
from phasediv.io.cube import Cube

_NORMALISED = 0.1  # how far from 1 the mean of a finished flat may be
_HARMLESS = 1e-3  # RMS change of the response, below the noise of any flat
_SIGNIFICANT = 6.0  # standard errors
_LEAST_IMPRINT = 0.25  # Less may be dark current that goes with a pixel's response.
_MOST_PIXELS = 2**18
_SUBTRACTED_CARDS = ("DARKCOR", "ZEROCOR", "SUBDARK", "SUBBIAS")  # IRAF's and ccdproc's


def holds_dark(file: Cube, flat: NDArray[np.float32], dark: NDArray[np.float32]) -> bool:
    """Judge a flat by its `file` of frames and its mean frame, or ask where nothing tells.

    A raw flat has the dark's pattern in it. One that this dark was taken off has the dark's noise,
    negated. With neither, the dark may be featureless, or another may have been taken off.
    """
    step = -(-flat.size // _MOST_PIXELS)
    light, offset = flat[::step].astype(np.float64), dark[::step].astype(np.float64)
    usable = np.isfinite(light + offset)
    level, lowered = (each[usable].sum() / max(int(usable.sum()), 1) for each in (light, light - offset))
    header = file.metadata.header or {}
    marked = {*str(header.get("CALSTAT", ""))} & {"B", "D"} or any(key in header for key in _SUBTRACTED_CARDS)
    if marked or abs(level - 1) <= _NORMALISED:
        return False
    if min(level, lowered) <= 0:  # The caller refuses it for its want of light.
        return True
    imprint, error = _imprint(np.diff(light), np.diff(offset))
    if imprint < -max(_SIGNIFICANT * error, _LEAST_IMPRINT):
        return False
    from_a_camera = len(file) > 1 and file.dtype.kind in "iu"
    harmless = np.std(light[usable] / level - (light - offset)[usable] / lowered) < _HARMLESS
    if from_a_camera or harmless or imprint > max(_SIGNIFICANT * error, _LEAST_IMPRINT):
        return True
    raise InputError(
        f"cannot tell whether --flat {file.name} still has a dark in it: add --flat-dark none if it is a "
        "finished master, or else --flat-dark with the dark to take off"
    )


def _imprint(flat: NDArray[np.float64], dark: NDArray[np.float64]) -> tuple[float, float]:
    """The slope of the flat's steps from pixel to pixel against the dark's, and its standard error."""
    usable = np.isfinite(flat + dark)
    flat, dark = flat[usable], dark[usable]
    if not (power := dark @ dark):
        return 0.0, np.inf
    slope = flat @ dark / power
    return float(slope), float(np.linalg.norm((flat - slope * dark) * dark) / power)
