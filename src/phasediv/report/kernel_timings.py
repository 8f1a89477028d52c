"""Kernel benchmarks and tuning results as tables and as a chart."""

import io
import itertools
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from phasediv.device.tuning import Launch
from phasediv.kernels import Tuning
from phasediv.kernels.benchmark import Timing
from phasediv.report.tables import aligned

_OURS = ("phasediv", "aligned")
_CHART_COLUMNS = 4


def duration(seconds: float) -> str:
    """A time to three figures, in a unit that suits it."""
    scale, unit = next(pair for pair in ((1, "s"), (1e-3, "ms"), (0, "µs")) if seconds >= pair[0] * 0.9995)
    return f"{seconds / (scale or 1e-6):.3g} {unit}"


def _jobs(timings: Sequence[Timing]) -> list[list[Timing]]:
    return [list(group) for _, group in itertools.groupby(timings, key=attrgetter("job"))]


def _heading(model: str, copy_bandwidth: float) -> str:
    return f"{model}: a plain copy moves {copy_bandwidth / 1e9:,.0f} GB/s"


def benchmark_text(model: str, copy_bandwidth: float, timings: Sequence[Timing]) -> str:
    """A row for each way to do each job."""
    rows = [["Job", "Method", "Time", "GB/s", "Of copy", "Slower by", "Differs by"]]
    for job in _jobs(timings):
        rows += [
            [
                timing.job if timing is job[0] else "",
                timing.method,
                duration(timing.seconds),
                f"{timing.bandwidth / 1e9:,.1f}",
                f"{timing.bandwidth / copy_bandwidth:.0%}",
                "" if timing.method.startswith(_OURS) else f"{timing.seconds / job[0].seconds:,.1f}×",
                f"{timing.difference:.0e}" if timing.difference else "",
            ]
            for timing in job
        ]
    note = "Times are whole Python calls. GB/s counts each input and output once. NumPy runs on the CPU."
    return f"{_heading(model, copy_bandwidth)}\n\n{aligned(rows, left=[0, 1])}\n\n{note}"


def benchmark_chart(model: str, copy_bandwidth: float, timings: Sequence[Timing], image_format: str) -> bytes:
    """A panel a job: bandwidth beside the copy's for large inputs, and the time of a call for small ones."""
    from matplotlib.figure import Figure

    from phasediv.report.charts import INK, MUTED

    jobs = sorted(_jobs(timings), key=lambda job: job[0].size == "small")
    columns = min(len(jobs), _CHART_COLUMNS)
    rows, height = -(-len(jobs) // columns), 0.7 + 0.2 * max(map(len, jobs))
    figure = Figure(figsize=(max(4.8 * columns, 8), rows * height + 0.8), dpi=110, layout="constrained")
    figure.suptitle(_heading(model, copy_bandwidth), color=INK, fontsize=14, parse_math=False)
    note = "Longer bars are faster. The dashed line is the copy's bandwidth. NumPy runs on the CPU."
    figure.supxlabel(note, color=MUTED, fontsize=10)
    for place, job in enumerate(jobs, 1):
        _panel(figure.add_subplot(rows, columns, place), job, copy_bandwidth, max(map(len, jobs)))
    figure.savefig(image := io.BytesIO(), format=image_format)
    return image.getvalue()


def _panel(axes: Any, job: Sequence[Timing], copy_bandwidth: float, most_bars: int) -> None:
    from phasediv.report.charts import BLUE, INK, MUTED

    shares, small = [timing.bandwidth / copy_bandwidth for timing in job], job[0].size == "small"
    colours = [BLUE if timing.method.startswith(_OURS) else "#b4bcc7" for timing in job]
    bars = axes.barh([timing.method for timing in job], shares, color=colours, height=0.7)
    labels = [duration(t.seconds) + ("" if small else f", {s:.0%}") for t, s in zip(job, shares, strict=True)]
    axes.bar_label(
        bars, labels, padding=3, fontsize=8.5, color=INK, bbox={"fc": "white", "lw": 0, "pad": 0.6}
    )
    if not small:
        axes.axvline(1, color=MUTED, linewidth=0.8, linestyle="--", zorder=0)
    axes.set(xlim=(0, 1.42 * max(*shares, not small)), ylim=(most_bars - 0.5, -0.6), xticks=[])
    axes.set_title(job[0].job, loc="left", fontsize=10, color=INK)
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0, labelsize=9, colors=MUTED)


def tuning_text(title: str, tuning: Tuning, gpu: bool) -> str:
    """Block sizes down the side and the work a thread across, with the best starred."""
    heading = f"{title} ({tuning.size_class})"
    if len(set(tuning.seconds.values())) == 1:
        return f"{heading}: {duration(tuning.seconds[tuning.best])}; this shape has only one launch"
    launches = [*tuning.seconds, *tuning.rejected]
    cells = {launch: f"{seconds * 1e6:,.1f} " for launch, seconds in tuning.seconds.items()}
    cells |= dict.fromkeys(tuning.rejected, "wrong ") | {tuning.best: cells[tuning.best][:-1] + "*"}
    works = sorted({launch.work for launch in launches})
    rows = [["µs", *(f"work {work} " for work in works)]]
    for lanes in sorted({launch.lanes for launch in launches}):
        side = f"block {lanes}" if gpu else "CPU"
        rows.append([side, *(cells.get(Launch(lanes, work), "") for work in works)])
    gain = tuning.seconds[tuning.default] / tuning.seconds[tuning.best]
    verdict = "the default" if tuning.best == tuning.default else f"{gain:.2f}× as fast as the default"
    bandwidth = tuning.bytes_moved / tuning.seconds[tuning.best] / 1e9
    return f"{heading}\n{aligned(rows, left=[0])}\n* kept: {bandwidth:,.0f} GB/s, {verdict}"
