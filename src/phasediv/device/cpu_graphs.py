"""Runs many compiled steps in one call, which leaves the interpreter lock to other threads throughout."""

import ctypes
import functools
import itertools
from collections.abc import Iterable
from typing import Any

from phasediv.device.base import Step
from phasediv.device.compiler import for_cpu

# Walks a table of (function, arguments) up to a null function.
_RUNNER = """define i32 @entry(ptr %table) nounwind {
start:
  br label %look
look:
  %row = phi ptr [%table, %start], [%next, %call]
  %function = load ptr, ptr %row
  %ended = icmp eq ptr %function, null
  br i1 %ended, label %end, label %call
call:
  %place = getelementptr ptr, ptr %row, i64 1
  %arguments = load ptr, ptr %place
  call i32 %function(ptr %arguments)
  %next = getelementptr ptr, ptr %row, i64 2
  br label %look
end:
  ret i32 0
}"""


class Call(functools.partial[int]):
    """A compiled function with its packed arguments."""


@functools.cache
def _runner() -> Any:
    return for_cpu.load(_RUNNER, lambda: _RUNNER)


def _joined(calls: Iterable[Any]) -> Step:
    pointers = [ctypes.cast(part, ctypes.c_void_p) for call in calls for part in (call.func, *call.args)]
    return Call(_runner(), (ctypes.c_void_p * (len(pointers) + 1))(*pointers))


class Graph:
    """Steps in order. It owns them, and so their arrays. Only those that are not compiled take the lock."""

    def __init__(self, steps: Iterable[Step]) -> None:
        self._steps: list[Step] = [
            part for step in steps for part in (step._steps if isinstance(step, Graph) else [step])
        ]
        self._runs = [
            run
            for compiled, group in itertools.groupby(self._steps, lambda step: isinstance(step, Call))
            for run in ([_joined(group)] if compiled else group)
        ]

    def __call__(self) -> None:
        for run in self._runs:
            run()
