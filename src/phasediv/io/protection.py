"""The one account of every file that a command reads, so that it never replaces one.

Whatever opens a user's file notes it here, and `atomic.require_writable` asks before anything is written.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from phasediv.errors import InputError

_READ: ContextVar[set[Path] | None] = ContextVar("read", default=None)


@contextmanager
def protecting_inputs() -> Iterator[None]:
    """A block in which no file that this thread has read can be written."""
    token = _READ.set(set())
    try:
        yield
    finally:
        _READ.reset(token)


def note_inputs(paths: Iterable[Path]) -> None:
    if (read := _READ.get()) is not None:
        read.update(paths)


def inputs() -> frozenset[Path]:
    """The files noted so far."""
    return frozenset(_READ.get() or ())


def require_inputs_kept(outputs: Iterable[Path]) -> None:
    """Refuse outputs that are inputs, under any name or link."""
    taken = dict(_identified(outputs))
    for identity, source in _identified(inputs() if taken else ()):
        if identity in taken:
            raise InputError(f"{source} is an input, and would be overwritten; choose another --output")


def _identified(paths: Iterable[Path]) -> Iterator[tuple[tuple[int, int], Path]]:
    for path in paths:
        with suppress(OSError):
            yield ((status := path.stat()).st_dev, status.st_ino), path
