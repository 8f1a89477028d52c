"""The mean of a stack of frames and each pixel's highest value, in one pass over the file."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from math import prod
from typing import Any, NamedTuple

import numpy as np

from phasediv.device import Array, Device, map_kernel
from phasediv.device import maths as m
from phasediv.device.cpu import cores
from phasediv.io.cube import Cube, require_memory
from phasediv.kernels.tiles import tile_length, tiling
from phasediv.pipeline.means import Progress, blocks

_BLOCK_BYTES = 2**27
_BYTES_A_THREAD = 2**22  # Less is done sooner than a thread is started.
_MOST_THREADS = 8  # Memory is the limit long before the cores are.


class Stacked(NamedTuple):
    """(row, column) arrays on the device. Both leave out NaN."""

    mean: Array
    peak: Array


def computable(dtype: np.dtype[Any]) -> Any:
    """The types that cameras write go to a kernel as they are; the rest are converted on the way."""
    if dtype.name in ("uint8", "uint16", "int16", "int32", "float32", "float64"):
        return dtype.name
    return np.float32 if dtype.itemsize < 4 else np.float64


def threads_for(frames: Cube, device: Device) -> int:
    """How many threads should share a pass over `frames`. A GPU's work stays on the caller's stream."""
    worthwhile = prod(frames.shape) * frames.dtype.itemsize // _BYTES_A_THREAD
    return max(1, min(cores(), _MOST_THREADS, worthwhile)) if device.name == "cpu" else 1


def overlapped[T](tasks: Iterable[Callable[[], T]], threads: int) -> Iterator[T]:
    """Each task's result in order. Tasks are drawn on this thread, only a few ahead of those that run."""
    if threads == 1:
        yield from (task() for task in tasks)
        return
    with ThreadPoolExecutor(threads, thread_name_prefix="phasediv") as pool:
        pending: deque[Future[T]] = deque()
        for task in tasks:
            pending.append(pool.submit(task))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


@map_kernel(exact=True)
def _add_frames(
    y: int, tile: int, block: Array, first: int, corner: tuple[int, int], width: int, total: Array,
    peak: Array, gaps: Array | None,
) -> None:  # fmt: skip
    row, start = corner[0] + first + y, tile * width
    for frame in range(block.shape[0]):
        for i in range(tile_length(tile, width, block.shape[2])):
            value, x = block[frame, first + y, start + i], corner[1] + start + i
            peak[row, x] = value if value > peak[row, x] else peak[row, x]
            if gaps is None:
                total[row, x] += m.double(value)
            else:
                total[row, x] += 0.0 if m.isnan(value) else m.double(value)
                gaps[row, x] += 1 if m.isnan(value) else 0


def stack_frames(frames: Cube, device: Device, progress: Progress | None = None) -> Stacked:
    """Reduce (frame, row, column) `frames`, a block at a time. Sums are in double precision."""
    if frames.axes[1].rank > frames.axes[2].rank:  # Turning the results is cheaper than turning each frame.
        turned = stack_frames(frames.transposed((0, 2, 1)), device, progress)
        return Stacked(turned.mean.T, turned.peak.T)
    shape, dtype = frames.shape[1:], np.dtype(computable(frames.dtype))
    require_memory(f"the mean of {frames.name}", shape, np.float64)
    total, peak = device.zeros(shape, np.float64), device.empty(shape, dtype)
    peak.fill(-np.inf if dtype.kind == "f" else np.iinfo(dtype).min)
    gaps = device.zeros(shape, np.int32) if frames.dtype.kind == "f" else None
    # `blocks` counts a narrow value as four bytes, for sums that are not made here.
    boxes = blocks(frames, _BLOCK_BYTES * max(4 // dtype.itemsize, 1))
    threads = threads_for(frames, device)
    for done, box in enumerate(boxes, start=1):
        block = device.asarray(frames[box].view(), dtype)
        corner, rows = (box[1].start, box[2].start), block.shape[1]
        tiles, width = tiling(device.name == "gpu", block.shape[2], work=8)
        share = -(-rows // threads)
        steps = [
            _add_frames.bind(
                device, (min(share, rows - first), tiles), block, first, corner, width, total, peak, gaps
            )
            for first in range(0, rows, share)
        ]
        list(overlapped(steps, threads))
        del block, steps  # Unmap this block before the next is touched.
        if progress is not None:
            progress(done, len(boxes))
    with np.errstate(invalid="ignore"):  # Where all are NaN, so is the mean.
        total /= len(frames) if gaps is None else len(frames) - gaps
    return Stacked(total, peak)
