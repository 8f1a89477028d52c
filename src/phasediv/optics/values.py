"""Checks on plain numbers and arrays, and a base for frozen objects that may hold arrays."""

import hashlib
import math
import reprlib
from collections.abc import Hashable
from dataclasses import dataclass, fields
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phasediv.errors import InputError
from phasediv.limits import MAX_SIDE

Floats = NDArray[np.float64]


def shown(value: object) -> str:
    """A user's value, short and on one line, for an error message."""
    if isinstance(value, np.ndarray) and value.ndim:
        return f"an array of shape {value.shape}"
    return " ".join(reprlib.repr(value.item() if isinstance(value, np.generic) else value).split())


def as_number(value: object, name: str, low: float = -math.inf, high: float = math.inf) -> float:
    """A finite real number from `low` to `high`."""
    if isinstance(value, np.ndarray | np.generic) and value.ndim == 0 and not hasattr(value, "unit"):
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, int | float) or not -1e300 < value < 1e300:
        raise InputError(f"{name} takes a finite number with no unit, not {shown(value)}")
    number = float(value)
    if not low <= number <= high:
        span = f"of {low:g} or more" if high == math.inf else f"from {low:g} to {high:g}"
        raise InputError(f"{name} takes a number {span}, not {number:g}")
    return number


def as_integer(value: object, name: str, low: int, high: int) -> int:
    """A whole number from `low` to `high`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise InputError(f"{name} takes a whole number from {low} to {high}, not {shown(value)}")
    return int(value)


def as_shape(size: object, name: str = "size") -> tuple[int, int]:
    """(rows, columns) from one side or from a pair of them."""
    rows, columns = size if isinstance(size, tuple | list) and len(size) == 2 else (size, size)
    return as_integer(rows, name, 1, MAX_SIDE), as_integer(columns, name, 1, MAX_SIDE)


def as_floats(value: Any, name: str, *, finite: bool = True) -> Floats:
    """A read-only float64 copy of an array of real numbers. Masked values become NaN."""
    try:
        array = np.asanyarray(value)
    except (ValueError, TypeError) as error:
        raise InputError(f"{name} takes a NumPy array of real numbers, not {shown(value)}") from error
    if array.dtype.kind not in "biuf" or hasattr(array, "unit"):
        raise InputError(f"{name} takes real numbers with no unit, not {shown(value)}")
    copy = np.array(array, np.float64, order="C")
    if hasattr(array, "mask"):
        copy[array.mask] = np.nan
    if finite and not np.isfinite(copy).all():
        raise InputError(f"{name} holds NaN or infinite values; it takes finite numbers")
    return read_only(copy)


def read_only[T: np.generic](array: NDArray[T]) -> NDArray[T]:
    """The same array, locked against writing."""
    array.flags.writeable = False
    return array


@dataclass(frozen=True, eq=False)
class ByContent:
    """A frozen value that compares and hashes by its fields, arrays included."""

    def _assign(self, **values: object) -> None:
        self.__dict__.update(values)

    @cached_property
    def _content(self) -> tuple[Hashable, ...]:
        values = (getattr(self, field.name) for field in fields(self) if field.compare)
        return tuple(
            (value.shape, hashlib.blake2b(value.tobytes()).digest())
            if isinstance(value, np.ndarray)
            else value
            for value in values
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ByContent) and type(other) is type(self) and other._content == self._content

    def __hash__(self) -> int:
        return hash(self._content)

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._assign(**{k: read_only(v) if isinstance(v, np.ndarray) else v for k, v in state.items()})
