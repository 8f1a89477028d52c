"""Any number of problems, in chunks that fit a memory budget.

Each worker is a thread with an engine and a stream of its own. On the CPU that uses every core; on the
GPU one worker's transfers and last slow problems overlap with another's bulk.
"""

import math
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np

from phasediv.device import Array, Device, to_host
from phasediv.device.cpu import cores
from phasediv.errors import InputError
from phasediv.solver.request import Request
from phasediv.solver.runtime import pool
from phasediv.solver.runtime.engine import Engine
from phasediv.solver.runtime.outputs import fields_of
from phasediv.solver.runtime.plan import Footprint, footprint
from phasediv.solver.setup import Setup

Progress = Callable[[int, int], object]

_SMALL = 256 * 2**20  # bytes that are taken without asking how much is free
_USUAL_BUDGET = 8 * 2**30
_CPU_CHUNK = 4 * 2**20  # about what stays in a core's caches
_GPU_CHUNK = 160 * 2**20  # at least, where there is so much: enough to hide the launches
_GPU_WORKERS = {True: 2, False: 8}  # by whether the images are on the GPU; host copies need threads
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
    return Engine(setup, device, count, _threads(device, 1))


def collect(engine: Engine, resident: bool) -> dict[str, Array]:
    """All of an engine's results, in one copy."""
    block = engine.outputs.block
    return engine.outputs.views(block.copy() if resident or engine.device.name == "cpu" else to_host(block))


def solve_all(request: Request, memory: int | None, progress: Progress | None) -> dict[str, Array]:
    """Every field of the result, with one leading axis."""
    count = request.count
    kind, workers, budget = share_out(request.setup, request.device, max(count, 1), request.resident, memory)
    pool.make_room(kind, workers, budget)
    report = progress or (lambda done, total: None)
    if kind.capacity == count and kind.size <= _SMALL:
        with pool.borrow(kind) as engine:
            engine.load(request.inputs(0, count))
            engine.run()
            results = collect(engine, request.resident)
        report(count, count)
        return results
    return _Chunks(request, kind, report).run(workers)


class _Chunks:
    def __init__(self, request: Request, kind: pool.Kind, report: Progress) -> None:
        self._request, self._kind, self._report = request, kind, report
        empty = request.device.empty if request.resident else np.empty
        self._results: dict[str, Array] = {
            name: empty((request.count, *field.shape), field.dtype)
            for name, field in fields_of(request.setup).items()
        }
        self._firsts = iter(range(0, request.count, kind.capacity))
        self._lock = threading.Lock()
        self._done, self._stopped = 0, False

    def run(self, workers: int) -> dict[str, Array]:
        streams = [self._request.device.stream() for _ in range(workers if self._request.count else 0)]
        with ThreadPoolExecutor(workers, thread_name_prefix="phasediv") as threads:
            try:
                for task in [threads.submit(self._work, stream) for stream in streams]:
                    task.result()
            finally:
                self._stopped = True  # after Ctrl-C, each worker ends with the chunk in hand
        return self._results

    def _next(self, finished: int) -> int | None:
        with self._lock:
            if finished:
                self._done += finished
                self._report(self._done, self._request.count)
            return None if self._stopped else next(self._firsts, None)

    def _work(self, stream: AbstractContextManager[Any]) -> None:
        request, finished = self._request, 0
        try:
            with stream, pool.borrow(self._kind) as engine:
                while (first := self._next(finished)) is not None:
                    finished = min(engine.capacity, request.count - first)
                    engine.load(request.inputs(first, first + finished))
                    engine.run()
                    arrays = engine.outputs.arrays if request.resident else engine.results_on_host()
                    for name, values in arrays.items():
                        self._results[name][first : first + finished] = values[:finished]
        except BaseException:
            self._stopped = True
            raise
