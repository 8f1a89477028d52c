"""The few functions that lowering knows by name. `maths` builds the rest from them.

Each is a Python function, which says what it computes and serves when a formula is run as ordinary
Python, paired with a rule that lowers a call to it.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from phasediv.device.compiler import memory
from phasediv.device.compiler.arithmetic import binary, truth
from phasediv.device.compiler.program import Buffer, Program
from phasediv.device.compiler.values import (
    Complex,
    Kind,
    Scalar,
    UnsupportedError,
    Value,
    View,
    describe,
    is_constant,
    parts,
)

Rule = Callable[..., Value]
RULES: dict[Any, Rule] = {}
C_FUNCTIONS: list[str] = []


def _lowers[F: Callable[..., Any]](rule: Rule) -> Callable[[F], F]:
    def register(function: F) -> F:
        RULES[function] = rule
        return function

    return register


def _real_function(name: str, reference: Callable[..., Any]) -> Callable[..., Any]:
    """A function of floats that both back ends have under its C name."""

    def rule(program: Program, *values: Value) -> Value:
        if all(map(is_constant, values)):
            return float(reference(*values))
        return program.call(name, program.kind(*values, 0.0), *values)

    def function(*values: Any) -> Any:
        return reference(*values)

    function.__name__ = name
    C_FUNCTIONS.append(name)
    return _lowers(rule)(function)


sqrt = _real_function("sqrt", np.sqrt)
exp = _real_function("exp", np.exp)
log = _real_function("log", np.log)
tanh = _real_function("tanh", np.tanh)
atan2 = _real_function("atan2", np.arctan2)
hypot = _real_function("hypot", np.hypot)
floor = _real_function("floor", np.floor)
rint = _real_function("rint", np.rint)
fabs = _real_function("fabs", np.fabs)
sinh = _real_function("sinh", np.sinh)
cosh = _real_function("cosh", np.cosh)
asin = _real_function("asin", np.arcsin)
acos = _real_function("acos", np.arccos)
atan = _real_function("atan", np.arctan)
log2 = _real_function("log2", np.log2)
log10 = _real_function("log10", np.log10)
log1p = _real_function("log1p", np.log1p)
expm1 = _real_function("expm1", np.expm1)
erf = _real_function("erf", math.erf)
fma = _real_function("fma", lambda a, b, c: a * b + c)


def _convert(program: Program, value: Value, kind: Kind) -> Value:
    if isinstance(value, Complex):
        return Complex(*(_convert(program, part, kind) for part in parts(value)))
    return Scalar(program.code(value, kind), kind)


@_lowers(lambda program, x: float(x) if is_constant(x) else _convert(program, x, program.working))
def real(x: Any) -> Any:
    """Convert a number to the kernel's working precision."""
    return x * 1.0


@_lowers(lambda program, x: _convert(program, x, Kind.DOUBLE))
def double(x: Any) -> Any:
    """Convert a number to double precision, which then spreads to whatever it meets."""
    return x * np.float64(1.0)


def _complex(program: Program, real: Value, imag: Value = 0.0) -> Value:
    kind = program.kind(real, imag, 0.0)
    return Complex(*(float(x) if is_constant(x) else _convert(program, x, kind) for x in (real, imag)))


@_lowers(_complex)
def cplx(real: Any, imag: Any) -> Any:
    """The complex number with these two parts."""
    return real + 1j * imag


@_lowers(lambda program, x: isinstance(x, Complex))
def is_complex(x: Any) -> bool:
    """Whether the value has a complex type; known at compile time."""
    return bool(np.iscomplexobj(x))


@_lowers(lambda program, x: not isinstance(x, Complex) and program.kind(x) <= Kind.INT)
def is_integer(x: Any) -> bool:
    """Whether the value has an integer or boolean type; known at compile time."""
    return np.asarray(x).dtype.kind in "biu"


@_lowers(lambda program, x: not is_constant(x) and program.kind(x, 0.0) == Kind.SINGLE)
def is_single(x: Any) -> bool:
    """Whether a real value is computed in single precision; known at compile time."""
    return bool(np.asarray(x).dtype == np.float32)


@_lowers(lambda program: program.target.gpu)
def on_gpu() -> bool:
    """Whether the kernel is being compiled for the GPU."""
    return False


@_lowers(lambda program: program.target.lanes)
def lanes() -> int:
    """The number of lanes in the team; known at compile time, and 1 on the CPU."""
    return 1


@_lowers(lambda program: Scalar("thread()", Kind.INT) if program.target.gpu else 0)
def lane() -> int:
    """This lane's number in its team, from 0."""
    return 0


@_lowers(lambda program: Scalar("block()", Kind.INT))
def block() -> int:
    """The number of the GPU block."""
    return 0


def _require_team(program: Program) -> None:
    if not program.target.cooperative:
        raise UnsupportedError("only a team kernel has lanes that work together")


@_lowers(_require_team)
def require_team() -> None:
    """Refuse, on either device, to compile as part of a map kernel."""


def _barrier(program: Program) -> None:
    _require_team(program)
    if program.target.gpu:
        program.emit("sync_block()" if program.target.lanes > 32 else "sync_warp()")


@_lowers(_barrier)
def barrier() -> None:
    """Wait for the whole team. What any lane wrote before, every lane can read afterwards."""


def _shuffle(program: Program, value: Value, source: Value) -> Value:
    kind = program.kind(value, least=Kind.INT)
    code = f"shuffle({program.code(value, kind)}, {program.code(source, Kind.INT)})"
    return program.hold(Scalar(code, kind))


@_lowers(_shuffle)
def shuffle(value: Any, source: int) -> Any:
    """The real value held by lane `source` (modulo 32) of this GPU warp."""
    return value


@_lowers(lambda program, *values: program.call("divide_by_magic", Kind.INT, *values))
def divide_by_magic(number: int, divisor: int, multiplier: int, shift: int) -> int:
    """`number // divisor` for non-negative numbers, by a multiplication prepared on the host."""
    return number // divisor


def _allocate(shared: bool, program: Program, size: Value, like: Value = 0.0) -> View:
    if not isinstance(size, int) or size < 1:
        raise UnsupportedError("the size must be a positive integer known at compile time")
    if shared:
        _require_team(program)
    if isinstance(like, Complex):
        dtype = "complex64" if program.kind(*parts(like)) == Kind.SINGLE else "complex128"
    else:
        dtype = (
            "bool",
            "int64" if program.target.wide or not program.target.gpu else "int32",
            "float32",
            "float64",
        )[program.kind(like)]
    buffer = Buffer(program.fresh("scratch"), dtype, size, shared)
    program.scratch.append(buffer)
    return View(buffer.name, dtype, (size,))


@_lowers(functools.partial(_allocate, True))
def scratch(size: int, like: Any = 0.0) -> Any:
    """An uninitialised 1-D array that the team shares, of the working precision or the type of `like`."""
    return np.empty(size, np.asarray(like).dtype)


@_lowers(functools.partial(_allocate, False))
def local(size: int, like: Any = 0.0) -> Any:
    """An uninitialised 1-D array private to the lane: registers, if loops over it have constant bounds."""
    return np.empty(size, np.asarray(like).dtype)


@_lowers(lambda program, view, start, count: memory.load_run(program, _element(program, view, start), count))
def load_run(array: Any, start: int, count: int) -> tuple[Any, ...]:
    """`count` neighbours of a 1-D array in one access; their address must be a multiple of their size."""
    return tuple(array[start : start + count])


def _sum_bytes(program: Program, view: View, start: Value, count: int, chosen: Value) -> Value:
    offset, bits = (program.code(x, Kind.INT) for x in (_element(program, view, start).offset, chosen))
    return program.hold(Scalar(f"sum_bytes({bits}, {view.name}, {offset}, {count})", Kind.INT))


@_lowers(_sum_bytes)
def sum_bytes(array: Any, start: int, count: int, chosen: int) -> int:
    """On the GPU only: of a `load_run` of 4, 8 or 16 uint8, the sum of those whose bit is set in `chosen`."""
    return sum(int(array[start + i]) for i in range(count) if chosen >> i & 1)


def _element(program: Program, view: View, index: Value) -> View:
    return memory.subview(program, view, index, "a run of values")


def _from_element(program: Program, view: View, index: Value) -> View:
    offset = program.hold(_element(program, view, index).offset, copy=True)
    return View(view.name, view.dtype, (binary(program, "-", view.shape[0], index),), offset)


@_lowers(_from_element)
def from_element(array: Any, start: int) -> Any:
    """The rest of a 1-D array."""
    return array[start:]


def _strided(program: Program, view: View, shape: Value, strides: Value, start: Value = 0) -> View:
    offset = binary(program, "+", view.offset, start)
    return View(view.name, view.dtype, *program.hold((shape, offset, strides), copy=True))


@_lowers(_strided)
def strided(array: Any, shape: tuple[int, ...], strides: tuple[int, ...], start: int = 0) -> Any:
    """A contiguous array's memory from `start` on, in another shape. The strides count elements."""
    steps = [step * array.itemsize for step in strides]
    return np.lib.stride_tricks.as_strided(array.reshape(-1)[start:], shape, steps)


def _load_vector(program: Program, view: View, start: Value, width: int) -> Value:
    offset = program.code(_element(program, view, start).offset, Kind.INT)
    return program.hold(
        Scalar(f"load_vector({view.name}, {offset}, {width})", memory.ELEMENT_KINDS[view.dtype])
    )


@_lowers(_load_vector)
def load_vector(array: Any, start: int, width: int) -> Any:
    """On the CPU only: `width` neighbouring floats as one value, which takes +, −, * and /."""
    return array[start : start + width].copy()


def _store_vector(program: Program, view: View, start: Value, vector: Value) -> None:
    program.written.add(view.name)
    offset = program.code(_element(program, view, start).offset, Kind.INT)
    program.emit(f"store_vector({view.name}, {offset}, {vector.code})")


@_lowers(_store_vector)
def store_vector(array: Any, start: int, vector: Any) -> None:
    array[start : start + len(vector)] = vector


@_lowers(lambda program, a, b, places: Scalar(f"permute({a.code}, {b.code}, {str(places)[1:-1]})", a.kind))
def permute(first: Any, second: Any, places: tuple[int, ...]) -> Any:
    """A vector as wide as these two, picked from them at constant places, which count through both."""
    return np.concatenate((first, second))[list(places)]


def _extreme(name: str, program: Program, *values: Value) -> Value:
    if len(values) < 2:
        raise UnsupportedError(f"{name} takes two or more numbers")
    if all(map(is_constant, values)):
        return min(values) if name == "min" else max(values)
    kind = program.kind(*values, least=Kind.INT)
    primitive = ("i" if kind == Kind.INT else "f") + name
    return functools.reduce(lambda left, right: program.call(primitive, kind, left, right), values)


def _integer(program: Program, value: Value) -> Value:
    return int(value) if is_constant(value) else Scalar(program.code(value, Kind.INT), Kind.INT)


def _length(program: Program, value: Value) -> Value:
    if not isinstance(value, View | tuple):
        raise UnsupportedError(f"len needs an array or a tuple, not {describe(value)}")
    return len(value) if isinstance(value, tuple) else value.shape[0]


RULES.update(
    {
        min: functools.partial(_extreme, "min"),
        max: functools.partial(_extreme, "max"),
        int: _integer,
        float: RULES[real],
        complex: _complex,
        bool: truth,
        len: _length,
        tuple: lambda program, items: tuple(items),
        zip: lambda program, *tuples, strict=False: tuple(zip(*tuples, strict=strict)),
    }
)
