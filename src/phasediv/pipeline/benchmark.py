"""Times whole solves and scores the very answers that were timed."""

import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from phasediv.device import Array, Device, to_host
from phasediv.pipeline.problems import Problems, Recipe, simulate_problems
from phasediv.solver.api import solve, solve_burst
from phasediv.solver.result import Result
from phasediv.solver.runtime.pool import release_plans
from phasediv.solver.sensor import Sensor

_WARM_SECONDS, _MOST_CALLS = 0.5, 9
_QUICK_SHARE, _QUICK_DISTINCT = 8, 4


class Variant(NamedTuple):
    """A way to call a solver. `resident` images are on the device before the clock starts."""

    name: str
    aligned: bool = True
    resident: bool = True


ALIGNED = Variant("aligned")
VARIANTS = (ALIGNED, Variant("shift and gain", aligned=False), Variant("from the host", resident=False))


@dataclass(frozen=True)
class Job:
    """`distinct` problems, repeated to `counts[device]`: one batch, or as many calls of a `Sensor`."""

    title: str
    recipe: Recipe
    distinct: int
    counts: dict[str, int]
    sensor: bool = False

    def shortened(self) -> Job:
        """The same with far fewer problems."""
        counts = {name: max(1, count // _QUICK_SHARE) for name, count in self.counts.items()}
        distinct = self.distinct if self.recipe.drifting else min(self.distinct, _QUICK_DISTINCT)
        return replace(self, counts=counts, distinct=distinct)

    def problems(self, device: Device) -> Problems:
        needed = self.distinct if self.recipe.drifting else min(self.distinct, self.counts[device.name])
        return simulate_problems(self.recipe, needed)


_CALLS = {"gpu": 1000, "cpu": 96}
JOBS = {
    "sensor": Job("Sensor, one 256² pair", Recipe((256, 256)), 32, _CALLS, sensor=True),
    "tracking": Job("Sensor, warm start, no image", Recipe((256, 256), drifting=True), 32, _CALLS, True),
    "pair128": Job("pairs of 128²", Recipe((128, 128)), 48, {"gpu": 1024, "cpu": 48}),
    "pair256": Job("pairs of 256²", Recipe((256, 256)), 32, {"gpu": 256, "cpu": 16}),
    "burst": Job("bursts of 12 × 128²", Recipe((128, 128), 12, modes=45, rms=1.1), 8, {"gpu": 96, "cpu": 4}),
}


class Accuracy(NamedTuple):
    """The median and 90th percentile of the distance to the true wavefronts, in radians RMS."""

    median: float
    tail: float

    @classmethod
    def of(cls, found: np.ndarray, truth: np.ndarray) -> Accuracy:
        median, tail = np.quantile(np.linalg.norm(found - truth, axis=-1), [0.5, 0.9])
        return cls(float(median), float(tail))


@dataclass(frozen=True)
class Timing:
    """One way to do one job. Times are seconds for a whole call, with error bars and (mostly) the image.

    Attributes
    ----------
    problems : int
        In one call.
    cold : float
        The first call, with its planning and with loading or compiling any kernel not yet used.
    warm : float
        The median of the later calls.
    slowest : float or None
        Their 99th percentile, for a `Sensor`.
    steps, reliable : float
        The mean number of steps, and the share of wavefronts that are called reliable.
    """

    job: str
    variant: str
    problems: int
    cold: float
    warm: float
    slowest: float | None
    median_error: float
    tail_error: float
    steps: float
    reliable: float


def time_job(job: Job, problems: Problems, device: Device) -> Iterator[Timing]:
    """A timing for each variant. On the CPU, host arrays are on the device already."""
    count = job.counts[device.name]
    for variant in VARIANTS:
        if not variant.resident and device.name == "cpu":
            continue
        if job.sensor:
            yield time_sensor(job.title, problems, count, device, variant, tracking=job.recipe.drifting)
        else:
            yield time_batch(job.title, problems, count, device, variant)
    release_plans()


def time_batch(title: str, problems: Problems, count: int, device: Device, variant: Variant) -> Timing:
    """`count` problems in one call."""
    images = repeated(problems, count, device if variant.resident else None)
    call = solve_burst if problems.burst else solve
    options: dict[str, Any] = problems.options | {"aligned": variant.aligned, "device": device.name}
    result, cold, warm = time_calls(
        lambda: call(images, problems.optics, problems.defocus, **options), device
    )
    scores = _scores([_scored_parts(result)], problems.truth[problems.order(count)])
    return Timing(title, variant.name, count, cold, warm, None, *scores)


def time_sensor(
    title: str, problems: Problems, calls: int, device: Device, variant: Variant, tracking: bool = False
) -> Timing:
    """One problem a call, each in turn. `tracking` starts from the last answer and makes no image."""
    frames = list(device.asarray(problems.images) if variant.resident else problems.images)
    options: dict[str, Any] = problems.options | {
        "aligned": variant.aligned,
        "warm_start": tracking,
        "image": not tracking,
    }
    sensor, planning = timed(
        lambda: Sensor(frames[0].shape, problems.optics, problems.defocus, device=device.name, **options),
        device,
    )
    cold = planning + timed(lambda: sensor(frames[-1]), device)[1]
    order, times, parts = problems.order(calls), [], []
    for index in order:
        result, seconds = timed(partial(sensor, frames[index]), device)
        times.append(seconds)
        parts.append(_scored_parts(result))
    warm, slowest = map(float, np.quantile(times, [0.5, 0.99]))
    return Timing(title, variant.name, 1, cold, warm, slowest, *_scores(parts, problems.truth[order]))


def repeated(problems: Problems, count: int, device: Device | None) -> Array:
    """The images of `count` problems, on `device` or else on the host."""
    order = problems.order(count)
    return (
        problems.images[order] if device is None else device.asarray(problems.images)[device.asarray(order)]
    )


def timed[T](call: Callable[[], T], device: Device) -> tuple[T, float]:
    """What a call returns, and the seconds from an idle device until it is idle again."""
    device.synchronize()
    start = time.perf_counter()
    value = call()
    device.synchronize()
    return value, time.perf_counter() - start


def time_calls[T](call: Callable[[], T], device: Device) -> tuple[T, float, float]:
    """What a call returns, the seconds of a first call with no plans kept, and the median of later ones."""
    release_plans()
    value, cold = timed(call, device)
    later: list[float] = []
    while sum(later) < _WARM_SECONDS and len(later) < _MOST_CALLS:
        del value  # so that its memory serves the next call
        value, seconds = timed(call, device)
        later.append(seconds)
    return value, cold, statistics.median(later)


def _scored_parts(result: Result) -> list[Any]:
    # Copies, since each field is a view that would keep all of a result's memory.
    return [to_host(values).copy() for values in (result.coefficients, result.iterations, result.reliable)]


def _scores(parts: Sequence[list[Any]], truth: np.ndarray) -> tuple[float, float, float, float]:
    found, steps, reliable = map(np.array, zip(*parts, strict=True))
    return *Accuracy.of(found.reshape(truth.shape), truth), float(steps.mean()), float(reliable.mean())
