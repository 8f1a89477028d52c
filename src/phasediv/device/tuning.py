"""Times launch settings against each other, and remembers the best for each machine."""

import functools
import json
import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

from phasediv.device import cache
from phasediv.device.base import Device, Step
from phasediv.device.compiler.lowering import compiler_version

_SAMPLE_SECONDS = 2e-3
_MOST_LAUNCHES = 100


class Launch(NamedTuple):
    """How a kernel's grid is dealt out: the threads in a GPU block, and the work that each does."""

    lanes: int
    work: int


def seconds_per_call(
    call: Callable[[], object], wait: Callable[[], object], sample: float, samples: int
) -> float:
    """The median time of a call, from runs of about `sample` seconds that each end with `wait`."""

    def run(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            call()
        wait()
        return (time.perf_counter() - start) / count

    first = run(1)  # compiles and warms up
    once = run(1)
    if once > 10 * sample:
        return min(first, once)
    count = max(1, int(sample / once))
    return statistics.median(run(count) for _ in range(samples))


def device_seconds(device: Device, step: Step) -> float:
    """The time that the device itself spends on a step: in a graph, the host's share drops out."""
    rough = seconds_per_call(step, device.synchronize, 0, 1)
    repeats = max(1, min(_MOST_LAUNCHES, int(_SAMPLE_SECONDS / rough)))
    graph = device.record([step] * repeats)
    return seconds_per_call(graph, device.synchronize, _SAMPLE_SECONDS, 5) / repeats


@functools.cache
def _machine(device: Device) -> str:
    """What a timing depends on besides the kernel: the hardware, its software and the code generator."""
    facts = {name: value for name, value in device.describe().items() if name != "index"}
    return repr((facts, compiler_version()))


def remember(device: Device, subject: str, launch: Launch) -> None:
    """Keep the best launch for a subject. Each is a file of its own, so processes never undo each other."""
    cache.write(f"tuning-{device.name}", _machine(device) + subject, json.dumps(launch).encode())


def recall(device: Device, subject: str) -> Launch | None:
    """What was remembered for this subject on this very machine, if anything."""
    if not (cache.directory() / f"tuning-{device.name}").is_dir():
        return None
    entry = cache.read(f"tuning-{device.name}", _machine(device) + subject)
    return None if entry is None else Launch(*json.loads(entry))
