"""The unknowns of a problem, as the columns of one row a frame."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from phasediv.limits import MAX_MODES
from phasediv.optics import Basis, KarhunenLoeve, Zernike
from phasediv.solver.setup import Setup

# What a column stands for. The first four belong to an image; the rest shape the pupil.
SHIFT_Y, SHIFT_X, GAIN, BACKGROUND, MODE, AMPLITUDE, SCALE = 0, 1, 2, 3, 4, 5, 6
# The fields of a row of `Parameters.roles`.
KIND, CHANNEL, VIEW = 0, 1, 2
EVERY = -1

AMPLITUDE_MODES = 14  # Noll 2 to 15, in the logarithm of the pupil's amplitude
PRIOR_RMS = 0.8  # radians; the prior has heavy tails, so far larger aberrations cost little
_GUARDS = 15
_FLATTENING = 0.7  # figure errors fall more slowly with order than turbulence does
# Shifts are in λ/D, gains are logarithms, and a background is in units of its noise.
_SPREADS = {SHIFT_Y: 3.0, SHIFT_X: 3.0, GAIN: 3.0, BACKGROUND: 30.0, AMPLITUDE: 0.2, SCALE: 0.2}


@dataclass(frozen=True)
class Parameters:
    """P columns: the modes, scaled to unit RMS, then the rest of the pupil, then each image's own.

    Attributes
    ----------
    roles : (P, 3)
        The kind, channel and view of each column. A column of one channel is the same in all frames.
    spread : (P,)
        The scale of each column's prior.
    free : (blocks, P)
        Which columns each frame moves alone, and in the last row which move in all frames together.
    """

    modes: int
    pupil_columns: int
    roles: NDArray[np.int32]
    spread: NDArray[np.float64]
    free: NDArray[np.bool_]

    def __len__(self) -> int:
        return len(self.roles)

    def column(self, kind: int, channel: int = EVERY, view: int = EVERY) -> int:
        """The column with this role; P, which always holds zero, where there is none."""
        found = np.flatnonzero((self.roles == (kind, channel, view)).all(axis=1))
        return int(found[0]) if found.size else len(self)

    def image_columns(self, view: int, channels: int) -> list[list[int]]:
        """(channels + 1, 4) columns of shift, gain and background; the last row acts on a whole frame."""
        kinds = (SHIFT_Y, SHIFT_X, GAIN, BACKGROUND)
        return [[self.column(kind, channel, view) for kind in kinds] for channel in [*range(channels), EVERY]]


def guard_modes(basis: Basis) -> Zernike:
    """The next modes up. They are not fitted, but a pull on them shows that the fitted ones are biased."""
    fitted = set(basis.noll or range(4, min(4 + len(basis), MAX_MODES - _GUARDS)))
    return Zernike([j for j in range(4, MAX_MODES + 1) if j not in fitted][:_GUARDS] or [MAX_MODES])


def amplitude_maps(x: NDArray[np.float64], y: NDArray[np.float64]) -> NDArray[np.float64]:
    """(AMPLITUDE_MODES, N) terms of the pupil's log-amplitude at N points of the unit disc."""
    return np.concatenate([[2 * x, 2 * y], Zernike(AMPLITUDE_MODES + 1).evaluate(x, y)])


def parameters_of(setup: Setup) -> Parameters:
    modes = len(setup.basis)
    kinds = [MODE] * modes + [AMPLITUDE] * AMPLITUDE_MODES * setup.fit_amplitude
    roles = [(kind, EVERY, EVERY) for kind in kinds + [SCALE] * setup.fit_defocus_scale]
    pupil_columns = len(roles)
    for view in range(len(setup.views)):
        roles += _image_roles(setup, view)
    table = np.array(roles, np.int32)
    kind = table[:, KIND]

    shape = (setup.basis.spread * setup.basis.rms) ** (
        1.0 if isinstance(setup.basis, KarhunenLoeve) else _FLATTENING
    )
    spread = np.r_[PRIOR_RMS * shape / np.linalg.norm(shape), [_SPREADS[k] for k in kind[modes:]]]

    fitted = (kind != MODE) | setup.fit_modes
    whole_frame = (table[:, CHANNEL] == EVERY) & (kind < MODE)
    free = np.tile(fitted & (whole_frame | (kind == MODE)), (setup.frames + 1, 1))
    # An unknown scene takes up the first frame's place and brightness.
    free[0] &= ~whole_frame
    free[-1] = fitted & (~whole_frame | (setup.scene == "point"))
    return Parameters(modes, pupil_columns, table, spread, free[-1:] if setup.frames == 1 else free)


def _image_roles(setup: Setup, view: int) -> list[tuple[int, int, int]]:
    channels = setup.views[view].channels
    point = setup.scene == "point"
    owners = [EVERY] * (point or setup.frames > 1) + ([] if setup.aligned else list(range(1, channels)))
    roles = [(kind, owner, view) for owner in owners for kind in (SHIFT_Y, SHIFT_X, GAIN)]
    return roles + [(BACKGROUND, channel, view) for channel in range(channels) if point]
