"""How much error the model leaves at each frequency, for each thing that causes it."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phasediv.device import Array
from phasediv.solver import tuned
from phasediv.solver.model.workspace import Workspace
from phasediv.solver.scenes.extended.geometry import Geometry


class Allowances(NamedTuple):
    """Tables over centred cells of frequency.

    Attributes
    ----------
    relative
        Error power for each unit of the images' power.
    spill
        Error power for each unit of variance by which the images differ at their edges.
    leak
        The power of a trend of unit variance, as it shows through the window.
    usual_share
        How much of all that a good fit leaves in its residual; more in a small field.
    """

    relative: Array
    spill: Array
    leak: Array
    usual_share: float


def allowances_of(
    space: Workspace, geometry: Geometry, centres: NDArray[np.float64], smoothing: list[NDArray[np.float64]]
) -> Allowances:
    """`smoothing` holds each axis's (cells, frequencies) matrix of means."""
    radius = np.hypot(centres[:, None], centres)
    off_zero = radius + (centres[1] - centres[0]) / 2
    unmodelled = tuned.MODEL_ERROR * (
        1 + (tuned.MODEL_ERROR_LOW / off_zero) ** 2 + (radius / tuned.MODEL_ERROR_HIGH) ** 4
    )
    return Allowances(
        space.table(unmodelled + _aliased_share(centres, centres, geometry.sampling)),
        space.table((tuned.SPILL_EVEN + tuned.SPILL_LOW / off_zero**2) / geometry.field),
        space.table(_trend_leak(geometry, smoothing)),
        min(tuned.USUAL_SHARE * max(1.0, (64 / geometry.field) ** 2), 1.0),
    )


def _flawless(frequency: NDArray[np.float64]) -> NDArray[np.float64]:
    """The transfer function of a clear circular pupil, without its factor 2 / π."""
    f = np.minimum(frequency, 1)
    transfer: NDArray[np.float64] = np.arccos(f) - f * np.sqrt(1 - f * f)
    return transfer


def _aliased_share(
    down: NDArray[np.float64], across: NDArray[np.float64], sampling: float
) -> NDArray[np.float64]:
    """The power that coarse pixels fold onto a frequency, over its own, for a scene that falls as 1 / f²."""

    def power(y: NDArray[np.float64], x: NDArray[np.float64]) -> NDArray[np.float64]:
        radius = np.maximum(np.hypot(y, x), 1e-3)
        return np.asarray((_flawless(radius) * np.sinc(y / sampling) * np.sinc(x / sampling) / radius) ** 2)

    y, x = np.minimum(abs(down), sampling / 2)[:, None], np.minimum(abs(across), sampling / 2)
    folded = power(sampling - y, x) + power(y, sampling - x) + power(sampling - y, sampling - x)
    return folded / np.maximum(power(y, x), 1e-12)


def _trend_leak(geometry: Geometry, smoothing: list[NDArray[np.float64]]) -> NDArray[np.float64]:
    """The power in each cell of a slope of unit variance, seen through a typical window."""
    level, sloping = [], []
    for side, means in zip(geometry.padded, smoothing, strict=True):
        position = np.arange(side) + 0.5
        rise = np.clip((np.minimum(position, side - position) - geometry.margin) / geometry.ramp, 0, 1)
        window, slope = rise * rise * (3 - 2 * rise), (2 * position / side - 1) * math.sqrt(3)
        level.append(means @ abs(np.fft.fft(window)) ** 2 / (window @ window))
        sloping.append(means @ abs(np.fft.fft(window * slope)) ** 2 / (window @ window))
    return np.asarray((np.outer(level[0], sloping[1]) + np.outer(sloping[0], level[1])) / 2)
