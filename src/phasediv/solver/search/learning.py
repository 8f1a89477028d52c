"""The prior of each radial order, learned from the modes that were fitted and from their errors."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from phasediv.device import Array, formula
from phasediv.device import maths as m
from phasediv.optics.completed import independent_in_turbulence
from phasediv.optics.zernike import index_to_nm, kolmogorov_covariance
from phasediv.solver import tuned
from phasediv.solver.model import search_state as at
from phasediv.solver.model.fit import Columns, Level, Unknowns, is_free
from phasediv.solver.search.matrices import Inverses
from phasediv.solver.terms.layout import Layout
from phasediv.solver.terms.modes import LAST_FIXED_ORDER, turbulent_prior
from phasediv.solver.terms.term import DETAIL
from phasediv.solver.terms.turbulence import TURBULENCE

_GUESS, _GUESS_WEIGHT = 0.25, 0.5  # the same for all orders: a share of the usual variance, and its worth
_BAND = 4  # orders that tell the strength of turbulence
_UNCORRECTED = 0.55  # of the highest orders' strength: from here on, adaptive optics has left an order alone
_SHOWN = 0.25  # share of their modes that is enough to tell
_LAST_SUMMED = 80
_LONGEST, _SETTLED = 2.0, 1.4  # ratio between one estimate of a prior's scale and the next


class Tail(NamedTuple):
    """The `last` order of a burst's modes, and the variance `beyond` it in the usual turbulence."""

    last: int
    beyond: float

    @classmethod
    @lru_cache(maxsize=16)
    def of(cls, layout: Layout) -> Tail:
        noll, last = layout.fine_noll, layout.order(DETAIL)
        orders = range(index_to_nm(noll[-1])[0] + 1, _LAST_SUMMED)
        variances = [(n + 1) * kolmogorov_covariance([n], n)[0, 0] for n in orders]
        unused = independent_in_turbulence(noll)[1][len(layout.fine_columns) :]
        # Far out, what is left falls as the −5/3 power of the order.
        beyond = unused.sum() + np.sum(variances) + variances[-1] * 0.6 * _LAST_SUMMED
        return cls(last, turbulent_prior(beyond) ** 2)


class Orders(NamedTuple):
    """Those whose prior is learned, the most that it may be over the usual one, and what lies beyond."""

    first: int
    end: int
    most: float
    tail: Tail | None

    @classmethod
    def of(cls, level: Level) -> Orders:
        layout, finest = level.fit.layout, level.number == DETAIL
        orders = layout.each("order").astype(int)
        learned: list[int] = orders[orders > 0].tolist() if finest else []
        most = m.inf if layout.setup.turbulent else tuned.FINE_MOST
        tail = Tail.of(layout) if finest and layout.named(TURBULENCE) and layout.fine_noll else None
        return cls(min(learned, default=1), max(learned, default=0) + 1, most, tail)


class Measured(NamedTuple):
    """Of some orders.

    Attributes
    ----------
    power, moving
        Over the usual prior; and the part that changes from frame to frame, over the usual turbulence.
    determined
        How many of their modes the data determine.
    """

    power: float
    moving: float
    determined: float


class Learner(NamedTuple):
    """One problem's fit. The first `inverted` frames have their inverse, and stand for all."""

    slot: int
    problem: int
    unknowns: Unknowns
    columns: Columns
    inverses: Inverses
    inverted: int


@formula
def moving_variance(x: Array, signal: Array, p: int) -> float:
    """Of a mode over the frames with signal, about its mean. A static aberration is no turbulence."""
    total, squares, lit = 0.0, 0.0, 0.0
    for frame in range(len(signal)):
        total, lit = total + signal[frame] * x[frame, p], lit + signal[frame]
        squares += signal[frame] * x[frame, p] ** 2
    return max(squares * lit - total * total, 0.0) / max(lit * (lit - 1.0), 1.0)


@formula
def _measure(fit: Learner, first: int, end: int) -> Measured:
    slot, problem, unknowns, columns, inverses, inverted = fit
    x, signal, power, moving, determined = unknowns.x[problem], unknowns.signal[problem], 0.0, 0.0, 0.0
    for p in range(m.lane(), inverses.penalty.shape[2], m.lanes()):
        if first <= columns.order[p] < end and is_free(columns, unknowns.status[problem], 0, p):
            own, counted, lit = 0.0, 0.0, 0.0
            for frame in range(len(signal)):
                power, lit = power + (x[frame, p] / columns.spread[p]) ** 2, lit + signal[frame]
            for frame in range(inverted):
                own += max(1.0 - inverses.inverse[slot, frame, p, p] * inverses.penalty[slot, frame, p], 0.0)
                counted += signal[frame]
            moving += lit * moving_variance(x, signal, p) / max(columns.turbulent[p] ** 2, 1e-20)
            determined += own * lit / max(counted, 1.0)
    return Measured(m.team_sum(power), m.team_sum(moving), m.team_sum(determined))


class Strength(NamedTuple):
    """Of turbulence: its variance over the usual, from so many `determined` modes of orders before `end`."""

    variance: float
    determined: float
    end: int


@formula
def _would_show(fit: Learner, first: int, end: int, variance: float) -> float:
    """The share of some orders' modes that the data would determine, in turbulence of this strength."""
    slot, problem, unknowns, columns, inverses, inverted = fit
    total, count = 0.0, 0.0
    for frame, p in m.spread(inverted, inverses.penalty.shape[2]):
        if first <= columns.order[p] < end and unknowns.signal[problem, frame] > 0.0:
            known = 1.0 / max(inverses.inverse[slot, frame, p, p], 1e-12) - inverses.penalty[slot, frame, p]
            ratio = max(known, 0.0) * variance * columns.turbulent[p] ** 2
            total, count = total + ratio / (1.0 + ratio), count + 1.0
    return float(m.team_sum(total) / max(m.team_sum(count), 1.0))


@formula
def strength_of(fit: Learner, last: int) -> Strength:
    """From the lowest orders that adaptive optics has left alone, since the highest mimic those beyond."""
    first = last - 1 - _BAND
    high = _measure(fit, first, first + _BAND)
    while first > LAST_FIXED_ORDER + 1:
        lower = _measure(fit, first - 1, first)
        if lower.moving < _UNCORRECTED * lower.determined * high.moving / (high.determined + 1.0):
            break
        first -= 1
    later = last + 1 - _BAND
    band, following = _measure(fit, first, first + _BAND), _measure(fit, later, later + _BAND)
    variance, further = band.moving / (band.determined + 1.0), following.moving / (following.determined + 1.0)
    # Where the last orders would show such turbulence and do not, the wavefront ends before them.
    ends = further < _UNCORRECTED**3 * variance and _would_show(fit, later, later + _BAND, variance) > _SHOWN
    return Strength(further if ends else variance, band.determined, first + _BAND)


@formula
def learn(fit: Learner, orders: Orders) -> bool:
    """A step of MacKay's toward the priors that make the data likeliest. Says whether it was a long one."""
    every, columns, spread = (
        _measure(fit, orders.first, orders.end),
        fit.columns,
        fit.unknowns.spread[fit.problem],
    )
    overall, moved = (every.power + _GUESS * _GUESS_WEIGHT) / (every.determined + _GUESS_WEIGHT), 0.0
    for order in range(orders.first, orders.end):
        own, weight = _measure(fit, order, order + 1), tuned.OTHER_ORDERS_WEIGHT
        scale = min(m.sqrt((own.power + weight * overall) / (own.determined + weight)), orders.most)
        for p in range(m.lane(), fit.inverses.penalty.shape[2], m.lanes()):
            if columns.order[p] == order:
                change = min(max(scale * columns.spread[p] / spread[p], 1.0 / _LONGEST), _LONGEST)
                moved = max(moved, abs(m.log(change)))
                spread[p] *= change
    if orders.tail is not None:
        beyond = orders.tail.beyond * strength_of(fit, orders.tail.last).variance
        if m.lane() == 0:
            fit.unknowns.state[fit.problem, at.BEYOND] = beyond
    return bool(m.team_max(moved) > m.log(_SETTLED))
