"""Any number of problems, in chunks that fit a memory budget.

Each worker is a thread with an engine and a stream of its own. On the CPU that uses every core; on the
GPU one worker's transfers and last slow problems overlap with another's bulk.
"""

import math
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np

from phasediv.device import Array, Device, to_host
from phasediv.errors import InputError
from phasediv.solver import pool
from phasediv.solver.engine import Engine, footprint
from phasediv.solver.outputs import fields_of
from phasediv.solver.request import Request
from phasediv.solver.setup import Setup

Progress = Callable[[int, int], object]

_SMALL = 256 * 2**20  # bytes that are taken without asking how much is free
_USUAL_BUDGET = 8 * 2**30
_CPU_CHUNK = 4 * 2**20  # about what stays in a core's caches
_GPU_CHUNK = 512 * 2**20  # at least, where there is so much: enough to hide the launches
_GPU_WORKERS = {True: 2, False: 6}  # by whether the images are on the GPU; host copies need threads


class Share(NamedTuple):
    capacity: int
    workers: int
    budget: int


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def share_out(setup: Setup, device: Device, count: int, resident: bool, memory: int | None) -> Share:
    """How many problems an engine takes, and how many engines work."""
    fixed, each = footprint(setup)
    if device.name == "cpu":
        workers = min(cores(), count)
        wanted = min(max(1, _CPU_CHUNK // each), math.ceil(count / workers))
    else:
        workers = max(1, min(_GPU_WORKERS[resident], cores(), count, count * each // _GPU_CHUNK))
        wanted = math.ceil(count / workers)
    need, budget = workers * (fixed + wanted * each), memory or _SMALL
    if memory is None and need > _SMALL:
        free = device.free_memory() + pool.idle_bytes(device)
        budget = min(free, max(min(_USUAL_BUDGET, free // 2), fixed + each))
    if fixed + each > budget:
        source = "memory allows" if memory else f"the {device.name.upper()} has free"
        raise InputError(
            f"one problem needs {(fixed + each) / 2**20:,.0f} MiB but {source} {budget / 2**20:,.0f} MiB;"
            " give it more, or use fewer modes, frames or pixels, or solve in patches"
        )
    workers = min(workers, budget // (fixed + each))
    largest = min(wanted, (budget // workers - fixed) // each)
    rounds = math.ceil(count / (largest * workers))
    return Share(math.ceil(count / (rounds * workers)), workers, budget)


def check_room(setup: Setup, device: Device, count: int) -> None:
    """Refuse problems that must be held all at once, if they cannot be."""
    fixed, each = footprint(setup)
    if (need := fixed + count * each) > _SMALL and need > (free := device.free_memory()):
        raise InputError(
            f"shape needs {need / 2**20:,.0f} MiB but the {device.name.upper()} has {free / 2**20:,.0f} MiB"
            " free; plan for fewer problems, or use solve, which works in chunks"
        )


def collect(engine: Engine, resident: bool) -> dict[str, Array]:
    """All of an engine's results, in one copy."""
    block = engine.outputs.block
    return engine.outputs.views(block.copy() if resident or engine.device.name == "cpu" else to_host(block))


def solve_all(request: Request, memory: int | None, progress: Progress | None) -> dict[str, Array]:
    """Every field of the result, with one leading axis."""
    setup, device, count = request.setup, request.device, request.count
    capacity, workers, budget = share_out(setup, device, max(count, 1), request.resident, memory)
    pool.make_room(setup, device, capacity, workers, budget)
    report = progress or (lambda done, total: None)
    if capacity == count and count * footprint(setup).each <= _SMALL:
        with pool.borrow(setup, device, capacity) as engine:
            engine.load(request.inputs(0, count))
            engine.run()
            results = collect(engine, request.resident)
        report(count, count)
        return results
    return _Chunks(request, capacity, report).run(workers)


class _Chunks:
    def __init__(self, request: Request, capacity: int, report: Progress) -> None:
        self._request, self._capacity, self._report = request, capacity, report
        empty = request.device.empty if request.resident else np.empty
        self._results = {
            name: empty((request.count, *field.shape), field.dtype)
            for name, field in fields_of(request.setup).items()
        }
        self._firsts = iter(range(0, request.count, capacity))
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
        request, device, finished = self._request, self._request.device, 0
        try:
            with stream, pool.borrow(request.setup, device, self._capacity) as engine:
                while (first := self._next(finished)) is not None:
                    finished = min(self._capacity, request.count - first)
                    engine.load(request.inputs(first, first + finished))
                    engine.run()
                    for name, values in engine.outputs.arrays.items():
                        device.copy_into(self._results[name][first : first + finished], values[:finished])
        except BaseException:
            self._stopped = True
            raise
