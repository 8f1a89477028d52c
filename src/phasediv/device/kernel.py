"""Kernels: Python functions that run over a grid on either device."""

import functools
import math
import os
import struct
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any, NamedTuple, TypeVar, overload

import numpy as np

from phasediv.device.base import Array, Device, Step
from phasediv.device.compiler import drivers
from phasediv.device.compiler.lowering import ArrayType, Signature, lower
from phasediv.device.compiler.memory import ELEMENT_KINDS
from phasediv.device.compiler.program import Program, Target
from phasediv.device.compiler.values import Kind, Static, like
from phasediv.device.cpu import CPU
from phasediv.errors import InputError

F = TypeVar("F", bound=Callable[..., Any])
Body = Callable[..., None]

BLOCK_SIZES = (32, 64, 128, 256, 512, 1024)
_ELEMENTS: dict[object, str] = {np.dtype(name): name for name in ELEMENT_KINDS}
_WIDE_ELEMENTS = {"int64", "uint32"}
# Beyond this the GPU uses 64-bit integers. The margin lets a loop counter step past its end.
_LARGEST_NARROW = 2**31 - 2**24


def formula(function: F) -> F:
    """Mark a function of numbers and arrays as one that kernels inline. It stays callable from Python."""
    return function


class _Arguments:
    """A launch's arguments, taken apart into what is compiled in and what is passed."""

    def __init__(self) -> None:
        self.arrays: list[Array] = []
        self.scalars: list[float] = []
        self.double = self.wide = False

    def take(self, value: Any) -> Any:
        """Note one argument, and return its type."""
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, int | float):
            self.scalars.append(value)
            self.wide |= isinstance(value, int) and abs(value) > _LARGEST_NARROW
            return type(value)
        if isinstance(value, complex):
            self.scalars += (value.real, value.imag)
            return complex
        if isinstance(value, tuple):
            return like(value, map(self.take, value))
        if value is None or isinstance(value, Static | FunctionType):
            return value if isinstance(value, Static) else Static(value)
        element = _ELEMENTS.get(getattr(value, "dtype", None))
        if element is None:
            raise InputError(f"a kernel cannot take {getattr(value, 'dtype', type(value).__name__)} values")
        self.arrays.append(value)
        self.scalars += value.shape
        self.double |= element in ("float64", "complex128")
        self.wide |= element in _WIDE_ELEMENTS or value.size > _LARGEST_NARROW
        return ArrayType(element, value.ndim)


class _Variant(NamedTuple):
    """What selects one compiled form of a kernel."""

    signature: Signature
    double: bool
    target: Target


class _Compiled(NamedTuple):
    launch: Callable[[int, bytes], None]
    layout: struct.Struct
    written: tuple[bool, ...]


@dataclass(frozen=True, slots=True)
class Plan:
    """A launch with everything settled but the addresses of its arrays.

    `launch(blocks, pointers.pack(*addresses) + scalars)` runs it on arrays like those it was planned for.
    """

    launch: Callable[[int, bytes], None]
    blocks: int
    pointers: struct.Struct
    scalars: bytes

    def __call__(self, *addresses: int) -> None:
        self.launch(self.blocks, self.pointers.pack(*addresses) + self.scalars)


class Kernel:
    """A function compiled on demand for each device and each set of argument types."""

    def __init__(self, body: Body, *, cooperative: bool, exact: bool = False, name: str = "") -> None:
        self.body, self.cooperative, self.exact = body, cooperative, exact
        self.name = name or body.__name__
        self.__doc__ = body.__doc__
        self._compiled: dict[tuple[Device, _Variant], _Compiled] = {}
        self._lock = threading.Lock()

    def __repr__(self) -> str:
        return f"<kernel {self.name}>"

    def bind(
        self, device: Device, grid: Sequence[int], *arguments: Any, lanes: int = 256, work: int = 1
    ) -> Step:
        """A step that runs the kernel over `grid` and keeps its arrays alive.

        On the GPU, `lanes` is the size of a team or of a map kernel's blocks, a power of two up to 1,024,
        and `work` is the number of points that each thread of a map kernel visits.
        """
        plan, arrays, addresses = self._prepare(device, grid, arguments, lanes, work)
        step: Any = functools.partial(plan.launch, plan.blocks, plan.pointers.pack(*addresses) + plan.scalars)
        step.kernel, step.arrays = self, arrays
        return step  # type: ignore[no-any-return]

    def plan(
        self, device: Device, grid: Sequence[int], *arguments: Any, lanes: int = 256, work: int = 1
    ) -> Plan:
        """As `bind`, for any arrays of these shapes and types that overlap no more than these do."""
        return self._prepare(device, grid, arguments, lanes, work)[0]

    def ptx(
        self, grid: Sequence[int], *arguments: Any, arch: str = "sm_90", lanes: int = 256, work: int = 1
    ) -> str:
        """The PTX that `bind` would run. The arguments may be NumPy arrays, and no GPU is needed."""
        return self.build(grid, *arguments, arch=arch, lanes=lanes, work=work, ptx=True).decode()

    def build(
        self,
        grid: Sequence[int],
        *arguments: Any,
        arch: str,
        lanes: int = 256,
        work: int = 1,
        ptx: bool = False,
    ) -> bytes:
        """The cubin, or the PTX, for a GPU architecture such as "sm_90"."""
        from phasediv.device.compiler import for_gpu

        variant = self._describe(True, grid, arguments, lanes, work)[0]
        return for_gpu.build(self._lower(variant), arch, ptx=ptx)

    def assembly(self, grid: Sequence[int], *arguments: Any) -> str:
        """The machine code that `bind` would run on this CPU, as text."""
        from phasediv.device.compiler import for_cpu

        return for_cpu.assembly(self._lower(self._describe(False, grid, arguments, 1, 1)[0]))

    def _describe(
        self, gpu: bool, grid: Sequence[int], arguments: tuple[Any, ...], lanes: int, work: int
    ) -> tuple[_Variant, _Arguments]:
        if lanes not in BLOCK_SIZES and (self.cooperative or lanes != 1) and gpu:
            raise InputError(f"kernel {self.name}: lanes must be a power of two from 32 to 1024, not {lanes}")
        taken, lengths = _Arguments(), tuple(map(int, grid))
        if gpu:
            axes = tuple(map(drivers.magic, lengths))
            form = taken.take((self.body, axes))
            taken.wide = False  # the multipliers use all 32 bits, and are meant to wrap
            form += taken.take((arguments, math.prod(lengths), Static(work)))
            target = Target(True, self.cooperative, lanes, taken.wide, self.exact)
        else:
            form = taken.take((self.body, lengths, arguments))
            checked = os.environ.get("PHASEDIV_CHECK_BOUNDS") == "1"
            target = Target(False, self.cooperative, exact=self.exact, checked=checked)
        return _Variant(form, taken.double, target), taken

    def _lower(self, variant: _Variant) -> Program:
        driver: Body = drivers.nest
        if variant.target.gpu:
            driver = drivers.block_per_point if self.cooperative else drivers.thread_per_point
        return lower(self.name, driver, *variant)

    def _compile(self, device: Device, variant: _Variant) -> _Compiled:
        with self._lock:
            compiled = self._compiled.get((device, variant))
            if compiled is None:
                program = self._lower(variant)
                integer = "i" if variant.target.gpu and not variant.target.wide else "q"
                codes = {Kind.INT: integer, Kind.SINGLE: "f", Kind.DOUBLE: "d"}
                compiled = self._compiled[device, variant] = _Compiled(
                    device.load(program),
                    struct.Struct("".join(codes[scalar.kind] for scalar in program.scalars)),
                    tuple(buffer.name in program.written for buffer in program.arrays),
                )
        return compiled

    def _prepare(
        self, device: Device, grid: Sequence[int], arguments: tuple[Any, ...], lanes: int, work: int
    ) -> tuple[Plan, list[Array], list[int]]:
        variant, taken = self._describe(device is not CPU, grid, arguments, lanes, work)
        addresses = [self._address(device, array) for array in taken.arrays]
        compiled = self._compile(device, variant)
        if _overlap(taken.arrays, addresses, compiled.written):
            compiled = self._compile(device, variant._replace(target=variant.target._replace(aliased=True)))
        for array, written in zip(taken.arrays, compiled.written, strict=True):
            if written and device is CPU and not array.flags.writeable:
                raise InputError(f"kernel {self.name} writes to an array that is read-only")
        points = math.prod(grid)
        blocks = int(points if self.cooperative else -(-points // (lanes * work)))
        launch = compiled.launch if points else _nothing
        plan = Plan(launch, blocks, struct.Struct(f"{len(addresses)}P"), compiled.layout.pack(*taken.scalars))
        return plan, taken.arrays, addresses

    def _address(self, device: Device, array: Array) -> int:
        address = device.address(array)
        if address is None:
            raise InputError(
                f"kernel {self.name} needs contiguous arrays on the {device.name}, "
                f"and the one of shape {array.shape} is not"
            )
        return address


def _nothing(blocks: int, packed: bytes) -> None:
    pass


def _overlap(arrays: list[Array], addresses: list[int], written: tuple[bool, ...]) -> bool:
    """Whether an array that the kernel writes shares memory with another."""
    any_end = written_end = 0
    for start, size, writes in sorted(
        zip(addresses, (array.nbytes for array in arrays), written, strict=True)
    ):
        if size and start < (any_end if writes else written_end):
            return True
        any_end = max(any_end, start + size)
        written_end = max(written_end, start + size) if writes else written_end
    return False


class _Decorator:
    def __init__(self, cooperative: bool) -> None:
        self._cooperative = cooperative

    @overload
    def __call__(self, body: Body) -> Kernel: ...
    @overload
    def __call__(self, *, exact: bool) -> Callable[[Body], Kernel]: ...
    def __call__(self, body: Body | None = None, *, exact: bool = False) -> Any:
        make = functools.partial(Kernel, cooperative=self._cooperative, exact=exact)
        return make if body is None else make(body)


map_kernel = _Decorator(cooperative=False)
"""Make a kernel that calls the function once at every point of a grid, the last axis fastest."""
team_kernel = _Decorator(cooperative=True)
"""Make a kernel that gives every point of a grid to a team of lanes."""
