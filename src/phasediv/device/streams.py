"""CUDA streams, graphs and parallel branches."""

import ctypes
import threading
from collections.abc import Iterable
from typing import Any

import cupy

from phasediv.device.base import Step, in_order
from phasediv.device.choice import driver_library
from phasediv.device.cuda_errors import CUDA_ERRORS, explain


def follow(waiting: Any, leading: Any) -> None:
    """Make one stream's further work wait for what another has queued so far."""
    waiting.wait_event(leading.record(cupy.cuda.Event(disable_timing=True)))


class Stream:
    """A stream ordered after its creator's on creation, and before it on each exit.

    CuPy's pool keeps freed memory apart for each stream, so a finished stream goes back to `idle` for
    the next user, along with that memory.
    """

    def __init__(self, index: int, idle: list[Any]) -> None:
        self._index, self._idle = index, idle
        self._creator = cupy.cuda.get_current_stream()
        try:
            self._stream = idle.pop()
        except IndexError:
            self._stream = cupy.cuda.Stream(non_blocking=True)
        self._devices: list[int] = []
        follow(self._stream, self._creator)

    def __enter__(self) -> "Stream":
        self._devices.append(cupy.cuda.runtime.getDevice())
        cupy.cuda.runtime.setDevice(self._index)
        self._stream.__enter__()
        return self

    def __exit__(self, *error: object) -> None:
        self._stream.__exit__(*error)
        if not isinstance(error[1], CUDA_ERRORS):
            follow(self._creator, self._stream)
        cupy.cuda.runtime.setDevice(self._devices.pop())
        if isinstance(error[1], CUDA_ERRORS):
            raise explain(error[1]) from None

    def __del__(self) -> None:
        if hasattr(self, "_stream"):
            self._idle.append(self._stream)


# Ordering a whole context is illegal, and spoils the graph, while any stream in it is being captured.
_CAPTURE_LOCK = threading.RLock()


class Fence:
    """Orders the current stream against every other stream on the GPU, without stopping the host."""

    def __init__(self) -> None:
        library = driver_library()
        self._event = cupy.cuda.Event(disable_timing=True)
        self._handles = (ctypes.c_void_p(cupy.cuda.driver.ctxGetCurrent()), ctypes.c_void_p(self._event.ptr))
        # Drivers before CUDA 12.5 lack these two, and there the host has to wait.
        self._record_all = getattr(library, "cuCtxRecordEvent", None)
        self._stall_all = getattr(library, "cuCtxWaitEvent", None)

    def follow_all(self, stream: int) -> None:
        """Make the stream wait for all the work queued so far."""
        with _CAPTURE_LOCK:
            if self._record_all is None or self._record_all(*self._handles):
                cupy.cuda.runtime.deviceSynchronize()
            else:
                cupy.cuda.runtime.streamWaitEvent(stream, self._event.ptr)

    def lead_all(self, stream: int) -> None:
        """Make all further work wait for what the stream has queued so far."""
        with _CAPTURE_LOCK:
            cupy.cuda.runtime.eventRecord(self._event.ptr, stream)
            if self._stall_all is None or self._stall_all(*self._handles):
                self._event.synchronize()


class _Recording(threading.local):
    active = False


_recording = _Recording()


class Graph:
    """Steps captured once and replayed in one launch. It owns them, and so their arrays and plans."""

    def __init__(self, steps: Iterable[Step]) -> None:
        self._steps = in_order(steps)
        # Capture on a non-blocking stream of its own leaves other threads free to use the GPU.
        with _CAPTURE_LOCK, cupy.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture(cupy.cuda.runtime.streamCaptureModeRelaxed)
            _recording.active = True
            try:
                self._steps()
            finally:
                _recording.active = False
                self._graph = stream.end_capture()

    def __call__(self) -> None:
        if _recording.active:
            self._steps()
            return
        try:
            self._graph.launch()
        except CUDA_ERRORS as error:
            raise explain(error) from None


class Fork:
    """Runs one sequence of steps on the current stream and another beside it, then joins them."""

    def __init__(self, first: Iterable[Step], second: Iterable[Step]) -> None:
        self._first, self._second = in_order(first), in_order(second)
        self._side = cupy.cuda.Stream(non_blocking=True)

    def __call__(self) -> None:
        main = cupy.cuda.get_current_stream()
        follow(self._side, main)
        try:
            self._first()
            with self._side:
                self._second()
        finally:
            follow(main, self._side)
