"""What the scene models and the optimiser hand to each other."""

import numpy as np

from phasediv.device import Array
from phasediv.solver.parameters import Parameters
from phasediv.solver.setup import Setup
from phasediv.solver.workspace import MAX_STRIPS, Workspace

# The fields of a problem's row of `Fit.state`.
BAND = 0  # width of the low-pass on the data, in units of the cut-off
DAMPING = 1
COST = 2  # at the last accepted point; infinite just after the band has changed
PROMISED = 3  # the fall in cost that the last step should bring
MISFIT = 4
ACCEPTED = 5
BAND_STEPS = 6
RUN_STEPS = 7
STEPS = 8
RUNS = 9
WARM = 10
AGREED = 11  # runs that ended at the best point
BEST_COST = 12
BEST_MISFIT = 13
BEST_CONVERGED = 14
RIVAL_COST = 15  # of the best run that ended elsewhere
DONE = 16
_FIELDS = 17

FULL_BAND = 1000.0
MAX_RUN_STEPS = 60

# The sums in `Fit.sums`.
DATA_COST, RESIDUAL_POWER, NOISE_POWER = 0, 1, 2


class Fit:
    """Arrays by problem last from step to step. Those by slot are scratch for the problems in `active`.

    Attributes
    ----------
    x : (problem, frame, P + 1)
        The point at which the models are evaluated. The last column stays zero.
    active : (slot,)
        The problems that are still being fitted, then −1.
    signal : (problem, frame)
        1 where every image of a frame in the first view holds signal.
    sums : (slot, view, strip, 3)
    gradient : (slot, view, frame, P)
    normal : (slot, block, P, P)
        The Gauss–Newton matrix of each frame; for a burst, a last block moves all frames together.
    """

    def __init__(self, space: Workspace, setup: Setup, parameters: Parameters) -> None:
        self.space, self.setup, self.parameters = space, setup, parameters
        views, frames, columns = len(setup.views), setup.frames, len(parameters)
        self.roles = space.table(parameters.roles, np.int32)
        self.spread = space.table(parameters.spread)
        self.free = space.table(parameters.free, np.int32)
        self.everyone = space.table(np.arange(space.capacity), np.int32)
        self.x = space.array(frames, columns + 1)
        self.state = space.array(_FIELDS)
        self.active = space.array(dtype=np.int32)
        self.signal = space.array(frames)
        self.sums = space.array(views, MAX_STRIPS, 3)
        self.gradient = space.array(views, frames, columns)
        self.normal = space.array(len(parameters.free), columns, columns)

    def image_columns(self, view: int) -> Array:
        channels = self.setup.views[view].channels
        return self.space.table(self.parameters.image_columns(view, channels), np.int32)
