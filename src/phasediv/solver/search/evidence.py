"""How strongly the data ask for each term: the logarithm of its Bayes factor, given all that are free.

Near the answer the cost is a parabola, so no fit is needed to find it. For a term that is held, it is the
slope along the term over the curvature, once the free columns have taken up what they can, less the price
of its prior. For one that is free it is the same, seen from the other side (Savage and Dickey's ratio).
"""

from typing import NamedTuple

import numpy as np

from phasediv.device import Array, Step, formula, map_kernel, team_kernel
from phasediv.device import maths as m
from phasediv.solver import tuned
from phasediv.solver.model import search_state as at
from phasediv.solver.model.fit import ALWAYS, FREE, Columns, Evaluation, Level, Unknowns, is_free, slope_of
from phasediv.solver.search.matrices import Inverses, sweep
from phasediv.solver.search.newton import Newton
from phasediv.solver.search.prior import departure, prior_slope
from phasediv.solver.terms.layout import Span
from phasediv.solver.terms.term import DETAIL, MOST_TESTED

_SIDE = MOST_TESTED + 1


class Tests(NamedTuple):
    """Tables by term. One that is not tested has no columns here.

    The user has `promised` some away. `flaws` are the tested ones of the instrument, not of the wavefront.
    """

    start: Array
    count: Array
    by_frame: Array
    positive: Array
    promised: Array
    flaws: Array
    least_dispersion: float


class Findings(NamedTuple):
    """By slot and block.

    Attributes
    ----------
    estimate : (P,)
        For a free column, its departure after a Newton step. For another, the cost's slope there.
    evidence : (term,)
    variance : (P,)
        That a held column would have if its term were freed.
    influence : (P, J)
        Times `Inverses.swept` and summed over a held term, what freeing it adds to the modes' squared error.
    """

    estimate: Array
    evidence: Array
    variance: Array
    influence: Array


@formula
def is_tested(tests: Tests, status: Array, term: int) -> bool:
    return bool(tests.count[term] > 0 and status[term] != ALWAYS)


@formula
def any_free(marks: Array, status: Array) -> bool:
    """Whether the data have freed a term that has a mark above zero."""
    found = False
    for term in range(status.shape[0]):
        found = found | ((status[term] == FREE) & (marks[term] > 0))
    return found


@formula
def block_of(tests: Tests, term: int, frame: int, blocks: int) -> int:
    """In which a term is judged."""
    return frame if tests.by_frame[term] else blocks - 1


@formula
def evidence_for(tests: Tests, evidence: Array, term: int) -> float:
    """From one slot's (block, term) evidence."""
    last, total = evidence.shape[0] - 1, 0.0
    if last == 0 or not tests.by_frame[term]:
        return float(evidence[last, term])
    for frame in range(last):
        total += min(max(evidence[frame, term], -tuned.FRAME_EVIDENCE), tuned.FRAME_EVIDENCE)
    return total


@formula
def overstatement(tests: Tests, state: Array) -> float:
    """The factor by which χ² is still too large, after the dispersion that the weights hold."""
    return float(max(tests.least_dispersion / state[at.DISPERSION], 1.0))


@formula
def chance_of(log_odds: float) -> float:
    return float(1.0 / (1.0 + m.exp(min(-log_odds, 30.0))))


@formula
def flaw_odds(tests: Tests, status: Array, evidence: Array) -> float:
    """The log-odds of any one flaw. Flaws come together, so each that shows makes the others likelier.

    The whole team works it out.
    """
    log_odds = tuned.PRIOR_LOG_ODDS
    for _ in range(5):
        flawed, tested = 0.0, 0.0
        for term in range(m.lane(), status.shape[0], m.lanes()):
            if is_tested(tests, status, term) and not tests.promised[term]:
                flawed, tested = (
                    flawed + chance_of(evidence_for(tests, evidence, term) + log_odds),
                    tested + 1.0,
                )
        flawed = m.team_sum(flawed) + tuned.PRIOR_ODDS_WEIGHT * chance_of(tuned.PRIOR_LOG_ODDS)
        log_odds = m.log(flawed / (m.team_sum(tested) + tuned.PRIOR_ODDS_WEIGHT - flawed))
    return log_odds


@formula
def odds_before(tests: Tests, status: Array, term: int, of_flaws: float) -> float:
    """A held term is only known by its slope, which can hide it, so it always has the usual odds."""
    odds = of_flaws if status[term] == FREE else max(of_flaws, tuned.PRIOR_LOG_ODDS)
    return tuned.PROMISE_LOG_ODDS if tests.promised[term] else odds


@map_kernel
def _add_prior(
    slot: int,
    block: int,
    p: int,
    problems: Array,
    gradient: Array,
    unknowns: Unknowns,
    columns: Columns,
    total: Array,
) -> None:
    problem, frames, slope = problems[slot], gradient.shape[2], 0.0
    if problem >= 0:
        for frame in range(block if block < frames else 0, min(block + 1, frames)):
            slope += slope_of(gradient[slot], frame, p) + prior_slope(unknowns, columns, problem, frame, p)
        total[slot, block, p] = slope


@team_kernel
def _estimate(
    slot: int,
    block: int,
    problems: Array,
    unknowns: Unknowns,
    columns: Columns,
    inverses: Inverses,
    gradient: Array,
    estimate: Array,
) -> None:
    """A warp takes each column."""
    problem, warp = problems[slot], m.warp_lanes()
    if problem < 0:
        return
    status, slopes, frame = unknowns.status[problem], gradient[slot, block], block % unknowns.x.shape[1]
    for p in range(m.lane() // warp, len(slopes), m.lanes() // warp):
        free, total = is_free(columns, status, block, p), 0.0
        for q in range(m.lane() % warp, len(slopes), warp):
            entry = inverses.inverse[slot, block, p, q] if free else inverses.swept[slot, block, p, q]
            total += entry * slopes[q] if is_free(columns, status, block, q) else 0.0
        first, sums = m.warp_sums((total,))
        if first == 0:
            estimate[slot, block, p] = (departure(unknowns, problem, frame, p) if free else slopes[p]) - sums[
                0
            ]


@formula
def _note_influence(
    work: Array,
    start: int,
    count: int,
    penalty: Array,
    swept: Array,
    shift: float,
    variance: Array,
    influence: Array,
) -> None:
    """`work` is swept. `shift` is 0 where the value that the data want has no meaning, and else 1."""
    side = count + 1
    for i in range(m.lane(), count, m.lanes()):
        variance[start + i] = -work[i * side + i] / penalty[start + i]
    for i, mode in m.spread(count, influence.shape[1]):
        total = 0.0
        for j in range(count):
            square = shift * work[i * side + count] * work[j * side + count] - work[i * side + j]
            total += square * swept[start + j, mode] / m.sqrt(penalty[start + j])
        influence[start + i, mode] = total / m.sqrt(penalty[start + i])


@team_kernel
def _weigh(
    slot: int,
    block: int,
    term: int,
    problems: Array,
    unknowns: Unknowns,
    tests: Tests,
    inverses: Inverses,
    found: Findings,
) -> None:
    work, problem = m.scratch(_SIDE * _SIDE), problems[slot]
    if problem < 0 or not is_tested(tests, unknowns.status[problem], term):
        return
    start, count, free = tests.start[term], tests.count[term], unknowns.status[problem, term] >= FREE
    if block != block_of(tests, term, block % unknowns.x.shape[1], found.estimate.shape[1]):
        return
    # In units of the prior: the term's covariance or its curvature, bordered by its estimate.
    penalty, estimate, side = inverses.penalty[slot, block], found.estimate[slot, block], count + 1
    for i, j in m.spread(side, side):
        row, column = start + min(i, j), start + min(max(i, j), count - 1)
        unit = (
            m.sqrt(penalty[row] * (1.0 if max(i, j) == count else penalty[column]))
            if min(i, j) < count
            else 1.0
        )
        if max(i, j) < count:
            entry = (
                inverses.inverse[slot, block, row, column]
                if free
                else inverses.swept[slot, block, row, column]
            )
        else:
            entry = estimate[row] if i != j else 0.0
        work[i * side + j] = entry * unit if free else entry / unit
    log_determinant = sweep(work, side, _SIDE, 1e-12 if free else 1.0)
    wanted = estimate[start] if free else -work[count] / m.sqrt(penalty[start])
    meant = 0.0 if tests.positive[term] and unknowns.centre[problem, start] + wanted < 0.0 else 1.0
    overstated = overstatement(tests, unknowns.state[problem])
    if m.lane() == 0:
        found.evidence[slot, block, term] = -0.5 * (
            meant * work[side * side - 1] / overstated + abs(log_determinant)
        )
    if not free:
        out = (found.variance[slot, block], found.influence[slot, block])
        _note_influence(work, start, count, penalty, inverses.swept[slot, block], meant, *out)


def _count(level: Level, span: Span) -> int:
    """At the last level, terms whose prior is learned need no test."""
    learned = level.number == DETAIL and any(parameter.order for parameter in span.parameters)
    fixed = span.term.name in level.fit.setup.fixed
    return (
        0
        if span.always
        or not span.term.fitted
        or learned
        or fixed
        or span.level > level.number
        or span.end - span.start > MOST_TESTED
        else span.end - span.start
    )


class Evidence:
    def __init__(self, newton: Newton) -> None:
        level, space, spans = newton.level, newton.level.space, newton.level.fit.layout.spans
        blocks, columns = level.evaluation.normal.shape[1:3]
        self.newton = newton
        self.tests = Tests(
            space.table([span.start for span in spans], np.int32),
            space.table([_count(level, span) for span in spans], np.int32),
            space.table([span.term.by_frame for span in spans], np.int32),
            space.table([span.term.positive for span in spans], np.int32),
            space.table([span.promised_away for span in spans], np.int32),
            space.table([_count(level, span) and not span.term.by_frame for span in spans], np.int32),
            tuned.VALLEY_DISPERSION if level.number == DETAIL else 1.0,
        )
        self.gradient = space.array(blocks, columns)
        self.findings = Findings(
            space.array(blocks, columns),
            space.array(blocks, len(spans)),
            space.array(blocks, columns),
            space.array(blocks, columns, level.fit.layout.modes),
        )

    def steps(self, problems: Array, count: int) -> list[Step]:
        level, inverses, found = self.newton.level, self.newton.inverses, self.findings
        fit, bind, each = level.fit, level.space.bind, (count, *self.gradient.shape[1:])
        evaluation: Evaluation = level.evaluation
        given, terms = (problems, fit.unknowns), (count, *found.evidence.shape[1:])
        return [
            bind(_add_prior, each, problems, evaluation.gradient, fit.unknowns, fit.columns, self.gradient),
            bind(_estimate, each[:2], *given, fit.columns, inverses, self.gradient, found.estimate),
            bind(_weigh, terms, *given, self.tests, inverses, found, lanes=level.space.lanes(terms, 64)),
        ]
