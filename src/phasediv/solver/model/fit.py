"""What the scene models and the optimiser hand to each other."""

import numpy as np

from phasediv.device import Array
from phasediv.solver.model import search_state as at
from phasediv.solver.model.workspace import Workspace, strips_of
from phasediv.solver.setup import Setup
from phasediv.solver.terms.layout import Parameters, guard_modes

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
    gradient : (slot, view, frame, P + guard modes)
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
        self.state = space.array(at.FIELDS)
        self.active = space.array(dtype=np.int32)
        self.signal = space.array(frames)
        self.strips = max(strips_of(view.shape) for view in setup.views)
        self.sums = space.array(frames, views, max(view.channels for view in setup.views) * self.strips, 3)
        self.gradient = space.array(views, frames, columns + len(guard_modes(setup.basis)))
        self.normal = space.array(len(parameters.free), columns, columns)

    def image_columns(self, view: int) -> Array:
        channels = self.setup.views[view].channels
        return self.space.table(self.parameters.image_columns(view, channels), np.int32)
