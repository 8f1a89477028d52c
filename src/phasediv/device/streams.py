"""CUDA streams and graphs."""

import functools
import threading
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

import cupy

from phasediv.device.base import Step
from phasediv.device.cuda_errors import CUDA_ERRORS, explain
from phasediv.device.schedule import predecessors

# CUPY_CUDA_PER_THREAD_DEFAULT_STREAM=1 makes the last of these CuPy's default.
DEFAULT_STREAMS = (0, cupy.cuda.runtime.streamLegacy, cupy.cuda.runtime.streamPerThread)


def for_any_thread(stream: Any) -> Any:
    """The per-thread default is another stream in each thread. The legacy one is in order with them all."""
    return cupy.cuda.Stream.null if stream.ptr == cupy.cuda.runtime.streamPerThread else stream


def follow(waiting: Any, leading: Any) -> None:
    """Make one stream's further work wait for what another has queued so far."""
    waiting.wait_event(_event(leading))


def _event(stream: Any) -> Any:
    return stream.record(cupy.cuda.Event(disable_timing=True))


class Stream:
    """A stream ordered after its creator's on creation, and before it on each exit.

    CuPy's pool keeps freed memory apart for each stream, so a finished stream goes back to `idle` for
    the next user, along with that memory.
    """

    def __init__(self, index: int, idle: list[Any]) -> None:
        self._index = index
        self._creator = for_any_thread(cupy.cuda.get_current_stream())
        try:
            self._stream = idle.pop()
        except IndexError:
            self._stream = cupy.cuda.Stream(non_blocking=True)
        # Not __del__: in a garbage cycle, CuPy's stream would be destroyed along with this one.
        weakref.finalize(self, idle.append, self._stream).atexit = False
        self._devices: list[int] = []
        follow(self._stream, self._creator)

    def __enter__(self) -> Stream:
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


# Ordering a whole context is illegal, and spoils the graph, while any stream in it is being captured.
CAPTURE_LOCK = threading.RLock()


class _Recording(threading.local):
    active = False

    def __init__(self) -> None:
        self.branches: list[Any] = []  # streams that must outlast the capture


_recording = _Recording()


def is_recording() -> bool:
    """Whether this thread's steps are going into one of our graphs."""
    return _recording.active


def capture(step: Step) -> Any:
    """A CUDA graph of what the step would queue."""
    # Capture on a non-blocking stream of its own leaves other threads free to use the GPU.
    with CAPTURE_LOCK, cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture(cupy.cuda.runtime.streamCaptureModeRelaxed)
        _recording.active = True
        try:
            step()
        finally:
            _recording.active = False
            graph = stream.end_capture()
            _recording.branches.clear()
    return graph


def flattened(steps: Iterable[Step]) -> list[Step]:
    """With the steps of each graph in its place."""
    return [part for step in steps for part in (step.steps if isinstance(step, Graph) else [step])]


def side_by_side(steps: Sequence[Step]) -> None:
    """Queue the steps on several streams, so that each waits only for those whose memory it shares."""
    main = cupy.cuda.get_current_stream()
    start, events, tips = _event(main), list[Any](), dict[int, Any]()  # each stream, by its last step
    try:
        for number, (step, earlier) in enumerate(zip(steps, predecessors(steps), strict=True)):
            own = next((each for each in earlier if each in tips), None)
            stream = cupy.cuda.Stream(non_blocking=True) if own is None else tips.pop(own)
            tips[number] = stream
            for event in [events[each] for each in earlier if each != own] if earlier else [start]:
                stream.wait_event(event)
            with stream:
                step()
            events.append(_event(stream))
    finally:
        _recording.branches += tips.values()
        for stream in tips.values():
            follow(main, stream)


class Graph:
    """Steps captured once and replayed in one launch. It owns them, and so their arrays and plans."""

    def __init__(self, steps: Iterable[Step]) -> None:
        self.steps = flattened(steps)
        self._graph = capture(functools.partial(side_by_side, self.steps))

    def __call__(self) -> None:
        if _recording.active:
            side_by_side(self.steps)
            return
        try:
            self._graph.launch()
        except CUDA_ERRORS as error:
            raise explain(error) from None
