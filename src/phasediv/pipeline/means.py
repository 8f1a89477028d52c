"""Means over a cube of any size, read a block at a time and reduced on the device."""

import itertools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phasediv import kernels
from phasediv.device import Array, Device, resolve_device, to_host
from phasediv.errors import InputError
from phasediv.io.cube import Axis, Box, Cube, Wavelengths, require_memory

Progress = Callable[[int, int], None]

BLOCK_BYTES = 2**26
_LEAST_BLOCK_BYTES = 4_096


@dataclass(frozen=True)
class Mean:
    """A mean on the host, with what it is a mean of."""

    values: NDArray[np.float64]
    cube: Cube  # Closed by now: only its description is of use.
    axes: tuple[int, ...]  # Those that were averaged over.
    device: str
    wavelengths: Wavelengths | None = None
    band: int = 0  # The axis of `values` to which the wavelengths belong.

    @property
    def kept(self) -> tuple[Axis, ...]:
        return tuple(axis for index, axis in enumerate(self.cube.axes) if index not in self.axes)


def choose_axes(cube: Cube, text: str | None, frame: bool = False) -> tuple[int, ...]:
    """The axes to average over: those in `text`, else rows and columns, or all others for a mean `frame`."""
    if (text or "").strip().lower() == "all" or (text is None and cube.ndim < 2):
        return tuple(range(cube.ndim))
    if text is not None:
        axes = [cube.find_axis(word, "--axis") for word in re.split(r"[,\s]+", text.strip("()[], "))]
        if len(set(axes)) < len(axes):
            raise InputError(f"--axis {text} names an axis twice")
        return tuple(sorted(axes))
    image = cube.image_axes(
        [index for index, axis in enumerate(cube.axes) if axis.name == "band"][: cube.ndim - 2]
    )
    return tuple(index for index in range(cube.ndim) if (index in image) != frame)


def labelled_mean(cube: Cube, axes: tuple[int, ...], device: str = "auto", **options: Any) -> Mean:
    """`stream_mean` on the host, with the file's wavelengths where their axis is kept."""
    wavelengths, band = cube.metadata.wavelengths(), None
    if wavelengths is not None:
        fitting = [index for index, length in enumerate(cube.shape) if length == len(wavelengths.values)]
        declared = [index for index in fitting if cube.axes[index].name == "band"]
        band = next(reversed(declared or [index for index in fitting if not cube.axes[index].name]), None)
    chosen = resolve_device(device)
    values = to_host(stream_mean(cube, axes, chosen, **options))
    if band is None or band in axes:
        return Mean(values, cube, axes, chosen.name)
    return Mean(values, cube, axes, chosen.name, wavelengths, band - sum(axis < band for axis in axes))


def stream_mean(
    cube: Cube,
    axes: Sequence[int],
    device: Device,
    *,
    skip_nan: bool = True,
    block_bytes: int = BLOCK_BYTES,
    progress: Progress | None = None,
) -> Array:
    """The mean over `axes`, in double precision, left on `device`.

    Memory holds one block and the result.
    """
    # In the file's own order every block is one unbroken run, and needs no rearranging.
    order = sorted(range(cube.ndim), key=lambda index: cube.axes[index].rank)
    kept = [index for index in order if index not in axes]
    reduced = tuple(order.index(index) for index in axes)
    shape = [cube.shape[index] for index in kept]
    require_memory(f"the mean of {cube.name}", shape, np.float64)
    total, missing = device.zeros(shape, np.float64), None
    boxes = blocks(cube, block_bytes)
    for done, box in enumerate(boxes, start=1):
        values = cube[box].view()
        place = (*(box[index] for index in kept), ...)
        sums, gaps = _sums(device, device.asarray(values.transpose(order)), reduced, skip_nan)
        total[place] += sums
        if gaps is not None:
            missing = device.zeros(shape, np.int64) if missing is None else missing
            missing[place] += gaps
        del values, sums  # Unmap this block before the next is touched.
        if progress is not None:
            progress(done, len(boxes))
    count = prod(cube.shape[index] for index in axes)
    with np.errstate(invalid="ignore"):  # Where all are NaN, so is the mean.
        total /= count if missing is None else count - missing
    return total.transpose(tuple(map(int, np.argsort(kept))))


def blocks(cube: Cube, block_bytes: int) -> list[Box]:
    """Boxes that tile the cube in the order of the file, each of whole chunks and about `block_bytes`."""
    # Narrow values are counted as four bytes, since the sums of a block can be as many as its values.
    budget = max(block_bytes, _LEAST_BLOCK_BYTES) // max(cube.dtype.itemsize, 4)
    order = sorted(range(cube.ndim), key=lambda index: cube.axes[index].rank)
    sides = [min(axis.chunk, axis.length) for axis in cube.axes]
    for index in reversed(order):
        sides[index] = min(sides[index] * max(budget // prod(sides), 1), cube.shape[index])
        if sides[index] < cube.shape[index]:
            break
    spans = [
        [
            slice(start, min(start + sides[index], cube.shape[index]))
            for start in range(0, cube.shape[index], sides[index])
        ]
        for index in order
    ]
    return [tuple(box[order.index(index)] for index in range(cube.ndim)) for box in itertools.product(*spans)]


def _sums(device: Device, block: Array, axes: tuple[int, ...], skip_nan: bool) -> tuple[Array, Array | None]:
    """A block's sums over `axes`, and the number of NaN left out of each, if there are any."""
    xp, count = device.xp, prod(block.shape[axis] for axis in axes)
    if count == 1 and not (skip_nan and xp.isnan(block).any()):
        return block.squeeze(axes), None
    if block.dtype.kind == "b" or block.dtype == np.float16:
        block = block.astype(np.float32)
    sums = device.empty([length for axis, length in enumerate(block.shape) if axis not in axes], np.float64)
    kernels.mean(block, axes, out=sums)
    if not (skip_nan and block.dtype.kind == "f" and xp.isnan(sums).any()):
        sums *= count
        return sums, None
    gaps = xp.isnan(block).sum(axis=axes)
    kernels.mean(block, axes, out=sums, skip_nan=True)
    return xp.where(gaps < count, sums * (count - gaps), 0.0), gaps
