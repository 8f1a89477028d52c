"""Writes a lowered program as CUDA C++."""

import ast
import math
import struct
from typing import Any

import numpy as np

from phasediv.device.compiler.program import Buffer, Program
from phasediv.device.compiler.values import Kind

# The lowering's primitives that are not CUDA's own. With no header to parse, NVRTC is quick.
_PRELUDE = """
#define DEVICE static __device__ __forceinline__
typedef signed char int8; typedef short int16; typedef int int32; typedef long long int64;
typedef unsigned char uint8; typedef unsigned short uint16; typedef unsigned uint32;
typedef unsigned long long uint64;
typedef float float32; typedef double float64; typedef float2 complex64; typedef double2 complex128;
template <class T, int N> struct alignas(sizeof(T) * N) Run { T item[N]; };
DEVICE float2 pair(float a, float b) { return make_float2(a, b); }
DEVICE double2 pair(double a, double b) { return make_double2(a, b); }
DEVICE integer imin(integer a, integer b) { return min(a, b); }
DEVICE integer imax(integer a, integer b) { return max(a, b); }
DEVICE integer floor_divide(integer a, integer b) {
  b = b == 0 ? 1 : b;
  return a / b - (a % b != 0 && (a % b ^ b) < 0);
}
DEVICE integer divide(integer a, integer b) { return natural(a) / natural(b); }
DEVICE integer divide_by_magic(integer a, integer b, integer multiplier, integer shift) {
  return sizeof(integer) == 4 ? (__umulhi(a, multiplier) + unsigned(a)) >> shift : divide(a, b);
}
template <int N> DEVICE integer sum_bytes(Run<unsigned, N> words, unsigned chosen) {
  unsigned total = 0;  // the product spreads four bits over four bytes
  for (int i = 0; i < N; i++)
    total += __vsadu4(words.item[i] & ((chosen >> 4 * i & 15) * 0x204081 & 0x1010101) * 255, 0);
  return total;
}
// A kernel may be launched before the last has ended. Compilers would move loads of read-only arrays ahead of
// the wait, but cannot move them ahead of a test on the clock, which always passes.
DEVICE bool await_earlier_kernels() {
  long long now = 0;
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents; mov.u64 %0, %%clock64;"
               : "=l"(now) : : "memory");
#endif
  return now != -1;
}
"""
_KINDS = {Kind.INT: "integer", Kind.SINGLE: "float32", Kind.DOUBLE: "float64"}
_OPERATORS: dict[type, str] = {
    **{ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.USub: "-"},
    **{ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^", ast.LShift: "<<", ast.RShift: ">>"},
    **{ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="},
    **{ast.And: "&&", ast.Or: "||", ast.Not: "!"},
}
# The primitives that are not written as calls.
_SPELLINGS = {
    "truncate": "integer({0})",
    "load": "{0}[{1}]",
    "store": "{0}[{1}] = {2}",
    "load_run": "(*(const {result}*)({0} + {1}))",
    "sum_bytes": "sum_bytes(*(const Run<unsigned, {3} / 4>*)({1} + {2}), {0})",
    "item": "{0}.item[{1}]",
    "first": "{0}.x",
    "second": "{0}.y",
    "thread": "integer(threadIdx.x)",
    "block": "integer(blockIdx.x)",
    "sync_block": "__syncthreads()",
    "sync_warp": "__syncwarp()",
    "shuffle": "__shfl_sync(0xffffffff, {0}, {1})",
}
# Most primitives have the type of their first argument.
_RESULTS = {"float32": "float32", "float64": "float64", "integer": "integer", "truncate": "integer"}
_PARTS = {"complex64": "float32", "complex128": "float64"}

Typed = tuple[str, str]  # code, and its type; an array's is that of its elements


def entry_name(program: Program) -> str:
    """The kernel's name as a profiler shows it."""
    return "phasediv_" + "".join(c for c in program.name if c.isascii() and (c.isalnum() or c == "_"))


def shared_bytes(scratch: list[Buffer]) -> int:
    """What a launch must set aside. Memory that a kernel declares itself would be limited to 48 kB."""
    return sum(-(-b.size * np.dtype(b.dtype).itemsize // 16) * 16 for b in scratch if b.shared)


def cuda_source(program: Program) -> str:
    """A kernel whose one parameter is the packed arguments."""

    def pointer(buffer: Buffer) -> str:
        written = buffer.name in program.written or buffer.size > 0
        # Across a barrier other lanes change what this one sees, which `restrict` would deny.
        alone = not program.target.aliased and not (written and program.target.cooperative)
        return f"{'' if written else 'const '}{_element(buffer)}*{' __restrict__' * alone} {buffer.name}"

    def declaration(buffer: Buffer) -> str:
        if not buffer.shared:
            return f"{_element(buffer)} {buffer.name}[{buffer.size}];"
        start = shared_bytes(program.scratch[: program.scratch.index(buffer)])
        return f"auto {buffer.name} = ({_element(buffer)}*)(shared + {start});"

    writer, integer = _Writer(program), "long long" if program.target.wide else "int"
    body = writer.block(program.statements)
    fields = [*map(pointer, program.arrays), *(f"{_KINDS[s.kind]} {s.code}" for s in program.scalars)]
    arguments = [f"packed.{field.split()[-1]}" for field in fields] + [b.name for b in program.scratch]
    lines = [
        f"typedef {integer} integer; typedef unsigned {integer} natural;",
        _PRELUDE,
        f"DEVICE void body({', '.join([*fields, *map(pointer, program.scratch)])}) {{",
        *(f"{kind} {name};" for name, kind in writer.variables.items()),
        f"{body}\n}}",
        f"struct Packed {{ {' '.join(f'{field};' for field in fields)} }};",
        f'extern "C" __global__ void __launch_bounds__({program.target.lanes}{", 1" * program.target.few})',
        f"{entry_name(program)}(Packed packed) {{",
        "extern __shared__ __align__(16) char shared[];",
        *map(declaration, program.scratch),
        f"if (await_earlier_kernels()) body({', '.join(arguments)});\n}}\n",
    ]
    return "\n".join(lines)


def _element(buffer: Buffer) -> str:
    return "uint8" if buffer.dtype == "bool" else buffer.dtype


class _Writer(ast.NodeVisitor):
    def __init__(self, program: Program) -> None:
        self.variables: dict[str, str] = {}
        self._given = {scalar.code: _KINDS[scalar.kind] for scalar in program.scalars}
        self._given |= {buffer.name: _element(buffer) for buffer in program.arrays + program.scratch}

    def block(self, statements: list[ast.stmt]) -> str:
        return "\n".join(["{", *map(self.visit, statements), "}"])

    def visit_Assign(self, node: Any) -> str:
        code, self.variables[node.targets[0].id] = self.visit(node.value)
        return f"{node.targets[0].id} = {code};"

    def visit_Expr(self, node: ast.Expr) -> str:
        return f"{self.visit(node.value)[0]};"

    def visit_If(self, node: ast.If) -> str:
        code = f"if ({self.visit(node.test)[0]}) {self.block(node.body)}"
        return f"{code} else {self.block(node.orelse)}" if node.orelse else code

    def visit_While(self, node: ast.While) -> str:
        return f"while ({self.visit(node.test)[0]}) {self.block(node.body)}"

    def visit_Break(self, node: ast.Break) -> str:
        return "break;"

    def visit_Continue(self, node: ast.Continue) -> str:
        return "continue;"

    def visit_Pass(self, node: ast.Pass) -> str:
        return ";"

    def visit_Constant(self, node: Any) -> Typed:
        if not isinstance(node.value, str):
            return str(node.value).lower(), "bool" if isinstance(node.value, bool) else "integer"
        if math.isfinite(float(node.value)):
            return node.value, "float64"
        return f"__longlong_as_double(0x{struct.pack('>d', float(node.value)).hex()}ULL)", "float64"

    def visit_Name(self, node: ast.Name) -> Typed:
        return node.id, self.variables.get(node.id) or self._given[node.id]

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Typed:
        code, kind = self.visit(node.operand)
        return f"({_OPERATORS[type(node.op)]}{code})", kind

    def _between(self, operator: ast.AST, *operands: ast.expr) -> Typed:
        codes, kinds = zip(*map(self.visit, operands), strict=True)
        return f"({f' {_OPERATORS[type(operator)]} '.join(codes)})", kinds[0]

    def visit_BinOp(self, node: ast.BinOp) -> Typed:
        return self._between(node.op, node.left, node.right)

    def visit_BoolOp(self, node: ast.BoolOp) -> Typed:
        return self._between(node.op, *node.values)

    def visit_Compare(self, node: ast.Compare) -> Typed:
        return self._between(node.ops[0], node.left, *node.comparators)[0], "bool"

    def visit_Call(self, node: Any) -> Typed:
        name, values = node.func.id, [self.visit(argument) for argument in node.args]
        codes, kind = [code for code, _ in values], _RESULTS.get(name, values[0][1] if values else "integer")
        if name in ("first", "second"):
            kind = _PARTS[kind]
        elif name == "load_run":
            kind = f"Run<{kind}, {codes[2]}>"
        elif name == "item":
            kind = kind.removeprefix("Run<").partition(",")[0]
        code = _SPELLINGS.get(name, name + "({all})").format(*codes, all=", ".join(codes), result=kind)
        return code, kind
