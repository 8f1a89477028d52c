"""Zernike polynomials: their three numberings, names, values and Kolmogorov statistics.

A mode is (n, m): radial order n, and azimuthal order m, which is negative for a sine.
"""

import math
from collections.abc import Sequence

import numpy as np

from phasediv.errors import InputError
from phasediv.optics.values import Floats, as_integer, shown

ORDERINGS = ("noll", "ansi", "fringe")
_MAX_INDEX = 1_000_000

_FAMILIES = ("spherical", "coma", "astigmatism", "trefoil", "quadrafoil", "pentafoil", "hexafoil")
_RANKS = ("", "secondary ", "tertiary ", "quaternary ")
_LOWEST = {(0, 0): "piston", (1, 1): "tip", (1, -1): "tilt", (2, 0): "defocus"}


def as_ordering(order: str) -> str:
    """The lower-case name of a numbering."""
    if not isinstance(order, str) or order.lower() not in ORDERINGS:
        raise InputError(f'order takes "noll", "ansi" or "fringe", not {shown(order)}')
    return order.lower()


def index_to_nm(index: int, order: str = "noll") -> tuple[int, int]:
    """The (n, m) of a mode. Noll and Fringe count from 1, ANSI from 0."""
    order = as_ordering(order)
    index = as_integer(index, f"a {order} index", 0 if order == "ansi" else 1, _MAX_INDEX)
    if order == "fringe":
        group = math.isqrt(index - 1)
        m, sine = divmod((group + 1) ** 2 - index + 1, 2)
        return 2 * group - m, m if sine else -m
    rank = index if order == "ansi" else index - 1
    n = (math.isqrt(8 * rank + 1) - 1) // 2
    place = rank - n * (n + 1) // 2
    if order == "ansi":
        return n, 2 * place - n
    m = place + (place + n) % 2
    return n, -m if index % 2 else m


def nm_to_index(n: int, m: int, order: str = "noll") -> int:
    """The index of the mode (n, m). Fringe numbers above 36 continue the pattern of those below."""
    order = as_ordering(order)
    if abs(m) > n or (n - m) % 2:
        raise InputError(f"({n}, {m}) is no Zernike mode: n − |m| must be even and not negative")
    if order == "ansi":
        return (n * (n + 2) + m) // 2
    if order == "fringe":
        return ((n + abs(m)) // 2 + 1) ** 2 - 2 * abs(m) + (m < 0)
    first = n * (n + 1) // 2 + abs(m)
    return first + (m == 0 or first % 2 != (m < 0))


def convert_index(index: int, source: str, target: str) -> int:
    """The same mode's index in another numbering: "noll", "ansi" or "fringe"."""
    return nm_to_index(*index_to_nm(index, source), target)


def zernike_name(noll: int) -> str:
    """What opticians call a mode, such as "oblique astigmatism" for Noll 5."""
    n, m = index_to_nm(noll)
    if (n, m) in _LOWEST:
        return _LOWEST[n, m]
    rank = (n - {0: 4, 1: 3}.get(abs(m), abs(m))) // 2
    if abs(m) >= len(_FAMILIES) or rank >= len(_RANKS):
        return f"order {n}, {abs(m)}-fold {'sine' if m < 0 else 'cosine'}" if m else f"order {n} spherical"
    sine, cosine = {0: ("", ""), 1: ("vertical ", "horizontal ")}.get(
        abs(m), ("vertical ", "oblique ") if m % 2 else ("oblique ", "vertical ")
    )
    return f"{sine if m < 0 else cosine}{_RANKS[rank]}{_FAMILIES[abs(m)]}"


def peak_of(n: int, m: int) -> float:
    """The value at the rim of a mode that has unit RMS."""
    return math.sqrt((n + 1) * (2 if m else 1))


def radial_series(m: int, terms: int, radius: Floats) -> Floats:
    """(terms, N) radial parts of the unit-RMS modes n = m, m + 2, ..., for m ≥ 0.

    Jacobi's recurrence stays accurate at orders where the sum of factorials does not.
    """
    t = 2 * radius**2 - 1
    series = np.empty((terms, len(radius)))
    series[0] = radius**m
    if terms > 1:
        series[1] = series[0] * ((m + 2) * t - m) / 2
    for k in range(2, terms):
        n = m + 2 * k
        rising = (n - 1) * (n * (n - 2) * t - m * m) * series[k - 1]
        series[k] = (rising - 2 * (k - 1) * (k + m - 1) * n * series[k - 2]) / (2 * k * (k + m) * (n - 2))
    series *= np.array([peak_of(m + 2 * k, m) for k in range(terms)])[:, None]
    return series


def azimuthal(m: int, angle: Floats) -> Floats:
    """cos(m · angle), or sin(|m| · angle) for negative m."""
    return np.sin(-m * angle) if m < 0 else np.cos(m * angle)


def zernike_values(noll: Sequence[int], x: Floats, y: Floats) -> Floats:
    """(len(noll), N) unit-RMS modes at N points given in pupil radii."""
    radius, angle = np.hypot(x, y), np.arctan2(y, x)
    modes = [index_to_nm(index) for index in noll]
    values = np.empty((len(modes), len(x)))
    for fold in {abs(m) for _, m in modes}:
        members = [(row, (n - fold) // 2, m) for row, (n, m) in enumerate(modes) if abs(m) == fold]
        series = radial_series(fold, max(term for _, term, _ in members) + 1, radius)
        waves = {m: azimuthal(m, angle) for m in {m for _, _, m in members}}
        for row, term, m in members:
            values[row] = series[term] * waves[m]
    return values


def kolmogorov_covariance(orders: Sequence[int], m: int) -> Floats:
    """The covariance in rad² at D = r₀ of modes of one m and these radial orders n ≥ 1 (Noll 1976)."""
    n = np.asarray(orders)
    half_sum, half_gap = (n[:, None] + n) // 2, abs(n[:, None] - n) // 2
    by_sum = np.array([math.gamma(s - 5 / 6) / math.gamma(s + 23 / 6) for s in range(n.max() + 1)])
    by_gap = np.array([math.gamma(17 / 6 + g) * math.gamma(17 / 6 - g) for g in range(half_gap.max() + 1)])
    sign = 1 - 2 * ((half_sum - abs(m)) % 2)
    covariance: Floats = 2.246 * sign * np.sqrt(np.outer(n + 1, n + 1)) * by_sum[half_sum] / by_gap[half_gap]
    return covariance
