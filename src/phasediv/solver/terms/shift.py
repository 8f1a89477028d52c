"""Where an image lies, in λ/D: a tilt of its wavefront.

A camera that saw only some frames shares the first camera's, which puts all such cameras on the same pixels.
"""

import numpy as np
from numpy.typing import NDArray

from phasediv.device import formula
from phasediv.device import maths as m
from phasediv.solver.setup import Setup
from phasediv.solver.terms.term import (
    EVERY,
    INSTRUMENT,
    SEARCH,
    Floats,
    Frequency,
    Light,
    Own,
    Owner,
    Parameter,
    SumOfMaps,
    Term,
    channels_of,
)


class OfChannels(Term):
    """Something that each later channel has against the first. `aligned` promises that there is none."""

    by_channel, reported = True, False

    def level_in(self, setup: Setup) -> int:
        # Only a search that starts again after a poor run has use for what was promised away.
        restarts = setup.fit_modes and setup.frames == 1
        return INSTRUMENT if setup.aligned and not restarts else SEARCH

    def is_promised_away(self, setup: Setup) -> bool:
        return setup.aligned

    def owners(self, setup: Setup) -> list[Owner]:
        return channels_of(setup, 1)


class OfFrames(Term):
    """The same for a whole frame. An unknown scene takes up the first frame's."""

    by_frame, reported = True, False

    def owners(self, setup: Setup) -> list[Owner]:
        further = [Owner(n) for n, view in enumerate(setup.views) if n and view.frames is None]
        return [*further, Owner(EVERY)] if setup.scene == "point" or setup.frames > 1 else []

    def free_frames(self, setup: Setup) -> NDArray[np.bool_]:
        return np.array([False, *[True] * (setup.frames - 1), setup.scene == "point"])


@formula
def _phase_ramp(own: Own, j: int, at: Frequency) -> complex:
    """The table, if any, is `Setup.shift_matrix`."""
    along = at.across if j else at.down
    if own.table is not None:
        along = own.table[0, j] * at.down + own.table[1, j] * at.across
    ramp: complex = m.cplx(0.0, -2.0 * m.pi * at.sampling * along)
    return ramp


class _Shift(SumOfMaps):
    response = staticmethod(_phase_ramp)

    def parameters(self, setup: Setup) -> list[Parameter]:
        return [Parameter("down", 3.0), Parameter("across", 3.0)]

    def maps(self, light: Light) -> Floats:
        # The same number of pixels at every wavelength, and whatever the sampling turns out to be.
        tilts = np.array([light.grid.y, light.grid.x]) * (np.pi / light.ratio / light.zoom)
        return np.tensordot(light.setup.shift_matrix(light.view), tilts, (0, 0))


class ChannelShift(OfChannels, _Shift):
    name = "shift"


class FrameShift(OfFrames, _Shift):
    name = "pointing"
