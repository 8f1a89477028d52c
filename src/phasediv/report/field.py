"""Maps across a field, with a square for each patch."""

import numpy as np
from numpy.typing import NDArray

from phasediv.report.pictures import Picture
from phasediv.report.summary import Summary

_LEAST_REACH = 4  # standard errors, so that a mode which does not vary looks pale


def patch_maps(summary: Summary) -> list[Picture]:
    """How each patch fared; nothing for a result that is not a field's."""
    field = summary.field
    if field is None:
        return []
    borrowed, grid = _over_frames(field.borrowed), (len(field.tops), len(field.lefts))
    if field.shared:
        return [Picture("In the fit", "", 1 - borrowed, -0.1, 1.1, "RdYlBu", ("no", "yes"))]
    standing = _over_frames(np.where(field.borrowed, 0.5, field.reliable))
    shift = np.hypot(*np.moveaxis(field.shift, -1, 0)).reshape(*grid, -1).max(axis=-1)
    return [
        Picture("Reliable", "yellow: borrowed", standing, -0.1, 1.1, "RdYlBu", ("no", "yes")),
        _amount(
            "RMS error",
            f"{summary.table.phase_unit} RMS",
            _over_frames(field.rms) / summary.table.radians,
        ),
        _amount("Residual", "over the noise power", field.misfit),
        _amount("Largest shift", "pixels", np.where(borrowed < 1, shift, np.nan)),
    ]


def mode_maps(summary: Summary, most: int | None = None) -> list[Picture]:
    """Each mode about its mean over the field; of more than `most`, those that vary most."""
    if not summary.patches:
        return []
    table, places = summary.table, summary.decimals
    values = summary.whole_table.coefficients.reshape(*summary.whole.shape, -1, len(table.names)).mean(axis=2)
    pictures = []
    for j in np.sort(np.argsort(-values.std(axis=(0, 1)), kind="stable")[:most]):
        mean, error = summary.values[j], summary.errors[j]
        reach = max(np.quantile(abs(values[..., j] - mean), 0.98), _LEAST_REACH * error)
        ends = (f"{mean - reach:+.{places}f}", f"{mean + reach:+.{places}f}")
        title = f"{table.order_name} {table.indices[j]}" if table.noll else f"Mode {table.indices[j]}"
        pictures.append(
            Picture(title, table.names[j], values[..., j], mean - reach, mean + reach, "RdBu_r", ends)
        )
    return pictures


def maps_note(summary: Summary) -> str:
    """How to read the maps."""
    note = "A square a patch, placed as in the images."
    if summary.patches:
        note += f" Modes are in {summary.table.measure}, white at their mean over the field"
        note += ", and averaged over the frames." if summary.frames else "."
    return note


def _over_frames(values: NDArray[np.generic]) -> NDArray[np.float64]:
    return np.asarray(values.reshape(*values.shape[:2], -1).astype(np.float64).mean(axis=-1))


def _amount(title: str, unit: str, values: NDArray[np.float64]) -> Picture:
    known = values[np.isfinite(values)]
    low, high = np.quantile(known, [0, 0.98]) if known.size else (0.0, 1.0)
    return Picture(title, unit, values, low, high, "viridis", (f"{low:.3g}", f"{high:.3g}"))
