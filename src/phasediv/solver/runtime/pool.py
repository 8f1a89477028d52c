"""Idle engines, kept so that a second call like the first plans nothing."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from phasediv.device import Device
from phasediv.solver.model.pupils import aperture_of
from phasediv.solver.runtime.engine import Engine, engine_for
from phasediv.solver.runtime.plan import footprint
from phasediv.solver.setup import Setup

_MOST_KINDS = 8

_lock = threading.Lock()
_idle: list[Engine] = []  # oldest first


class Kind(NamedTuple):
    """The arguments of an `Engine`."""

    setup: Setup
    device: Device
    capacity: int
    threads: int

    @classmethod
    def of(cls, engine: Engine) -> Kind:
        return cls(engine.setup, engine.device, engine.capacity, engine.threads)

    @property
    def size(self) -> int:
        fixed, each, _ = footprint(self.setup, self.device)
        return fixed + each * self.capacity


def idle_bytes(device: Device) -> int:
    with _lock:
        return sum(Kind.of(engine).size for engine in _idle if engine.device is device)


def make_room(kind: Kind, workers: int, budget: int) -> None:
    """Drop idle engines, other kinds and the oldest first, until the rest and this call's own fit the budget.

    Further engines of this kind may belong to a thread that is between two calls like this one.
    """
    with _lock:
        alike = [engine for engine in _idle if Kind.of(engine) == kind]
        others = [engine for engine in _idle if engine not in alike] + alike[workers:]
        while others and (
            sum(Kind.of(engine).size for engine in others) > budget - workers * kind.size
            or len(set(map(Kind.of, others)) | {kind}) > _MOST_KINDS
        ):
            del others[0]
        _idle[:] = others + alike[:workers]


@contextmanager
def borrow(kind: Kind) -> Iterator[Engine]:
    """An engine for this thread alone. One that was interrupted is not used again."""
    with _lock:
        engine = next((engine for engine in _idle if Kind.of(engine) == kind), None)
        if engine is not None:
            _idle.remove(engine)
    engine = engine or engine_for(*kind)
    try:
        yield engine
    finally:
        kind.device.synchronize()  # its next user, or its memory's, may be on another stream
    with _lock:
        _idle.append(engine)


def release_plans() -> None:
    """Free the plans and working memory that are kept between calls of the solvers."""
    with _lock:
        _idle.clear()
    aperture_of.cache_clear()
