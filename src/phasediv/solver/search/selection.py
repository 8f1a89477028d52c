"""Which terms to free, and how large the fine modes are likely to be.

Terms can mimic each other, so they are freed or dropped one at a time, the clearest case first, and all
are weighed again after each. That takes no new evaluation, only a new inverse.
"""

import numpy as np

from phasediv.device import Array, Step, formula, map_kernel, team_kernel
from phasediv.device import maths as m
from phasediv.solver.model import search_state as at
from phasediv.solver.model.fit import FREE, HELD, Columns, Evaluation, Unknowns, is_free
from phasediv.solver.search.evidence import Evidence, Findings, Tests, evidence_for, is_tested
from phasediv.solver.search.matrices import Inverses
from phasediv.solver.search.prior import departure
from phasediv.solver.terms.term import DETAIL

_PASSES = 4
_RELUCTANCE = 1.0  # evidence by which a free term must fall short to be dropped, so that none goes in and out
_NEIGHBOURS = 4.0  # measured modes that the other orders are worth, in one order's prior
_GUESS, _GUESS_WEIGHT = 0.25, 0.5  # the same for all orders: a share of the usual variance, and its worth
_SETTLED = 1.3  # ratio between one estimate of a prior's scale and the next


@map_kernel
def _begin(slot: int, reviewed: Array, choosing: Array) -> None:
    choosing[slot] = reviewed[slot]


@formula
def _clearest(tests: Tests, status: Array, evidence: Array) -> int:
    """The term whose status the evidence speaks against most; −1 for none."""
    chosen, most = -1, 0.0
    for term in range(status.shape[0]):
        if is_tested(tests, status, term):
            surplus = evidence_for(tests, evidence, term) - tests.needed[term]
            case = -surplus - _RELUCTANCE if status[term] == FREE else surplus
            chosen, most = (term, case) if case > most else (chosen, most)
    return chosen


@formula
def _drop(slot: int, problem: int, start: int, end: int, found: Evaluation, unknowns: Unknowns) -> None:
    """Puts columns back at their stated values, and follows that with the gradient."""
    normal, (frames, count) = found.normal[slot, found.normal.shape[1] - 1], found.gradient.shape[2:]
    for frame, p in m.spread(frames, count):
        for q in range(start, end):
            found.gradient[slot, 0, frame, p] -= (
                normal[q, p] * departure(unknowns, problem, frame, q) / frames
            )
    m.barrier()
    for frame, q in m.spread(frames, end - start):
        unknowns.x[problem, frame, start + q] = unknowns.centre[problem, start + q]


@formula
def _measured(
    slot: int, status: Array, columns: Columns, order: int, inverses: Inverses, estimate: Array
) -> tuple[float, float]:
    """The power in one order's modes, or with 0 in all, over the usual; and how many the data determine."""
    blocks, count = estimate.shape[1:]
    power, determined = 0.0, 0.0
    for block, p in m.spread(max(blocks - 1, 1), count):
        if (
            columns.order[p] > 0
            and (order == 0 or columns.order[p] == order)
            and is_free(columns, status, block, p)
        ):
            power += (estimate[slot, block, p] / columns.spread[p]) ** 2
            determined += max(
                1.0 - inverses.inverse[slot, block, p, p] * inverses.penalty[slot, block, p], 0.0
            )
    return m.team_sum(power), m.team_sum(determined)


@formula
def _learn(
    slot: int,
    status: Array,
    columns: Columns,
    orders: tuple[int, int],
    inverses: Inverses,
    estimate: Array,
    spread: Array,
) -> bool:
    """One step of MacKay's toward the prior of each radial order that makes the data likeliest. Says if it moved."""
    power, determined = _measured(slot, status, columns, 0, inverses, estimate)
    overall, moved = (power + _GUESS * _GUESS_WEIGHT) / (determined + _GUESS_WEIGHT), 0.0
    for order in range(orders[0], orders[1]):
        own_power, own = _measured(slot, status, columns, order, inverses, estimate)
        scale = m.sqrt((own_power + _NEIGHBOURS * overall) / (own + _NEIGHBOURS))
        for p in range(m.lane(), estimate.shape[2], m.lanes()):
            if columns.order[p] == order:
                moved = max(moved, abs(m.log(scale * columns.spread[p] / spread[p])))
                spread[p] = scale * columns.spread[p]
    return bool(m.team_max(moved) > m.log(_SETTLED))


@team_kernel
def _choose(
    slot: int,
    choosing: Array,
    found: Evaluation,
    unknowns: Unknowns,
    columns: Columns,
    tests: Tests,
    orders: tuple[int, int],
    inverses: Inverses,
    findings: Findings,
) -> None:
    problem = choosing[slot]
    if problem < 0:
        return
    status, moved = unknowns.status[problem], False
    term = _clearest(tests, status, findings.evidence[slot])
    dropped = term >= 0 and status[max(term, 0)] == FREE
    if orders[1] > orders[0]:
        moved = _learn(slot, status, columns, orders, inverses, findings.estimate, unknowns.spread[problem])
    if dropped:
        _drop(slot, problem, tests.start[term], tests.start[term] + tests.count[term], found, unknowns)
    m.barrier()
    if m.lane() == 0:
        if term >= 0:
            status[term] = HELD if dropped else FREE
        if dropped:
            unknowns.state[problem, at.DROPPED] = 1.0
        unknowns.state[problem, at.UNSETTLED] = 1.0 if term >= 0 else 0.0
        choosing[slot] = problem if term >= 0 or moved else -1


class Selection:
    """Its steps follow the first inversion, and leave the inverse and the evidence of the final choice."""

    def __init__(self, evidence: Evidence) -> None:
        level = evidence.newton.level
        orders = level.fit.layout.each("order").astype(int)
        learned = orders[orders > 0] if level.number == DETAIL else []
        self.evidence, self.choosing = evidence, level.space.array(dtype=np.int32)
        self.orders = (int(min(learned, default=1)), int(max(learned, default=0)) + 1)

    def steps(self, count: int) -> list[Step]:
        evidence, newton, choosing = self.evidence, self.evidence.newton, self.choosing
        level, fit, bind = newton.level, newton.level.fit, newton.level.space.bind
        given = (level.evaluation, fit.unknowns, fit.columns, evidence.tests, self.orders)
        choose = bind(_choose, (count,), choosing, *given, newton.inverses, evidence.findings, lanes=128)
        weigh = evidence.steps(choosing, count)
        return [bind(_begin, (count,), level.reviewed, choosing), *weigh] + [
            choose,
            *newton.inversion(choosing, count),
            *weigh,
        ] * _PASSES
