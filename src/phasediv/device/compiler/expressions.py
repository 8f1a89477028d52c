"""Lowering of expressions. Calls are inlined, and whatever is known at compile time is folded."""

import ast
import dataclasses
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from types import FunctionType
from typing import Any

from phasediv.device import maths
from phasediv.device.compiler import memory, stand_ins
from phasediv.device.compiler.arithmetic import binary, negative, truth
from phasediv.device.compiler.primitives import RULES
from phasediv.device.compiler.program import Program
from phasediv.device.compiler.scope import Scope, constant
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

SYMBOLS: dict[type[ast.AST], str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Pow: "**",
    ast.BitAnd: "&",
    ast.BitOr: "|",
    ast.BitXor: "^",
    ast.LShift: "<<",
    ast.RShift: ">>",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Eq: "==",
    ast.NotEq: "!=",
}


class Expressions(ABC):
    """Evaluates the expressions of the function in `scope`, emitting lines into `program`."""

    program: Program
    scope: Scope

    @abstractmethod
    def inline(self, function: FunctionType, node: ast.AST, /, *values: Value, **named: Value) -> Value:
        """Lower a call to a Python function."""

    @abstractmethod
    def bind(self, target: ast.expr, value: Value) -> None:
        """Lower an assignment."""

    @abstractmethod
    def visit(self, node: Any) -> Value:
        """Lower any node."""

    def key(self, node: Any) -> tuple[Hashable, ...]:
        """What identifies this evaluation of a node from one pass to the next."""
        return (*self.scope.path, id(node))

    @contextmanager
    def copy_number(self, number: int) -> Iterator[None]:
        """Tell apart the copies of code that is written out several times."""
        path = self.scope.path
        self.scope.path = (*path, number)
        yield
        self.scope.path = path

    def visit_Constant(self, node: ast.Constant) -> Value:
        return constant(node.value)

    def visit_Name(self, node: ast.Name) -> Value:
        return self.scope.lookup(node.id)

    def visit_Tuple(self, node: ast.Tuple) -> Value:
        return self._items(node.elts)

    def _items(self, nodes: list[ast.expr]) -> tuple[Value, ...]:
        items: list[Value] = []
        for node in nodes:
            items += self.visit(node.value) if isinstance(node, ast.Starred) else [self.visit(node)]
        return tuple(items)

    def visit_GeneratorExp(self, node: ast.GeneratorExp) -> Value:
        clause = node.generators[0]
        items = self.visit(clause.iter)
        if not isinstance(items, tuple) or clause.ifs or len(node.generators) > 1:
            raise UnsupportedError("a generator may only run over one tuple")
        outer, results = dict(self.scope.names), []
        for number, item in enumerate(items):
            if isinstance(clause.target, ast.Tuple):
                self.scope.names.update(zip(map(ast.unparse, clause.target.elts), item, strict=True))
            else:
                self.scope.names[ast.unparse(clause.target)] = item
            with self.copy_number(number):
                results.append(self.visit(node.elt))
        self.scope.names = outer
        return tuple(results)

    def visit_Slice(self, node: ast.Slice) -> Value:
        return slice(*(part and self.visit(part) for part in (node.lower, node.upper, node.step)))

    def visit_Attribute(self, node: ast.Attribute) -> Value:
        owner = self.visit(node.value)
        if is_number(owner) and node.attr in ("real", "imag"):
            return parts(owner)[node.attr == "imag"]
        if isinstance(owner, View) and node.attr in ("shape", "ndim"):
            return owner.shape if node.attr == "shape" else len(owner.shape)
        if is_number(owner) or isinstance(owner, View) or not hasattr(owner, node.attr):
            raise UnsupportedError(f"{ast.unparse(node.value)} has no attribute {node.attr} in a kernel")
        return constant(getattr(owner, node.attr))

    def visit_Subscript(self, node: ast.Subscript) -> Value:
        owner = self.visit(node.value)
        if isinstance(owner, tuple):
            try:
                return owner[self.visit(node.slice)]
            except IndexError, TypeError:
                raise UnsupportedError(f"this tuple takes a constant index below {len(owner)}") from None
        view = self.subview(owner, node)
        if not view.shape:
            return memory.load(self.program, view)
        return dataclasses.replace(view, offset=self.program.hold(view.offset, copy=True))

    def subview(self, owner: Value, node: ast.Subscript) -> View:
        if not isinstance(owner, View):
            raise UnsupportedError(f"{describe(owner)} cannot be indexed here")
        site = ""
        if self.program.target.checked:
            site = f"{self.scope.definition.where(node)}: {ast.unparse(node)}"
        return memory.subview(self.program, owner, self.visit(node.slice), site)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Value:
        value = self.visit(node.operand)
        is_flag = isinstance(value, Scalar) and value.kind == Kind.BOOL
        if isinstance(node.op, ast.Not) or (isinstance(node.op, ast.Invert) and is_flag):
            value = truth(self.program, value)
            return not value if is_constant(value) else Scalar(f"(not {value.code})", Kind.BOOL)
        if isinstance(node.op, ast.Invert):
            raise UnsupportedError("~ works on the results of comparisons only")
        return negative(self.program, value) if isinstance(node.op, ast.USub) else value

    def visit_BinOp(self, node: ast.BinOp) -> Value:
        return self.operate(node, node.op, self.visit(node.left), self.visit(node.right))

    def operate(self, node: ast.AST, operator: ast.AST, left: Value, right: Value) -> Value:
        if isinstance(operator, ast.Is | ast.IsNot) and right is None:
            return (left is None) == isinstance(operator, ast.Is)
        symbol = SYMBOLS.get(type(operator))
        if symbol is None:
            raise UnsupportedError("this operator is not supported")
        if symbol == "/" and isinstance(right, Complex):
            return self.call(stand_ins.complex_quotient, node, left, right)
        if symbol == "**" and is_constant(right) and not is_constant(left) and right in range(-64, 65):
            base = binary(self.program, "*", left, 1.0) if isinstance(right, float) else left
            return self.call(stand_ins.whole_power, node, base, int(right))
        if symbol == "**" and (isinstance(left, Complex) or isinstance(right, Complex)):
            return self.call(stand_ins.complex_power, node, left, right)
        return binary(self.program, symbol, left, right)

    def visit_Compare(self, node: ast.Compare) -> Value:
        values = self._items([node.left, *node.comparators])
        if len(values) > 2:
            values = self.program.hold(values)
        result = self.operate(node, node.ops[0], *values[:2])
        for place, operator in enumerate(node.ops[1:], 1):
            result = binary(
                self.program, "&", result, self.operate(node, operator, *values[place : place + 2])
            )
        return result

    def visit_BoolOp(self, node: ast.BoolOp) -> Value:
        program, is_and = self.program, isinstance(node.op, ast.And)
        result = truth(program, self.visit(node.values[0]))
        for operand in node.values[1:]:
            if is_constant(result):
                if result != is_and:
                    break
                result = truth(program, self.visit(operand))
                continue
            start = len(program.lines)
            right = program.code(self.visit(operand), Kind.BOOL)
            if len(program.lines) == start:
                result = Scalar(f"({result.code} {'and' if is_and else 'or'} {right})", Kind.BOOL)
                continue
            # The right side reads memory or calls a formula, which must not happen if the left decides.
            name = program.fresh()
            program.emit(f"{name} = {right}")
            program.wrap(start, f"if {name}:" if is_and else f"if not {name}:")
            program.lines.insert(start, f"{name} = {result.code}")
            result = Scalar(name, Kind.BOOL)
        return result

    def visit_IfExp(self, node: ast.IfExp) -> Value:
        test = truth(self.program, self.visit(node.test))
        if is_constant(test):
            return self.visit(node.body if test else node.orelse)
        results = []
        for header, branch in ((f"if {test.code}:", node.body), ("else:", node.orelse)):
            with self.program.block(header):
                results.append(self.program.assign(self.key(node), "", self.visit(branch)))
        require_alike(*results)
        return results[1]

    def visit_Call(self, node: ast.Call) -> Value:
        if isinstance(node.func, ast.Attribute) and node.func.attr == "conjugate" and not node.args:
            return self.call(maths.conj, node, self.visit(node.func.value))
        function = self.visit(node.func)
        named = {str(keyword.arg): self.visit(keyword.value) for keyword in node.keywords}
        return self.call(function, node, *self._items(node.args), **named)

    def call(self, function: Callable[..., Any], node: ast.AST, /, *values: Value, **named: Value) -> Value:
        if not callable(function):
            raise UnsupportedError(f"{describe(function)} cannot be called")
        function = stand_ins.STAND_INS.get(function, function)
        name = getattr(function, "__name__", repr(function))
        if function is maths.unrolled and len(values) == 1 and isinstance(values[0], int):
            return maths.unrolled(values[0])
        if isinstance(function, type) and hasattr(function, "_fields"):  # a named tuple
            return function(*values, **named)
        if function in RULES:
            try:
                return RULES[function](self.program, *values, **named)
            except TypeError:
                raise UnsupportedError(f"{name} does not take these arguments") from None
        function = inspect.unwrap(function)
        if not isinstance(function, FunctionType) or function.__module__.split(".")[0] in ("numpy", "scipy"):
            raise UnsupportedError(f"{name} cannot be called in a kernel")
        return self.inline(function, node, *values, **named)


def require_alike(first: Value, second: Value) -> None:
    """Refuse a run-time choice between values that one variable cannot hold."""
    if isinstance(first, tuple) and isinstance(second, tuple) and len(first) == len(second):
        for pair in zip(first, second, strict=True):
            require_alike(*pair)
    elif not (is_number(first) and is_number(second)) and first != second:
        raise UnsupportedError(
            f"cannot choose between {describe(first)} and {describe(second)} at run time; "
            "only numbers, or tuples of equal length, can vary"
        )
