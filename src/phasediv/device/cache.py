"""A disk cache whose entries are whole and made for this very purpose, or else absent."""

import contextlib
import functools
import hashlib
import os
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path

_DIGEST_BYTES = 32
_made: Counter[str] = Counter()  # by folder, in this process


def directory() -> Path:
    """Where entries are kept: `PHASEDIV_CACHE` if that is set, or the user's cache folder."""
    if chosen := os.environ.get("PHASEDIV_CACHE"):
        return Path(chosen)
    from platformdirs import user_cache_path

    return user_cache_path("phasediv")


def _path(folder: str, key: str) -> Path:
    return directory() / folder / hashlib.sha256(key.encode()).hexdigest()[:40]


def _seal(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


def read(folder: str, key: str) -> bytes | None:
    """The content stored under `key`; None if there is none, or it is cut short or damaged."""
    try:
        entry = _path(folder, key).read_bytes()
    except OSError:
        return None
    content = entry[_DIGEST_BYTES:]
    return content if entry[:_DIGEST_BYTES] == _seal(key, content) else None


def write(folder: str, key: str, content: bytes) -> None:
    """Store an entry in one atomic step. A folder that cannot be written only costs time later."""
    path = _path(folder, key)
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with tempfile.TemporaryDirectory(dir=path.parent) as workspace:
            draft = Path(workspace, path.name)
            draft.write_bytes(_seal(key, content) + content)
            draft.replace(path)


def fetch(folder: str, key: str, make: Callable[[], bytes]) -> bytes:
    """The entry under `key`, made and stored if it is not there."""
    content = read(folder, key)
    if content is None:
        content = make()
        write(folder, key, content)
        _made[folder] += 1
    return content


def kernels_compiled() -> int:
    """How many this process has had to compile so far."""
    return _made["cpu"] + _made["gpu"]


@functools.cache
def fingerprint(*files: str) -> str:
    """A digest of source files, for the keys of whatever they produce."""
    return hashlib.sha256(b"".join(Path(file).read_bytes() for file in files)).hexdigest()
