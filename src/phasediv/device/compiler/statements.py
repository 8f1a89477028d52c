"""Lowering of statements, and the inlining of one function into another.

Every loop becomes a plain `while`, and a `return` from the middle of a formula becomes a `break` out
of a loop that runs once. The back ends optimise both away.
"""

import ast
import inspect
import linecache
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FunctionType
from typing import Any

from phasediv.device import maths
from phasediv.device.compiler import memory
from phasediv.device.compiler.arithmetic import binary, negative, truth
from phasediv.device.compiler.expressions import Expressions, require_alike
from phasediv.device.compiler.primitives import RULES, require_team
from phasediv.device.compiler.program import Program
from phasediv.device.compiler.scope import Scope, constant, count_assignments, definition
from phasediv.device.compiler.values import (
    Kind,
    Scalar,
    UnsupportedError,
    Value,
    View,
    describe,
    is_constant,
)
from phasediv.errors import InputError

_DEEPEST_CALL = 40


class Lowering(Expressions):
    """Writes a function and everything that it calls into a program.

    A statement's visitor returns True if nothing after the statement can run.
    """

    def __init__(self, program: Program) -> None:
        self.program = program
        self._callers: list[Scope] = []

    def visit(self, node: Any) -> Value:
        try:
            visitor = getattr(self, f"visit_{type(node).__name__}", None)
            if visitor is None:
                raise UnsupportedError(f"{type(node).__name__} syntax is not supported in a kernel")
            return visitor(node)
        except UnsupportedError as error:
            if self.scope.function.__module__.startswith("phasediv.device."):
                raise  # the fault lies with the caller
            line = linecache.getline(self.scope.definition.filename, node.lineno).strip()
            raise InputError(f"{self.scope.definition.where(node)}: {error}, in `{line}`") from None

    def inline(self, function: FunctionType, node: ast.AST, /, *values: Value, **named: Value) -> Value:
        if len(self._callers) > _DEEPEST_CALL:
            raise UnsupportedError("recursion must end at a depth known at compile time")
        path = self.key(node) if self._callers else ()
        scope = Scope(function, definition(function), path, path)
        arguments = _match(function, values, named)
        self._callers.append(scope)
        self.scope = scope
        try:
            for name, value in arguments.items():
                if scope.definition.assignments[name] == 1:
                    scope.names[name] = self.program.hold(value)
                else:
                    self._assign(name, value)
            return self._body()
        finally:
            self._callers.pop()
            self.scope = self._callers[-1] if self._callers else scope

    def _body(self) -> Value:
        scope, program, start = self.scope, self.program, len(self.program.lines)
        ended = self._run(scope.definition.body)
        if scope.exits:
            if not ended and scope.result is not None:
                name = scope.function.__name__
                raise UnsupportedError(f"{name} can reach its end without returning a value")
            program.emit("break")
            program.wrap(start, "while True:")
            if scope.exit_flag:
                program.lines.insert(start, f"{scope.exit_flag} = False")
        return scope.result

    def _run(self, statements: list[ast.stmt]) -> bool:
        return any(self.visit(statement) for statement in statements)

    def visit_Pass(self, node: ast.Pass) -> None:
        pass

    def visit_Expr(self, node: ast.Expr) -> None:
        self.visit(node.value)

    def visit_Return(self, node: ast.Return) -> bool:
        scope, value = self.scope, node.value and self.visit(node.value)
        if not scope.branches and not scope.exits:
            scope.result = value
            return True
        result = self.program.assign((scope.origin, "return"), "result", value)
        if scope.exits:
            require_alike(scope.result, result)
        scope.result, scope.exits = result, scope.exits + 1
        if any(kind != "unrolled" for kind in scope.loops):
            scope.exit_flag = scope.exit_flag or self.program.fresh("returned")
            self.program.emit(f"{scope.exit_flag} = True")
        self.program.emit("break")
        return True

    def visit_Assign(self, node: ast.Assign) -> None:
        target, source = node.targets[0], node.value
        if isinstance(source, ast.BinOp) and isinstance(target, ast.Name):
            value = self._update(node, target, source.left, source.op, source.right)
        else:
            value = self.visit(source)
        if len(node.targets) > 1:
            value = self.program.hold(value, copy=True)
        for target in node.targets:
            self.bind(target, value)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value is not None:
            self.bind(node.target, self.visit(node.value))

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        if isinstance(node.target, ast.Subscript):
            element = self.subview(self.visit(node.target.value), node.target)
            element = View(element.name, element.dtype, element.shape, self.program.hold(element.offset))
            held, change = memory.load(self.program, element), self.visit(node.value)
            if isinstance(node.op, ast.Add):
                value = binary(self.program, "+=", held, change)
            else:
                value = self.operate(node, node.op, held, change)
            memory.store(self.program, element, value)
        else:
            self.bind(node.target, self._update(node, node.target, node.target, node.op, node.value))

    def _update(
        self, node: ast.stmt, target: ast.expr, left: ast.expr, operator: ast.operator, right: ast.expr
    ) -> Value:
        """`left operator right`, marked as a sum that may be reordered if it adds to its own target."""
        first, second = self.visit(left), self.visit(right)
        onto_itself = isinstance(left, ast.Name) and isinstance(target, ast.Name) and left.id == target.id
        if onto_itself and isinstance(operator, ast.Add | ast.Sub):
            addend = second if isinstance(operator, ast.Add) else negative(self.program, second)
            return binary(self.program, "+=", first, addend)
        return self.operate(node, operator, first, second)

    def bind(self, target: ast.expr, value: Value) -> None:
        if isinstance(target, ast.Name):
            self._assign(target.id, value)
        elif isinstance(target, ast.Subscript):
            memory.store(self.program, self.subview(self.visit(target.value), target), value)
        elif isinstance(target, ast.Tuple):
            if not isinstance(value, tuple) or len(value) != len(target.elts):
                raise UnsupportedError(f"expected {len(target.elts)} values to unpack")
            reassigns = any(ast.unparse(part) in self.scope.names for part in target.elts)
            for part, item in zip(target.elts, self.program.hold(value, copy=reassigns), strict=True):
                self.bind(part, item)
        else:
            raise UnsupportedError("only names and array elements can be assigned to")

    def _assign(self, name: str, value: Value) -> None:
        scope = self.scope
        once = scope.definition.assignments[name] == 1
        # In an unrolled loop one line is many assignments, and a condition may skip any of them.
        if once and scope.unrolled_at in (None, scope.branches):
            scope.names[name] = self.program.hold(value, copy=True)
            return
        value = self.program.assign((scope.origin, name), name, value)
        if name in scope.names and not once:
            require_alike(scope.names[name], value)
        scope.names[name] = value

    def visit_If(self, node: ast.If) -> bool:
        test = truth(self.program, self.visit(node.test))
        if is_constant(test):
            return self._run(node.body if test else node.orelse)
        self.scope.branches += 1
        with self.program.block(f"if {test.code}:"):
            ended = self._run(node.body)
        if node.orelse:
            with self.program.block("else:"):
                ended &= self._run(node.orelse)
        self.scope.branches -= 1
        return ended and bool(node.orelse)

    def visit_Break(self, node: ast.Break) -> bool:
        if self.scope.loops[-1] != "plain":
            raise UnsupportedError(f"break cannot leave this kind of loop ({self.scope.loops[-1]})")
        self.program.emit("break")
        return True

    def visit_Continue(self, node: ast.Continue) -> bool:
        if self.scope.loops[-1] == "unrolled":
            raise UnsupportedError("continue cannot be used in a loop over a tuple")
        self.program.emit("continue")
        return True

    @contextmanager
    def _loop(self, test: str, kind: str) -> Iterator[None]:
        scope, exits = self.scope, self.scope.exits
        scope.loops.append(kind)
        scope.branches += 1
        with self.program.block(f"while {test}:"):
            yield
        scope.loops.pop()
        scope.branches -= 1
        if scope.exits > exits:
            with self.program.block(f"if {scope.exit_flag}:"):
                self.program.emit("break")

    def visit_While(self, node: ast.While) -> bool:
        if node.orelse:
            raise UnsupportedError("a loop cannot have an else")
        with self._loop("True", "plain"):
            test = self.program.code(self.visit(node.test), Kind.BOOL)
            if test != "True":
                with self.program.block(f"if not {test}:"):
                    self.program.emit("break")
            self._run(node.body)
        return test == "True" and not any(isinstance(inner, ast.Break) for inner in ast.walk(node))

    def visit_For(self, node: ast.For) -> bool:
        if node.orelse:
            raise UnsupportedError("a loop cannot have an else")
        function = self.visit(node.iter.func) if isinstance(node.iter, ast.Call) else None
        if not isinstance(node.iter, ast.Call) or function not in (range, maths.spread):
            return self._unroll(node, self.visit(node.iter))
        bounds = self._items(node.iter.args)
        if self.program.kind(*bounds) > Kind.INT or not 1 + (function is not range) <= len(bounds) <= 3:
            raise UnsupportedError(f"{function.__name__} needs integer bounds")

        def body(value: Value) -> None:
            self.bind(node.target, value)
            self._run(node.body)

        if function is range:
            self._count(body, "plain", *((0, *bounds) if len(bounds) == 1 else bounds))
        else:
            self._spread(body, *self.program.hold(bounds, copy=True))
        return False

    def _count(
        self, body: Callable[[Value], None], kind: str, start: Value, stop: Value, step: Value = 1
    ) -> None:
        program, counter = self.program, self.program.fresh("next")
        end, stride = (program.code(program.hold(x, copy=True), Kind.INT) for x in (stop, step))
        program.emit(f"{counter} = {program.code(start, Kind.INT)}")
        if is_constant(step) and step:
            test = f"{counter} {'<' if step > 0 else '>'} {end}"
        else:
            test = f"({stride} > 0 and {counter} < {end}) or ({stride} < 0 and {counter} > {end})"
        with self._loop(test, kind):
            value = program.hold(Scalar(counter, Kind.INT), copy=True)
            program.emit(f"{counter} = {counter} + {stride}")
            body(value)

    def _spread(self, body: Callable[[Value], None], rows: Value, columns: Value) -> None:
        program = self.program
        RULES[require_team](program)
        if not program.target.gpu:
            self._count(
                lambda y: self._count(lambda x: body((y, x)), "spread", 0, columns), "spread", 0, rows
            )
            return

        def split(flat: Value) -> None:
            row = program.hold(program.call("divide", Kind.INT, flat, columns))
            body((row, binary(program, "-", flat, binary(program, "*", row, columns))))

        total = binary(program, "*", program.call("imax", Kind.INT, rows, 0), columns)
        self._count(split, "spread", Scalar("thread()", Kind.INT), total, program.target.lanes)

    def _unroll(self, node: ast.For, items: Value) -> bool:
        if not isinstance(items, tuple):
            raise UnsupportedError(f"a loop runs over range, spread or a tuple, not {describe(items)}")
        scope, ended = self.scope, False
        outer, scope.unrolled_at = scope.unrolled_at, scope.branches
        name = ast.unparse(node.target)
        fixed = isinstance(node.target, ast.Name) and count_assignments(node)[name] == 1
        scope.loops.append("unrolled")
        for number, item in enumerate(self.program.hold(items, copy=True)):
            with self.copy_number(number):
                if fixed:
                    scope.names[name] = item
                else:
                    self.bind(node.target, item)
                if ended := self._run(node.body):
                    break
        scope.loops.pop()
        scope.unrolled_at = outer
        if fixed:
            scope.names.pop(name, None)
        return ended


def _match(function: FunctionType, values: tuple[Value, ...], named: dict[str, Value]) -> dict[str, Value]:
    """The value of each parameter in a call."""
    code = function.__code__
    positional = not (named or code.co_kwonlyargcount or code.co_flags & inspect.CO_VARARGS)
    if positional and len(values) == code.co_argcount:
        return dict(zip(code.co_varnames, values, strict=False))
    try:
        bound = inspect.signature(function).bind(*values, **named)
    except TypeError as error:
        raise UnsupportedError(f"{function.__name__}: {error}") from None
    bound.apply_defaults()
    return {name: constant(value) for name, value in bound.arguments.items()}
