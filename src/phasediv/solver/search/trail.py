"""What is remembered of a problem's search from one step to the next."""

from typing import NamedTuple

from phasediv.device import Array, formula
from phasediv.device import maths as m
from phasediv.solver.model import search_state as at

FIRST_BAND = 0.06
FIRST_DAMPING = 0.1

# Rows of `Course.points`. The first two are also those of `history`, `misfits` and `pulls`.
LAST, BEST, ORIGIN, GRADIENT = 0, 1, 2, 3


class Course(NamedTuple):
    """Arrays with a leading axis of problems, or after `course_of` those of one.

    Attributes
    ----------
    x, state
        Those of `Fit`.
    points : (4, frame, P + 1)
        The last accepted point, the best run's end, the first run's start, and the last accepted gradient.
    history : (2, step)
    misfits, pulls : (2, frame)
        Each frame's misfit, and how strongly its data pull on modes that are not fitted, as a χ².
    """

    x: Array
    state: Array
    points: Array
    history: Array
    misfits: Array
    pulls: Array


@formula
def course_of(courses: Course, problem: int) -> tuple[Array, Array, Array, Array, Array]:
    x, state, points, history, misfits = courses[:5]
    return x[problem], state[problem], points[problem], history[problem], misfits[problem]


@formula
def begin_run(state: Array, band: float) -> None:
    state[at.BAND] = band
    state[at.DAMPING] = FIRST_DAMPING * (FIRST_BAND / band) ** 2
    state[at.COST] = m.inf
    state[at.PROMISED] = 0.0
    state[at.BAND_STEPS] = 0.0
    state[at.RUN_STEPS] = 0.0


@formula
def in_last_band(state: Array) -> bool:
    return bool(state[at.BAND] >= at.FULL_BAND or state[at.RETREATING] > 0.0)
