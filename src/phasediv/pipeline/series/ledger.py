"""The output folder of a series, which is also the record of what is finished.

    series.json                      the settings
    parts/000000-000063-STAMP.npz    the results of a run of items; written last, it marks them finished
    restored/000000.fits             an image an item

Every file appears whole or not at all, so the folder can be resumed whenever the work stopped.
"""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from phasediv.errors import InputError
from phasediv.io.atomic import DRAFTS, require_writable, write_files
from phasediv.io.images import SUFFIXES
from phasediv.io.text import to_json
from phasediv.pipeline.series.catalogue import Catalogue, Item

_VERSION = 1
_PART = re.compile(r"(\d{6,})-(\d{6,})-[0-9a-f]{16}\.npz")
_IMAGE = re.compile(r"\d{6,}\.(fits|tif)")
_LONGEST_SETTING = 400  # characters; a longer one, such as a map, is kept as its hash
_AFRESH = "choose another --output, or discard those results with --overwrite"


class Part(NamedTuple):
    """A file with the results of items `first` to `last`."""

    first: int
    last: int
    path: Path


@dataclass(frozen=True)
class Ledger:
    """`image_format` is None where no images are wanted."""

    folder: Path
    image_format: str | None

    @property
    def manifest(self) -> Path:
        return self.folder / "series.json"

    @property
    def table(self) -> Path:
        return self.folder / "coefficients.csv"

    @property
    def plot(self) -> Path:
        return self.folder / "coefficients.png"

    def image(self, number: int) -> Path:
        assert self.image_format is not None
        return self.folder / "restored" / f"{number:06d}{SUFFIXES[self.image_format]}"

    def part(self, items: Sequence[Item]) -> Path:
        """For consecutive items."""
        stamp = hashlib.blake2b(b"".join(item.stamp for item in items), digest_size=8).hexdigest()
        return self.folder / "parts" / f"{items[0].number:06d}-{items[-1].number:06d}-{stamp}.npz"

    def parts(self) -> list[Part]:
        """In the order of their items."""
        found = ((_PART.fullmatch(path.name), path) for path in self._listing("parts"))
        return sorted(Part(int(name[1]), int(name[2]), path) for name, path in found if name)

    @contextmanager
    def claimed(self, settings: Mapping[str, Any], inputs: Iterable[Path], overwrite: bool) -> Iterator[None]:
        """Take the folder for this run alone: a new one, or one begun under the same settings."""
        from filelock import FileLock, Timeout

        self._require_apart(inputs)
        described = {name: _brief(value) for name, value in settings.items()}
        require_writable([self.manifest, self.table, self.plot], overwrite or self.manifest.exists())
        new = not self.folder.exists()
        self.folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.folder / ".lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise InputError(f"another phasediv batch is at work in {self.folder}") from None
        try:
            self._prepare(described, overwrite)
            yield
        finally:
            self._remove_drafts()
            lock.release()
            if new and not self.parts():
                self._withdraw()

    def finished(self, catalogue: Catalogue) -> NDArray[np.bool_]:
        """Which items are done. A part is dropped, to be made again, if any of its images has gone."""
        done, images = np.zeros(len(catalogue), bool), {path.name for path in self._listing("restored")}
        for first, last, path in self.parts():
            numbers = range(first, last + 1)
            if last >= len(catalogue) or self.part([catalogue[number] for number in numbers]) != path:
                which = f"item {first}" if first == last else f"items {first} to {last}"
                raise InputError(
                    f"the files of {which} have changed since they were solved into {self.folder}; {_AFRESH}"
                )
            if self.image_format is None or all(self.image(number).name in images for number in numbers):
                done[first : last + 1] = True
            else:
                path.unlink()
        return done

    def _prepare(self, settings: dict[str, Any], overwrite: bool) -> None:
        images = [path for path in self._listing("restored") if _IMAGE.fullmatch(path.name)]
        if not self.manifest.exists():
            require_writable([*images[:1], *(part.path for part in self.parts()[:1])], overwrite)
        if self.parts() and not overwrite:
            self._require_same(settings)
        else:
            for path in (*(part.path for part in self.parts()), *images, self.table, self.plot):
                path.unlink(missing_ok=True)
            document = {"format": "phasediv series", "version": _VERSION, "settings": settings}
            write_files({self.manifest: f"{to_json(document, indent=1)}\n".encode()}, overwrite=True)
        self._remove_drafts()
        for name in ("parts", "restored")[: 1 + (self.image_format is not None)]:
            (self.folder / name).mkdir(exist_ok=True)

    def _require_same(self, settings: dict[str, Any]) -> None:
        try:
            document = json.loads(self.manifest.read_bytes())
            earlier = {"version": document["version"], **document["settings"]}
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{self.manifest} is damaged; {_AFRESH}") from None
        now = {"version": _VERSION, **settings}
        if changed := [name for name in now | earlier if now.get(name) != earlier.get(name)]:
            raise InputError(
                f"{self.folder} was begun with other settings ({', '.join(changed)}); "
                f"repeat those in {self.manifest.name} to resume, {_AFRESH}"
            )

    def _require_apart(self, inputs: Iterable[Path]) -> None:
        ours = {(self.folder / name).resolve() for name in ("parts", "restored")}
        for folder in {path.parent for path in inputs}:
            if folder.resolve() in ours:
                raise InputError(f"{folder} holds inputs, and would be written to; choose another --output")

    def _withdraw(self) -> None:
        """Take back a folder in which nothing was finished."""
        for path in (self.manifest, self.folder / ".lock"):
            path.unlink(missing_ok=True)
        for name in ("parts", "restored", ""):
            with suppress(OSError):
                (self.folder / name).rmdir()

    def _remove_drafts(self) -> None:
        """A process that was killed could not."""
        for name in ("", "parts", "restored"):
            for draft in (self.folder / name).glob(DRAFTS):
                draft.unlink(missing_ok=True)

    def _listing(self, name: str) -> Iterator[Path]:
        return (self.folder / name).glob("*")


def _brief(value: Any) -> Any:
    text = to_json(value)
    return json.loads(text) if len(text) <= _LONGEST_SETTING else hashlib.sha256(text.encode()).hexdigest()
