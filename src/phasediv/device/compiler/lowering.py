"""Turns a function and the types of its arguments into a flat, fully typed program."""

import ast
import dataclasses
import functools
import pickle
import sys
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, NamedTuple

from phasediv.device import cache, maths
from phasediv.device.compiler.digest import description
from phasediv.device.compiler.program import Buffer, Program, Target
from phasediv.device.compiler.scope import constant
from phasediv.device.compiler.statements import Lowering
from phasediv.device.compiler.values import Complex, Kind, Scalar, Static, UnsupportedError, Value, View, like
from phasediv.errors import InputError


class ArrayType(NamedTuple):
    dtype: str
    ndim: int


# An argument's type: an ArrayType, one of bool, int, float and complex, a Static, or a tuple of types.
Signature = tuple[Any, ...]


def lower(
    name: str, driver: Callable[..., None], signature: Signature, double: bool, target: Target
) -> Program:
    """Lower `driver(*arguments)`, again and again until the types of its variables have settled."""
    types: dict[Hashable, tuple[Kind, bool]] = {}
    while True:
        program = Program(name, target, Kind.DOUBLE if double else Kind.SINGLE, types)
        try:
            program.result = Lowering(program).call(driver, ast.Pass(), *_parameter(program, signature))
        except UnsupportedError as error:
            raise InputError(f"kernel {name}: {error}") from None
        if not program.stale:
            return program


def lower_once(
    name: str, driver: Callable[..., None], signature: Signature, double: bool, target: Target
) -> Program:
    """`lower` through the disk cache, which saves a second process about ten milliseconds a kernel."""

    def pickled() -> bytes:
        program = lower(name, driver, signature, double, target)
        return pickle.dumps(dataclasses.replace(program, types={}, _names={}))

    # Bounds checks quote line numbers, which the description leaves out.
    key = None if target.checked else description(name, driver, signature, double, target)
    if key is None:
        return lower(name, driver, signature, double, target)
    program: Program = pickle.loads(
        cache.fetch("lowered", f"{key} {sys.version} {compiler_version()}", pickled)
    )
    return program


@functools.cache
def compiler_version() -> str:
    """A digest of the source of the compiler and of `maths`."""
    return cache.fingerprint(maths.__file__, *sorted(map(str, Path(__file__).parent.glob("*.py"))))


def _parameter(program: Program, form: Any) -> Value:
    """Declare the parameters that carry one argument, in the order in which it is packed."""
    if isinstance(form, Static):
        return constant(form.value)
    if isinstance(form, ArrayType):
        buffer = Buffer(program.fresh("array"), form.dtype)
        program.arrays.append(buffer)
        return View(buffer.name, form.dtype, _parameter(program, (int,) * form.ndim))
    if isinstance(form, tuple):
        return like(form, (_parameter(program, item) for item in form))
    if form is complex:
        return Complex(*_parameter(program, (float, float)))
    scalar = Scalar(program.fresh(), program.working if form is float else Kind.INT)
    program.scalars.append(scalar)
    return Scalar(f"({scalar.code} != 0)", Kind.BOOL) if form is bool else scalar
