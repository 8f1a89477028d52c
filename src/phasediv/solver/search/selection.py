"""Which terms to free.

Terms can mimic each other, so they are freed or dropped one at a time, the clearest case first, and all
are weighed again after each. That takes no new evaluation, only a new inverse.
"""

import numpy as np

from phasediv.device import Array, Step, formula, team_kernel
from phasediv.device import maths as m
from phasediv.solver import tuned
from phasediv.solver.model import search_state as at
from phasediv.solver.model.fit import FREE, HELD, Columns, Evaluation, Unknowns
from phasediv.solver.search.evidence import Evidence, Tests, evidence_for, flaw_odds, is_tested, odds_before
from phasediv.solver.search.learning import Learner, Orders, learn
from phasediv.solver.search.matrices import Inverses
from phasediv.solver.search.prior import departure
from phasediv.solver.search.trail import forget_cost
from phasediv.solver.terms.term import DETAIL, INSTRUMENT

_PASSES = {INSTRUMENT: 3, DETAIL: 6}  # changes in one review
_LAST_ROUND = 5  # after it the choice stands, or two terms that mimic each other could take turns for ever


@formula
def is_resting(state: Array) -> bool:
    """Whether the fit is near enough to the answer for a parabola to guide it."""
    return bool(state[at.AT_REST] > 0.0 or state[at.GAIN] < tuned.RESTING_GAIN)


@formula
def _clearest(tests: Tests, unknowns: Unknowns, problem: int, evidence: Array) -> int:
    """The term whose status the evidence speaks against most, or −1. One that has moved waits for a rest."""
    status, state, chosen, most = unknowns.status[problem], unknowns.state[problem], -1, 0.0
    of_flaws = flaw_odds(tests, status, evidence)
    # Other terms would mimic a broken promise, so a fit that is poor or needs them first tries without it.
    first = state[at.LEVEL] == INSTRUMENT and state[at.ROUNDS] == 0.0
    doubted = first and state[at.MISFIT] > tuned.SUSPECT_MISFIT
    for term in range(status.shape[0] if first and state[at.UNSETTLED] > 0.0 else 0):
        if is_tested(tests, status, term) and status[term] == FREE:
            doubted = doubted or evidence_for(tests, evidence, term) > tuned.NEGLIGIBLE_GAIN
    for term in range(status.shape[0]):
        if is_tested(tests, status, term) and state[at.ROUNDS] <= _LAST_ROUND:
            case = evidence_for(tests, evidence, term) + odds_before(tests, status, term, of_flaws)
            case = (-case if status[term] == FREE else case) - tuned.FREEING_LOG_ODDS
            if status[term] == FREE:
                unmoved = state[at.ROUNDS] > 0.0 and departure(unknowns, problem, 0, tests.start[term]) == 0.0
                case = (
                    case if (is_resting(state) or unmoved) and not (first and tests.promised[term]) else 0.0
                )
            elif tests.promised[term] and (case > 0.0 or doubted):
                return term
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


@team_kernel
def _begin(
    slot: int,
    active: Array,
    unknowns: Unknowns,
    columns: Columns,
    orders: Orders,
    inverses: Inverses,
    choosing: Array,
) -> None:
    problem, moved = active[slot], False
    if problem >= 0 and orders.end > orders.first and unknowns.state[problem, at.ROUNDS] > 0.0:
        moved = learn(Learner(slot, problem, unknowns, columns, inverses, unknowns.x.shape[1]), orders)
    if m.lane() == 0:
        choosing[slot] = problem
        if problem >= 0:
            unknowns.state[problem, at.UNSETTLED] = 1.0 if moved else 0.0
            forget_cost(unknowns.state[problem])  # the weights are new


@team_kernel
def _choose(
    slot: int,
    choosing: Array,
    found: Evaluation,
    unknowns: Unknowns,
    tests: Tests,
    evidence: Array,
    last: bool,
) -> None:
    problem = choosing[slot]
    if problem < 0:
        return
    status, state, term = (
        unknowns.status[problem],
        unknowns.state[problem],
        _clearest(tests, unknowns, problem, evidence[slot]),
    )
    dropped = term >= 0 and status[max(term, 0)] == FREE
    moved = dropped and departure(unknowns, problem, 0, tests.start[max(term, 0)]) != 0.0
    if dropped:
        _drop(slot, problem, tests.start[term], tests.start[term] + tests.count[term], found, unknowns)
    m.barrier()
    if m.lane() == 0:
        if term >= 0:
            status[term] = HELD if dropped else FREE
            state[at.UNSETTLED] = 1.0 if last or not dropped else state[at.UNSETTLED]
        state[at.DROPPED] = 1.0 if moved else state[at.DROPPED]
        choosing[slot] = problem if term >= 0 else -1


class Selection:
    """Its steps follow the first inversion, and leave the inverse and the evidence of the final choice."""

    def __init__(self, evidence: Evidence) -> None:
        level = evidence.newton.level
        self.evidence, self.choosing = evidence, level.space.array(dtype=np.int32)
        self.orders = Orders.of(level)

    def steps(self, count: int) -> list[Step]:
        evidence, newton, choosing = self.evidence, self.evidence.newton, self.choosing
        level, fit, bind = newton.level, newton.level.fit, newton.level.space.bind
        begin = bind(
            _begin,
            (count,),
            level.evaluation.active,
            fit.unknowns,
            fit.columns,
            self.orders,
            newton.inverses,
            choosing,
            lanes=128,
        )
        given = (choosing, level.evaluation, fit.unknowns, evidence.tests, evidence.findings.evidence)
        invert, weigh = newton.inversion(choosing, count, damped=False), evidence.steps(choosing, count)
        early, last = (
            [bind(_choose, (count,), *given, flag, lanes=128), *invert, *weigh] for flag in (False, True)
        )
        first = [begin, *(invert if level.number == DETAIL else []), *weigh]
        return first + early * (_PASSES[level.number] - 1) + last
