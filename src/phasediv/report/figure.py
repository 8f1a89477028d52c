"""The summary figure. Matplotlib's pyplot and rcParams are left alone."""

import io
import math
from dataclasses import replace
from textwrap import shorten
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from phasediv.report.charts import GREEN, INK, MUTED, RED, coefficient_chart, mtf_chart
from phasediv.report.field import maps_note, mode_maps, patch_maps
from phasediv.report.pictures import Picture, Pictures
from phasediv.report.summary import Summary
from phasediv.report.tables import modes_title
from phasediv.report.verdict import ranked
from phasediv.solver.result import Result

# The layout, in inches from the top left corner.
_WIDTH, _HEIGHT, _MARGIN, _GAP = 13.0, 9.65, 0.45, 0.25
_LARGE = (_WIDTH - 2 * _MARGIN - 2 * _GAP) / 3
_SMALL, _PLANE = 2.55, 1.24
_UPPER, _LOWER = 1.6, 6.3
_MAPS_ACROSS, _MOST_MAPS, _MAP_PITCH = 8, 32, 2.25
_MAP = (_WIDTH - 2 * _MARGIN + _GAP) / _MAPS_ACROSS - _GAP
_DPI = 110


class Sheet(Figure):
    """A figure that a notebook can show without pyplot."""

    def __init__(self, width: float, height: float) -> None:
        super().__init__(figsize=(width, height), dpi=_DPI, facecolor="white")
        self.set_layout_engine("none")  # whatever the user's rcParams say
        FigureCanvasAgg(self)

    def png(self) -> bytes:
        """Draw the figure, once, as a PNG."""
        canvas = FigureCanvasAgg(self)
        canvas.draw()  # type: ignore[no-untyped-call]
        return png_of(np.asarray(canvas.buffer_rgba())[..., :3])  # type: ignore[no-untyped-call]

    def _repr_png_(self) -> bytes:
        return self.png()

    def place(self, left: float, top: float, width: float, height: float) -> Axes:
        """New axes, in inches from the top left corner."""
        across, down = self.get_size_inches()
        return self.add_axes((left / across, 1 - (top + height) / down, width / across, height / down))

    def write(
        self, left: float, top: float, text: str, size: float, colour: str = MUTED, **options: Any
    ) -> None:
        """Plain text with its baseline at `top`, in inches from the top left corner."""
        across, down = self.get_size_inches()
        self.text(left / across, 1 - top / down, text, size=size, color=colour, parse_math=False, **options)


def png_of(pixels: np.ndarray[Any, np.dtype[np.uint8]]) -> bytes:
    """Grey, RGB or RGBA pixels as a PNG."""
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, "PNG", compress_level=1)  # Noisy images gain little from more.
    return stream.getvalue()


def plot_result(result: Result, images: Any = None, *, order: str | None = None, unit: str = "rad") -> Figure:
    """The summary figure: inputs, restored image, wavefront, PSF and coefficients.

    Parameters
    ----------
    result : Result
        Of a batch, the first problem is shown; pick another with ``result[i]``.
    images : array, optional
        The images that were solved. A result does not hold them, so without them the MTF is shown.
    order, unit : str
        As for `Result.convert`.

    Returns
    -------
    matplotlib.figure.Figure
        Save it with ``savefig``, or end a notebook cell with it.
    """
    return summary_figure(Pictures(Summary.of(result, images, order=order, unit=unit)))


def summary_figure(pictures: Pictures) -> Sheet:
    """Lay out the summary."""
    summary = pictures.summary
    maps = patch_maps(summary)
    maps += mode_maps(summary, _MOST_MAPS - len(maps))
    sheet = Sheet(_WIDTH, _HEIGHT + (0.6 + math.ceil(len(maps) / _MAPS_ACROSS) * _MAP_PITCH if maps else 0))
    _heading(sheet, summary)
    _through_focus(sheet, pictures)
    upper = [] if pictures.through_focus else [each for each in (*pictures.inputs, pictures.restored) if each]
    for column, picture in enumerate(upper):
        _panel(sheet, picture, _MARGIN + column * (_LARGE + _GAP), _UPPER, _LARGE, summary.origin)
    if len(upper) < 3:
        left = _MARGIN + (2 if pictures.through_focus else len(upper)) * (_LARGE + _GAP)
        _caption(sheet, left + 0.1, _UPPER, "Modulation transfer", "mean over direction")
        mtf_chart(sheet.place(left + 0.7, _UPPER + 0.1, _WIDTH - _MARGIN - left - 0.8, _LARGE - 0.6), summary)
    for column, picture in enumerate((pictures.wavefront, pictures.psf)):
        _panel(sheet, picture, _MARGIN + column * (_SMALL + _GAP), _LOWER, _SMALL, summary.origin)
    left = _MARGIN + 2 * (_SMALL + _GAP) + 0.15
    _caption(sheet, left, _LOWER, "Coefficients", f"{modes_title(summary)}, ± 1 σ")
    coefficient_chart(
        sheet.place(left + 0.65, _LOWER + 0.05, _WIDTH - _MARGIN - left - 0.65, _SMALL - 0.15), summary
    )
    sheet.write(_MARGIN, _HEIGHT - 0.18, summary.sign_note, 8.5)
    if maps:
        _caption(sheet, _MARGIN, _HEIGHT + 0.6, "Across the field", maps_note(summary))
    for count, picture in enumerate(maps):
        row, column = divmod(count, _MAPS_ACROSS)
        brief = replace(
            picture, caption=shorten(picture.caption.replace("secondary", "2nd"), 22, placeholder="…")
        )
        _panel(
            sheet,
            brief,
            _MARGIN + column * (_MAP + _GAP),
            _HEIGHT + 1.15 + row * _MAP_PITCH,
            _MAP,
            summary.origin,
        )
    return sheet


def _heading(sheet: Sheet, summary: Summary) -> None:
    lead = "Median wavefront error" if summary.several else "Wavefront error"
    sheet.write(_MARGIN, 0.58, f"{lead} {summary.rms} RMS,  Strehl {summary.strehl}", 19, INK, weight="bold")
    sheet.write(_MARGIN, 0.87, f"{summary.data}  ·  {summary.optics}", 10)
    colour = GREEN if summary.reliable else RED
    pill = {"boxstyle": "round,pad=0.45,rounding_size=0.9", "facecolor": colour, "linewidth": 0}
    sheet.write(
        _WIDTH - _MARGIN - 0.07, 0.53, summary.headline, 11, "white", weight="bold", ha="right", bbox=pill
    )
    if not summary.reliable:
        reason = ranked(summary.doubts)[0].words.rpartition(", so ")[2]  # There is room for its conclusion.
        sheet.write(_WIDTH - _MARGIN, 0.87, reason, 9, RED, ha="right")


def _through_focus(sheet: Sheet, pictures: Pictures) -> None:
    if not (rows := pictures.through_focus):
        return
    _caption(sheet, _MARGIN, _UPPER - 0.1, "Through focus", "each plane over its model's peak, root scale")
    for row, planes in enumerate(rows):
        top = _UPPER + 0.12 + row * (_PLANE + 0.04)
        sheet.write(_MARGIN, top + _PLANE / 2, planes[0].title, 10, INK, va="center")
        for column, picture in enumerate(planes):
            left = _MARGIN + 0.8 + column * (_PLANE + 0.16)
            axes = sheet.place(left, top, _PLANE, _PLANE)
            axes.imshow(picture.rgba(), origin=pictures.summary.origin, interpolation="nearest")  # type: ignore[arg-type]
            axes.set_axis_off()
            if row == 0 or picture.title == "Residual":
                sheet.write(
                    left + _PLANE / 2,
                    top + (_PLANE + 0.14 if row else -0.06),
                    picture.caption,
                    8,
                    ha="center",
                )


def _caption(sheet: Sheet, left: float, top: float, title: str, caption: str) -> None:
    sheet.write(left, top - 0.3, title, 11.5, INK, weight="bold")
    sheet.write(left, top - 0.1, caption, 9)


def _panel(sheet: Sheet, picture: Picture, left: float, top: float, side: float, origin: Any) -> None:
    _caption(sheet, left, top, picture.title, picture.caption)
    axes = sheet.place(left, top, side, side)
    # Enlarged pixels stay square; reduced ones are smoothed.
    smoothing = "nearest" if max(picture.values.shape) < 0.5 * side * _DPI else "bilinear"
    axes.imshow(picture.rgba(), origin=origin, interpolation=smoothing)
    axes.set_anchor("NW")
    axes.set_axis_off()
    if picture.scale:
        bar = sheet.place(left, top + side + 0.09, side, 0.09)
        bar.imshow([np.linspace(0, 1, 256)], cmap=picture.colours, aspect="auto", interpolation="nearest")
        bar.set_axis_off()
        sheet.write(left, top + side + 0.35, picture.scale[0], 9)
        sheet.write(left + side, top + side + 0.35, picture.scale[1], 9, ha="right")
