"""The prior of each unknown: Student's t, whose heavy tails leave a large value alone once the data show it."""

from phasediv.device import formula
from phasediv.device import maths as m
from phasediv.solver.model.fit import Columns, Unknowns

_TAILS = 4.0  # degrees of freedom


@formula
def departure(unknowns: Unknowns, problem: int, frame: int, p: int) -> float:
    return float(unknowns.x[problem, frame, p] - unknowns.centre[problem, p])


@formula
def prior_cost(unknowns: Unknowns, columns: Columns, problem: int, frame: int, p: int) -> float:
    relative = departure(unknowns, problem, frame, p) / unknowns.spread[problem, p]
    return float(columns.share[p] * 0.5 * (_TAILS + 1.0) * m.log(1.0 + relative * relative / _TAILS))


@formula
def prior_precision(unknowns: Unknowns, columns: Columns, problem: int, frame: int, p: int) -> float:
    """The cost's slope over the departure."""
    variance = _TAILS * unknowns.spread[problem, p] ** 2 + departure(unknowns, problem, frame, p) ** 2
    return float(columns.share[p] * (_TAILS + 1.0) / variance)


@formula
def prior_slope(unknowns: Unknowns, columns: Columns, problem: int, frame: int, p: int) -> float:
    return departure(unknowns, problem, frame, p) * prior_precision(unknowns, columns, problem, frame, p)
