"""A Python function as the lowering sees it: its syntax tree, and the names of one inlined call."""

import ast
import builtins
import functools
import inspect
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from types import CodeType, FunctionType

import numpy as np

from phasediv.device.compiler.values import Complex, UnsupportedError, Value, like
from phasediv.errors import InputError


@dataclass(frozen=True)
class Definition:
    """A parsed function. Line numbers in `body` are those of its file."""

    filename: str
    body: list[ast.stmt]
    assignments: Counter[str]

    def where(self, node: ast.stmt | ast.expr) -> str:
        return f"{self.filename}:{node.lineno}"


@functools.lru_cache(maxsize=1024)
def _parse(code: CodeType, filename: str) -> Definition:
    if code.co_name == "<lambda>":
        raise InputError("a formula must be written with def, not lambda")
    try:
        lines, first = inspect.getsourcelines(code)
    except OSError:
        raise InputError(
            f"the source of {code.co_name} cannot be read; define it in a file or a notebook cell"
        ) from None
    # An indented definition parses as the body of an `if`, whatever its strings and comments hold.
    nested = lines[0][0].isspace()
    try:
        tree = ast.parse("if 1:\n" * nested + "".join(lines))
        node = next(n for n in ast.walk(tree) if isinstance(n, ast.FunctionDef) and n.name == code.co_name)
    except SyntaxError, StopIteration:
        raise InputError(
            f"{filename} has changed since {code.co_name} was defined; import it afresh"
        ) from None
    ast.increment_lineno(tree, first - 1 - nested)
    return Definition(filename, node.body, count_assignments(node))


def count_assignments(tree: ast.AST) -> Counter[str]:
    """How many places give each name a value. Being a parameter counts as one."""
    return Counter(
        node.arg if isinstance(node, ast.arg) else node.id
        for node in ast.walk(tree)
        if isinstance(node, ast.arg) or (isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
    )


def definition(function: FunctionType) -> Definition:
    return _parse(function.__code__, function.__code__.co_filename)


@dataclass
class Scope:
    """The state of one inlined call."""

    function: FunctionType
    definition: Definition
    origin: tuple[Hashable, ...]  # tells this call from every other in the kernel
    path: tuple[Hashable, ...]  # the same, and which copy of an unrolled loop is being written
    names: dict[str, Value] = field(default_factory=dict)
    loops: list[str] = field(default_factory=list)  # the kinds of loop around the current line
    branches: int = 0  # run-time conditions and loops around the current line
    unrolled_at: int | None = None  # `branches` at the head of the innermost unrolled loop
    result: Value = None
    exits: int = 0  # returns under a run-time condition so far
    exit_flag: str | None = None  # set by a return that must leave loops first

    def lookup(self, name: str) -> Value:
        if name in self.names:
            return self.names[name]
        if name in self.definition.assignments:
            raise UnsupportedError(f"{name} is used before it is assigned")
        cells = dict(zip(self.function.__code__.co_freevars, self.function.__closure__ or (), strict=True))
        if name in cells:
            return constant(cells[name].cell_contents)
        for namespace in (self.function.__globals__, vars(builtins)):
            if name in namespace:
                return constant(namespace[name])
        raise UnsupportedError(f"{name} is not defined")


def constant(value: object) -> Value:
    """A Python object as a compile-time value."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, complex):
        return Complex(value.real, value.imag)
    if isinstance(value, np.ndarray):
        raise UnsupportedError("an array must be passed as an argument, not taken from outside")
    return like(value, map(constant, value)) if isinstance(value, tuple) else value
