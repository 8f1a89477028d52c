"""Loads and stores. A complex element always moves as one aligned access."""

import numpy as np

from phasediv.device.compiler.arithmetic import binary
from phasediv.device.compiler.program import Program
from phasediv.device.compiler.values import (
    Complex,
    Kind,
    Scalar,
    UnsupportedError,
    Value,
    View,
    describe,
    is_constant,
    is_number,
    parts,
)

# The element types that arrays may have, and the kind of scalar that each is read as.
ELEMENT_KINDS = {
    "bool": Kind.BOOL,
    **dict.fromkeys(("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64"), Kind.INT),
    **dict.fromkeys(("float32", "complex64"), Kind.SINGLE),
    **dict.fromkeys(("float64", "complex128", "uint64"), Kind.DOUBLE),
}


def subview(program: Program, view: View, index: Value, site: str) -> View:
    """The part of an array that one or more leading indices pick."""
    indices = index if isinstance(index, tuple) else (index,)
    if len(indices) > len(view.shape):
        raise UnsupportedError(f"{len(indices)} indices for an array of {len(view.shape)} dimensions")
    flat: Value = 0
    for axis, length in enumerate(view.shape):
        position = indices[axis] if axis < len(indices) else 0
        if not is_number(position) or isinstance(position, Complex) or program.kind(position) > Kind.INT:
            raise UnsupportedError(f"an index must be an integer, not {describe(position)}")
        if is_constant(position) and position < 0:
            raise UnsupportedError("negative indices do not count from the end in a kernel")
        if program.target.checked and axis < len(indices):
            _check_index(program, position, length, f"index {axis} is out of range at {site}")
        if view.strides:
            flat = binary(program, "+", flat, binary(program, "*", position, view.strides[axis]))
        else:
            flat = binary(program, "+", binary(program, "*", flat, length) if axis else 0, position)
    offset = binary(program, "+", view.offset, flat)
    return View(view.name, view.dtype, view.shape[len(indices) :], offset, view.strides[len(indices) :])


def _check_index(program: Program, position: Value, length: Value, message: str) -> None:
    program.index_sites.append(message)
    index, limit = program.code(position, Kind.INT), program.code(length, Kind.INT)
    with program.block(f"if {index} < 0 or {index} >= {limit}:"):
        program.emit(f"return {len(program.index_sites)}")


def load(program: Program, element: View) -> Value:
    """Read a zero-dimensional view."""
    kind = ELEMENT_KINDS[element.dtype]
    code = f"load({element.name}, {program.code(element.offset, Kind.INT)})"
    if element.dtype.startswith("complex"):
        pair = program.hold(Scalar(code, kind)).code
        return Complex(Scalar(f"first({pair})", kind), Scalar(f"second({pair})", kind))
    return program.hold(_widened(code, element.dtype))


def load_run(program: Program, start: View, count: int) -> tuple[Value, ...]:
    """Read `count` neighbouring reals. The GPU does it in one access, so they must be aligned as one."""
    if not program.target.gpu or count == 1:
        first = program.hold(start.offset)
        return tuple(
            load(program, View(start.name, start.dtype, (), binary(program, "+", first, step)))
            for step in range(count)
        )
    if count * np.dtype(start.dtype).itemsize not in (2, 4, 8, 16) or start.dtype.startswith("complex"):
        raise UnsupportedError("a run of values must be real and span 2, 4, 8 or 16 bytes")
    run = program.fresh("run")
    program.emit(f"{run} = load_run({start.name}, {program.code(start.offset, Kind.INT)}, {count})")
    return tuple(_widened(f"item({run}, {step})", start.dtype) for step in range(count))


def _widened(code: str, dtype: str) -> Scalar:
    kind = ELEMENT_KINDS[dtype]
    if kind == Kind.BOOL:
        return Scalar(f"(integer({code}) != 0)", kind)
    if "int" in dtype:
        return Scalar(f"{'integer' if kind == Kind.INT else 'float64'}({code})", kind)
    return Scalar(code, kind)


def store(program: Program, element: View, value: Value) -> None:
    """Write a zero-dimensional view, converting to its element type."""
    if element.shape:
        raise UnsupportedError(f"assignment is to one element; give {len(element.shape)} more indices")
    kind = ELEMENT_KINDS[element.dtype]
    if element.dtype.startswith("complex"):
        code = program.call("pair", kind, *parts(value)).code
    elif isinstance(value, Complex):
        raise UnsupportedError(f"a complex number cannot be stored in a {element.dtype} array")
    else:
        code = program.code(value, kind)
    program.written.add(element.name)
    program.emit(f"store({element.name}, {program.code(element.offset, Kind.INT)}, {code})")
