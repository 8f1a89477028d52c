"""Idle engines, kept so that a second call like the first plans nothing."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from phasediv.device import Device
from phasediv.solver.engine import Engine, footprint
from phasediv.solver.setup import Setup

_MOST_KINDS = 4

_lock = threading.Lock()
_idle: list[Engine] = []  # oldest first


def _size(setup: Setup, capacity: int) -> int:
    fixed, each = footprint(setup)
    return fixed + each * capacity


def _kind(engine: Engine) -> tuple[Setup, Device, int]:
    return engine.setup, engine.device, engine.capacity


def idle_bytes(device: Device) -> int:
    with _lock:
        return sum(_size(engine.setup, engine.capacity) for engine in _idle if engine.device is device)


def make_room(setup: Setup, device: Device, capacity: int, workers: int, budget: int) -> None:
    """Drop the oldest engines of other kinds, until those left and this call's own fit the budget."""
    room = budget - workers * _size(setup, capacity)
    with _lock:
        alike = [engine for engine in _idle if _kind(engine) == (setup, device, capacity)]
        others = [engine for engine in _idle if engine not in alike]
        while others and (
            sum(_size(engine.setup, engine.capacity) for engine in others) > room
            or len(set(map(_kind, others))) >= _MOST_KINDS
        ):
            del others[0]
        _idle[:] = others + alike[:workers]


@contextmanager
def borrow(setup: Setup, device: Device, capacity: int) -> Iterator[Engine]:
    """An engine for this thread alone. One that was interrupted is not used again."""
    with _lock:
        engine = next((engine for engine in _idle if _kind(engine) == (setup, device, capacity)), None)
        if engine is not None:
            _idle.remove(engine)
    engine = engine or Engine(setup, device, capacity)
    try:
        yield engine
    finally:
        device.synchronize()  # its next user, or its memory's, may be on another stream
    with _lock:
        _idle.append(engine)


def release_plans() -> None:
    """Free the plans and working memory that are kept between calls of the solvers."""
    with _lock:
        _idle.clear()
