"""What follows a review, in which the noise was measured from the residual and the terms were chosen.

Clean data end at their first, with one short step. Others descend, are reviewed again, and so on until
nothing changes. Those that show fine modes, or a residual that no term explains, go on to the last level.
So does a burst that cannot rule them out.
"""

from typing import NamedTuple

import numpy as np

from phasediv.device import Array, formula, team_kernel
from phasediv.device import maths as m
from phasediv.solver import tuned
from phasediv.solver.model import search_state as at
from phasediv.solver.model.fit import ALWAYS, FREE, Columns, Level, Unknowns, is_free
from phasediv.solver.search.acceptance import ROUNDING
from phasediv.solver.search.annealing import stages_of
from phasediv.solver.search.evidence import Tests, any_free, evidence_for
from phasediv.solver.search.matrices import Inverses
from phasediv.solver.search.newton import Vectors
from phasediv.solver.search.selection import is_resting
from phasediv.solver.search.stepping import propose, take_step
from phasediv.solver.search.trail import Trail, trail_of
from phasediv.solver.terms.term import DETAIL, Stage

_PATIENCE, _MOST_ROUNDS = 8, 14  # after the first, a term that goes in and out no longer holds up the end
_DISPERSION_ROUND = 4  # by which the terms have taken up what they can
_DAMPING, _EASING = 1e-3, 0.3  # in the first round, and from each to the next
_SLIGHT = 0.05  # radians RMS: the longest step that is taken without a look at where it leads


class BurstRules(NamedTuple):
    """Only annealing takes a burst's frames out of a wrong minimum.

    Attributes
    ----------
    stages
        Of annealing, with which the last level begins.
    signed
        The wavefronts have a sign. Without one, annealing gains nothing.
    origin : (term,)
        Each one's first status, to which it goes back when the annealing begins.
    """

    stages: int
    signed: bool
    origin: Array


class Rules(NamedTuple):
    """How the reviews of one level go.

    Attributes
    ----------
    finer, wanted
        There is a further level; and the user has asked for a term of it.
    learned, tried, correcting, rough : (term,)
        1 for those whose prior is learned, that the last level begins with, that act on the images, and
        that must go through a descent once they are freed.
    evidence : (slot, block, term)
    """

    modes: int
    finer: bool
    wanted: bool
    dispersed: bool
    learned: Array
    tried: Array
    correcting: Array
    rough: Array
    burst: BurstRules | None
    tests: Tests
    evidence: Array

    @classmethod
    def of(cls, level: Level, origin: Array, tests: Tests, evidence: Array) -> Rules:
        layout, setup, table = level.fit.layout, level.fit.setup, level.space.table
        learned = [span.term.reported and any(p.order for p in span.parameters) for span in layout.spans]
        tried = [
            bool(s.owners) and s.term.fitted and not s.term.positive and s.term.name not in setup.fixed
            for s in layout.spans
        ]
        correcting = [span.term.stage is Stage.DATA and bool(span.owners) for span in layout.spans]
        wanted = any(span.level == DETAIL for name in setup.always for span in layout.named(name))
        rough = [span.term.stage is Stage.PUPIL and not span.always for span in layout.spans]
        return cls(
            layout.modes,
            level.number < layout.levels[-1],
            wanted,
            setup.scene == "extended" and setup.frames == 1,
            table(learned, np.int32),
            table(tried, np.int32),
            table(correcting, np.int32),
            table(rough, np.int32),
            BurstRules(stages_of(setup), bool(setup.signed), origin) if setup.frames > 1 else None,
            tests,
            evidence,
        )


@formula
def _shows_fine_modes(slot: int, status: Array, rules: Rules) -> bool:
    found = False
    for term in range(status.shape[0]):
        if rules.learned[term] and status[term] == FREE and rules.tests.count[term] > 0:
            found = (
                evidence_for(rules.tests, rules.evidence[slot], term)
                > tuned.FREEING_LOG_ODDS - tuned.PRIOR_LOG_ODDS
            )
    return found


@formula
def _needs_annealing(slot: int, state: Array, status: Array, ready: bool, rules: Rules) -> bool:
    """Whether a burst's frames ask for fine modes more strongly than for any other term, or at the end
    fail to rule them out. In little light, the low modes mimic them.
    """
    if rules.burst is None:
        return False
    evidence, fine, count, other = rules.evidence[slot], 0.0, 0.0, 0.0
    for term in range(evidence.shape[1]):
        for frame in range(len(evidence) - 1 if rules.learned[term] and rules.tests.count[term] > 0 else 0):
            fine, count = fine + evidence[frame, term], count + 1.0
        other = max(other, evidence[len(evidence) - 1, term] if rules.tests.flaws[term] else 0.0)
    doubtful = state[at.MISFIT] > tuned.SUSPECT_MISFIT or fine > tuned.CALM_LOG_ODDS * count
    shown = fine > other and _shows_fine_modes(slot, status, rules)
    return shown or (ready and rules.burst.signed and doubtful)


@formula
def _go_finer(problem: int, unknowns: Unknowns, columns: Columns, rules: Rules, trail: Trail) -> None:
    """Terms mimic those that are missing, so all are freed together, and dropped again where they can be.

    A burst has frames enough to tell them apart, and anneals its modes on the instrument as stated.
    """
    x, status, state = unknowns.x[problem], unknowns.status[problem], unknowns.state[problem]
    if rules.burst is not None:
        for frame, p in m.spread(*trail.best.shape):
            x[frame, p] = (
                trail.best[frame, p] if status[columns.term[p]] == ALWAYS else trail.origin[frame, p]
            )
        m.barrier()
    if m.lane() > 0:
        return
    for term in range(status.shape[0]):
        if rules.tried[term] and (rules.burst is None or rules.learned[term]):
            status[term] = max(status[term], FREE)
        elif rules.burst is not None:
            status[term] = rules.burst.origin[term] if status[term] < ALWAYS else ALWAYS
    for p in range(columns.order.shape[0]):
        if columns.order[p] > 0:
            unknowns.spread[problem, p] = columns.spread[p]
    state[at.LEVEL], state[at.ROUNDS], state[at.GAIN], state[at.AT_REST] = DETAIL, 0.0, m.inf, 0.0
    state[at.STAGES] = 0 if rules.burst is None else rules.burst.stages


@formula
def _is_hopeless(state: Array) -> bool:
    """Whether the last descent took so little off a high misfit that further ones will leave most of it."""
    return bool(state[at.MISFIT] > tuned.HIGH_MISFIT and state[at.GAIN] < tuned.SLIGHT_GAIN * state[at.COST])


@formula
def _dispersion(misfit: float) -> float:
    """By how much the likelihood overstates the data, where even the last level leaves a residual.

    The terms have then fitted the part of the model's error that they can mimic, which no residual shows.
    """
    return float(1.0 + tuned.EXCESS_DISPERSION * max(misfit - tuned.SUSPECT_MISFIT, 0.0))


@team_kernel
def conclude_or_go_on(
    slot: int,
    active: Array,
    unknowns: Unknowns,
    columns: Columns,
    inverses: Inverses,
    vectors: Vectors,
    rules: Rules,
    trails: Trail,
) -> None:
    problem = active[slot]
    if problem < 0:
        return
    x, state, status, trail = (
        unknowns.x[problem],
        unknowns.state[problem],
        unknowns.status[problem],
        trail_of(trails, problem),
    )
    rounds, blank, count = state[at.ROUNDS], state[at.RUNS] == 0.0, 0.0
    for frame, p in m.spread(*vectors.direction.shape[1:]):
        count += 1.0 if is_free(columns, status, frame, p) else 0.0
    count = m.team_sum(count)
    step = propose(slot, state, inverses.inverse, rules.modes, vectors, trail.gradient)
    enough, last_level = (
        tuned.ROUND_TOLERANCE * count + ROUNDING * abs(state[at.COST]),
        state[at.LEVEL] == DETAIL,
    )
    # Chance frees a term in some clean problems. Its step then hardly moves the modes.
    negligible = (
        not last_level
        and rounds == 0.0
        and step.length < step.uncertainty
        and step.promised < tuned.NEGLIGIBLE_GAIN
        and not any_free(rules.correcting, status)
    )
    linear = (
        not last_level
        and is_resting(state)
        and (rounds > 0.0 or negligible or not any_free(rules.rough, status))
        and step.promised < 0.5 * tuned.LINEAR_STEP * count
        and (step.length < _SLIGHT or step.promised < enough)
    )
    settled = state[at.UNSETTLED] == 0.0 or rounds >= _PATIENCE or negligible
    settled = settled and not (rounds == 0.0 and any_free(rules.tests.promised, status))  # it was only tried
    converged = settled and (linear or (state[at.GAIN] < enough and state[at.DROPPED] == 0.0))
    ready, dispersion = converged or rounds >= _MOST_ROUNDS, 1.0
    if (
        last_level
        and rules.dispersed
        and state[at.DISPERSION] == 1.0
        and (converged or rounds >= _DISPERSION_ROUND or _is_hopeless(state))
    ):
        dispersion = _dispersion(state[at.MISFIT])
    finer = rules.wanted or (ready and state[at.MISFIT] > tuned.UNEXPLAINED_MISFIT)
    finer = finer or (rounds > 0.0 and _shows_fine_modes(slot, status, rules))
    finer = rules.finer and not blank and (finer or _needs_annealing(slot, state, status, ready, rules))
    ending = blank or (ready and not finer and dispersion < 2.0)
    take_step(
        x, vectors.direction[slot], step.share if ending and linear and not blank else 0.0, trail.last, False
    )
    if finer:
        _go_finer(problem, unknowns, columns, rules, trail)
    if m.lane() == 0:
        state[at.FIRST_MISFIT] = state[at.FIRST_MISFIT] if state[at.FIRST_MISFIT] > 0.0 else state[at.MISFIT]
        state[at.REVIEWED_COST], state[at.KNOWN], state[at.ROUND_STEPS] = (
            m.inf if state[at.DROPPED] else state[at.COST],
            0.0,
            0.0,
        )
        state[at.DAMPING] = _DAMPING * _EASING ** min(rounds, 6.0)
        if ending:
            state[at.LEVEL], state[at.CONVERGED] = at.DONE, 1.0 if converged else 0.0
        elif dispersion >= 2.0:
            state[at.DISPERSION], state[at.REVIEWED_COST], state[at.ROUNDS] = dispersion, m.inf, 1.0
        for term in range(status.shape[0]):
            state[at.CORRECTED] = (
                1.0 if rules.correcting[term] and status[term] >= FREE else state[at.CORRECTED]
            )
