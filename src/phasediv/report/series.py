"""The coefficients of a series over time, as a figure and as text."""

import math
from datetime import UTC, datetime

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from phasediv.pipeline.series.table import BLANK, DOUBTFUL, RELIABLE, SKIPPED, Trend
from phasediv.report.charts import BLUE, INK, MUTED, RED, style
from phasediv.report.figure import Sheet
from phasediv.report.tables import aligned

_COLUMNS, _MOST_MODES = 3, 24
_WIDTH, _MARGIN, _GAP, _PANEL, _PITCH = 13.0, 0.95, 0.75, 1.0, 1.62  # inches


def tally(trend: Trend) -> str:
    """How many wavefronts there are, and what became of the rest."""
    skipped = int(trend.counts[SKIPPED].sum())
    words = f"{trend.solved:,} wavefront{'s' * (trend.solved != 1)}, {trend.reliable:,} reliable"
    return words + (f"; {skipped:,} item{'s' * (skipped != 1)} skipped" if skipped else "")


def series_text(trend: Trend) -> str:
    """Each mode's mean, scatter and usual error."""
    table, (mean, scatter, error) = trend.table, trend.overall()
    places = min(max(1 - math.floor(math.log10(max(np.median(error), 1e-8))), 0), 8)
    rows = [
        [str(index), name, f"{mean[j]:+.{places}f}", f"{scatter[j]:.{places}f}", f"± {error[j]:.{places}f}"]
        for j, (index, name) in enumerate(zip(table.indices, table.names, strict=True))
    ]
    heading = [table.order_name if table.noll else "No.", "Mode", "Mean", "Scatter", "Error of one"]
    which = "reliable wavefronts" if trend.mostly_reliable else "series"
    return f"Over the {which}, {table.measure}\n{aligned([heading, *rows], left=[1])}"


def series_figure(trend: Trend, subject: str) -> Sheet:
    """The RMS wavefront error, and then a panel a mode; of many modes, those that change most."""
    table = trend.table
    modes = np.sort(np.argsort(-trend.overall()[1][:-1], kind="stable")[:_MOST_MODES])
    rows = math.ceil(len(modes) / _COLUMNS)
    sheet, (places, label) = Sheet(_WIDTH, 3.75 + rows * _PITCH), _abscissa(trend)
    sheet.write(0.45, 0.58, "Coefficients over time", 19, INK, weight="bold")
    sheet.write(0.45, 0.87, f"{subject}  ·  {tally(trend)}  ·  {table.order_name} modes, {table.measure}", 10)
    band = "the range in each bin" if trend.counts.sum(axis=0).max() > 1 else "one standard error"
    sheet.write(
        _WIDTH - 0.45,
        0.58,
        f"blue: reliable, with {band}; red: not reliable; grey: blank or skipped",
        9,
        ha="right",
    )
    sheet.write(_MARGIN, 1.35, f"Wavefront error, {table.phase_unit} RMS", 10, INK, weight="bold")
    _panel(sheet.place(_MARGIN, 1.45, _WIDTH - _MARGIN - 0.45, 1.4), trend, -1, places, label)
    width = (_WIDTH - _MARGIN - 0.45 - (_COLUMNS - 1) * _GAP) / _COLUMNS
    for count, mode in enumerate(modes):
        left, top = _MARGIN + count % _COLUMNS * (width + _GAP), 3.8 + count // _COLUMNS * _PITCH
        sheet.write(left, top - 0.1, f"{table.indices[mode]}  {table.names[mode]}", 10, INK, weight="bold")
        _panel(
            sheet.place(left, top, width, _PANEL),
            trend,
            mode,
            places,
            label * (count >= len(modes) - _COLUMNS),
        )
    return sheet


def _abscissa(trend: Trend) -> tuple[NDArray[np.float64], str]:
    """Each bin's time, if every row has one and they run forward; otherwise its frame."""
    counts = trend.counts[BLANK:].sum(axis=0)
    solved, bins = np.flatnonzero(counts), np.arange(len(counts))
    frames = np.where(counts, trend.frames / np.maximum(counts, 1), bins * trend.length / len(counts))
    seconds = trend.seconds[solved] / counts[solved]
    if len(solved) < 2 or not (np.diff(seconds) > 0).all():
        return frames, "frame"
    start, span = math.floor(seconds[0]), seconds[-1] - seconds[0]
    unit, name = (3600, "hours") if span > 10_800 else (60, "minutes") if span > 300 else (1, "seconds")
    label = f"{name} from {datetime.fromtimestamp(start, UTC):%Y-%m-%d %H:%M:%S}"
    return np.interp(frames, frames[solved], seconds - start) / unit, label


def _panel(axes: Axes, trend: Trend, column: int, places: NDArray[np.float64], label: str) -> None:
    with np.errstate(invalid="ignore"):  # An empty bin leaves a gap.
        means, errors = (each[..., column] / trend.counts for each in (trend.sums, trend.errors))
    mean, lone = means[RELIABLE], trend.counts.sum(axis=0).max() == 1
    low = mean - errors[RELIABLE] if lone else trend.lows[RELIABLE, :, column]
    high = mean + errors[RELIABLE] if lone else trend.highs[RELIABLE, :, column]
    axes.fill_between(places, low, high, color=BLUE, alpha=0.22, linewidth=0)
    axes.plot(places, mean, ".-", color=BLUE, linewidth=1.1, markersize=4 if len(places) < 80 else 1.2)
    doubtful = means[DOUBTFUL]
    if trend.mostly_reliable:  # A few wild values must not set the scale.
        doubtful = np.clip(doubtful, *axes.get_ylim())
    axes.plot(
        places, doubtful, ".", color=RED, markersize=6 if trend.mostly_reliable else 4, markeredgewidth=0
    )
    gaps = places[trend.counts[:DOUBTFUL].any(axis=0)]
    axes.vlines(gaps, 0, 1, transform=axes.get_xaxis_transform(), color=MUTED, linewidth=1, alpha=0.5)
    axes.margins(x=0.01)
    axes.yaxis.set_major_locator(MaxNLocator(3, steps=[1, 2, 5, 10]))
    axes.ticklabel_format(useOffset=False, style="plain")
    style(axes, label, "")
