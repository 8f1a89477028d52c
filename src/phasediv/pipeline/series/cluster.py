"""A crew on Dask's distributed scheduler, which sends the chunks out and replaces workers that die."""

import hashlib
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from itertools import pairwise
from multiprocessing import resource_tracker
from pathlib import Path
from typing import Any

from phasediv.device.choice import visible_gpus
from phasediv.errors import DeviceError, InputError
from phasediv.pipeline.series.catalogue import Item
from phasediv.pipeline.series.runner import Crew
from phasediv.pipeline.series.worker import THREADS, Job, Outcome, Worker

try:
    import dask
    import distributed
    from distributed.comm import CommClosedError
except ImportError as error:
    raise InputError(
        "--workers and --scheduler need Dask: run pip install '.[cluster]' in your clone of phasediv"
    ) from error

_LOOPBACK = "127.0.0.1"
_CONNECTING = 30  # seconds
_LOCAL_SETTINGS = {
    # No web pages, and no sampling of stacks: both are for a dashboard.
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    # Dask would have freed memory returned at once, and every chunk would then pay to fault it in again.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
    "distributed.diagnostics.nvml": False,
    # This is also how long a result is sought at a worker that has just died.
    "distributed.comm.timeouts.connect": "10s",
}


class _Resident(distributed.WorkerPlugin):  # type: ignore[misc]
    """Keeps a job's `Worker` in each of Dask's, including those that join or restart later."""

    def __init__(self, job: Job, cores: Sequence[Sequence[int]]) -> None:
        self.job, self.cores, self.switch_interval = job, cores, sys.getswitchinterval()

    def setup(self, worker: Any) -> None:
        self._lock = threading.Lock()
        self._worker: Worker | None = None
        if (
            self.cores
        ):  # The solver uses every core that it is allowed. Threads made from now on inherit these.
            os.sched_setaffinity(0, self.cores[worker.name])
            sys.setswitchinterval(self.switch_interval)

    def teardown(self, worker: Any) -> None:
        if self._worker is not None:
            self._worker.close()

    def worker(self) -> Worker:
        with self._lock:
            if self._worker is None:
                self._worker = Worker(self.job)
            return self._worker


def _appetite(name: str) -> int:
    return int(distributed.get_worker().plugins[name].worker().appetite())


def _solve_chunk(name: str, items: Sequence[Item]) -> Outcome:
    outcome: Outcome = distributed.get_worker().plugins[name].worker()(items)
    return outcome


@contextmanager
def on_cluster(
    job: Job,
    *,
    workers: int | None = None,
    address: str | None = None,
    waiting: Callable[[], None] = lambda: None,
) -> Iterator[Crew]:
    """So many local `workers`, or those of the scheduler at `address`. `waiting` is called if it has none."""
    name = f"phasediv-{hashlib.sha256(os.fsencode(job.ledger.folder)).hexdigest()[:16]}"
    with ExitStack() as stack:
        client = _start(stack, workers, job.device) if workers else _join(stack, str(address))
        try:
            client.register_plugin(_Resident(job, _cores_for(workers) if workers else ()), name=name)
            stack.callback(_withdraw, client, name)
            if not _threads(client):
                waiting()
            executor = client.get_executor(pure=False)
            appetite = executor.submit(_appetite, name).result()
            yield Crew(
                lambda items: executor.submit(_solve_chunk, name, items),
                appetite,
                lambda: _threads(client) + 1,
            )
        except distributed.KilledWorker as error:
            raise DeviceError(
                "workers died again and again on the same items, most likely for want of memory; "
                "set --memory, and the same command resumes"
            ) from error
        except (CancelledError, CommClosedError, distributed.client.ClosedClientError) as error:
            raise DeviceError(
                "the scheduler has gone; what is finished is kept, and the same command resumes"
            ) from error


def _join(stack: ExitStack, address: str) -> Any:
    """`address` may also be a scheduler file."""
    is_file, deadline = address.endswith(".json") or Path(address).is_file(), time.monotonic() + _CONNECTING
    while (
        is_file and not Path(address).exists()
    ):  # A job script starts both at once. Dask would wait forever.
        if time.monotonic() > deadline:
            raise InputError(f"--scheduler: the scheduler file {address} has not appeared in {_CONNECTING} s")
        time.sleep(0.2)
    place = {"scheduler_file" if is_file else "address": address}
    stack.enter_context(distributed.utils.silence_logging_cmgr(logging.CRITICAL))
    try:
        return stack.enter_context(distributed.Client(**place, timeout=_CONNECTING, set_as_default=False))
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"--scheduler: no Dask scheduler answers at {address} ({error})") from error


def _start(stack: ExitStack, count: int, device: str) -> Any:
    """Workers take the GPUs in turn. Whoever reaches a scheduler can run code, so this one needs a key."""
    gpus = [] if device == "cpu" else visible_gpus()
    security = distributed.Security.temporary()
    common = {"host": _LOOPBACK, "protocol": "tls://", "security": security, "dashboard": False}
    common["dashboard_address"] = f"{_LOOPBACK}:0"
    each = common | {
        "nthreads": THREADS["gpu" if gpus else "cpu"],
        "memory_limit": 0,
        "silence_logs": logging.CRITICAL,
    }
    specifications = {
        number: {
            "cls": distributed.Nanny,
            "options": each | {"env": {"CUDA_VISIBLE_DEVICES": gpus[number % len(gpus)]} if gpus else {}},
        }
        for number in range(count)
    }
    scheduler = {"cls": distributed.Scheduler, "options": common | {"port": 0}}
    stack.enter_context(dask.config.set(_LOCAL_SETTINGS))
    with _sheltered():
        cluster = stack.enter_context(
            distributed.SpecCluster(
                specifications, scheduler, security=security, silence_logs=logging.CRITICAL
            )
        )
    return stack.enter_context(distributed.Client(cluster, set_as_default=False))


@contextmanager
def _sheltered() -> Iterator[None]:
    """Threads and processes that start in this block never see Ctrl-C, and are left for this one to stop."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    resource_tracker.ensure_running()  # Its start would lift the mask.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _cores_for(workers: int) -> list[list[int]]:
    if not hasattr(os, "sched_getaffinity"):
        return []
    cores = sorted(os.sched_getaffinity(0))
    bounds = [number * len(cores) // workers for number in range(workers + 1)]
    return [cores[first : max(end, first + 1)] for first, end in pairwise(bounds)]


def _threads(client: Any) -> int:
    return sum(client.nthreads().values())


def _withdraw(client: Any, name: str) -> None:
    if client.status == "running":
        with suppress(OSError):
            client.unregister_worker_plugin(name)
