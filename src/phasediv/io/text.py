"""CSV and JSON that any program reads as intended."""

import csv
import io
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

_FORMULA_STARTS = ("=", "+", "-", "@")


def to_csv(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> bytes:
    """A table in UTF-8. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_cell, header))
    writer.writerows(map(_cell, row) for row in rows)
    return text.getvalue().encode(errors="replace")


def to_json(document: Any, indent: int | None = None) -> str:
    """Strict JSON: arrays become lists, and NaN and infinity become null."""
    return json.dumps(_plain(document), indent=indent, allow_nan=False)


def printable(text: str) -> str:
    """`text` without line breaks, terminal escapes or other control characters."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return f"'{value}" if value.lstrip().startswith(_FORMULA_STARTS) else value
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    return f"{value:.9g}" if isinstance(value, float | np.floating) else value


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return _plain(value.to_dict()) if hasattr(value, "to_dict") else value
