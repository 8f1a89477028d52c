"""Writes a lowered program as LLVM's assembly language."""

import ast
import math
import struct
import sys
from typing import Any, NamedTuple

import numpy as np

from phasediv.device.compiler.program import Program
from phasediv.device.compiler.values import Kind

_KINDS = {Kind.INT: "i64", Kind.SINGLE: "float", Kind.DOUBLE: "double"}
_FLOATS = {"float32": "float", "float64": "double"}
_PAIRS = {"complex64": "{float, float}", "complex128": "{double, double}"}
_SUFFIXES = {"i64": "i64", "float": "f32", "double": "f64"}
_ON_INTEGERS = {
    ast.Add: "add nsw",
    ast.Sub: "sub nsw",
    ast.Mult: "mul nsw",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.LShift: "shl",
    ast.RShift: "ashr",
}
_ON_FLOATS = {ast.Add: "fadd", ast.Sub: "fsub", ast.Mult: "fmul", ast.Div: "fdiv"}
# On integers and on floats, where only != holds of NaN.
_COMPARISONS = {
    ast.Lt: ("slt", "olt"),
    ast.LtE: ("sle", "ole"),
    ast.Gt: ("sgt", "ogt"),
    ast.GtE: ("sge", "oge"),
    ast.Eq: ("eq", "oeq"),
    ast.NotEq: ("ne", "une"),
}
# The other functions come from the C library.
_INTRINSICS = {
    **{name: name for name in ("sqrt", "log", "floor", "rint", "fabs", "pow", "fma")},
    **{"imin": "smin", "imax": "smax", "fmin": "minnum", "fmax": "maxnum"},
}
_WINDOWS = sys.platform == "win32"
# The processor would end the process on a zero divisor.
_FLOOR_DIVIDE = """define internal i64 @floor_divide(i64 %left, i64 %given) alwaysinline {
%zero = icmp eq i64 %given, 0
%right = select i1 %zero, i64 1, i64 %given
%quotient = sdiv i64 %left, %right
%rest = srem i64 %left, %right
%signs = xor i64 %rest, %right
%differ = icmp slt i64 %signs, 0
%inexact = icmp ne i64 %rest, 0
%raised = and i1 %inexact, %differ
%excess = zext i1 %raised to i64
%result = sub i64 %quotient, %excess
ret i64 %result
}"""


def _single(value: float) -> str:
    return f"0x{struct.pack('>d', np.float32(value)).hex()}"


# The C library's exp keeps a loop from being vectorised. This is 2ⁿ times a series in what is left of x.
# Adding 1.5 · 2²³ rounds n into the last bits, and the power comes in two halves, to underflow gently.
_SERIES = "\n".join(
    f"%times{n} = fmul contract float %sum{n + 1}, %rest\n"
    f"%sum{n} = fadd contract float %times{n}, {_single(1 / math.factorial(n))}"
    for n in range(6, -1, -1)
)
_EXP = f"""define internal float @exponential(float %given) alwaysinline {{
%low = fcmp olt float %given, -110.0
%raised = select i1 %low, float -110.0, float %given
%high = fcmp ogt float %raised, 90.0
%x = select i1 %high, float 90.0, float %raised
%octaves = fmul float %x, {_single(1 / math.log(2))}
%rounded = fadd float %octaves, 12582912.0
%n = fsub float %rounded, 12582912.0
%head = fmul float %n, 0.693359375
%near = fsub float %x, %head
%tail = fmul float %n, {_single(math.log(2) - 0.693359375)}
%rest = fsub float %near, %tail
%sum7 = fadd float 0.0, {_single(1 / math.factorial(7))}
{_SERIES}
%bits = bitcast float %rounded to i32
%biased = sub i32 %bits, {0x4B400000 - 2 * 127}
%half = lshr i32 %biased, 1
%other = sub i32 %biased, %half
%first = shl i32 %half, 23
%second = shl i32 %other, 23
%firstpower = bitcast i32 %first to float
%secondpower = bitcast i32 %second to float
%scaled = fmul float %sum0, %firstpower
%result = fmul float %scaled, %secondpower
ret float %result
}}"""


class _Value(NamedTuple):
    type: str
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def llvm_source(program: Program) -> str:
    """A module with the C function `int entry(const void* packed_arguments)`."""
    writer = _Writer(program)
    writer.run(program.statements)
    parameters = [_Value("ptr", f"%{buffer.name}") for buffer in program.arrays]
    parameters += [_Value(_KINDS[scalar.kind], f"%{scalar.code}") for scalar in program.scalars]
    promise = "ptr" if program.target.aliased else "ptr noalias"
    signature = ", ".join(f"{promise if kind == 'ptr' else kind} {name}" for kind, name in parameters)
    packed = f"{{{', '.join(parameter.type for parameter in parameters)}}}"
    sizes = {buffer.name: buffer.size * np.dtype(buffer.dtype).itemsize for buffer in program.scratch}
    lines = [
        *writer.needed,
        f"define i32 @body({signature}) noinline nounwind #0 {{",
        *(f"%{name} = alloca [{size} x i8], align 64" for name, size in sizes.items()),
        *(f"%{name} = alloca {kind}" for name, kind in writer.variables.items()),
        *writer.lines,
        "ret i32 0\n}",
        "define i32 @entry(ptr %packed) nounwind {",
        f"%all = load {packed}, ptr %packed, align 1",
        *(f"{name} = extractvalue {packed} %all, {n}" for n, (_, name) in enumerate(parameters)),
        f"%status = call i32 @body({', '.join(map(str, parameters))})",
        "ret i32 %status\n}",
        # Without this, LLVM cuts vectors of 512 bits in two on Intel's processors.
        'attributes #0 = { "min-legal-vector-width"="512" }',
    ]
    return "\n".join(lines)


def _element(dtype: str) -> str:
    return _FLOATS.get(dtype) or _PAIRS.get(dtype) or f"i{8 * np.dtype(dtype).itemsize}"


class _Writer(ast.NodeVisitor):
    """Each variable gets a place on the stack, which the optimiser turns into registers."""

    def __init__(self, program: Program) -> None:
        self.lines: list[str] = []
        self.variables: dict[str, str] = {}
        self.needed: dict[str, None] = {}  # declarations, in a fixed order
        self._scalars = {scalar.code: _KINDS[scalar.kind] for scalar in program.scalars}
        self._dtypes = {buffer.name: buffer.dtype for buffer in program.arrays + program.scratch}
        self._fusing = "" if program.target.exact else "contract"
        self._loops: list[str] = []

    def run(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            self.visit(statement)

    def _emit(self, kind: str, instruction: str) -> _Value:
        name = f"%t{len(self.lines)}"
        self.lines.append(f"{name} = {instruction}")
        return _Value(kind, name)

    def _leave(self, instruction: str, next_label: str = "") -> None:
        self.lines += (instruction, f"{next_label or f'dead{len(self.lines)}'}:")

    def visit_Assign(self, node: ast.Assign) -> None:
        name, value = ast.unparse(node.targets[0]), self.visit(node.value)
        self.variables[name] = value.type
        self.lines.append(f"store {value}, ptr %{name}")

    def visit_If(self, node: ast.If) -> None:
        label = f"if{node.lineno}"
        self._leave(f"br {self.visit(node.test)}, label %{label}, label %{label}else", label)
        self.run(node.body)
        self._leave(f"br label %{label}end", f"{label}else")
        self.run(node.orelse)
        self._leave(f"br label %{label}end", f"{label}end")

    def visit_While(self, node: ast.While) -> None:
        label = f"while{node.lineno}"
        self._leave(f"br label %{label}", label)
        self._leave(f"br {self.visit(node.test)}, label %{label}body, label %{label}end", f"{label}body")
        self._loops.append(label)
        self.run(node.body)
        self._leave(f"br label %{self._loops.pop()}", f"{label}end")

    def visit_Break(self, node: ast.Break) -> None:
        self._leave(f"br label %{self._loops[-1]}end")

    def visit_Continue(self, node: ast.Continue) -> None:
        self._leave(f"br label %{self._loops[-1]}")

    def visit_Return(self, node: Any) -> None:
        self._leave(f"ret i32 {node.value.value}")

    def visit_Constant(self, node: Any) -> _Value:
        if isinstance(node.value, str):
            return _Value("double", f"0x{struct.pack('>d', float(node.value)).hex()}")
        return _Value("i1" if isinstance(node.value, bool) else "i64", str(int(node.value)))

    def visit_Name(self, node: ast.Name) -> _Value:
        if kind := self.variables.get(node.id):
            return self._emit(kind, f"load {kind}, ptr %{node.id}")
        return _Value(self._scalars.get(node.id, "ptr"), f"%{node.id}")

    def visit_UnaryOp(self, node: ast.UnaryOp) -> _Value:
        value = self.visit(node.operand)
        if isinstance(node.op, ast.Not):
            return self._emit("i1", f"xor {value}, true")
        return self._emit(value.type, f"sub i64 0, {value.name}" if value.type == "i64" else f"fneg {value}")

    def visit_BinOp(self, node: Any) -> _Value:
        return self._operate(type(node.op), self.visit(node.left), self.visit(node.right), self._fusing)

    def _operate(self, operator: Any, left: _Value, right: _Value, flags: str) -> _Value:
        if left.type.startswith("i"):
            return self._emit(left.type, f"{_ON_INTEGERS[operator]} {left}, {right.name}")
        left, right = self._as_wide_as(left, right), self._as_wide_as(right, left)
        return self._emit(left.type, f"{_ON_FLOATS[operator]} {flags} {left}, {right.name}")

    def visit_Compare(self, node: ast.Compare) -> _Value:
        left, right = self.visit(node.left), self.visit(node.comparators[0])
        signed, ordered = _COMPARISONS[type(node.ops[0])]
        test = f"icmp {signed}" if left.type.startswith("i") else f"fcmp {ordered}"
        return self._emit("i1", f"{test} {left}, {right.name}")

    def visit_BoolOp(self, node: ast.BoolOp) -> _Value:
        result: _Value = self.visit(node.values[0])
        for value in map(self.visit, node.values[1:]):
            choices = f"{value}, i1 false" if isinstance(node.op, ast.And) else f"i1 true, {value}"
            result = self._emit("i1", f"select {result}, {choices}")
        return result

    def visit_Call(self, node: Any) -> Any:
        name, values = node.func.id, [self.visit(argument) for argument in node.args]
        if rule := getattr(self, f"call_{name}", None):
            return rule(*values)
        kind = values[0].type
        if name in _INTRINSICS:
            return self._call(kind, f"llvm.{_INTRINSICS[name]}.{_SUFFIXES[kind]}", *values)
        # Windows' C library has hypotf only in its header, as a call to _hypotf.
        return self._call(
            kind, "_" * (_WINDOWS and name == "hypot") + name + "f" * (kind == "float"), *values
        )

    def _call(self, kind: str, symbol: str, *values: _Value) -> _Value:
        self.needed[f"declare {kind} @{symbol}({', '.join(value.type for value in values)})"] = None
        return self._emit(kind, f"call {kind} @{symbol}({', '.join(map(str, values))})")

    def _convert(self, instruction: str, value: _Value, kind: str) -> _Value:
        return value if value.type == kind else self._emit(kind, f"{instruction} {value} to {kind}")

    def call_integer(self, value: _Value) -> _Value:
        return self._convert("zext", value, "i64")

    def call_float32(self, value: _Value) -> _Value:
        return self._convert({"i1": "uitofp", "i64": "sitofp"}.get(value.type, "fptrunc"), value, "float")

    def call_float64(self, value: _Value) -> _Value:
        return self._convert({"i1": "uitofp", "i64": "sitofp"}.get(value.type, "fpext"), value, "double")

    def call_truncate(self, value: _Value) -> _Value:
        return self._call("i64", f"llvm.fptosi.sat.i64.{_SUFFIXES[value.type]}", value)

    def call_floor_divide(self, left: _Value, right: _Value) -> _Value:
        self.needed[_FLOOR_DIVIDE] = None
        return self._emit("i64", f"call i64 @floor_divide({left}, {right})")

    def call_exp(self, value: _Value) -> _Value:
        if value.type != "float":
            return self._call(value.type, "llvm.exp.f64", value)
        self.needed[_EXP] = None
        return self._emit("float", f"call float @exponential({value})")

    def call_accumulate(self, left: _Value, right: _Value) -> _Value:
        return self._operate(ast.Add, left, right, "reassoc nsz contract")

    def call_pair(self, real: _Value, imag: _Value) -> _Value:
        kind = f"{{{real.type}, {real.type}}}"
        return self._emit(
            kind, f"insertvalue {self._emit(kind, f'insertvalue {kind} undef, {real}, 0')}, {imag}, 1"
        )

    def call_first(self, pair: _Value, part: int = 0) -> _Value:
        return self._emit(pair.type[1:].partition(",")[0], f"extractvalue {pair}, {part}")

    def call_second(self, pair: _Value) -> _Value:
        return self.call_first(pair, 1)

    def _address(self, array: _Value, index: _Value) -> tuple[_Value, str]:
        dtype = self._dtypes[array.name[1:]]
        return self._emit("ptr", f"getelementptr inbounds {_element(dtype)}, {array}, {index}"), dtype

    def call_load(self, array: _Value, index: _Value) -> _Value:
        address, dtype = self._address(array, index)
        value = self._emit(_element(dtype), f"load {_element(dtype)}, {address}")
        if dtype == "uint64":
            return self._convert("uitofp", value, "double")
        if value.type.startswith("i"):
            return self._convert("sext" if dtype.startswith("int") else "zext", value, "i64")
        return value

    def call_store(self, array: _Value, index: _Value, value: _Value) -> None:
        address, dtype = self._address(array, index)
        narrowing = {"i1": "zext", "i64": "trunc"}.get(value.type, "fptoui")
        self.lines.append(f"store {self._convert(narrowing, value, _element(dtype))}, {address}")

    def _as_wide_as(self, value: _Value, other: _Value) -> _Value:
        """A number that meets a vector is copied into each of its places."""
        if value.type.startswith("<") or not other.type.startswith("<"):
            return value
        first = self._emit(other.type, f"insertelement {other.type} poison, {value}, i64 0")
        return self.call_permute(first, first, *[_Value("i64", "0")] * int(other.type[1:].split()[0]))

    def call_load_vector(self, array: _Value, index: _Value, width: _Value) -> _Value:
        address, dtype = self._address(array, index)
        kind = f"<{width.name} x {_element(dtype)}>"
        return self._emit(kind, f"load {kind}, {address}, align 1")

    def call_store_vector(self, array: _Value, index: _Value, vector: _Value) -> None:
        self.lines.append(f"store {vector}, {self._address(array, index)[0]}, align 1")

    def call_permute(self, first: _Value, second: _Value, *places: _Value) -> _Value:
        order = ", ".join(f"i32 {place.name}" for place in places)
        return self._emit(first.type, f"shufflevector {first}, {second}, <{len(places)} x i32> <{order}>")
