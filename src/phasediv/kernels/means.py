"""The mean over any axes, as a short chain of reductions whose shape depends on the cube's alone."""

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from phasediv.device import Array, Device, Layout, Static, device_of
from phasediv.device.foreign import is_contiguous
from phasediv.device.tuning import Launch
from phasediv.errors import InputError
from phasediv.kernels.jobs import Recipe, Stage
from phasediv.kernels.memory import unwrap
from phasediv.kernels.operation import Operation, Request
from phasediv.kernels.reductions import (
    AS_RUNS,
    AS_WORDS,
    ROWS_IN_FLIGHT,
    SINGLY,
    sum_by_team,
    sum_columns,
    sum_few,
    sum_rows,
)
from phasediv.kernels.tiles import CPU_TILE

Axis = int | Sequence[int] | None

_AXIS_LISTS = (list, np.ndarray)
_RUN_BYTES = 16  # the widest access of a GPU thread
# For each size of value: the columns that fill a GPU's memory pipeline, and the default run of a thread.
# More columns would only make more partial sums.
_GPU_WALKS = {1: (2**20, 8), 2: (2**18, 2), 4: (2**18, 4), 8: (2**17, 2), 16: (2**16, 1)}
_CPU_COLUMNS = 1024
_SHORTEST_CPU_COLUMN = 256  # keeps the partial sums small beside the cube
_LONGEST_COLUMN = 4096  # bounds the rounding error of one running sum
_MANY_ROWS, _LONGEST_ROW = 4096, 2**16  # between these a warp for each row fills a GPU
_RUNS_A_ROW, _RUNS_A_LANE = 2, 4
_FEW, _ROWS_A_THREAD = 8, 4  # up to so many values in a row, a thread takes so many rows
_SMALL_ON_GPU = 2**20  # values; up to here one launch beats perfect coalescing


def _axes(axis: Axis, ndim: int) -> tuple[int, ...]:
    try:
        given = range(ndim) if axis is None else map(operator.index, np.atleast_1d(np.asarray(axis, object)))
        return np.lib.array_utils.normalize_axis_tuple(tuple(given), ndim)
    except TypeError, ValueError:
        raise InputError(f"mean needs distinct axes of a {ndim}-dimensional cube, not {axis!r}") from None


def _groups(shape: Sequence[int], axes: Sequence[int]) -> list[tuple[bool, int]]:
    """The shape with like neighbours merged: whether each group is reduced, and its length."""
    lengths = [(axis in axes, length) for axis, length in enumerate(shape) if length != 1]
    merged = itertools.groupby(lengths, key=operator.itemgetter(0))
    groups = [(reduced, math.prod(length for _, length in group)) for reduced, group in merged]
    return groups if any(reduced for reduced, _ in groups) else [(True, 1), *groups]


def _team_size(request: Request, outer: int, count: int, inner: int) -> int:
    """The lanes of a team for each result, or 0 where walking down columns is better."""
    if not request.gpu:
        return 32 if inner == 1 and count <= 16 * _LONGEST_COLUMN else 0
    small = outer * count * inner <= _SMALL_ON_GPU and count <= 16 * 1024
    return min(max(1 << (count // 8).bit_length(), 32), 1024) if small and count >= 128 else 0


def _row_walk(count: int, itemsize: int) -> tuple[int, int, int]:
    """The values in a run, the lanes for a row of `count` values, and the runs in flight in each."""
    run = min(_RUN_BYTES // itemsize, 1 << (count // _RUNS_A_ROW or 1).bit_length() - 1)
    runs = -(-(count + run - math.gcd(count, run)) // run)
    group = min(1 << (runs // _RUNS_A_LANE or 1).bit_length() - 1, 32)
    return run, group, min(-(-runs // group), 8)


def _folds(request: Request, outer: int, count: int, inner: int, itemsize: int) -> int:
    """How many rows to lay side by side, so that there are enough columns and none is too long."""
    fewest = -(-count // _LONGEST_COLUMN)
    if not request.gpu:
        return max(fewest, min(_CPU_COLUMNS // inner, count // _SHORTEST_CPU_COLUMN))
    folds = max(fewest, min(_GPU_WALKS[itemsize][0] // (outer * inner), count // (2 * ROWS_IN_FLIGHT)))
    # Whole rows then start on a boundary that suits the longest run, of one-byte values.
    multiple = _RUN_BYTES // math.gcd(inner, _RUN_BYTES)
    return -(-folds // multiple) * multiple if folds > 1 and count >= 8 * multiple else 1


class _Chain:
    """Collects the stages. Slot 0 is the cube, slot 1 the result, and partial sums follow."""

    def __init__(
        self, request: Request, launch: Launch, result: Layout, divisor: int, skip_nan: bool
    ) -> None:
        self.request, self.launch, self.result = request, launch, result
        self.divisor, self.skip_nan = divisor, skip_nan
        self.stages: list[Stage] = []
        self.scratch: list[Layout] = []

    def reduce(self, outer: int, count: int, inner: int, last: bool) -> None:
        """Add the stages that reduce (outer, count, inner) to (outer, inner)."""
        source = (self.scratch or self.request.inputs)[-1].reshape(outer, count * inner)
        lanes = _team_size(self.request, outer, count, inner)
        short = source.dtype.kind in "biu" and source.dtype.itemsize <= 2
        by_rows = (
            self.request.gpu and not lanes and inner == 1 and outer >= _MANY_ROWS and count <= _LONGEST_ROW
        )
        folds = 1 if lanes or by_rows else _folds(self.request, outer, count, inner, source.dtype.itemsize)
        slots = [len(self.scratch) + 1 if self.scratch else 0, 1]
        target, final = self.result.reshape(outer, inner), last and folds == 1
        divisor = self.divisor if final else None
        if not final:
            # No column is so long that a sum of short integers outgrows 32 bits.
            dtype = np.int32 if short and not (lanes or by_rows) else complex if self.skip_nan else float
            target = Layout((outer, folds * inner), np.dtype(dtype))
            self.scratch.append(target)
            slots[1] = len(self.scratch) + 1
        if lanes:
            arguments = (source, target, divisor, Static(1) if inner == 1 else inner, Static(self.skip_nan))
            self.stages.append(Stage(sum_by_team, (outer, inner), arguments, slots, Launch(lanes, 1)))
            return
        if by_rows:
            flat = (source.reshape(source.size), target.reshape(outer), divisor)
            self.stages.append(self._along_rows(flat, count, short, slots))
            return
        run = self._run(source, folds * inner)
        span = run if self.request.gpu else CPU_TILE * self.launch.work
        columns = (source, target, divisor, Static(span), Static((run, self.skip_nan, short)))
        grid = (outer, -(-folds * inner // span))
        self.stages.append(Stage(sum_columns, grid, columns, slots, self.launch._replace(work=1)))
        if folds > 1:
            self.reduce(outer, folds, inner, last)

    def _along_rows(self, flat: tuple[Any, ...], count: int, short: bool, slots: list[int]) -> Stage:
        """`flat` is the source, the target and the divisor."""
        dtype, rows = flat[0].dtype, flat[1].size
        if count <= _FEW:
            launch = self.launch._replace(work=_ROWS_A_THREAD)
            return Stage(sum_few, (rows,), (*flat, Static((count, self.skip_nan, short))), slots, launch)
        run, group, depth = _row_walk(count, dtype.itemsize)
        reading = AS_WORDS if dtype == np.uint8 else AS_RUNS
        walk = Static((group, depth, reading if self.request.aligned or self.stages else SINGLY))
        arguments = (*flat, count, walk, Static((run, self.skip_nan, short)))
        lanes = min(2 * self.launch.lanes, 1024)  # short rows are bound by the rate at which blocks start
        return Stage(sum_rows, (-(-rows * group // lanes),), arguments, slots, Launch(lanes, 1))

    def _run(self, source: Layout, width: int) -> int:
        """The values that a GPU thread reads in one access, as far as alignment allows."""
        if not self.request.gpu or source.dtype.kind == "c" or not (self.request.aligned or self.stages):
            return 1
        slabs, length = source.shape
        return math.gcd(self.launch.work, _RUN_BYTES // source.dtype.itemsize, width, length * (slabs > 1))


class _Mean(Operation):
    name = "mean"
    works = (1, 2, 4, 8, 16)

    def prepare(self, device: Device, inputs: Sequence[Array], setting: Any) -> Sequence[Array]:
        (cube,) = inputs
        if cube.dtype.kind == "c":
            raise InputError(f"mean takes floats or integers, not {cube.dtype}")
        if any(cube.shape[axis] == 0 for axis in _axes(setting[0], cube.ndim)):
            raise InputError(f"mean has nothing to average: the cube's shape is {cube.shape}")
        widened = {"e": np.float32, "g": np.float64}.get(cube.dtype.char)
        return [device.asarray(cube, widened)]

    def default(self, request: Request) -> Launch:
        return Launch(128, _GPU_WALKS[request.inputs[0].dtype.itemsize][1] if request.gpu else 8)

    def recipe(self, request: Request, launch: Launch) -> Recipe:
        (cube,), (axis, skip_nan, wanted) = request.inputs, request.setting
        axes = _axes(axis, len(cube.shape))
        natural = cube.dtype if cube.dtype.kind == "f" else np.dtype(float)
        shape = tuple(length for index, length in enumerate(cube.shape) if index not in axes)
        result = Layout(shape, np.dtype(f"f{wanted}") if wanted in (4, 8) else natural)
        divisor = math.prod(cube.shape[index] for index in axes)
        chain = _Chain(request, launch, result, divisor, bool(skip_nan) and cube.dtype.kind == "f")
        groups = _groups(cube.shape, axes)
        # The longest group goes first, which leaves the least for the others.
        while cube.size and any(reduced for reduced, _ in groups):
            place, lengths = groups.index(max(groups)), [length for _, length in groups]
            del groups[place]
            last = not any(reduced for reduced, _ in groups)
            chain.reduce(math.prod(lengths[:place]), lengths[place], math.prod(lengths[place + 1 :]), last)
        return Recipe((result,), tuple(chain.stages), tuple(chain.scratch))


MEAN = _Mean()


def mean(cube: Any, axis: Axis = None, out: Any = None, *, skip_nan: bool = False) -> Array:
    """Average a cube over some axes, in double precision and with the same bits on every run.

    Parameters
    ----------
    cube
        Floats or integers, of any shape and layout.
    axis : int or sequence of int
        The axes to average over; by default, all.
    out : optional
        A C-contiguous float32 or float64 array for the result.
    skip_nan
        Leave NaN out of the sums and the counts. Where nothing else is left, the mean is NaN.

    Returns
    -------
    The means, on the cube's device: float32 for a float32 cube, and otherwise float64.
    """
    if isinstance(axis, _AXIS_LISTS):
        axis = tuple(np.ravel(axis).tolist())
    if not is_contiguous(cube):
        cube, axis, order = _in_memory_order(unwrap(cube), axis)
        if order != sorted(order):
            return _transposed_mean(cube, axis, out, skip_nan, order)
    if out is None:
        return MEAN.run((cube,), (axis, skip_nan, None), None)[0]
    return MEAN.run((cube,), (axis, skip_nan, getattr(unwrap(out), "itemsize", None)), (out,))[0]


def _in_memory_order(cube: Any, axis: Axis) -> tuple[Any, Axis, list[int]]:
    """A transposed or reversed cube as the contiguous one under it, which spares a copy.

    Also gives the axes to average there, and which of the cube's axes the remaining ones are.
    """
    if not hasattr(cube, "__dlpack__") or isinstance(cube, np.ma.MaskedArray):
        return cube, axis, []
    view = device_of(cube).adopt(cube)
    if view.flags.c_contiguous:
        return cube, axis, []
    axes = _axes(axis, view.ndim)
    view = view[
        tuple(slice(None, None, -1 if i in axes and view.strides[i] < 0 else 1) for i in range(view.ndim))
    ]
    order = sorted(range(view.ndim), key=lambda index: -abs(view.strides[index]))
    moved = tuple(place for place, index in enumerate(order) if index in axes)
    return view.transpose(order), moved, [index for index in order if index not in axes]


def _transposed_mean(cube: Array, axis: Axis, out: Any, skip_nan: bool, order: list[int]) -> Array:
    device, itemsize = device_of(cube), getattr(unwrap(out), "itemsize", None)
    means = MEAN.run((cube,), (axis, skip_nan, itemsize), None)[0].transpose(np.argsort(order).tolist())
    # A mean over no axes is a copy, with the checks that any `out` gets.
    return device.asarray(means) if out is None else mean(device.asarray(means), (), out)
