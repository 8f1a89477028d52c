"""Hands the unfinished chunks of a series to a crew, a few ahead of the work."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing, contextmanager
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phasediv.pipeline.series.catalogue import Catalogue, Item
from phasediv.pipeline.series.worker import Job, Outcome, Worker

_MOST_ITEMS = 1024  # in a chunk


class Crew(NamedTuple):
    """Whoever does the work."""

    submit: Callable[[Sequence[Item]], Future[Outcome]]
    appetite: int  # pixel values in a chunk
    room: Callable[[], int]  # chunks to have in hand now


@contextmanager
def in_process(job: Job) -> Iterator[Crew]:
    """Threads of this process. On an error or Ctrl-C, the chunks in hand are still finished."""
    with (
        closing(Worker(job)) as worker,
        ThreadPoolExecutor(worker.threads, thread_name_prefix="phasediv-series") as threads,
    ):
        yield Crew(lambda items: threads.submit(worker, items), worker.appetite(), lambda: worker.threads)


def work_through(
    catalogue: Catalogue, wanted: NDArray[np.bool_], crew: Crew, progress: Callable[[int, int], None] | None
) -> dict[int, str]:
    """Solve the `wanted` items. Gives why, by its number, each one that could not be read was skipped."""
    chunks, pending = catalogue.chunks(wanted, crew.appetite, _MOST_ITEMS), set[Future[Outcome]]()
    done, failures = len(catalogue) - int(wanted.sum()), dict[int, str]()
    try:
        while pending := pending | set(map(crew.submit, islice(chunks, max(crew.room() - len(pending), 0)))):
            if progress is not None:
                progress(done + len(failures), len(catalogue))
            ended, pending = wait(pending, return_when=FIRST_COMPLETED)
            for future in ended:
                done += future.result().solved
                failures |= future.result().failures
    finally:
        for future in pending:
            future.cancel()
    return dict(sorted(failures.items()))
