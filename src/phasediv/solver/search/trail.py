"""What is remembered of a problem's search from one step to the next."""

from typing import NamedTuple

from phasediv.device import Array, formula
from phasediv.device import maths as m
from phasediv.solver.model import search_state as at
from phasediv.solver.model.fit import Fit

FIRST_BAND = 0.06
FIRST_DAMPING = 0.1
SLIGHT_DAMPING = 1e-3


class Trail(NamedTuple):
    """By problem.

    Attributes
    ----------
    last, gradient : (frame, P)
        The last accepted point, and the cost's gradient there.
    best, origin : (frame, P)
        The best run's end, and the first run's start.
    history, best_history : (step,)
        The misfit after each step of the run in hand, and of the best.
    misfits, best_misfits : (frame,)
    apart : (frame,)
        Radians RMS between the two runs of annealing.
    """

    last: Array
    gradient: Array
    best: Array
    origin: Array
    history: Array
    best_history: Array
    misfits: Array
    best_misfits: Array
    apart: Array

    @classmethod
    def of(cls, fit: Fit) -> Trail:
        frames = fit.setup.frames
        shapes = [(frames, len(fit.layout))] * 4 + [(at.MAX_RUN_STEPS,)] * 2 + [(frames,)] * 3
        return cls(*(fit.space.array(*shape) for shape in shapes))


@formula
def trail_of(trails: Trail, problem: int) -> Trail:
    return Trail(*(array[problem] for array in trails))


@formula
def begin_run(state: Array, band: float) -> None:
    state[at.BAND] = band
    state[at.DAMPING] = FIRST_DAMPING * (FIRST_BAND / band) ** 2
    state[at.RUN_STEPS] = 0.0
    forget_cost(state)


@formula
def forget_cost(state: Array) -> None:
    """The cost is about to be measured another way, so the next point is accepted as it comes."""
    state[at.COST], state[at.PROMISED], state[at.BAND_STEPS] = m.inf, 0.0, 0.0
