"""Operators on real and complex values, with one set of promotion rules for both devices."""

import operator
from collections.abc import Callable
from typing import Any

from phasediv.device.compiler.program import Program
from phasediv.device.compiler.values import (
    Complex,
    Kind,
    Scalar,
    UnsupportedError,
    Value,
    describe,
    is_constant,
    is_number,
    parts,
)

_FOLD: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": operator.pow,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "<<": operator.lshift,
    ">>": operator.rshift,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
_COMPARISONS = {"<", "<=", ">", ">=", "==", "!="}
_BITWISE = {"&", "|", "^", "<<", ">>"}


def binary(program: Program, symbol: str, left: Value, right: Value) -> Value:
    """`left symbol right`. The symbol "+=" is an addition that the compiler may reorder."""
    for operand in (left, right):
        if not is_number(operand):
            raise UnsupportedError(f"{symbol} works on single numbers, not on {describe(operand)}")
    if isinstance(left, Complex) or isinstance(right, Complex):
        return _complex(program, symbol, left, right)
    if is_constant(left) and is_constant(right):
        try:
            return _FOLD["+" if symbol == "+=" else symbol](left, right)
        except (ArithmeticError, TypeError) as error:
            raise UnsupportedError(str(error)) from None
    return _real(program, symbol, left, right)


def negative(program: Program, value: Value) -> Value:
    if isinstance(value, Complex):
        return Complex(negative(program, value.real), negative(program, value.imag))
    if is_constant(value):
        return -value
    kind = program.kind(value, least=Kind.INT)
    return Scalar(f"(-{program.code(value, kind)})", kind)


def truth(program: Program, value: Value) -> Value:
    """A real value as a condition."""
    return bool(value) if is_constant(value) else Scalar(program.code(value, Kind.BOOL), Kind.BOOL)


def _real(program: Program, symbol: str, left: Value, right: Value) -> Value:
    kind = program.kind(left, right, least=Kind.BOOL if symbol in ("&", "|", "^") else Kind.INT)
    if symbol in _BITWISE and kind > Kind.INT:
        raise UnsupportedError(f"{symbol} needs integers")
    if symbol in ("/", "**") and kind == Kind.INT:
        kind = program.working
    if symbol == "**":
        return program.call("pow", kind, left, right)
    if symbol in ("//", "%"):
        return _floor_division(program, symbol, kind, *program.hold((left, right)))
    if symbol == "+=":
        if kind > Kind.INT and not (program.target.exact or program.target.gpu):
            return program.call("accumulate", kind, left, right)
        symbol = "+"
    if kind == Kind.INT and symbol in ("+", "*"):
        neutral = int(symbol == "*")
        for constant, other in ((left, right), (right, left)):
            if is_constant(constant) and constant == neutral and other.kind == kind:
                return other
    code = f"({program.code(left, kind)} {symbol} {program.code(right, kind)})"
    return Scalar(code, Kind.BOOL if symbol in _COMPARISONS else kind)


def _floor_division(program: Program, symbol: str, kind: Kind, left: Value, right: Value) -> Value:
    if kind == Kind.INT:
        whole = program.call("floor_divide", kind, left, right)
    else:
        whole = program.call("floor", kind, binary(program, "/", left, right))
    return whole if symbol == "//" else binary(program, "-", left, binary(program, "*", whole, right))


def _complex(program: Program, symbol: str, left: Value, right: Value) -> Value:
    def real(symbol: str, left: Value, right: Value) -> Value:
        return binary(program, symbol, left, right)

    if symbol in ("*", "/"):
        left, right = program.hold((left, right))
    (a, b), (c, d) = parts(left), parts(right)
    if symbol in ("+", "+=", "-"):
        return Complex(real(symbol, a, c), real(symbol, b, d) if isinstance(right, Complex) else b)
    if symbol in ("*", "/") and not isinstance(right, Complex):
        return Complex(real(symbol, a, c), real(symbol, b, c))
    if symbol == "*" and not isinstance(left, Complex):
        return Complex(real("*", a, c), real("*", a, d))
    if symbol == "*":
        return Complex(
            real("-", real("*", a, c), real("*", b, d)), real("+", real("*", a, d), real("*", b, c))
        )
    if symbol in ("==", "!="):
        return real("&" if symbol == "==" else "|", real(symbol, a, c), real(symbol, b, d))
    raise UnsupportedError(f"{symbol} is not defined for complex numbers")
