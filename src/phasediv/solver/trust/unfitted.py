"""The parameters of `Turbulence`: how much of it the fitted modes lack, and from which frequency on."""

from phasediv.device import Array, Step, team_kernel
from phasediv.device import maths as m
from phasediv.solver import tuned
from phasediv.solver.model.fit import HELD, Columns, Unknowns
from phasediv.solver.search.learning import Learner, Orders, Tail, moving_power, strength_of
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
    term: int,
    first_column: int,
) -> None:
    if not has_ended(active, unknowns.state, slot):
        return
    problem, frames = active[slot], unknowns.x.shape[1]
    fit = Learner(slot, problem, unknowns, columns, inverses, frames)
    strength, determined, end = strength_of(fit, tail.last)
    signal, lacking, lit = unknowns.signal[problem], 0.0, 0.0
    for frame in range(frames):
        lit += signal[frame]
    for p in range(m.lane(), inverses.penalty.shape[2], m.lanes()):
        if columns.order[p] >= end:  # what these took up of those beyond is not lacking
            lacking += lit * strength * columns.turbulent[p] ** 2 - moving_power(
                unknowns.x[problem], signal, p
            )
        elif columns.order[p] > 0:
            for frame in range(frames):
                lacking += signal[frame] * inverses.inverse[slot, frame, p, p]
    variance = max(strength * tail.beyond + m.team_sum(lacking) / max(lit, 1.0), _LEAST)
    first = tuned.USUAL_SEEING * (BEYOND_ONE_CYCLE * strength / variance) ** 0.6
    for frame in range(m.lane(), frames, m.lanes()):
        unknowns.x[problem, frame, first_column], unknowns.x[problem, frame, first_column + 1] = (
            variance,
            first,
        )
    if m.lane() == 0:
        unknowns.status[problem, term] = HELD
        inverses.inverse[slot, frames, first_column, first_column] = (
            2.0 * variance * variance / (determined + 1.0)
        )


def unfitted_steps(newton: Newton, count: int) -> list[Step]:
    """For the problems that have just ended, before their error bars."""
    level, fit = newton.level, newton.level.fit
    if (tail := Orders.of(level).tail) is None:
        return []
    span = fit.layout.named(TURBULENCE)[0]
    given = (level.evaluation.active, fit.unknowns, fit.columns, newton.inverses, tail)
    return [
        level.space.bind(_extrapolate, (count,), *given, fit.layout.spans.index(span), span.start, lanes=256)
    ]
