"""The instrument file of an output folder: a run's own settings, and what it found of the instrument."""

import os
import textwrap
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import tomlkit
from tomlkit.items import Table

from phasediv.io.instrument import FILE_KEYS, FITTED, FIXED, KEYS, locate
from phasediv.io.settings import is_file, written_entries
from phasediv.io.sources import Source, without_pick
from phasediv.io.text import printable
from phasediv.solver.result import Doubt, Result

_HEADING = "Written by phasediv. Give it as --instrument. Paths are relative to this file."
_ABOUT = "What the fit found, measured against the values above. Delete it if you change those."


def instrument_toml(settings: Mapping[str, Any], result: Result, folder: Path) -> bytes:
    """For a file in `folder`, from the result of a single problem."""
    document = tomlkit.document().add(tomlkit.comment(_HEADING))
    for key in (*KEYS, FIXED):
        if key in settings:
            document[key] = _inline(_relocated(key, settings[key], folder))
    document[FITTED] = _fitted(result)
    return tomlkit.dumps(document).encode(errors="replace")


def _fitted(result: Result) -> Table:
    instrument, channels = result.instrument, len(result.diversity)
    table = tomlkit.table().add(tomlkit.comment(_ABOUT))
    table.update(scene=result.settings["scene"], channels=channels)
    if not np.any(result.reliable):
        table["doubt"] = Doubt(int(np.bitwise_or.reduce(np.ravel(result.flags)))).words
    sentences, shapes = instrument.sentences(), dict(result.term_shapes)
    for name, found in instrument.lasting().items():
        term = table[name] = tomlkit.table()
        otherwise = "too small to measure" if instrument[name].freed else "held at the value that was given"
        for line in textwrap.wrap(printable(sentences.get(name, otherwise)), 100):
            term.add(tomlkit.comment(line))
        by_channel = len(shapes[name]) == 2  # Rows beyond these channels are those of further cameras.
        value, sigma = (
            _rounded(each[:channels] if by_channel else each) for each in (found["value"], found["sigma"])
        )
        term["value"] = tomlkit.item(value).comment(instrument[name].unit + "; a row a channel" * by_channel)
        term["sigma"] = sigma
    return table


def _rounded(values: Any) -> Any:
    return list(map(_rounded, values)) if np.ndim(values) else float(f"{values:.6g}") + 0.0


def _inline(value: Any) -> Any:
    """On its key's line, as people write it, and not as a section."""
    if isinstance(value, Mapping):
        table = tomlkit.inline_table()
        table.update({key: _inline(item) for key, item in value.items()})
        return table
    if isinstance(value, list):
        array = tomlkit.array()
        array.extend(map(_inline, value))
        return array
    return str(value) if isinstance(value, str) else value


def _relocated(key: str, value: Any, folder: Path) -> Any:
    """A setting with any names of files as they are seen from `folder`."""
    if key == "defocus" and any(map(is_file, entries := written_entries(value))):
        return [_seen_from(folder, entry) if is_file(entry) else entry for entry in entries]
    if key not in (*FILE_KEYS, "pupil"):
        return value
    names = value if isinstance(value, list) else [value]
    moved = [name if name.lower() == "none" else _seen_from(folder, name) for name in names]
    return moved[0] if len(moved) == 1 else moved


def _seen_from(folder: Path, name: str) -> str:
    if Path(name).expanduser().is_absolute():
        return str(name)
    stem, pick = without_pick(locate(name))
    path = Path(stem).parent.resolve() / Path(stem).name  # ".." leads out of a link's target.
    with suppress(ValueError):  # It is on another drive.
        path = Path(os.path.relpath(path, folder.resolve()))
    return str(Source(path, pick)).replace(os.sep, "/")
