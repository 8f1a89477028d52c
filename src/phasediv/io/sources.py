"""The files that a user's names stand for: a file, one array in a file, a folder or a pattern."""

import glob
import os
import re
from collections.abc import Callable, Sequence
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any, NamedTuple

from phasediv.errors import InputError
from phasediv.io.formats import FORMATS, format_by_name, is_store
from phasediv.io.output_names import own_outputs
from phasediv.io.protection import note_inputs

_NUMBER = re.compile(r"(\d+)")
# How shells sort what a pattern matches, by their locale.
_SHELL_ORDERS: tuple[Callable[[str], str], ...] = (
    str,
    str.casefold,
    lambda name: re.sub(r"[\W_]", "", name.casefold()),
)


class Source(NamedTuple):
    """A file, and the array in it that the user picked."""

    path: Path
    pick: str | None = None

    def __str__(self) -> str:
        return str(self.path) if self.pick is None else f"{self.path}:{self.pick}"


def listed(name: str | os.PathLike[str]) -> list[Source]:
    """The files that `name` stands for, in natural order (frame2 before frame10)."""
    text = os.fspath(name)
    # The whole text first, since file names may hold colons; then each colon as the start of a pick.
    splits = [(text, None)] + [
        (text[: colon.start()], text[colon.end() :]) for colon in re.finditer(":", text)
    ]
    for stem, pick in splits:
        if stem and (paths := _matching(Path(stem).expanduser())):
            note_inputs(paths)
            return [Source(path, pick or None) for path in paths]
    raise InputError(f"{text}: no such file" if not glob.has_magic(text) else f"{text}: no file matches")


def without_pick(name: str) -> tuple[str, str | None]:
    """The file, folder or pattern in a name, and the array that it picks."""
    pick = listed(name)[0].pick
    return name if pick is None else name[: -len(pick) - 1], pick


def short_name(name: str) -> str:
    """A name without its folders. A pick may have slashes of its own, and is kept whole."""
    stem, pick = without_pick(name)
    return str(Source(Path(Path(stem).name or stem), pick))


def in_natural_order(names: Sequence[str], planes: bool = False) -> list[str]:
    """Undo a shell's order, which has frame10 before frame2. Any other order is the user's, and stays.

    So does that of `planes` whose names differ in more than a number, as z-300 and z300 do.
    """

    def mended(run: list[str]) -> list[str]:
        decimals = {tuple(re.findall(r"\d\.(\d+)", name)) for name in run}  # 0.25 does come before 0.5.
        from_shell = len(decimals) == 1 and any(run == sorted(run, key=order) for order in _SHELL_ORDERS)
        return sorted(run, key=_natural) if from_shell else run

    def runs(listed: list[str]) -> list[list[str]]:
        return [list(run) for _, run in groupby(listed, lambda name: _NUMBER.sub("0", name))]

    if planes and len(runs(list(names))) > 1:
        return list(names)
    return [name for run in runs(mended(list(names))) for name in mended(run)]


def require_paired(names: Sequence[str], channels: Sequence[Sequence[Source]]) -> None:
    """Refuse channels whose files, taken in order, are by their numbers not of the same frames."""
    first, *others = map(_frame_numbers, channels)
    counted = any(len(one) == len(two) == 1 and two[0] - one[0] == 1 for one, two in pairwise(first))
    places = {number: place for place, number in enumerate(first)}
    for name, sources, numbers in zip(names[1:], channels[1:], others, strict=True):
        if len(numbers) != len(first):
            raise InputError(
                f"{names[0]} has {len(first):,} files and {name} has {len(numbers):,}; "
                "the channels' files are paired in order, so each needs as many"
            )
        # Channels may count on from each other, and times in names may differ a little: both are let be.
        shared = [places[number] == place for place, number in enumerate(numbers) if number in places]
        if numbers != first and shared and (counted or not all(shared)):
            place = next(place for place, number in enumerate(numbers) if number != first[place])
            raise InputError(
                f"{names[0]} and {name} hold different frames: {channels[0][place].path} would be paired "
                f"with {sources[place].path}; leave out the frames that a channel lacks, or number them alike"
            )


def _frame_numbers(sources: Sequence[Source]) -> list[tuple[int, ...]]:
    """The numbers in each file's path that change from file to file."""
    numbers = [tuple(map(int, _NUMBER.findall(str(source.path)))) for source in sources]
    changing = [place for place, column in enumerate(zip(*numbers, strict=False)) if len(set(column)) > 1]
    return [tuple(each[place] for place in changing) for each in numbers]


def _matching(path: Path) -> list[Path]:
    if path.is_dir() and not is_store(path):
        return _in_folder(path)
    if path.exists():
        return [path]
    if not glob.has_magic(str(path)):
        return []
    # Brackets are far more often part of a name than a set of letters.
    folder = next(parent for parent in path.parents if parent.is_dir())
    patterns = (str(path).replace("[", "[[]"), str(Path(glob.escape(str(folder)), path.relative_to(folder))))
    for pattern in dict.fromkeys(patterns):
        matches = map(Path, glob.glob(pattern))  # noqa: PTH207 (Path.glob takes no absolute pattern)
        if files := [each for each in matches if each.is_file() or is_store(each)]:
            return _naturally_sorted(files)
    return []


def _in_folder(path: Path) -> list[Path]:
    visible = {each for each in path.iterdir() if not each.name.startswith(".")} - own_outputs(path)
    kinds = {each: FORMATS[kind].name for each in visible if (kind := format_by_name(each))}
    if len(names := sorted(set(kinds.values()))) != 1:
        held = (
            f"{' and '.join(names)} files; name one kind, as in '{path / '*.tif'}'" if names else "no images"
        )
        raise InputError(f"the folder {path} holds {held}")
    return _naturally_sorted(list(kinds))


def _natural(name: object) -> list[Any]:
    return [
        int(part) if index % 2 else part for index, part in enumerate(_NUMBER.split(str(name).casefold()))
    ]


def _naturally_sorted(paths: Sequence[Path]) -> list[Path]:
    return sorted(sorted(paths), key=_natural)
