"""The prior of each unknown: Student's t.

Heavy tails leave a large wavefront, or a calibration that no longer holds, alone once the data show it.
Terms that the data have freed get lighter ones, since many of them together could otherwise mimic anything.
"""

from phasediv.device import formula
from phasediv.device import maths as m
from phasediv.solver import tuned
from phasediv.solver.model.fit import ALWAYS, Columns, Unknowns

_HEAVY_TAILS = 4.0  # degrees of freedom


@formula
def departure(unknowns: Unknowns, problem: int, frame: int, p: int) -> float:
    return float(unknowns.x[problem, frame, p] - unknowns.centre[problem, p])


@formula
def _tails(unknowns: Unknowns, columns: Columns, problem: int, p: int) -> float:
    return _HEAVY_TAILS if unknowns.status[problem, columns.term[p]] == ALWAYS else tuned.TERM_TAILS


@formula
def prior_cost(unknowns: Unknowns, columns: Columns, problem: int, frame: int, p: int) -> float:
    relative = departure(unknowns, problem, frame, p) / unknowns.spread[problem, p]
    tails = _tails(unknowns, columns, problem, p)
    return float(columns.share[p] * 0.5 * (tails + 1.0) * m.log(1.0 + relative * relative / tails))


@formula
def prior_precision(unknowns: Unknowns, columns: Columns, problem: int, frame: int, p: int) -> float:
    """The cost's slope over the departure."""
    tails = _tails(unknowns, columns, problem, p)
    variance = tails * unknowns.spread[problem, p] ** 2 + departure(unknowns, problem, frame, p) ** 2
    return float(columns.share[p] * (tails + 1.0) / variance)


@formula
def prior_slope(unknowns: Unknowns, columns: Columns, problem: int, frame: int, p: int) -> float:
    return departure(unknowns, problem, frame, p) * prior_precision(unknowns, columns, problem, frame, p)
