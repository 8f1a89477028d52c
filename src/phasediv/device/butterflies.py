"""Fourier transforms of a few values, written out in full. Both devices' FFTs are built from them."""

import cmath
from typing import Any

from phasediv.device import maths as m

LONGEST = 48
_ROOTS = tuple(tuple(cmath.exp(-2j * cmath.pi * k / n) for k in range(n)) for n in range(LONGEST + 1))

Values = tuple[Any, ...]


def _rotated(z: Any, k: int, n: int) -> Any:
    """z · exp(−2πi k / n), with no multiplication where none is needed."""
    if 4 * k == n:
        return m.cplx(z.imag, -z.real)
    return z * _ROOTS[n][k] if k else z


def _total(values: Values) -> Any:
    return values[0] if len(values) == 1 else _total(values[:-1]) + values[-1]


def _odd_butterfly(x: Values) -> Values:
    """Opposite points share their cosines, and their sines but for the sign."""
    half = tuple(j + 1 for j in m.unrolled(len(x) // 2))
    sums, differences = tuple(x[j] + x[-j] for j in half), tuple(x[j] - x[-j] for j in half)
    roots = tuple(tuple(_ROOTS[len(x)][j * k % len(x)] for j in half) for k in half)
    even = tuple(_total((x[0], *(sums[j - 1] * row[j - 1].real for j in half))) for row in roots)
    odd = tuple(
        _rotated(_total(tuple(differences[j - 1] * row[j - 1].imag for j in half)), 1, 4) for row in roots
    )
    return (
        _total((x[0], *sums)),
        *(even[k - 1] - odd[k - 1] for k in half),
        *(even[-k] + odd[-k] for k in half),
    )


def butterfly(x: Values) -> Values:
    """The forward transform, in natural order."""
    if len(x) % 2:
        return x if len(x) == 1 else _odd_butterfly(x)
    half, even, odd = m.unrolled(len(x) // 2), butterfly(x[::2]), butterfly(x[1::2])
    turned = tuple(_rotated(odd[k], k, len(x)) for k in half)
    return (*(even[k] + turned[k] for k in half), *(even[k] - turned[k] for k in half))
