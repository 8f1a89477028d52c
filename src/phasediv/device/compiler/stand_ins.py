"""What the familiar functions and the harder operators become in a kernel, written in its own language."""

import cmath
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from phasediv.device import maths as m
from phasediv.device.compiler import primitives


def _absolute(x: Any) -> Any:
    if m.is_complex(x):
        return m.hypot(x.real, x.imag)
    # Not max(x, -x): inside another max, CUDA 13 loses a minus sign on sm_90.
    return (-x if x < 0 else x) if m.is_integer(x) else primitives.fabs(x)


def _where(condition: Any, left: Any, right: Any) -> Any:
    return left if condition else right


def _maximum(left: Any, right: Any) -> Any:
    return left if left > right or m.isnan(left) else right


def _minimum(left: Any, right: Any) -> Any:
    return left if left < right or m.isnan(left) else right


def complex_quotient(numerator: Any, denominator: Any) -> Any:
    """What `/` does with a complex denominator: it scales first, so that no square overflows."""
    scale = max(abs(denominator.real), abs(denominator.imag))
    unit = denominator / scale
    return numerator * m.conj(unit) / (m.abs2(unit) * scale)


def complex_power(base: Any, exponent: Any) -> Any:
    """What `**` does with a complex base or exponent."""
    if base == 0:
        return 1.0 if exponent == 0 else 0.0
    return m.exp(exponent * m.log(m.cplx(base.real, base.imag)))


def whole_power(base: Any, exponent: int) -> Any:
    """What `**` does with a constant whole exponent: repeated squaring."""
    if exponent < 0:
        return 1 / whole_power(base, -exponent)
    if exponent < 2:
        return base if exponent else 1
    root = whole_power(base, exponent // 2)
    return root * root * base if exponent % 2 else root * root


def _real_part(z: Any) -> Any:
    return z.real


def _imaginary_part(z: Any) -> Any:
    return z.imag


def _square(x: Any) -> Any:
    return x * x


def _power(base: Any, exponent: Any) -> Any:
    return base**exponent


def _clip(x: Any, low: Any, high: Any) -> Any:
    return _minimum(_maximum(x, low), high)


_FROM_MATHS = (m.angle, m.ceil, m.conj, m.cos, m.exp, m.isfinite, m.isnan, m.log, m.sin, m.sqrt, m.tan)
_SAME_NAME = {
    **{name: getattr(primitives, name) for name in primitives.C_FUNCTIONS},
    **{function.__name__: function for function in _FROM_MATHS},
}
STAND_INS: dict[Any, Callable[..., Any]] = {
    **{
        getattr(library, name): function
        for library in (math, cmath, np)
        for name, function in _SAME_NAME.items()
        if hasattr(library, name)
    },
    **dict.fromkeys((abs, np.abs), _absolute),
    **dict.fromkeys((pow, math.pow, np.power), _power),
    round: m.rint,
    cmath.phase: m.angle,
    np.real: _real_part,
    np.imag: _imaginary_part,
    np.square: _square,
    np.where: _where,
    np.maximum: _maximum,
    np.minimum: _minimum,
    np.clip: _clip,
}
