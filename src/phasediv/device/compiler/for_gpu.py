"""Compiles a lowered program with `cupyx.jit` and NVRTC, neither of which needs a GPU.

`cupyx.jit` is experimental and its transpiler is private, so all use of it is in this file.
"""

import ast
import math
from collections.abc import Callable
from typing import Any

import cupy
import numpy as np
from cupy.cuda import nvrtc
from cupyx.jit import _compile, _cuda_types
from cupyx.jit._internal_types import BuiltinFunc, Data

from phasediv.device import cache
from phasediv.device.compiler.primitives import C_FUNCTIONS
from phasediv.device.compiler.program import Buffer, Program
from phasediv.device.compiler.values import Kind
from phasediv.errors import DeviceError

# What the generated code needs beyond CUDA's built-ins. With no header to parse, NVRTC is quick.
_PRELUDE = """
#define CUDART_INF_F __int_as_float(0x7f800000)
#define CUDART_INF __longlong_as_double(0x7ff0000000000000LL)
#define DEVICE static __device__ __forceinline__
template <class T, int N> struct alignas(sizeof(T) * N) Run { T item[N]; };
DEVICE float2 make_pair(float a, float b) { return make_float2(a, b); }
DEVICE double2 make_pair(double a, double b) { return make_double2(a, b); }
template <class T> DEVICE T floor_divide(T a, T b) {
  b = b == 0 ? 1 : b;
  return a / b - (a % b != 0 && (a % b ^ b) < 0);
}
DEVICE int divide(int a, int b) { return (unsigned)a / (unsigned)b; }
DEVICE long long divide(long long a, long long b) { return (unsigned long long)a / (unsigned long long)b; }
DEVICE int divide_by_magic(int a, int, int m, int shift) { return (__umulhi(a, m) + (unsigned)a) >> shift; }
DEVICE long long divide_by_magic(long long a, long long b, long long, long long) { return divide(a, b); }
"""
_PAIRS = {"complex64": "float2", "complex128": "double2"}
_SAME_NAME = (*C_FUNCTIONS, "pow", "fmin", "fmax", "floor_divide", "divide", "divide_by_magic")


class _Named(_cuda_types.TypeBase):  # type: ignore[misc]
    """A C++ type that the transpiler only passes around: a pointer, a pair or a run of `element`."""

    def __init__(self, text: str, element: Any) -> None:
        self.text, self.element = text, element

    def __str__(self) -> str:
        return self.text


class _Primitive(BuiltinFunc):  # type: ignore[misc]
    """A function that the transpiler writes as `template`, and types by `result(*types)`."""

    def __init__(self, template: str, result: Callable[..., Any] = lambda first, *rest: first) -> None:
        self.template, self.result = template, result

    def call(self, env: Any, *given: Any) -> Any:
        values = [Data.init(value, env) for value in given]
        codes = [value.code for value in values]
        result = self.result(*(value.ctype for value in values))
        return Data(self.template.format(*codes, all=", ".join(codes), result=result), result)


class _LoadRun(BuiltinFunc):  # type: ignore[misc]
    def call(self, env: Any, pointer: Any, index: Any, count: Any) -> Any:
        run = _Named(f"Run<{pointer.ctype.element}, {count.obj}>", pointer.ctype.element)
        return Data(f"(*(const {run}*)({pointer.code} + {Data.init(index, env).code}))", run)


def _element(dtype: str) -> Any:
    if dtype in _PAIRS:
        return _Named(_PAIRS[dtype], _cuda_types.Scalar(np.finfo(dtype).dtype))
    return _cuda_types.Scalar("uint8" if dtype == "bool" else dtype)


def _namespace(integer: Any) -> dict[str, Any]:
    def void(*_: Any) -> Any:
        return _cuda_types.void

    def inner(container: Any, *_: Any) -> Any:
        return container.element

    return {
        "inf": math.inf,
        "nan": math.nan,
        "integer": integer.dtype.type,
        "float32": np.float32,
        "float64": np.float64,
        "truncate": _Primitive("({result})({0})", lambda _: integer),
        "load": _Primitive("{0}[{1}]", inner),
        "store": _Primitive("{0}[{1}] = {2}", void),
        "load_run": _LoadRun(),
        "item": _Primitive("{0}.item[{1}]", inner),
        "pair": _Primitive("make_pair({all})", lambda part, _: _element(np.result_type(part.dtype, 1j).name)),
        "first": _Primitive("{0}.x", inner),
        "second": _Primitive("{0}.y", inner),
        "imin": _Primitive("min({all})"),
        "imax": _Primitive("max({all})"),
        "thread": _Primitive("({result})threadIdx.x", lambda: integer),
        "block": _Primitive("({result})blockIdx.x", lambda: integer),
        "sync_block": _Primitive("__syncthreads()", void),
        "sync_warp": _Primitive("__syncwarp()", void),
        "shuffle": _Primitive("__shfl_sync(0xffffffff, {all})"),
        **{name: _Primitive(name + "({all})") for name in _SAME_NAME},
    }


def cuda_source(program: Program) -> str:
    """CUDA C++ for a kernel, named as the program is, whose one parameter is the packed arguments."""
    integer = _cuda_types.Scalar("int64" if program.target.wide else "int32")

    def pointer(buffer: Buffer) -> Any:
        written = buffer.name in program.written or buffer.size > 0
        # Across a barrier other lanes change what this one sees, which `restrict` would deny.
        alone = not program.target.aliased and not (written and program.target.cooperative)
        element = _element(buffer.dtype)
        return _Named(f"{'' if written else 'const '}{element}*{' __restrict__' * alone}", element)

    floats = {Kind.SINGLE: _cuda_types.Scalar("float32"), Kind.DOUBLE: _cuda_types.Scalar("float64")}
    arrays = [pointer(buffer) for buffer in program.arrays]
    scalars = [floats.get(scalar.kind, integer) for scalar in program.scalars]
    generated = _compile.Generated()
    body, _ = _compile._transpile_function(
        ast.parse(program.source).body[0],
        "body",
        "DEVICE",
        "cuda",
        _namespace(integer),
        [*arrays, *map(pointer, program.scratch), *scalars],
        None,
        generated,
        source=program.source,
    )
    return "\n".join([_PRELUDE, *generated.codes, body, _entry(program, arrays, scalars)])


def _entry(program: Program, arrays: list[Any], scalars: list[Any]) -> str:
    fields = [f"{kind} f{n};" for n, kind in enumerate(arrays + scalars)]
    arguments = [f"packed.f{n}" for n in range(len(fields))]
    arguments[len(arrays) : len(arrays)] = [buffer.name for buffer in program.scratch]
    scratch = [
        f"{'__shared__ __align__(16) ' * b.shared}{_element(b.dtype)} {b.name}[{b.size}];"
        for b in program.scratch
    ]
    return f"""struct Packed {{ {" ".join(fields)} }};
extern "C" __global__ void __launch_bounds__({program.target.lanes}) {entry_name(program)}(Packed packed) {{
  {" ".join(scratch)}
  body({", ".join(arguments)});
}}
"""


def entry_name(program: Program) -> str:
    """The kernel's name as a profiler shows it."""
    return "phasediv_" + "".join(c for c in program.name if c.isascii() and (c.isalnum() or c == "_"))


def build(program: Program, architecture: str, *, ptx: bool = False) -> bytes:
    """A cubin, or PTX text, for an architecture such as "sm_90"."""

    def run_nvrtc() -> bytes:
        options = ["--std=c++17", f"--gpu-architecture={architecture}", "--device-as-default-execution-space"]
        handle = nvrtc.createProgram(cuda_source(program), program.name, (), ())
        try:
            nvrtc.compileProgram(handle, [*options, f"--fmad={str(not program.target.exact).lower()}"])
            return bytes(nvrtc.getPTX(handle) if ptx else nvrtc.getCUBIN(handle))
        except nvrtc.NVRTCError:
            lines = nvrtc.getProgramLog(handle).splitlines()
            reason = next((line for line in lines if "error" in line), "no reason given")
            raise DeviceError(
                f"kernel {program.name} does not compile for {architecture}: {reason}"
            ) from None
        finally:
            nvrtc.destroyProgram(handle)

    tools = (cache.fingerprint(__file__), cupy.__version__, nvrtc.getVersion())
    return cache.fetch("gpu", repr((program.identity, tools, architecture, ptx)), run_nvrtc)
