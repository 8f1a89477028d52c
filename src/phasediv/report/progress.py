"""A progress bar on standard error: only on a terminal, and only for work that takes a while."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from phasediv.device.cache import kernels_compiled

_DELAY = 1.0  # seconds of work before a bar appears


class _Compiled:
    """Says, whenever the bar is drawn, why a first run takes longer."""

    def __str__(self) -> str:
        count = kernels_compiled()
        return f"kernels compiled for later runs: {count}" if count else ""


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None] | None]:
    """Yield a function to call with (done, total), or None where no one is watching."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.fields[compiled]}"),
    )
    bar = progress.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    task = bar.add_task(label, total=None, compiled=_Compiled())
    timer = threading.Timer(_DELAY, bar.start)
    timer.start()
    try:
        yield lambda done, total: bar.update(task, completed=done, total=total)
    finally:
        timer.cancel()
        timer.join()
        if bar.live.is_started:
            bar.stop()
