"""Any number of problems, in chunks that fit a memory budget.

Each worker is a thread with an engine and a stream of its own. On the CPU that uses every core; on the
GPU one worker's transfers from the host overlap with another's work.
"""

import math
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from phasediv.device import Array, Device
from phasediv.device.cpu import cores
from phasediv.errors import InputError
from phasediv.solver.request import Request, as_index
from phasediv.solver.runtime import pool
from phasediv.solver.runtime.engine import Engine, engine_for
from phasediv.solver.runtime.outputs import fields_of
from phasediv.solver.runtime.plan import Footprint, footprint
from phasediv.solver.setup import Setup

type Wrap[T] = Callable[[dict[str, Array]], T]
Progress = Callable[[int, int], object]

_SMALL = 256 * 2**20  # bytes that are taken without asking how much is free
_USUAL_BUDGET = 8 * 2**30
_CPU_CHUNK = 4 * 2**20  # about what stays in a core's caches
_GPU_CHUNK = 160 * 2**20  # at least, where there is so much: enough to hide the launches
_GPU_WORKERS = {True: 1, False: 8}  # by whether the images are on the GPU; host copies need threads
_BYTES_A_PIXEL = 24  # the least that a plan holds


class Share(NamedTuple):
    kind: pool.Kind
    workers: int
    budget: int


def _budget(device: Device, need: int, least: int, memory: int | None) -> int:
    """The bytes allowed to work that would like `need` and must have `least`."""
    budget = memory or _SMALL
    if memory is None and need > _SMALL:
        free = device.free_memory() + pool.idle_bytes(device)
        budget = min(free, max(min(_USUAL_BUDGET, free // 2), least))
    if least > budget:
        source = "memory allows" if memory else f"the {device.name.upper()} has free"
        raise InputError(
            f"this shape needs {least / 2**20:,.0f} MiB or more at once but {source}"
            f" {budget / 2**20:,.0f} MiB; give it more, or use patches or fewer modes, frames or pixels"
        )
    return budget


def _checked_footprint(setup: Setup, device: Device, memory: int | None) -> Footprint:
    """A hopeless size is refused before even the tables for it are made."""
    least = _BYTES_A_PIXEL * sum(setup.frames_of(v) * v.channels * math.prod(v.shape) for v in setup.views)
    _budget(device, least, least, memory)
    return footprint(setup, device)


def share_out(setup: Setup, device: Device, count: int, resident: bool, memory: int | None) -> Share:
    """How many problems an engine takes, and how many engines work."""
    fixed, each, _ = _checked_footprint(setup, device, memory)
    if device.name == "cpu":
        workers = min(cores(), count)
        wanted = min(max(1, _CPU_CHUNK // each), math.ceil(count / workers))
    else:
        workers = max(1, min(_GPU_WORKERS[resident], cores(), count, count * each // _GPU_CHUNK))
        wanted = math.ceil(count / workers)
    budget = _budget(device, workers * (fixed + wanted * each), fixed + each, memory)
    workers = min(workers, budget // (fixed + each))
    largest = min(wanted, (budget // workers - fixed) // each)
    rounds = math.ceil(count / (largest * workers))
    kind = pool.Kind(setup, device, math.ceil(count / (rounds * workers)), _threads(device, workers))
    return Share(kind, workers, budget)


def _threads(device: Device, workers: int) -> int:
    """Cores that have no problem of their own share the larger steps of others'."""
    return max(1, cores() // workers) if device.name == "cpu" else 1


def whole_engine(setup: Setup, device: Device, count: int) -> Engine:
    """An engine outside the pool that holds all the problems at once."""
    fixed, each, _ = _checked_footprint(setup, device, None)
    _budget(device, fixed + count * each, fixed + count * each, None)
    return engine_for(setup, device, count, _threads(device, 1))


def solve_at_once[T](
    engine: Engine, request: Request, wrap: Wrap[T], from_last: bool = False
) -> tuple[dict[str, Array], T]:
    """The fields, and what `wrap` makes of them, from an engine that holds all the problems; in one copy."""
    device, source = engine.device, engine.outputs.block
    engine.load(request.inputs(range(request.count)))
    engine.start(from_last)
    # Filling the host's block maps its pages, which would otherwise hold up the copy.
    block = device.empty(source.shape, np.uint8) if request.resident else np.full(source.shape, 0, np.uint8)
    results = engine.outputs.views(block)
    wrapped = wrap(results)
    engine.conclude(partial(device.copy_into, block, source))
    device.synchronize()
    return results, wrapped


def solve_all[T](request: Request, memory: int | None, progress: Progress | None, wrap: Wrap[T]) -> T:
    """What `wrap` makes of the fields of the result, each with one leading axis.

    It is called while the device still works, so it may read no values.
    """
    count, report = request.count, progress or (lambda done, total: None)
    kind, workers = _room_for(request, max(count, 1), memory)
    if kind.capacity == count and kind.size <= _SMALL:
        with pool.borrow(kind) as engine:
            results, wrapped = solve_at_once(engine, request, wrap)
            left = engine.outgrown()
        if len(left) < count:
            report(count - len(left), count)
    else:
        empty = request.device.empty if request.resident else np.empty
        results = {name: empty((count, *f.shape), f.dtype) for name, f in fields_of(request.setup).items()}
        chunks = _Chunks(request, range(count), kind, results, report)
        wrapped, left = chunks.run(workers, wrap), np.sort(np.array(chunks.outgrown, np.intp))
    if len(left):
        request = request.handed_over()
        kind, workers = _room_for(request, len(left), memory)
        _Chunks(request, left, kind, results, report).run(workers, len)
    return wrapped


def _room_for(request: Request, count: int, memory: int | None) -> tuple[pool.Kind, int]:
    kind, workers, budget = share_out(request.setup, request.device, count, request.resident, memory)
    pool.make_room(kind, workers, budget)
    return kind, workers


class _Chunks:
    """Solves the `chosen` problems, which are all that are left, into their places in `results`."""

    def __init__(
        self,
        request: Request,
        chosen: range | NDArray[np.intp],
        kind: pool.Kind,
        results: dict[str, Array],
        report: Progress,
    ) -> None:
        self._request, self._kind, self._results, self._report = request, kind, results, report
        self._parts = (
            chosen[first : first + kind.capacity] for first in range(0, len(chosen), kind.capacity)
        )
        self._lock = threading.Lock()
        self._done, self._stopped = request.count - len(chosen), False
        self.outgrown: list[int] = []

    def run[T](self, workers: int, wrap: Wrap[T]) -> T:
        """The caller is the first worker, which spares it the wait for a thread."""
        if not self._request.count:
            return wrap(self._results)
        first, *others = (self._request.device.stream() for _ in range(workers))
        with ThreadPoolExecutor(workers, thread_name_prefix="phasediv") as threads:
            try:
                tasks = [threads.submit(self._work, stream, len) for stream in others]
                wrapped = self._work(first, wrap)
                for task in tasks:
                    task.result()
            finally:
                self._stopped = True  # after Ctrl-C, each worker ends with the chunk in hand
        return wrapped

    def _next(self, finished: int) -> range | NDArray[np.intp] | None:
        with self._lock:
            if finished:
                self._done += finished
                self._report(self._done, self._request.count)
            return None if self._stopped else next(self._parts, None)

    def _work[T](self, stream: AbstractContextManager[Any], wrap: Wrap[T]) -> T:
        request, finished = self._request, 0
        try:
            with stream, pool.borrow(self._kind) as engine:
                while (part := self._next(finished)) is not None:
                    engine.load(request.inputs(part))
                    engine.run()
                    arrays = engine.outputs.arrays if request.resident else engine.results_on_host()
                    for name, values in arrays.items():
                        self._results[name][as_index(part)] = values[: len(part)]
                    outgrown = [part[slot] for slot in engine.outgrown()]
                    self.outgrown.extend(outgrown)
                    finished = len(part) - len(outgrown)
                return wrap(self._results)
        except BaseException:
            self._stopped = True
            raise
