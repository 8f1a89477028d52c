"""The parameters of `Turbulence`: how much of it the fitted modes lack, and from which frequency on.

Seeing changes from frame to frame, and the sharpest frames make the image. So what is lacking is theirs.
"""

from phasediv.device import Array, Step, formula, team_kernel
from phasediv.device import maths as m
from phasediv.solver import tuned
from phasediv.solver.model.fit import HELD, Columns, Unknowns
from phasediv.solver.search.learning import Learner, Orders, Tail, moving_variance, strength_of
from phasediv.solver.search.matrices import Inverses
from phasediv.solver.search.newton import Newton
from phasediv.solver.terms.turbulence import BEYOND_ONE_CYCLE, TURBULENCE
from phasediv.solver.trust.errors import has_ended

_LEAST = 1e-6  # rad²; the strength is kept as a ratio to it


@formula
def _weigh_frames(x: Array, signal: Array, order: Array, weights: Array) -> None:
    """By about the power of their transfer functions. They add up to 1."""
    total = 0.0
    for frame in range(m.lane(), len(signal), m.lanes()):
        variance = 0.0
        for p in range(len(order)):
            variance += x[frame, p] ** 2 if order[p] > 0 else 0.0
        weights[frame] = signal[frame] * (m.exp(-2.0 * variance) + tuned.SPECKLE_POWER)
        total += weights[frame]
    total = max(m.team_sum(total), 1e-20)
    for frame in range(m.lane(), len(signal), m.lanes()):
        weights[frame] /= total
    m.barrier()


@team_kernel
def _extrapolate(
    slot: int,
    active: Array,
    unknowns: Unknowns,
    columns: Columns,
    inverses: Inverses,
    tail: Tail,
    place: tuple[int, int],
    weights: Array,
) -> None:
    """`place` is the term's number and its first column."""
    if not has_ended(active, unknowns.state, slot):
        return
    problem, frames, (term, column), lacking = active[slot], unknowns.x.shape[1], place, 0.0
    x, signal, fit = (
        unknowns.x[problem],
        unknowns.signal[problem],
        Learner(slot, problem, unknowns, columns, inverses, frames),
    )
    _weigh_frames(x, signal, columns.order, weights[slot])
    mean, sharpest = strength_of(fit, tail.last, signal), strength_of(fit, tail.last, weights[slot])
    for p in range(m.lane(), inverses.penalty.shape[2], m.lanes()):
        if columns.order[p] >= sharpest.end:  # what these took up of those beyond is not lacking
            lacking += sharpest.variance * columns.turbulent[p] ** 2 - moving_variance(x, weights[slot], p)
        elif columns.order[p] > 0:
            for frame in range(frames):
                lacking += weights[slot, frame] * inverses.inverse[slot, frame, p, p]
    variance = max(sharpest.variance * tail.beyond + m.team_sum(lacking), _LEAST)
    first = tuned.USUAL_SEEING * (BEYOND_ONE_CYCLE * mean.variance / variance) ** 0.6
    for frame in range(m.lane(), frames, m.lanes()):
        x[frame, column], x[frame, column + 1] = variance, first
    if m.lane() == 0:
        unknowns.status[problem, term] = HELD
        inverses.inverse[slot, frames, column, column] = 2.0 * variance * variance / (mean.determined + 1.0)


class Unfitted:
    """For the problems that have just ended, before their error bars."""

    def __init__(self, newton: Newton) -> None:
        self.newton, self.tail = newton, Orders.of(newton.level).tail
        self.weights = newton.level.space.array(newton.level.fit.setup.frames)

    def steps(self, count: int) -> list[Step]:
        if self.tail is None:
            return []
        level, fit = self.newton.level, self.newton.level.fit
        span = fit.layout.named(TURBULENCE)[0]
        given = (level.evaluation.active, fit.unknowns, fit.columns, self.newton.inverses, self.tail)
        place = (fit.layout.spans.index(span), span.start)
        return [level.space.bind(_extrapolate, (count,), *given, place, self.weights, lanes=256)]
