"""The covariance of the modes.

The weights hold the measured noise, so it is the inverse curvature, with every free term allowed for. Each
term that is held adds what it would do to the modes if it were freed, times the probability that it is there.

With several terms free the cost is a curved valley, longer than its curvature says, and more so as the
square of the fine modes. That widens the bars.
"""

from typing import NamedTuple

import numpy as np

from phasediv.device import Array, Step, formula, team_kernel
from phasediv.device import maths as m
from phasediv.solver import tuned
from phasediv.solver.model import search_state as at
from phasediv.solver.model.fit import FREE, Unknowns
from phasediv.solver.search.evidence import (
    Evidence,
    Findings,
    Tests,
    block_of,
    chance_of,
    evidence_for,
    flaw_odds,
    is_tested,
    odds_before,
)
from phasediv.solver.search.matrices import Inverses
from phasediv.solver.terms.modes import LAST_FIXED_ORDER, unit_overlap
from phasediv.solver.terms.term import DETAIL

_MOST_TERMS = 32


class Units(NamedTuple):
    """`of_radian` (J,) turns radians RMS into coefficients; `overlap` (J, J) is `unit_overlap`."""

    of_radian: Array
    overlap: Array


class Allowances(NamedTuple):
    """For what the curvature does not show.

    Attributes
    ----------
    bias
        A share of the wavefront.
    valley
        A factor on the variance, where terms trade with each other through an unknown scene.
    rough : (P,)
        1 for the modes that bend the valley.
    apart : (problem, frame), optional
        `Trail.apart`, which in a burst shows that instead.
    """

    bias: float
    valley: float
    rough: Array
    apart: Array


class Wavefronts(NamedTuple):
    """Results by problem and frame. `size` and `error` are radians RMS."""

    coefficients: Array
    sigma: Array
    covariance: Array
    size: Array
    error: Array


@formula
def has_ended(active: Array, state: Array, slot: int) -> bool:
    return bool(active[slot] >= 0 and state[max(active[slot], 0), at.LEVEL] == at.DONE)


@formula
def _probability(tests: Tests, status: Array, evidence: Array, term: int, frame: int, odds: float) -> float:
    """That a held term is there. One frame's own evidence counts for that frame."""
    own = evidence[block_of(tests, term, frame, evidence.shape[0]), term]
    before = odds_before(tests, status, term, odds)
    return chance_of(max(own, evidence_for(tests, evidence, term)) + before)


@formula
def _valley(tests: Tests, status: Array, state: Array, dispersion: float) -> float:
    """The factor on the variance. Two free terms already trade along a curve."""
    free = 0.0
    for term in range(status.shape[0]):
        free += 1.0 if tests.flaws[term] and status[term] == FREE else 0.0
    return float(max(dispersion / state[at.DISPERSION], 1.0) if free > 1.0 else 1.0)


@team_kernel
def _write_wavefront(
    slot: int,
    frame: int,
    active: Array,
    unknowns: Unknowns,
    inverses: Inverses,
    tests: Tests,
    found: Findings,
    units: Units,
    allowances: Allowances,
    out: Wavefronts,
) -> None:
    chances = m.scratch(_MOST_TERMS)
    if not has_ended(active, unknowns.state, slot):
        return
    problem, inverse, modes = active[slot], inverses.inverse[slot], units.overlap.shape[0]
    x, status, last = unknowns.x[problem, frame], unknowns.status[problem], inverse.shape[0] - 1
    odds = flaw_odds(tests, status, found.evidence[slot])
    for term in range(m.lane(), status.shape[0], m.lanes()):
        held = (
            unknowns.state[problem, at.RUNS] > 0.0 and is_tested(tests, status, term) and status[term] < FREE
        )
        chances[term] = _probability(tests, status, found.evidence[slot], term, frame, odds) if held else 0.0
    size, noise, rough, variance = 0.0, 0.0, 0.0, 0.0
    for i, j in m.spread(modes, modes):
        size += x[i] * x[j] * units.overlap[i, j]
        noise += (inverse[last, i, j] + (inverse[frame, i, j] if last > 0 else 0.0)) * units.overlap[i, j]
    for p in range(m.lane(), allowances.rough.shape[0], m.lanes()):
        rough += allowances.rough[p] * (x[p] / tuned.ROUGH_RMS) ** 2
    size, noise, covariance = abs(m.team_sum(size)), m.team_sum(noise), out.covariance[problem, frame]
    biased = 1.0 + allowances.bias**2 * size / max(noise, 1e-20)
    widening = _valley(tests, status, unknowns.state[problem], allowances.valley) + m.team_sum(rough) ** 2
    if allowances.apart is not None:
        widening += (allowances.apart[problem, frame] / tuned.RIVAL_DISTANCE) ** 2
    for i, j in m.spread(modes, modes):
        value = biased * (
            inverse[last, i, j]
            + inverse[last, j, i]
            + (inverse[frame, i, j] + inverse[frame, j, i] if last > 0 else 0.0)
        )
        for term in range(status.shape[0]):
            block = block_of(tests, term, frame, last + 1)
            swept, influence = inverses.swept[slot, block], found.influence[slot, block]
            for p in range(
                tests.start[term], tests.start[term] + (tests.count[term] if chances[term] > 0.0 else 0)
            ):
                value += chances[term] * (swept[p, i] * influence[p, j] + swept[p, j] * influence[p, i])
        value *= 0.5 * widening
        variance += value * units.overlap[i, j]
        covariance[i, j] = value * (units.of_radian[i] * units.of_radian[j])
        if i == j:
            out.sigma[problem, frame, i] = m.sqrt(abs(covariance[i, j]))
            out.coefficients[problem, frame, i] = x[i] * units.of_radian[i]
    variance = m.team_sum(variance)
    if m.lane() == 0:
        out.size[problem, frame], out.error[problem, frame] = m.sqrt(size), m.sqrt(variance)


@team_kernel
def _write_terms(
    slot: int,
    frame: int,
    active: Array,
    unknowns: Unknowns,
    inverse: Array,
    tests: Tests,
    variance: Array,
    places: tuple[Array, Array],
    out: Array,
) -> None:
    """`out` is (problem, frame, 3, place): each value, its error, and whether it was fitted."""
    if not has_ended(active, unknowns.state, slot):
        return
    problem, (columns, term_of) = active[slot], places
    status, searched = unknowns.status[problem], unknowns.state[problem, at.RUNS] > 0.0
    for place in range(m.lane(), columns.shape[0], m.lanes()):
        p, value, squared, fitted = columns[place], 0.0, 0.0, 0.0
        if p >= 0:
            value = unknowns.x[problem, frame, p]
        if p >= 0 and p < inverse.shape[2] and searched:
            block = block_of(tests, term_of[p], frame, inverse.shape[1])
            squared = inverse[slot, block, p, p]
            fitted = 1.0 if squared > 0.0 else 0.0
            if fitted == 0.0 and is_tested(tests, status, term_of[p]):
                squared = variance[slot, block, p]
        out[problem, frame, 0, place], out[problem, frame, 2, place] = value, fitted
        out[problem, frame, 1, place] = m.sqrt(abs(squared))


class ErrorBars:
    """Writes the results of the problems that have just ended."""

    def __init__(self, evidence: Evidence, apart: Array, out: dict[str, Array]) -> None:
        level = evidence.newton.level
        space, layout, basis, frames = (
            level.fit.space,
            level.fit.layout,
            level.fit.setup.basis,
            level.fit.setup.frames,
        )
        assert len(layout.spans) <= _MOST_TERMS
        self.evidence, extended = evidence, layout.setup.scene == "extended"
        finest = level.number == DETAIL and not level.annealed
        rough = space.table((layout.each("order") > LAST_FIXED_ORDER) & finest)
        self.allowances = Allowances(
            tuned.MODEL_BIAS * extended,
            tuned.VALLEY_DISPERSION if extended else 1.0,
            rough,
            apart if level.annealed else None,
        )
        self.units = Units(
            space.table(1 / basis.rms),
            space.table(unit_overlap(layout.setup)),
        )
        self.wavefronts = Wavefronts(
            out["coefficients"], out["sigma"], out["covariance"], space.array(frames), space.array(frames)
        )
        self.terms = [
            (space.table(columns, np.int32), array)
            for columns, array in (
                (layout.fine_columns, out["fine"]),
                (layout.instrument_columns, out["terms"][:, None]),
            )
            if len(columns)
        ]

    def steps(self, count: int) -> list[Step]:
        evidence, inverses, level = self.evidence, self.evidence.newton.inverses, self.evidence.newton.level
        fit, bind, ended = level.fit, level.space.bind, (level.evaluation.active, level.fit.unknowns)
        found = (inverses, evidence.tests, evidence.findings, self.units, self.allowances)
        variances = (inverses.inverse, evidence.tests, evidence.findings.variance)
        teams = (count, fit.setup.frames)
        return [
            bind(
                _write_wavefront, teams, *ended, *found, self.wavefronts, lanes=level.space.lanes(teams, 128)
            ),
            *(
                bind(
                    _write_terms,
                    (count, out.shape[1]),
                    *ended,
                    *variances,
                    (columns, fit.columns.term),
                    out,
                    lanes=64,
                )
                for columns, out in self.terms
            ),
        ]
