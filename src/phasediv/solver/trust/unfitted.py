"""The parameters of `Turbulence`: how much of it the fitted modes lack, and from which frequency on."""

from phasediv.device import Array, Step, team_kernel
from phasediv.device import maths as m
from phasediv.solver import tuned
from phasediv.solver.model.fit import HELD, Columns, Unknowns
from phasediv.solver.search.learning import Learner, Orders, Tail, moving_variance, strength_of
from phasediv.solver.search.matrices import Inverses
from phasediv.solver.search.newton import Newton
from phasediv.solver.terms.turbulence import BEYOND_ONE_CYCLE, TURBULENCE
from phasediv.solver.trust.errors import has_ended

_LEAST = 1e-6  # rad²; the strength is kept as a ratio to it


@team_kernel
def _extrapolate(
    slot: int,
    active: Array,
    unknowns: Unknowns,
    columns: Columns,
    inverses: Inverses,
    tail: Tail,
    place: tuple[int, int],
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
    strength = strength_of(fit, tail.last)
    # The higher orders lack what their prior held back, less what they took up of those beyond.
    for p in range(m.lane(), inverses.penalty.shape[2], m.lanes()):
        if columns.order[p] >= strength.end:
            lacking += strength.variance * columns.turbulent[p] ** 2 - moving_variance(x, signal, p)
    variance = max(strength.variance * tail.beyond + m.team_sum(lacking), _LEAST)
    first = tuned.USUAL_SEEING * (BEYOND_ONE_CYCLE * strength.variance / variance) ** 0.6
    for frame in range(m.lane(), frames, m.lanes()):
        x[frame, column], x[frame, column + 1] = variance, first
    if m.lane() == 0:
        unknowns.status[problem, term] = HELD
        inverses.inverse[slot, frames, column, column] = (
            2.0 * variance * variance / (strength.determined + 1.0)
        )


def unfitted_steps(newton: Newton, count: int) -> list[Step]:
    """For the problems that have just ended, before their error bars."""
    level, fit = newton.level, newton.level.fit
    if (tail := Orders.of(level).tail) is None:
        return []
    span = fit.layout.named(TURBULENCE)[0]
    given = (level.evaluation.active, fit.unknowns, fit.columns, newton.inverses, tail)
    return [
        level.space.bind(
            _extrapolate, (count,), *given, (fit.layout.spans.index(span), span.start), lanes=256
        )
    ]
