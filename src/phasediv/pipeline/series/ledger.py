"""The output folder of a series, which is also the record of what is finished.

    series.json                      the settings
    parts/000000-000063-STAMP.npz    the results of a run of items, with what identifies their files
    restored/000000.fits             an image an item, and 000000-camera2.fits for a further camera

Every file appears whole or not at all, and a part before its images. So the folder can be resumed whenever
the work stopped, and an image without a part is no leftover but someone's result.
"""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from phasediv.errors import InputError
from phasediv.io.atomic import write_files
from phasediv.io.output_names import MANIFEST, PLOT, SUFFIXES, TABLE
from phasediv.io.result_file import saved_settings
from phasediv.io.text import to_json
from phasediv.pipeline.series.catalogue import Catalogue, Item
from phasediv.pipeline.series.stamps import digest

FOLDERS = ("parts", "restored")

# The version rises when the same settings give other answers.
_FORMAT, _VERSION = "phasediv series", 2
_PART = re.compile(r"(\d{6,})-(\d{6,})-[0-9a-f]{16}\.npz")
_IMAGE = re.compile(r"\d{6,}(-camera\d+)?\.(fits|tif)")
_LONGEST_SETTING = 400  # characters; a longer one, such as a map, is kept as its hash
_AFRESH = "choose another --output, or discard those results with --overwrite"
CONTENTS = "contents"  # The key of a digest of files, in the settings of a series and of a part.


class Part(NamedTuple):
    """A file with the results of items `first` to `last`."""

    first: int
    last: int
    path: Path


class Audit(NamedTuple):
    """How far a series has come."""

    done: NDArray[np.bool_]  # for each item
    incomplete: list[Part]  # Some image has gone, so they are solved again.
    outgrown: list[Part]  # A last, short group that has gained frames.


@dataclass(frozen=True)
class Ledger:
    """`image_format` is None where no images are wanted."""

    folder: Path
    image_format: str | None
    cameras: int = 1

    @property
    def manifest(self) -> Path:
        return self.folder / MANIFEST

    @property
    def table(self) -> Path:
        return self.folder / TABLE

    @property
    def plot(self) -> Path:
        return self.folder / PLOT

    def images_of(self, number: int) -> list[Path]:
        """An item's, one a camera."""
        if self.image_format is None:
            return []
        names = ["", *(f"-camera{camera + 1}" for camera in range(1, self.cameras))]
        return [
            self.folder / "restored" / f"{number:06d}{name}{SUFFIXES[self.image_format]}" for name in names
        ]

    def part(self, items: Sequence[Item]) -> Path:
        """For consecutive items."""
        stamp = hashlib.blake2b(b"".join(item.stamp.listing for item in items), digest_size=8).hexdigest()
        return self.folder / "parts" / f"{items[0].number:06d}-{items[-1].number:06d}-{stamp}.npz"

    def parts(self) -> list[Part]:
        """In the order of their items."""
        found = ((_PART.fullmatch(path.name), path) for path in self._listing("parts"))
        return sorted(Part(int(name[1]), int(name[2]), path) for name, path in found if name)

    def images(self) -> list[Path]:
        """In either format."""
        return [path for path in self._listing("restored") if _IMAGE.fullmatch(path.name)]

    def results(self) -> list[Path]:
        """Every file here that holds results, the parts last."""
        documents = [path for path in (self.table, self.plot) if path.exists()]
        return [*documents, *self.images(), *(part.path for part in self.parts())]

    def begin(self, settings: Mapping[str, Any], items: int) -> Audit:
        """Start a series in a folder that holds no results."""
        document = {"format": _FORMAT, "version": _VERSION, "settings": _brief(settings)}
        write_files({self.manifest: f"{to_json(document, indent=1)}\n".encode()}, overwrite=True)
        return Audit(np.zeros(items, bool), [], [])

    def is_series(self) -> bool:
        """Whether the manifest is one of ours."""
        return self.manifest.is_file() and _FORMAT.encode() in self.manifest.read_bytes()

    def audit(self, settings: Mapping[str, Any], catalogue: Catalogue) -> Audit:
        """Refuse unless all the results here are of this very job. Nothing is changed."""
        version = self._require_same(_brief(settings))
        parts, images = self.parts(), set(self.images())
        audit, known = Audit(np.zeros(len(catalogue), bool), [], []), set[int]()
        for part in parts:
            numbers = range(part.first, part.last + 1)
            known.update(numbers)
            if part.last >= len(catalogue) or not self._is_of(part, [catalogue[each] for each in numbers]):
                self._require_outgrown(part, catalogue)
                audit.outgrown.append(part)
            elif all(images.issuperset(self.images_of(number)) for number in numbers):
                audit.done[numbers] = True
            else:
                audit.incomplete.append(part)
        if not parts or not {int(path.stem.partition("-")[0]) for path in images} <= known:
            raise InputError(
                f"{self.folder} holds results whose record in parts/ is gone, so they may be of other files; "
                + _AFRESH
            )
        for part in audit.outgrown:  # While it is here, the item's image may still be the old one.
            audit.done[part.first] = False
        if version != _VERSION and not audit.done.all():
            raise InputError(
                f"{self.folder} was begun by an earlier phasediv, whose answers differ from this one's, "
                f"so no item can be added to it; {_AFRESH}"
            )
        return audit

    def retire(self, audit: Audit, failed: Mapping[int, str]) -> None:
        """After a whole run, remove the parts that others have taken over from."""
        for part in audit.outgrown:
            for image in self.images_of(part.first) if part.first in failed else ():
                image.unlink(missing_ok=True)
            part.path.unlink()
        others = set(self.parts()) - set(audit.incomplete)
        covered = {number for first, last, _ in others for number in range(first, last + 1)}
        for first, last, path in audit.incomplete:
            if covered.issuperset(range(first, last + 1)):
                path.unlink()

    def _is_of(self, part: Part, items: Sequence[Item]) -> bool:
        if self.part(items) != part.path:
            return False
        return saved_settings(part.path).get(CONTENTS) in (contents_of(items), None)

    def _require_outgrown(self, part: Part, catalogue: Catalogue) -> None:
        alone = part.first == part.last < len(catalogue)
        if not (alone and any(self._is_of(part, [each]) for each in catalogue.beginnings(part.first))):
            which = f"item {part.first}" if part.first == part.last else f"items {part.first} to {part.last}"
            raise InputError(
                f"the files of {which} have changed since they were solved into {self.folder}; {_AFRESH}"
            )

    def _require_same(self, settings: dict[str, Any]) -> int:
        """Gives the folder's version."""
        try:
            document = json.loads(self.manifest.read_bytes())
            version, earlier = int(document["version"]), {**document["settings"]}
        except OSError, ValueError, KeyError, TypeError:
            raise InputError(f"{self.manifest} is missing or damaged; {_AFRESH}") from None
        if version > _VERSION:
            raise InputError(f"{self.folder} was begun by a later phasediv; upgrade to resume it, {_AFRESH}")
        earlier = {CONTENTS: settings.get(CONTENTS), "vectorial": False} | earlier  # version 1 has neither
        if changed := [name for name in settings | earlier if settings.get(name) != earlier.get(name)]:
            names = ", ".join(changed).replace(CONTENTS, "the calibration's files")
            raise InputError(
                f"{self.folder} was begun with other settings ({names}); "
                f"repeat those in {self.manifest.name} to resume, {_AFRESH}"
            )
        return version

    def _listing(self, name: str) -> Iterator[Path]:
        return (self.folder / name).glob("*")


def contents_of(items: Sequence[Item]) -> str:
    """What a part records of its items' files, beside its name."""
    return digest([item.stamp.contents for item in items]).hex()


def _brief(settings: Mapping[str, Any]) -> dict[str, Any]:
    texts = {name: to_json(value) for name, value in settings.items()}
    return {
        name: json.loads(text) if len(text) <= _LONGEST_SETTING else hashlib.sha256(text.encode()).hexdigest()
        for name, text in texts.items()
    }
