"""Maps across a field, with a square for each patch or a dot for each source."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from phasediv.io.coefficients import mode_table
from phasediv.report.pictures import Picture
from phasediv.report.summary import Summary

_LEAST_REACH = 4  # standard errors, so that a mode which does not vary looks pale
_CANVAS, _DOT = 192, 5  # pixels along the field's longer side, and a dot's radius
_GROUND = (226, 230, 236, 255)


def patch_maps(summary: Summary) -> list[Picture]:
    """How each patch or source fared; nothing for a result that is not a field's."""
    if (points := summary.points) is not None:
        used = np.r_[np.ones(points.sources.shape), np.zeros(len(points.set_aside))]
        return [
            Picture(
                "Sources",
                "",
                _dots(summary, used),
                -0.1,
                1.1,
                "RdYlBu",
                ("set aside", "used"),
                ground=_GROUND,
            ),
            replace(
                _amount(
                    "RMS error",
                    f"{summary.table.phase_unit} RMS",
                    _dots(summary, points.sources.rms / summary.table.radians),
                ),
                ground=_GROUND,
            ),
        ]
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
    table, pictures = summary.table, []
    if summary.points is not None:
        own = mode_table(summary.points.sources, summary.order, table.phase_unit)
        values, errors = _dots(summary, own.coefficients), np.median(own.sigma, axis=0)
    elif summary.patches:
        values = summary.whole_table.coefficients.reshape(*summary.whole.shape, -1, len(table.names)).mean(
            axis=2
        )
        errors = summary.errors
    else:
        return []
    for j in np.sort(np.argsort(-np.nanstd(values, axis=(0, 1)), kind="stable")[:most]):
        mean, error = summary.values[j], errors[j]
        reach = max(np.nanquantile(abs(values[..., j] - mean), 0.98), _LEAST_REACH * error)
        places = min(summary.decimals, max(1 - math.floor(math.log10(np.fmax(reach, 1e-9))), 0))
        ends = (f"{mean - reach:+.{places}f}", f"{mean + reach:+.{places}f}")
        title = f"{table.order_name} {table.indices[j]}" if table.noll else f"Mode {table.indices[j]}"
        pictures.append(
            Picture(
                title,
                table.names[j],
                values[..., j],
                mean - reach,
                mean + reach,
                "RdBu_r",
                ends,
                ground=_GROUND,
            )
        )
    return pictures


def maps_note(summary: Summary) -> str:
    """How to read the maps."""
    note = f"{'A square a patch' if summary.points is None else 'A dot a source'}, placed as in the images."
    if summary.patches or summary.points is not None:
        note += f" Modes are in {summary.table.measure}, white at their mean over the field"
        note += ", and averaged over the frames." if summary.frames else "."
    return note


def _dots(summary: Summary, values: NDArray[np.float64]) -> NDArray[np.float64]:
    """(rows, columns, ...) from the values of the first sources, those set aside last. NaN between them."""
    from scipy.spatial import KDTree

    assert summary.points is not None
    used = np.asarray(summary.points.sources.position)[:, 0]
    places = np.array([*used, *(each[:2] for each in summary.points.set_aside)])
    shape = places.max(axis=0) + 1 if summary.result.image is None else summary.result.image.shape
    scale = _CANVAS / max(shape)
    pixels = np.moveaxis(np.indices(np.ceil(np.multiply(shape, scale)).astype(int).tolist()), 0, -1)
    nearest = KDTree(places[: len(values)] * scale).query(pixels, distance_upper_bound=_DOT)[1]
    return np.asarray(np.concatenate([values, np.full_like(values[:1], np.nan)])[nearest])


def _over_frames(values: NDArray[np.generic]) -> NDArray[np.float64]:
    return np.asarray(values.reshape(*values.shape[:2], -1).astype(np.float64).mean(axis=-1))


def _amount(title: str, unit: str, values: NDArray[np.float64]) -> Picture:
    known = values[np.isfinite(values)]
    low, high = np.quantile(known, [0, 0.98]) if known.size else (0.0, 1.0)
    return Picture(title, unit, values, low, high, "viridis", (f"{low:.3g}", f"{high:.3g}"))
