"""What an expression can stand for while a kernel is lowered.

Besides the classes here, a value may be a Python number (a constant, which takes the precision of
whatever it meets), a tuple of values, or any other object known at compile time, such as a function.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

Value = Any


class Kind(IntEnum):
    """The real scalar types, in the order in which they promote."""

    BOOL = 0
    INT = 1
    SINGLE = 2
    DOUBLE = 3


@dataclass(frozen=True, slots=True)
class Scalar:
    """A real number known only at run time, as the source text that computes it."""

    code: str
    kind: Kind


@dataclass(frozen=True, slots=True)
class Complex:
    """A complex number as two real values."""

    real: Value
    imag: Value


@dataclass(frozen=True, slots=True)
class View:
    """An array that starts `offset` elements into the memory called `name`; contiguous without `strides`."""

    name: str
    dtype: str
    shape: tuple[Value, ...]
    offset: Value = 0
    strides: tuple[Value, ...] = ()


@dataclass(frozen=True, slots=True)
class Static:
    """A kernel argument that is compiled in: a number, a flag, a formula or a tuple of them.

    Each distinct value gets its own compiled kernel, in which branches on it are gone and loops
    over it can be unrolled.
    """

    value: Any

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Static) and _typed(self.value) == _typed(other.value)

    def __hash__(self) -> int:
        return hash(self.value)


def _typed(value: Any) -> Any:
    # 1, 1.0 and True are equal in Python but compile differently.
    return tuple(map(_typed, value)) if isinstance(value, tuple) else (type(value), value)


class UnsupportedError(Exception):
    """A construct outside the kernel language. The lowering adds where it stands."""


def is_constant(value: Value) -> bool:
    """Whether the value is a real number known at compile time."""
    return isinstance(value, bool | int | float)


def is_number(value: Value) -> bool:
    return isinstance(value, Scalar | Complex) or is_constant(value)


def parts(value: Value) -> tuple[Value, Value]:
    """The real and the imaginary part of any number."""
    return (value.real, value.imag) if isinstance(value, Complex) else (value, 0.0)


def like(model: tuple[Any, ...], items: Iterable[Any]) -> tuple[Any, ...]:
    """A tuple of the same class as `model`, so that a named tuple keeps its names."""
    return getattr(model, "_make", tuple)(items)


def describe(value: Value) -> str:
    """A value's type in words, for error messages."""
    if isinstance(value, Complex):
        return "a complex number"
    if isinstance(value, View):
        return "an array"
    if isinstance(value, Scalar):
        return ("a bool", "an integer", "a float", "a float")[value.kind]
    return "None" if value is None else f"a value of type {type(value).__name__}"
