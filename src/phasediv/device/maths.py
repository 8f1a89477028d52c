"""The functions that kernels and formulas may call. Import it as `m`.

Results keep the precision of their arguments. Everything here also runs as ordinary Python, as a
team of one lane, which is handy in a debugger.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from phasediv.device.compiler import primitives
from phasediv.device.compiler.primitives import (
    atan2,
    barrier,
    cplx,
    double,
    floor,
    fma,
    hypot,
    is_complex,
    is_integer,
    lane,
    lanes,
    load_run,
    local,
    on_gpu,
    real,
    rint,
    scratch,
    shuffle,
    strided,
    sum_bytes,
    tanh,
)

__all__ = [
    "abs2",
    "angle",
    "atan2",
    "barrier",
    "ceil",
    "cis",
    "conj",
    "cos",
    "cplx",
    "double",
    "exp",
    "floor",
    "fma",
    "hypot",
    "inf",
    "is_complex",
    "is_integer",
    "isfinite",
    "isnan",
    "lane",
    "lanes",
    "load_run",
    "local",
    "log",
    "nan",
    "on_gpu",
    "pi",
    "real",
    "rint",
    "scratch",
    "shuffle",
    "sin",
    "spread",
    "sqrt",
    "strided",
    "sum_bytes",
    "tan",
    "tanh",
    "team_max",
    "team_min",
    "team_sum",
    "team_sums",
    "unrolled",
    "warp_lanes",
    "warp_sums",
]

pi = math.pi
inf = math.inf
nan = math.nan

# π as sums whose terms are exact in each precision, so that removing many half turns loses nothing.
_PI_TAIL = math.sin(pi)
_PI_HEAD = float(np.float32(pi))
_PI_MIDDLE = float(np.float32(pi - _PI_HEAD))
_PI_SINGLE = (_PI_HEAD, _PI_MIDDLE, pi - _PI_HEAD - _PI_MIDDLE + _PI_TAIL)
_PI_DOUBLE = (pi, _PI_TAIL)
# Taylor coefficients in x², highest first. On a quarter turn they are good to the last bit or two.
_COSINE = tuple((-1) ** n / math.factorial(2 * n) for n in range(10, -1, -1))
_SINE = tuple((-1) ** n / math.factorial(2 * n + 1) for n in range(10, -1, -1))


def conj(z: Any) -> Any:
    """The complex conjugate."""
    return cplx(z.real, -z.imag) if is_complex(z) else z


def abs2(z: Any) -> Any:
    """The squared modulus."""
    return z.real * z.real + z.imag * z.imag if is_complex(z) else z * z


def angle(z: Any) -> Any:
    """The argument of a complex number, in (−π, π]."""
    return atan2(z.imag, z.real)


def cis(phase: Any) -> Any:
    """exp(i · phase), by polynomials, which vectorise on the CPU."""
    single = primitives.is_single(phase)
    half_turns = rint(phase * (1 / pi))
    rest = phase * 1.0
    for term in _PI_SINGLE if single else _PI_DOUBLE:
        rest = fma(half_turns, -term, rest)
    # Where floats lie further apart than a radian the phase means nothing; keep the modulus at 1.
    rest = 0.0 if abs(rest) > 2.0 else rest
    sign = fma(abs(fma(rint(half_turns * 0.5), -2.0, half_turns)), -2.0, 1.0)
    square = rest * rest
    cosine = _polynomial(square, _COSINE[4:] if single else _COSINE)
    sine = _polynomial(square, _SINE[4:] if single else _SINE)
    return cplx(sign * cosine, sign * rest * sine)


def _polynomial(x: Any, coefficients: tuple[float, ...]) -> Any:
    total = fma(coefficients[0], x, coefficients[1])
    for coefficient in coefficients[2:]:
        total = fma(total, x, coefficient)
    return total


def sin(x: Any) -> Any:
    """The sine of a real or complex angle."""
    if is_complex(x):
        return cplx(sin(x.real) * primitives.cosh(x.imag), cos(x.real) * primitives.sinh(x.imag))
    return cis(x).imag


def cos(x: Any) -> Any:
    """The cosine of a real or complex angle."""
    if is_complex(x):
        return cplx(cos(x.real) * primitives.cosh(x.imag), -sin(x.real) * primitives.sinh(x.imag))
    return cis(x).real


def tan(x: Any) -> Any:
    """The tangent of a real or complex angle."""
    return sin(x) / cos(x)


def exp(x: Any) -> Any:
    """The exponential of a real or complex number."""
    return primitives.exp(x.real) * cis(x.imag) if is_complex(x) else primitives.exp(x)


def log(x: Any) -> Any:
    """The natural logarithm of a real or complex number."""
    return cplx(primitives.log(abs(x)), angle(x)) if is_complex(x) else primitives.log(x)


def sqrt(x: Any) -> Any:
    """The square root of a real number, or the principal root of a complex one."""
    return primitives.sqrt(abs(x)) * cis(0.5 * angle(x)) if is_complex(x) else primitives.sqrt(x)


def ceil(x: Any) -> Any:
    """The smallest whole float that is not below x."""
    return -floor(-x)


def isnan(x: Any) -> Any:
    """Whether a number, or either of its parts, is NaN."""
    return x != x


def isfinite(x: Any) -> Any:
    """Whether a number, and each of its parts, is neither NaN nor infinite."""
    return (abs(x.real) < inf) & (abs(x.imag) < inf) if is_complex(x) else abs(x) < inf


def spread(rows: int, columns: int) -> Iterator[tuple[int, int]]:
    """In `for y, x in spread(rows, columns)`, the team's lanes share a 2-D range between them."""
    return itertools.product(range(rows), range(columns))


def unrolled(count: int) -> tuple[int, ...]:
    """0 to `count` − 1 as compile-time constants: a loop over them is written out in full."""
    return tuple(range(count))


def team_sum(x: Any) -> Any:
    """The sum over the team, in a fixed order, given to every lane. It is also a barrier."""
    if is_complex(x):
        return cplx(_team_reduce(_add, x.real), _team_reduce(_add, x.imag))
    return _team_reduce(_add, x)


def team_max(x: Any) -> Any:
    """The largest value in the team, ignoring NaN, given to every lane. It is also a barrier."""
    return _team_reduce(max, x)


def team_min(x: Any) -> Any:
    """The smallest value in the team, ignoring NaN, given to every lane. It is also a barrier."""
    return _team_reduce(min, x)


def warp_lanes() -> int:
    """The number of neighbouring lanes that `warp_sums` adds over; known at compile time."""
    return min(lanes(), 32)


def warp_sums(values: tuple[Any, ...]) -> tuple[int, tuple[Any, ...]]:
    """Sums over a warp of a power of two of reals, shared out between its lanes, which is far quicker.

    Gives the place of this lane's first sum among them, or −1 if it has none, and its sums.
    """
    return _halved(values, 0, warp_lanes() // 2)


def team_sums(values: tuple[Any, ...]) -> Any:
    """Each of up to 32 reals summed over the team, in an array that all lanes may read. It is a barrier."""
    count, warps = len(values), lanes() // warp_lanes()
    if count & count - 1:
        return team_sums((*values, values[0] * 0))
    first, sums = warp_sums(values)
    parts, totals = scratch(warps * count, values[0]), scratch(count, values[0])
    for place in unrolled(len(sums)):
        if first >= 0:
            parts[lane() // warp_lanes() * count + first + place] = sums[place]
    barrier()
    for place in range(lane(), count, lanes()):
        total = parts[place]
        for warp in range(1, warps):
            total += parts[warp * count + place]
        totals[place] = total
    barrier()
    return totals


def _halved(values: tuple[Any, ...], first: int, apart: int) -> tuple[int, tuple[Any, ...]]:
    if not apart:
        return first, values
    upper, half = lane() & apart != 0, len(values) // 2
    if not half:
        return _halved((values[0] + shuffle(values[0], lane() ^ apart),), -1 if upper else first, apart // 2)
    sums = tuple(
        (high if upper else low) + shuffle(low if upper else high, lane() ^ apart)
        for low, high in zip(values[:half], values[half:], strict=True)
    )
    return _halved(sums, first + half * upper, apart // 2)


def _add(left: Any, right: Any) -> Any:
    return left + right


def _team_reduce(combine: Callable[[Any, Any], Any], x: Any) -> Any:
    primitives.require_team()
    if lanes() == 1:
        return x
    total = _butterfly(combine, x, 32)
    if lanes() == 32:
        barrier()
        # A multiplication fused into the first addition can leave the lanes one rounding apart.
        return shuffle(total, 0)
    totals = scratch(lanes() // 32, total)
    if lane() & 31 == 0:
        totals[lane() >> 5] = total
    barrier()
    if lanes() & lanes() - 1:
        total = totals[0]
        for warp in range(1, lanes() // 32):
            total = combine(total, totals[warp])
        barrier()
        return total
    total = totals[lane() & (lanes() // 32 - 1)]
    barrier()
    return _butterfly(combine, total, lanes() // 32)


def _butterfly(combine: Callable[[Any, Any], Any], x: Any, width: int) -> Any:
    if width == 1:
        return x
    return _butterfly(combine, combine(x, shuffle(x, lane() ^ (width // 2))), width // 2)
