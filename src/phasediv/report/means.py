"""A mean over a cube as a table, CSV, JSON, an image or a plot."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from phasediv.errors import InputError
from phasediv.io.atomic import Content
from phasediv.io.cube import shape_text
from phasediv.io.images import Placement, format_of, write_image
from phasediv.io.text import printable, to_csv, to_json
from phasediv.pipeline.means import Mean
from phasediv.report.tables import aligned

Writer = Callable[[Mean], Content]

_MAX_LISTED = 4_096  # rows of a table on the terminal
_MAX_DRAWN = 2_048  # pixels a side in a plot


def mean_text(mean: Mean, listed: bool = True) -> str:
    """What was averaged, then a row a value or, where they are too many to read, their range."""
    lines = [printable(_title(mean))]
    values = mean.values
    if values.ndim == 0:
        lines.append(f"{values:.9g}")
    elif listed and values.size <= _MAX_LISTED:
        rows = ([f"{cell:.9g}" for cell in row] for row in _rows(mean))
        lines.append(aligned([_heading(mean), *rows]))
    else:
        finite = values[np.isfinite(values)]
        span = f" from {finite.min():.7g} to {finite.max():.7g}" if finite.size else ", none finite"
        lines.append(f"{shape_text(values.shape)} values{span}" + "; save them with --output" * listed)
    return "\n".join(lines)


def mean_csv(mean: Mean) -> bytes:
    """A row a value, with its indices and its wavelength."""
    return to_csv(_heading(mean), _rows(mean))


def mean_document(mean: Mean) -> dict[str, Any]:
    """The means with what they are of, for `to_json`."""
    document = {
        "mean": mean.values,
        "file": mean.cube.name,
        "shape": mean.cube.shape,
        "axis": mean.axes,
        "device": mean.device,
    }
    if mean.wavelengths is not None:
        document |= {"wavelengths": mean.wavelengths.values, "wavelength_unit": mean.wavelengths.unit}
    return document


def file_writer(path: Path, ndim: int) -> Writer:
    """How to write a mean of `ndim` axes to `path`. An unsuitable name is refused before the work."""
    suffix, image_format = path.suffix.lower(), format_of(path)
    if suffix == ".csv":
        return mean_csv
    if suffix == ".json":
        return lambda mean: f"{to_json(mean_document(mean))}\n".encode()
    if suffix == ".npy":
        return lambda mean: partial(np.save, arr=mean.values)
    if image_format is None:
        raise InputError(
            f"--output takes a file name that ends in .csv, .json, .npy, .fits or .tif, not {path}"
        )
    if not (1 if image_format == "fits" else 2) <= ndim <= 4:
        raise InputError(f"this mean has {ndim} axes, so it is no image; add --frame, or write it as .csv")
    return lambda mean: partial(_write_image, mean=mean, image_format=image_format)


def plot_writer(path: Path, ndim: int) -> Writer:
    """How to plot a mean of `ndim` axes to `path`. An unsuitable name is refused before the work."""
    plot_format = path.suffix.lower().removeprefix(".")
    if plot_format not in ("png", "svg", "pdf"):
        raise InputError(f"--plot takes a file name that ends in .png, .svg or .pdf, not {path}")
    if ndim not in (1, 2):
        raise InputError(f"--plot draws a mean with one or two axes left, and this has {ndim}; check --axis")
    return lambda mean: partial(_plot, mean=mean, plot_format=plot_format)


def _write_image(stream: BinaryIO, mean: Mean, image_format: str) -> None:
    placement = Placement(mean.cube.metadata, mean.kept)
    write_image(stream, mean.values, image_format, placement=placement, notes=[f"phasediv: {_title(mean)}"])


def _plot(stream: BinaryIO, mean: Mean, plot_format: str) -> None:
    from phasediv.report.charts import BLUE, INK, style
    from phasediv.report.figure import Sheet

    values, names = mean.values, [printable(name) for name in _heading(mean)]
    sheet = Sheet(9, 5 if values.ndim == 1 else 7.5)
    sheet.write(0.4, 0.45, printable(Path(mean.cube.name).name), 13, INK, weight="bold")
    sheet.write(0.4, 0.7, printable(_reduction(mean)), 9.5)
    if values.ndim == 1:
        axes = sheet.place(1.05, 1, 7.55, 3.35)
        places = np.arange(len(values)) if mean.wavelengths is None else mean.wavelengths.values
        axes.plot(
            places, values, "o-" if len(values) <= 80 else "-", color=BLUE, markersize=3.5, linewidth=1.6
        )
        style(axes, names[-2], "mean")
    else:
        axes = sheet.place(0.9, 1, 7.2, 5.85)
        rows, columns = values.shape
        lower = mean.cube.metadata.format == "FITS"
        picture = axes.imshow(
            values[:: -(-rows // _MAX_DRAWN), :: -(-columns // _MAX_DRAWN)],
            cmap="gray",
            origin="lower" if lower else "upper",
            extent=(-0.5, columns - 0.5, *((-0.5, rows - 0.5) if lower else (rows - 0.5, -0.5))),  # type: ignore[arg-type]
            aspect="equal" if 0.2 < rows / columns < 5 else "auto",
        )
        style(axes, names[1], names[0])
        axes.grid(False)
        sheet.colorbar(picture, cax=axes.inset_axes((1.03, 0, 0.03, 1)))
    sheet.savefig(stream, format=plot_format, dpi=150)


def _reduction(mean: Mean) -> str:
    noun = "axis" if len(mean.axes) == 1 else "axes"
    return f"{mean.cube.describe()}, mean over {noun} {', '.join(map(str, mean.axes))}"


def _title(mean: Mean) -> str:
    return f"{mean.cube.name}: {_reduction(mean)}"


def _heading(mean: Mean) -> list[str]:
    positions = [index for index in range(mean.cube.ndim) if index not in mean.axes]
    names = [
        axis.name or ("index" if len(positions) == 1 else f"axis {position}")
        for position, axis in zip(positions, mean.kept, strict=True)
    ]
    if mean.wavelengths is not None:
        names.append(f"wavelength ({mean.wavelengths.unit})" if mean.wavelengths.unit else "wavelength")
    return [*names, "mean"]


def _rows(mean: Mean) -> Iterator[tuple[Any, ...]]:
    for place, value in np.ndenumerate(mean.values):
        wavelength = () if mean.wavelengths is None else (mean.wavelengths.values[place[mean.band]],)
        yield (*place, *wavelength, value)
