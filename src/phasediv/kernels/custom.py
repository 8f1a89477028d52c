"""A user's own formula as one fused kernel."""

import functools
import inspect
import itertools
import math
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from phasediv.device import Array, Device, Kernel, Layout, Static
from phasediv.device import maths as m
from phasediv.device.compiler.scope import definition
from phasediv.device.kernel import result_types
from phasediv.device.tuning import Launch
from phasediv.errors import InputError
from phasediv.kernels.jobs import Recipe, Stage
from phasediv.kernels.operation import Operation, Request, precision

_NUMBERS = (int, float, complex, np.number, np.bool_)


class _Call(NamedTuple):
    """The kernel's one argument. The numbers come last, where a plan can replace them."""

    function: Any
    sources: Any  # each parameter's place among the arrays followed by the numbers
    varies: Any  # for each array, whether it runs along each axis of the grid or is broadcast
    arrays: tuple[Array, ...]
    outputs: tuple[Array, ...]
    numbers: tuple[complex, ...]


def _evaluate(call: _Call, point: tuple[int, ...]) -> Any:
    elements = tuple(
        array[tuple(index * along for index, along in zip(point, varies, strict=True))]
        for array, varies in zip(call.arrays, call.varies, strict=True)
    )
    values = (*(m.real(element) for element in elements), *call.numbers)
    return call.function(*(values[source] for source in call.sources))


def _store_one(*given: Any) -> None:
    point, call = given[:-1], given[-1]
    call.outputs[0][point] = _evaluate(call, point)


def _store_several(*given: Any) -> None:
    point, call = given[:-1], given[-1]
    for output, result in zip(call.outputs, _evaluate(call, point), strict=True):
        output[point] = result


def _collapse(
    shape: tuple[int, ...], layouts: Sequence[Layout]
) -> tuple[tuple[int, ...], list[tuple[bool, ...]]]:
    """The fewest grid axes that broadcasting allows, and which of them each array runs along."""
    padded = [(1,) * (len(shape) - len(layout.shape)) + layout.shape for layout in layouts]
    axes = [axis for axis, length in enumerate(shape) if length != 1]
    patterns = itertools.groupby(axes, key=lambda axis: tuple(given[axis] != 1 for given in padded))
    groups = [(pattern, math.prod(shape[axis] for axis in group)) for pattern, group in patterns]
    groups = groups or [((False,) * len(layouts), 1)]
    return tuple(length for _, length in groups), list(zip(*(pattern for pattern, _ in groups), strict=True))


class _Formula(Operation):
    """The setting is each parameter's kind: None for an array, or else float or complex."""

    def __init__(self, function: FunctionType) -> None:
        super().__init__()
        self.function, self.name = function, function.__name__
        self._kernels = [
            Kernel(body, cooperative=False, exact=True, name=self.name)
            for body in (_store_one, _store_several)
        ]
        self.several = False

    def subject(self, request: Request) -> str:
        code = self.function.__code__
        return repr((super().subject(request), code.co_code, code.co_names, request.setting))

    def prepare(self, device: Device, inputs: Sequence[Array], setting: Any) -> Sequence[Array]:
        try:
            np.broadcast_shapes(*(array.shape for array in inputs))
        except ValueError:
            shapes = ", ".join(str(array.shape) for array in inputs)
            raise InputError(f"{self.name} was given shapes that do not broadcast: {shapes}") from None
        real = precision(inputs)

        def element(array: Array) -> Any:
            # What fits in the working precision is converted as it is read, which saves a pass.
            if array.dtype.char in "?bBhHfF" and real == np.float32:
                return None
            return np.result_type(real, 1j) if array.dtype.kind == "c" else real

        return [device.asarray(array, element(array)) for array in inputs]

    def default(self, request: Request) -> Launch:
        return Launch(256, 2)

    def recipe(self, request: Request, launch: Launch) -> Recipe:
        shape = np.broadcast_shapes(*(layout.shape for layout in request.inputs))
        grid, varies = _collapse(shape, request.inputs)
        arrays = tuple(
            layout.reshape(*(length if along else 1 for length, along in zip(grid, axes, strict=True)))
            for layout, axes in zip(request.inputs, varies, strict=True)
        )
        order = sorted(range(len(request.setting)), key=lambda place: request.setting[place] is not None)
        sources = tuple(np.argsort(order).tolist())
        numbers = tuple(kind() for kind in request.setting if kind)
        call = _Call(self.function, Static(sources), Static(tuple(varies)), arrays, (), numbers)
        outputs = tuple(Layout(shape, dtype) for dtype in self._result_dtypes(call, len(grid), request))
        call = call._replace(outputs=tuple(output.reshape(*grid) for output in outputs))
        launch = launch if request.gpu else launch._replace(work=1)
        stage = Stage(self._kernels[self.several], grid, (call,), range(len(arrays + outputs)), launch)
        return Recipe(outputs, (stage,), in_place=True)

    def _result_dtypes(self, call: _Call, rank: int, request: Request) -> list[np.dtype]:
        found = result_types(_evaluate, call, (0,) * rank, name=self.name)
        self.several = isinstance(found, tuple)
        real = precision(request.inputs)
        dtypes = {bool: np.dtype(bool), int: real, float: real, complex: np.result_type(real, 1j)}
        kinds = found if self.several else (found,)
        if not kinds or not all(kind in dtypes for kind in kinds):
            raise InputError(f"{self.name} must return a number or a tuple of numbers")
        return [dtypes[kind] for kind in kinds]


class Elementwise:
    """A formula that runs over whole arrays. See `elementwise`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not isinstance(function, FunctionType):
            raise InputError(f"elementwise takes a function written in Python, not {function!r}")
        definition(function)  # reads the source now, before the file can change
        self._signature = inspect.signature(function)
        kinds = {parameter.kind for parameter in self._signature.parameters.values()}
        if "out" in self._signature.parameters or kinds - {inspect.Parameter.POSITIONAL_OR_KEYWORD}:
            raise InputError(f"{function.__name__} may only have plain parameters, and none called out")
        self.operation = _Formula(function)
        functools.update_wrapper(self, function)

    def split(self, *values: Any, **named: Any) -> tuple[tuple[Any, ...], tuple[Any, ...], list[float]]:
        """A call's arrays, the kind of each parameter, and the real numbers that make up the others."""
        if named or len(values) != len(self._signature.parameters):
            try:
                bound = self._signature.bind(*values, **named)
            except TypeError as error:
                raise InputError(f"{self.operation.name}: {error}") from None
            bound.apply_defaults()
            values = bound.args
        arrays: list[Any] = []
        kinds: list[type | None] = []
        numbers: list[float] = []
        for value in values:
            if not isinstance(value, _NUMBERS):
                arrays.append(value)
                kinds.append(None)
                continue
            is_complex = isinstance(value, complex | np.complexfloating)
            kinds.append(complex if is_complex else float)
            numbers += (float(value.real), float(value.imag))[: 1 + is_complex]
        return tuple(arrays), tuple(kinds), numbers

    def __call__(self, *values: Any, out: Any = None, **named: Any) -> Any:
        arrays, kinds, numbers = self.split(*values, **named)
        if not arrays:
            raise InputError(f"{self.operation.name} needs at least one array")
        if out is not None and not isinstance(out, tuple | list):
            out = (out,)
        results = self.operation.run(arrays, kinds, out, numbers)
        return tuple(results) if self.operation.several else results[0]


def elementwise(function: Callable[..., Any]) -> Elementwise:
    """Turn a function of real and complex scalars into one fused kernel for both devices.

    The result takes arrays, which broadcast, or plain numbers for its parameters, and `out=`. It returns
    an array for each value that the function returns, on the device of the arrays and in their precision.
    Integers are read as floats.

    The function may use arithmetic, comparisons, `if`, loops, other such functions, and the scalar
    functions of `math`, `cmath`, NumPy and `kernels.maths`. Anything else raises `InputError` with its file
    and line. Global constants are read when the kernel is first compiled.

    Examples
    --------
    >>> @elementwise
    ... def wiener(t1, t2, floor):
    ...     return t1 / (t2 + floor)
    """
    return Elementwise(function)
