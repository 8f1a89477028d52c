"""Runs many compiled steps in one call, which leaves the interpreter lock to other threads throughout.

Where steps come in parts, helper threads join that call, and end with it. Any thread takes the next
part whose turn has come, so a helper that is late or gets no core holds nothing up.
"""

import ctypes
import functools
import itertools
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from phasediv.device.base import Step, in_order
from phasediv.device.compiler import for_cpu

_BYTES_FOR_A_HELPER = 2**24  # over all the steps that it shares; it takes some 0.3 ms to start and end
_NAP = 2e-5  # seconds; a thread that went on polling would burn a container's share of the cores

# The state is (parts taken, parts done, table). A row of the table is (function, arguments, parts that
# must be done first), and the last has no function. Returns 1 after polling for some 10 µs in vain.
_RUNNER = """define i32 @entry(ptr %taken) nounwind {
start:
  %done = getelementptr i64, ptr %taken, i64 8
  %place = getelementptr i64, ptr %taken, i64 16
  %table = load ptr, ptr %place
  br label %look
look:
  %polls = phi i32 [0, %start], [0, %call], [0, %take], [%more, %wait]
  %next = load atomic i64, ptr %taken monotonic, align 8
  %row = getelementptr {ptr, ptr, i64}, ptr %table, i64 %next
  %part = load {ptr, ptr, i64}, ptr %row
  %needed = extractvalue {ptr, ptr, i64} %part, 2
  %finished = load atomic i64, ptr %done acquire, align 8
  %early = icmp slt i64 %finished, %needed
  br i1 %early, label %wait, label %ready
wait:
  %more = add i32 %polls, 1
  %tired = icmp eq i32 %more, 10000
  br i1 %tired, label %end, label %look
ready:
  %function = extractvalue {ptr, ptr, i64} %part, 0
  %ended = icmp eq ptr %function, null
  br i1 %ended, label %end, label %take
take:
  %after = add i64 %next, 1
  %exchange = cmpxchg ptr %taken, i64 %next, i64 %after monotonic monotonic
  %mine = extractvalue {i64, i1} %exchange, 1
  br i1 %mine, label %call, label %look
call:
  %arguments = extractvalue {ptr, ptr, i64} %part, 1
  call i32 %function(ptr %arguments)
  atomicrmw add ptr %done, i64 1 release
  br label %look
end:
  %status = phi i32 [1, %wait], [0, %ready]
  ret i32 %status
}"""
_State = ctypes.c_int64 * 17  # its members lie a cache line apart


class Call(functools.partial[int]):
    """A compiled function with its packed arguments."""


@functools.cache
def _runner() -> Any:
    return for_cpu.load(_RUNNER, lambda: _RUNNER)


def _work(runner: Any, state: Any, helpers: int) -> None:
    """Each thread starts the next, so the first waits for only one."""
    if helpers:
        with ThreadPoolExecutor(1) as helper:
            helper.submit(_work, runner, state, helpers - 1)
            _work(runner, state, 0)
    else:
        while runner(state):
            time.sleep(_NAP)


class Parts:
    """Compiled steps in order, each as parts that may run side by side."""

    def __init__(self, steps: Iterable[Sequence[Call]], helpers: int) -> None:
        self.steps, rows = list(steps), list[Any]()
        for parts in self.steps:
            rows += [(part.func, *part.args, len(rows)) for part in parts]
        cells = [ctypes.cast(cell, ctypes.c_void_p).value or 0 for row in rows for cell in row]
        self._table = (ctypes.c_int64 * (len(cells) + 3))(*cells, 0, 0, len(rows))
        self._runner, self._start = _runner(), _State(*[0] * 16, ctypes.addressof(self._table))
        self._helpers = min(helpers, max(map(len, self.steps)) - 1)

    def __call__(self) -> None:
        state = _State.from_buffer_copy(self._start)
        _work(self._runner, state, self._helpers) if self._helpers else self._runner(state)


def _joined(steps: list[Any]) -> Parts:
    shared = sum(max(array.nbytes for array in step.arrays) for step in steps if not isinstance(step, Call))
    each = (step.steps if isinstance(step, Parts) else [[step]] for step in steps)
    return Parts(itertools.chain(*each), shared // _BYTES_FOR_A_HELPER)


class Graph:
    """Steps in order. It owns them, and so their arrays. Only those that are not compiled take the lock."""

    def __init__(self, steps: Iterable[Step]) -> None:
        self._steps: list[Any] = [
            part for step in steps for part in (step._steps if isinstance(step, Graph) else [step])
        ]
        self._runs: list[Step] = []
        for compiled, group in itertools.groupby(self._steps, lambda step: isinstance(step, Call | Parts)):
            run = list(group)
            self._runs += [_joined(run)] if compiled else run

    def __call__(self) -> None:
        for run in self._runs:
            run()


def side_by_side(parts: Sequence[Any]) -> Step:
    """Parts that check their indices raise in Python, so those run in turn."""
    return Parts([parts], len(parts)) if all(isinstance(part, Call) for part in parts) else in_order(parts)
