"""Keeps work on a user's arrays in order with the user's other streams, without stopping the host.

An array does not know which stream writes it, or which will reuse its memory. So work on the default
stream first waits for every other stream, and the memory of an array that is dropped is held until the
work that reads it is done. A caller who makes a stream of their own current has taken charge of the order.
"""

import ctypes
import sys
import threading
import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import cupy
from cupy.cuda import get_current_stream, runtime

from phasediv.device.base import Array, Step
from phasediv.device.cuda_errors import CUDA_ERRORS, explain
from phasediv.device.driver import driver_library
from phasediv.device.streams import CAPTURE_LOCK, DEFAULT_STREAMS, capture, for_any_thread

# Recording a graph costs about as much as this many launches save.
_CALLS_BEFORE_GRAPH = 32
# The host waits rather than hold more arrays or bytes than this, besides the one that was dropped last.
_MOST_HELD, _MOST_HELD_BYTES = 32, 2**28


@dataclass
class _Held:
    """The memory of a dropped array, and the stream that may still read it."""

    memory: Any
    size: int
    stream: Any
    read: Any = None  # an event behind that work


class Fence:
    """Orders a stream against all the others on one GPU."""

    def __init__(self) -> None:
        self._driver = driver_library()
        self._event = cupy.cuda.Event(disable_timing=True)
        self._event_handle = self._event.ptr
        self._handles = (ctypes.c_void_p(), ctypes.c_void_p(self._event.ptr))  # the context and the event
        self._driver.cuCtxGetCurrent(ctypes.byref(self._handles[0]))
        # Drivers before CUDA 12.5 lack this, and there the host has to wait.
        self._record_all = getattr(self._driver, "cuCtxRecordEvent", None)
        self.guarded: dict[int, weakref.ref[Any]] = {}
        self._held: deque[_Held] = deque()
        self._releasing = threading.Lock()

    def follow_all(self, stream: int) -> None:
        """Make a default stream wait for all the work queued so far. Hold `CAPTURE_LOCK`."""
        if self._record_all is None or self._record_all(*self._handles):
            runtime.deviceSynchronize()
        else:
            runtime.streamWaitEvent(stream, self._event_handle)
        self.release()

    def guard(self, array: Array) -> None:
        """Keep the array's memory from being reused before the current stream has finished with it."""
        key, held = id(array), _Held(array.data, array.nbytes, get_current_stream())
        finalizing = sys.is_finalizing  # module globals are gone by then

        def dropped(_: object) -> None:
            del self.guarded[key]
            if not finalizing():
                self._held.append(held)
                self.release()

        if key not in self.guarded:
            self.guarded[key] = weakref.ref(array, dropped)

    def release(self, wait: bool = False) -> None:
        """Let go of the held memory that has been read or, with `wait`, of all of it."""
        # The garbage collector may call this in the middle of itself.
        if not self._held or not self._releasing.acquire(blocking=wait):
            return
        try:
            # An error is another library's capture, or one that whoever uses the GPU next is told of.
            with self._aside(), suppress(*CUDA_ERRORS):
                if self._held:
                    self._is_read(self._held[-1])  # so that its event lies right behind its work
                while self._held:
                    sizes = [each.size for each in tuple(self._held)[:-1]]
                    crowded = len(sizes) > _MOST_HELD or sum(sizes) > _MOST_HELD_BYTES
                    if not self._is_read(self._held[0], wait or crowded):
                        break
                    self._held.popleft()
        finally:
            self._releasing.release()

    @staticmethod
    def _is_read(held: _Held, wait: bool = False) -> bool:
        if held.read is None:
            stream = for_any_thread(held.stream)
            # For the default stream this raises while a blocking one is captured, and does no harm.
            if stream.is_capturing():
                return False
            if stream is held.stream and stream.done:
                return True
            held.read = stream.record(cupy.cuda.Event(disable_timing=True))
        if wait:
            held.read.synchronize()
        return bool(held.read.done)

    @contextmanager
    def _aside(self) -> Iterator[None]:
        """An array can die anywhere. In this block its GPU is current, and a query spoils no capture."""
        mode = ctypes.c_int(runtime.streamCaptureModeRelaxed)
        self._driver.cuCtxPushCurrent_v2(self._handles[0])
        self._driver.cuThreadExchangeStreamCaptureMode(ctypes.byref(mode))
        try:
            yield
        finally:
            self._driver.cuThreadExchangeStreamCaptureMode(ctypes.byref(mode))
            self._driver.cuCtxPopCurrent_v2(ctypes.byref(ctypes.c_void_p()))


class Loan:
    """A step on fixed addresses, to run on whichever of a user's arrays lie there.

    Once it has run often it becomes a graph, which the driver launches in half the time of a kernel.
    """

    __slots__ = ("_calls", "_fence", "_launch", "_step")

    def __init__(self, fence: Fence, step: Step) -> None:
        self._fence, self._step, self._launch, self._calls = fence, step, step, 0

    def run(self, arrays: Iterable[Array]) -> None:
        if (stream := get_current_stream().ptr) not in DEFAULT_STREAMS:
            self._step()
            return
        fence = self._fence
        try:
            with CAPTURE_LOCK:
                fence.follow_all(stream)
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
