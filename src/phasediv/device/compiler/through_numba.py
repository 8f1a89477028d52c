"""Compiles a lowered program with Numba. All use of Numba is in this file."""

import math
import sys
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.compiler import Compiler
from numba.extending import intrinsic

from phasediv.device.compiler.primitives import C_FUNCTIONS
from phasediv.device.compiler.program import Buffer, Program
from phasediv.device.compiler.values import Kind

_SCALARS = {
    Kind.INT: (types.int64, "i64"),
    Kind.SINGLE: (types.float32, "float"),
    Kind.DOUBLE: (types.float64, "double"),
}
_WINDOWS = sys.platform == "win32"
Emitter = Callable[..., Any]


def _primitive(arity: int, emit: Emitter, result: Callable[..., Any] = lambda first, *rest: first) -> Any:
    """A function that Numba types by `result(*types)` and lowers by `emit(builder, *values)`."""

    def typed(*given: Any) -> Any:
        plain = [types.unliteral(kind) for kind in given]
        return result(*plain)(*plain), lambda context, builder, signature, values: emit(builder, *values)

    return intrinsic(
        (lambda _, a: typed(a), lambda _, a, b: typed(a, b), lambda _, a, b, c: typed(a, b, c))[arity - 1]
    )


def _calling(name: str, returns: Any = None) -> Emitter:
    """A call to an LLVM intrinsic, or to the C library's function of that name."""

    def emit(builder: Any, *values: Any) -> Any:
        kind = values[0].type
        if name.startswith("llvm."):
            symbol = f"{name}.{kind.intrinsic_name}"
        else:
            # Windows' C library has hypotf only in its header, as a call to _hypotf.
            prefix = "_" * (_WINDOWS and name == "hypot")
            symbol = prefix + name + "f" * isinstance(kind, ir.FloatType)
        signature = ir.FunctionType(returns or kind, [value.type for value in values])
        return builder.call(cgutils.get_or_insert_function(builder.module, signature, symbol), values)

    return emit


def _floor_divide(builder: Any, left: Any, right: Any) -> Any:
    zero, one = left.type(0), left.type(1)
    # The processor would end the process on a zero divisor.
    right = builder.select(builder.icmp_signed("==", right, zero), one, right)
    rest = builder.srem(left, right)
    signs_differ = builder.icmp_signed("<", builder.xor(rest, right), zero)
    rounded_up = builder.and_(builder.icmp_signed("!=", rest, zero), signs_differ)
    return builder.sub(builder.sdiv(left, right), builder.zext(rounded_up, left.type))


def _pair(builder: Any, real: Any, imag: Any) -> Any:
    return cgutils.make_anonymous_struct(builder, [real, imag])


@intrinsic  # type: ignore[untyped-decorator]
def _store(_: Any, pointer: Any, index: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        element = context.cast(builder, values[2], value, pointer.dtype)
        builder.store(element, builder.gep(values[0], [values[1]], inbounds=True))

    return types.void(pointer, types.int64, value), emit


_NAMESPACE = {
    # From the C library, unless a later entry has an instruction for it.
    **{name: _primitive(1, _calling(name)) for name in C_FUNCTIONS},
    "inf": math.inf,
    "nan": math.nan,
    "integer": np.int64,
    "float32": np.float32,
    "float64": np.float64,
    "store": _store,
    "load": _primitive(
        2,
        lambda builder, base, index: builder.load(builder.gep(base, [index], inbounds=True)),
        lambda pointer, index: pointer.dtype,
    ),
    "pair": _primitive(
        2, _pair, lambda part, _: types.complex64 if part.bitwidth == 32 else types.complex128
    ),
    "first": _primitive(1, lambda builder, z: builder.extract_value(z, 0), lambda z: z.underlying_float),
    "second": _primitive(1, lambda builder, z: builder.extract_value(z, 1), lambda z: z.underlying_float),
    "accumulate": _primitive(
        2, lambda builder, a, b: builder.fadd(a, b, flags=("reassoc", "nsz", "contract"))
    ),
    "truncate": _primitive(1, _calling("llvm.fptosi.sat.i64", ir.IntType(64)), lambda _: types.int64),
    "floor_divide": _primitive(2, _floor_divide),
    "imin": _primitive(2, _calling("llvm.smin")),
    "imax": _primitive(2, _calling("llvm.smax")),
    "fmin": _primitive(2, _calling("llvm.minnum")),
    "fmax": _primitive(2, _calling("llvm.maxnum")),
    "pow": _primitive(2, _calling("llvm.pow")),
    "fma": _primitive(3, _calling("llvm.fma")),
    **{
        name: _primitive(1, _calling(f"llvm.{name}"))
        for name in ("sqrt", "exp", "log", "floor", "rint", "fabs")
    },
    "atan2": _primitive(2, _calling("atan2")),
    "hypot": _primitive(2, _calling("hypot")),
}


class _DistinctArrays(Compiler):  # type: ignore[misc]
    """Numba's usual pipeline, with the promise that no two pointers overlap."""

    def define_pipelines(self) -> Any:
        self.state.flags.noalias = True
        return super().define_pipelines()


def _pointer(buffer: Buffer) -> Any:
    return types.CPointer(getattr(types, "uint8" if buffer.dtype == "bool" else buffer.dtype))


def optimised_ir(program: Program) -> str:
    """LLVM source with a C function `int entry(const void* packed_arguments)`."""
    namespace = dict(_NAMESPACE, __name__=__name__)
    exec(compile(program.source, f"<kernel {program.name}>", "exec"), namespace)
    pointers = map(_pointer, program.arrays + program.scratch)
    compiled = numba.cfunc(
        types.int32(*pointers, *(_SCALARS[scalar.kind][0] for scalar in program.scalars)),
        fastmath=False if program.target.exact else {"contract"},
        error_model="numpy",
        pipeline_class=Compiler if program.target.aliased else _DistinctArrays,
    )(namespace["body"])
    return f"{compiled.inspect_llvm()}\n{_entry(program, compiled.native_name)}"


def _entry(program: Program, callee: str) -> str:
    fields = ["ptr"] * len(program.arrays) + [_SCALARS[scalar.kind][1] for scalar in program.scalars]
    lines = [f"%all = load {{{', '.join(fields)}}}, ptr %packed, align 1"]
    lines += [f"%f{n} = extractvalue {{{', '.join(fields)}}} %all, {n}" for n in range(len(fields))]
    arguments = [f"{field} %f{n}" for n, field in enumerate(fields)]
    for n, buffer in enumerate(program.scratch):
        lines.append(f"%s{n} = alloca [{buffer.size * np.dtype(buffer.dtype).itemsize} x i8], align 64")
        arguments.insert(len(program.arrays) + n, f"ptr %s{n}")
    lines += [f'%status = call i32 @"{callee}"({", ".join(arguments)})', "ret i32 %status"]
    return "define i32 @entry(ptr %packed) {\n" + "\n".join(lines) + "\n}\n"
