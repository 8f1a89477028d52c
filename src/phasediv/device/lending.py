"""Keeps work on a user's arrays in order with the user's other streams, without stopping the host.

An array does not know which stream writes it, or which will reuse its memory. So work on the default
stream first waits for every other stream, and when an array that it read is dropped, every other stream
waits for that work. A caller who makes a stream of their own current has taken charge of the order.
"""

import contextlib
import ctypes
import sys
import weakref
from collections.abc import Iterable
from typing import Any

import cupy
from cupy.cuda import get_current_stream, runtime

from phasediv.device.base import Array, Step
from phasediv.device.choice import driver_library
from phasediv.device.cuda_errors import CUDA_ERRORS, explain
from phasediv.device.streams import CAPTURE_LOCK, capture

# Recording a graph costs about as much as this many launches save.
_CALLS_BEFORE_GRAPH = 32


class Fence:
    """Orders a stream against all the others on one GPU."""

    def __init__(self) -> None:
        library = driver_library()
        self._event = cupy.cuda.Event(disable_timing=True)
        self._event_handle = self._event.ptr
        self._handles = [
            ctypes.c_void_p(handle) for handle in (cupy.cuda.driver.ctxGetCurrent(), self._event.ptr)
        ]
        # Drivers before CUDA 12.5 lack these two, and there the host has to wait.
        self._record_all = getattr(library, "cuCtxRecordEvent", None)
        self._stall_all = getattr(library, "cuCtxWaitEvent", None)
        self.guarded: dict[int, weakref.ref[Any]] = {}

    def follow_all(self) -> None:
        """Make the default stream wait for all the work queued so far. Hold `CAPTURE_LOCK`."""
        if self._record_all is None or self._record_all(*self._handles):
            runtime.deviceSynchronize()
        else:
            runtime.streamWaitEvent(0, self._event_handle)

    def guard(self, array: Array) -> None:
        """Before the array's memory can be reused, make every stream wait for the current one."""
        key, stream = id(array), get_current_stream()

        finalizing = sys.is_finalizing  # module globals are gone by then

        def dropped(_: object) -> None:
            del self.guarded[key]
            if not finalizing():
                with contextlib.suppress(*CUDA_ERRORS):  # whoever uses the GPU next is told
                    self._lead_all(stream)

        if key not in self.guarded:
            self.guarded[key] = weakref.ref(array, dropped)

    def _lead_all(self, stream: Any) -> None:
        current = get_current_stream()
        if current.ptr and current.is_capturing():
            return
        with CAPTURE_LOCK:
            # An event of its own, as the garbage collector may call this in the middle of `follow_all`.
            event = stream.record(cupy.cuda.Event(disable_timing=True))
            if self._stall_all is None or self._stall_all(self._handles[0], ctypes.c_void_p(event.ptr)):
                event.synchronize()


class Loan:
    """A step on fixed addresses, to run on whichever of a user's arrays lie there.

    Once it has run often it becomes a graph, which the driver launches in half the time of a kernel.
    """

    __slots__ = ("_calls", "_fence", "_launch", "_step")

    def __init__(self, fence: Fence, step: Step) -> None:
        self._fence, self._step, self._launch, self._calls = fence, step, step, 0

    def run(self, arrays: Iterable[Array]) -> None:
        if get_current_stream().ptr:
            self._step()
            return
        fence = self._fence
        try:
            with CAPTURE_LOCK:
                fence.follow_all()
                self._launch()
                self._calls += 1
                if self._calls == _CALLS_BEFORE_GRAPH:
                    self._launch = capture(self._step).launch
        except CUDA_ERRORS as error:
            raise explain(error) from None
        guarded = fence.guarded
        for array in arrays:
            if id(array) not in guarded:
                fence.guard(array)
