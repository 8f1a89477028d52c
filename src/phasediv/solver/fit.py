"""What the scene models and the optimiser hand to each other."""

import numpy as np

from phasediv.device import Array
from phasediv.solver.parameters import Parameters
from phasediv.solver.setup import Setup
from phasediv.solver.workspace import Workspace, strips_of

# The fields of a problem's row of `Fit.state`. First those of the run in hand.
BAND = 0  # width of the low-pass on the data, in units of the cut-off
DAMPING = 1
COST = 2  # at the last accepted point; infinite just after the band has changed
PROMISED = 3  # the fall in cost that the last step should bring
MISFIT = 4
FREEDOM = 5  # the residual power of a misfit of 1
ACCEPTED = 6
SECANT = 7  # step · change of gradient, where the last step corrects the next; else zero
BAND_STEPS = 8
RUN_STEPS = 9
# Then those of the search.
STEPS = 10
RUNS = 11
WARM = 12
AGREED = 13  # runs that ended at the best point
BEST_COST = 14
BEST_MISFIT = 15
BEST_CONVERGED = 16
RIVAL_LEAD = 17  # how much more the best run that ended elsewhere cost
BEST_FREEDOM = 18
EXCESS = 19  # misfit beyond what noise and chance explain, in the answer's band
RETREATING = 20  # 1 in a last run on low frequencies alone
DONE = 21
_FIELDS = 22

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
    sums : (slot, frame, view, part, 3)
        A view's images each have `strips` parts.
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
        self.strips = max(strips_of(view.shape) for view in setup.views)
        self.sums = space.array(frames, views, max(view.channels for view in setup.views) * self.strips, 3)
        self.gradient = space.array(views, frames, columns)
        self.normal = space.array(len(parameters.free), columns, columns)

    def image_columns(self, view: int) -> Array:
        channels = self.setup.views[view].channels
        return self.space.table(self.parameters.image_columns(view, channels), np.int32)
