"""The second half of a step once the search has ended: the fit of the instrument.

It begins with a review, in which the noise is measured from the residual and the terms are chosen. Clean
data end there, with one short step. Otherwise a few ordinary steps follow, then another review, and so on.
"""

from typing import NamedTuple

import numpy as np

from phasediv.device import Array, formula, team_kernel
from phasediv.device import maths as m
from phasediv.solver import tuned
from phasediv.solver.model import search_state as at
from phasediv.solver.model.fit import FREE, Level, Unknowns
from phasediv.solver.search.acceptance import ROUNDING
from phasediv.solver.search.newton import Vectors
from phasediv.solver.search.stepping import propose, take_step
from phasediv.solver.search.trail import Trail, forget_cost, trail_of
from phasediv.solver.terms.term import DETAIL, Stage

_STEPS_BETWEEN = 3  # reviews
_MOST_STEPS = 50
_DAMPING = 1e-5
_SLIGHT = 0.05  # radians RMS: the longest step that is taken without a look at where it leads


class Rules(NamedTuple):
    """`finer` says that there is a further level, and `wanted` that the user has asked for a term of it.

    The tables mark the terms that learn a prior, or act on images.
    """

    modes: int
    finer: bool
    wanted: bool
    learned: Array
    correcting: Array

    @classmethod
    def of(cls, level: Level) -> "Rules":
        layout, table = level.fit.layout, level.space.table
        learned = [s.term.reported and any(p.order for p in s.parameters) for s in layout.spans]
        correcting = [span.term.stage is Stage.DATA and bool(span.owners) for span in layout.spans]
        wanted = any(span.level == DETAIL for name in layout.setup.always for span in layout.named(name))
        return cls(
            layout.modes,
            level.number < layout.levels[-1],
            wanted,
            table(learned, np.int32),
            table(correcting, np.int32),
        )


@formula
def _any_free(status: Array, marked: Array) -> bool:
    found = False
    for term in range(status.shape[0]):
        found = found | (marked[term] != 0 and status[term] >= FREE)
    return found


@formula
def _go_finer(state: Array, status: Array, learned: Array) -> None:
    for term in range(status.shape[0]):
        status[term] = max(status[term], FREE) if learned[term] else status[term]
    state[at.LEVEL], state[at.RUN_STEPS] = DETAIL, 0.0


@team_kernel
def calibrate(
    slot: int,
    active: Array,
    unknowns: Unknowns,
    inverse: Array,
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
    reviewing, accepted, dropped = (
        state[at.REVIEWING] > 0.0,
        state[at.ACCEPTED] > 0.0,
        state[at.DROPPED] > 0.0,
    )
    spent, blank, count = state[at.RUN_STEPS] >= _MOST_STEPS, state[at.RUNS] == 0.0, rules.modes * x.shape[0]
    unsettled, due = state[at.UNSETTLED] > 0.0, state[at.BAND_STEPS] > _STEPS_BETWEEN
    unexplained, asked = (
        state[at.MISFIT] > tuned.UNEXPLAINED_MISFIT,
        rules.wanted or _any_free(status, rules.learned),
    )
    rounding = ROUNDING * abs(state[at.COST])
    step = propose(slot, state, inverse, rules.modes, vectors, trail.gradient)
    close = step.promised < 0.5 * tuned.SEARCH_TOLERANCE * count + rounding
    linear = step.promised < 0.5 * tuned.LINEAR_STEP * count + rounding and step.length < _SLIGHT
    converged = reviewing and (close or linear) and not unsettled
    finer = reviewing and rules.finer and (asked or (unexplained and (converged or spent)))
    ending = blank or (reviewing and not finer and (converged or spent))
    review = not reviewing and (spent or close or (accepted and due))
    stay = blank or finer or ((ending or review) and not (close or linear))
    take_step(x, vectors.direction[slot], 0.0 if stay else step.share, trail.last, review)
    if m.lane() == 0:
        state[at.PROMISED], state[at.DROPPED] = step.promised, 0.0
        state[at.REVIEWING] = 1.0 if review or finer else 0.0
        state[at.CORRECTED] = 1.0 if _any_free(status, rules.correcting) else state[at.CORRECTED]
        if reviewing:
            state[at.DAMPING] = _DAMPING
        if review or finer or dropped:
            forget_cost(state)
        if finer:
            _go_finer(state, status, rules.learned)
        elif ending:
            state[at.LEVEL], state[at.CONVERGED] = at.DONE, 1.0 if close or linear else 0.0
