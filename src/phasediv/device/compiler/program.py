"""The flat function that lowering builds: its parameters, its lines and the types of its variables."""

import ast
import math
import re
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from phasediv.device.compiler.values import (
    Complex,
    Kind,
    Scalar,
    UnsupportedError,
    Value,
    describe,
    is_constant,
    is_number,
    like,
    parts,
)

CASTS = {Kind.BOOL: "boolean", Kind.INT: "integer", Kind.SINGLE: "float32", Kind.DOUBLE: "float64"}


class Target(NamedTuple):
    """Everything besides the arguments that shapes the generated code."""

    gpu: bool
    cooperative: bool  # a team kernel
    lanes: int = 1  # threads in a block
    wide: bool = False  # 64-bit integers on the GPU; the CPU always has them
    exact: bool = False  # no fused multiply-add and no reordering of sums
    aliased: bool = False  # some arrays overlap
    checked: bool = False  # test every index
    few: bool = False  # teams, as a grid of one axis suggests: each may take all the registers it can use


@dataclass(frozen=True, slots=True)
class Buffer:
    """Memory that a kernel is handed: an argument, or scratch space of `size` elements."""

    name: str
    dtype: str
    size: int = 0
    shared: bool = False


@dataclass
class Program:
    """One pass of lowering.

    A variable has one type: the widest that is ever assigned to it. A pass that widens a variable
    after using it sets `stale`, and is repeated with the `types` that it learnt.
    """

    name: str
    target: Target
    working: Kind
    types: dict[Hashable, tuple[Kind, bool]]
    arrays: list[Buffer] = field(default_factory=list)
    scalars: list[Scalar] = field(default_factory=list)
    scratch: list[Buffer] = field(default_factory=list)
    written: set[str] = field(default_factory=set)
    index_sites: list[str] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    result: Value = None
    stale: bool = False
    _names: dict[Hashable, str] = field(default_factory=dict)
    _count: int = 0

    @property
    def statements(self) -> list[ast.stmt]:
        """The lines, which are Python. They return early only for an index out of range: its site, from 1."""
        return ast.parse("\n".join(self.lines)).body

    @property
    def used(self) -> set[str]:
        """The names of the arrays whose values it reads or writes."""
        return set(re.findall(r"v\d+_array", " ".join(self.lines)))

    @property
    def identity(self) -> str:
        """Everything about the program that its machine code depends on."""
        return repr((self.name, self.target, self.arrays, self.scalars, self.scratch, self.lines))

    def fresh(self, hint: str = "") -> str:
        self._count += 1
        return f"v{self._count}_{re.sub('[^A-Za-z_]', '', hint)}"

    def emit(self, line: str) -> None:
        self.lines.append(line)

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        start = len(self.lines)
        yield
        self.wrap(start, header)

    def wrap(self, start: int, header: str) -> None:
        """Put the lines from `start` onward under a header."""
        self.lines[start:] = [header, *(f"    {line}" for line in self.lines[start:] or ["pass"])]

    def kind(self, *values: Value, least: Kind = Kind.BOOL) -> Kind:
        """The type in which real values meet. A float constant adopts that of any float beside it."""
        kind, weak = least, False
        for value in values:
            if isinstance(value, Scalar):
                kind = max(kind, value.kind)
            elif isinstance(value, float):
                weak = True
            elif isinstance(value, int):
                kind = max(kind, Kind.BOOL if isinstance(value, bool) else Kind.INT)
            else:
                raise UnsupportedError(f"expected a real number, not {describe(value)}")
        return self.working if weak and kind < Kind.SINGLE else kind

    def code(self, value: Value, kind: Kind) -> str:
        """Source text for a real value converted to `kind`."""
        if is_constant(value):
            return self._literal(value, kind)
        have = self.kind(value)
        if have == kind:
            return str(value.code)
        if kind == Kind.BOOL:
            return f"({value.code} != {self._literal(0, have)})"
        return f"{'truncate' if kind == Kind.INT and have > kind else CASTS[kind]}({value.code})"

    def _literal(self, value: float, kind: Kind) -> str:
        if kind == Kind.BOOL:
            return str(bool(value))
        if kind == Kind.INT:
            return f"integer({int(value)})" if self.target.wide else f"({int(value)})"
        if kind == Kind.SINGLE and abs(value) > 3.4028235e38:
            value = math.copysign(math.inf, value)
        return f"{CASTS[kind]}('{float(value)!r}')"  # quoted, so that inf and nan are constants too

    def call(self, name: str, kind: Kind, *values: Value) -> Scalar:
        """A primitive of the back ends whose arguments and result all have one type."""
        return Scalar(f"{name}({', '.join(self.code(value, kind) for value in values)})", kind)

    def hold(self, value: Value, *, copy: bool = False) -> Value:
        """The value computed once, now. With `copy` it also survives assignment to its variables."""
        if isinstance(value, tuple):
            return like(value, (self.hold(item, copy=copy) for item in value))
        if isinstance(value, Complex):
            return Complex(*self.hold(parts(value), copy=copy))
        if not isinstance(value, Scalar) or (value.code.isidentifier() and not copy):
            return value
        name = self.fresh()
        self.emit(f"{name} = {value.code}")
        return Scalar(name, value.kind)

    def assign(self, key: Hashable, hint: str, value: Value) -> Value:
        """Store a number, or a tuple of them, in the variable that `key` identifies."""
        if isinstance(value, tuple):
            held = self.hold(value, copy=key in self._names)
            self._names[key] = ""
            return like(value, (self.assign((key, place), hint, item) for place, item in enumerate(held)))
        if not is_number(value):
            return value
        kind, is_complex = self._widen(key, value)
        if key not in self._names:
            self._names[key] = self.fresh(hint)
        name = self._names[key]
        if not is_complex:
            self.emit(f"{name} = {self.code(value, kind)}")
            return Scalar(name, kind)
        real, imag = parts(value)
        if isinstance(imag, Scalar) and f"{name}_re" in imag.code:
            imag = self.hold(imag, copy=True)
        self.emit(f"{name}_re = {self.code(real, kind)}")
        self.emit(f"{name}_im = {self.code(imag, kind)}")
        return Complex(Scalar(f"{name}_re", kind), Scalar(f"{name}_im", kind))

    def _widen(self, key: Hashable, value: Value) -> tuple[Kind, bool]:
        is_complex = isinstance(value, Complex)
        kind = self.kind(*parts(value), 0.0) if is_complex else self.kind(value)
        before = self.types.get(key, (kind, is_complex))
        after = self.types[key] = (max(before[0], kind), before[1] or is_complex)
        self.stale |= after != before
        return after
