"""What tells a series' files from others, or from their later selves, wherever their folder has moved."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from phasediv.io.reading import files_of
from phasediv.io.sources import Source

_SAMPLE_BYTES = 2**14


class Stamp(NamedTuple):
    """Digests of some sources. Folders that version 0.1.0 began know only the first."""

    listing: bytes  # of their names, sizes and times
    contents: bytes  # of samples, sizes and times of every file that they take values from


def stamp_of(sources: Sequence[Source]) -> Stamp:
    listing, contents = [], []
    for source in sources:
        with suppress(OSError):  # Reading it will say what is wrong.
            status = source.path.stat()
            listing.append((source.path.name, source.pick, status.st_size, status.st_mtime_ns))
            contents.append([_sampled(path) for path in files_of(source)])
    return Stamp(digest(listing), digest(contents))


def digest(*parts: object) -> bytes:
    return hashlib.blake2b(repr(parts).encode(), digest_size=8).digest()


def _sampled(path: Path) -> tuple[int, int, bytes]:
    """Noise makes any stretch of an image its own, so a long series need not be read to be known again."""
    status, samples = path.stat(), hashlib.sha256()
    size = status.st_size
    whole = range(0, size, _SAMPLE_BYTES)
    with path.open("rb", buffering=0) as stream:
        for start in whole if len(whole) <= 3 else (0, (size - _SAMPLE_BYTES) // 2, size - _SAMPLE_BYTES):
            stream.seek(start)
            samples.update(stream.read(_SAMPLE_BYTES))
    return size, status.st_mtime_ns, samples.digest()
