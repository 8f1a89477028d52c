"""Describes all that a lowering can depend on, many times faster than lowering is.

The description is the key under which the lowered program is cached, so it errs towards saying more.
"""

from pathlib import Path
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from phasediv.device.compiler.values import Static

_PLAIN = (int, float, complex, str, bytes, np.generic, np.ufunc, BuiltinFunctionType, type(None), type(...))
_DEEPEST_ATTRIBUTE = 3
_COMPILER = ("phasediv.device.compiler.", "phasediv.device.maths")  # covered by their own fingerprint


class _OpaqueError(Exception):
    """An object that could change without the description changing."""


def description(*values: Any) -> str | None:
    """Text that differs if the values, their code or any global that it reaches differ; None if unsure."""
    try:
        return repr(_describe(values, (), {}))
    except _OpaqueError, OSError:
        return None


def _describe(value: Any, names: tuple[str, ...], seen: dict[Any, int], depth: int = 0) -> Any:
    """`names` are those that the code at hand uses: only they can be attributes that it reads."""
    if isinstance(value, _PLAIN):
        return value
    if isinstance(value, tuple):
        return getattr(value, "_fields", ()), [_describe(item, names, seen, depth) for item in value]
    if isinstance(value, Static):
        return "static", _describe(value.value, (), seen, _DEEPEST_ATTRIBUTE)
    if isinstance(value, FunctionType):
        return _function(value, seen)
    if isinstance(value, CodeType):
        parameters = value.co_argcount, value.co_flags, value.co_varnames
        return value.co_code, value.co_names, parameters, _describe(value.co_consts, (), seen)
    if isinstance(value, ModuleType) and (value is np or value.__name__.startswith(_COMPILER)):
        return value.__name__
    # A module that arrives as an argument is read by code whose names are not at hand.
    if isinstance(value, ModuleType) and depth < _DEEPEST_ATTRIBUTE:
        members = vars(value)
        return [(name, _describe(members[name], names, seen, depth + 1)) for name in names if name in members]
    if isinstance(value, type) and value.__module__ == "builtins":
        return value
    if isinstance(value, type) and hasattr(value, "_field_defaults"):  # a named tuple
        return vars(value)["_fields"], _describe(tuple(value._field_defaults.items()), (), seen)
    raise _OpaqueError


def _function(function: FunctionType, seen: dict[Any, int]) -> Any:
    if function in seen:
        return seen[function]
    seen[function] = len(seen)
    if function.__module__.startswith(_COMPILER):
        return function.__module__, function.__name__
    if hasattr(function, "__wrapped__"):
        raise _OpaqueError
    names = _names(function.__code__)
    used = tuple((name, function.__globals__[name]) for name in names if name in function.__globals__)
    cells = tuple(cell.cell_contents for cell in function.__closure__ or ())
    defaults = function.__defaults__, tuple((function.__kwdefaults__ or {}).items())
    # Lowering reads the file, which may have been edited since this code was imported from it.
    edited = Path(function.__code__.co_filename).stat().st_mtime_ns
    return _describe((function.__code__, edited, used, cells, defaults), names, seen)


def _names(code: CodeType) -> tuple[str, ...]:
    inner = (name for item in code.co_consts if isinstance(item, CodeType) for name in _names(item))
    return (*code.co_names, *inner)
