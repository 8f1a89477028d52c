"""Solver benchmarks as a table."""

from collections.abc import Sequence

from phasediv.pipeline.benchmark import Timing
from phasediv.report.kernel_timings import duration
from phasediv.report.tables import aligned

_HEADING = ["Work", "Call", "Cold", "Warm", "99 %", "A problem", "Error", "90 %", "Steps", "Reliable"]
_NOTE = """\
Times are whole calls. Cold includes planning, and loading or compiling kernels; warm is the median of
later calls. Error is the distance to the simulated wavefronts in radians RMS: median and 90th percentile."""


def work_title(timing: Timing) -> str:
    """The job's title, with the size of its batch if it has one."""
    return timing.job if timing.slowest is not None else f"{timing.job}, batch of {timing.problems:,}"


def benchmark_text(model: str, timings: Sequence[Timing]) -> str:
    """A row for each way to do each job."""
    rows = [
        [
            work_title(timing) if before is None or before.job != timing.job else "",
            timing.variant,
            duration(timing.cold),
            duration(timing.warm),
            "" if timing.slowest is None else duration(timing.slowest),
            duration(timing.warm / timing.problems),
            f"{timing.median_error:.3f}",
            f"{timing.tail_error:.3f}",
            f"{timing.steps:.1f}",
            f"{timing.reliable:.0%}",
        ]
        for before, timing in zip([None, *timings], timings, strict=False)
    ]
    return f"{model}\n\n{aligned([_HEADING, *rows], left=[0, 1])}\n\n{_NOTE}"
