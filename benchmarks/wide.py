"""Time and score every feature at sizes that nothing was tuned to, and measure a batch's peak memory.

    python benchmarks/wide.py [--device cpu|gpu] [--feature point ...] [--size 100 ...] [--memory]

The size "many" is ten times the usual batch, at 128². Times are whole warm calls on images that are on the
device, with `aligned=True` for extended scenes. "A pixel" is the time over the pixels of all the images,
and over the steps: where it stands out, look for the gap. A CPU leaves out 2048² unless it is asked for.
"""

import argparse
import gc
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np

import phasediv
from phasediv.device import resolve_device, to_host
from phasediv.pipeline.benchmark import ALIGNED, JOBS, repeated, time_batch, time_calls
from phasediv.pipeline.problems import Recipe, simulate_problems
from phasediv.report.kernel_timings import duration
from phasediv.solver.runtime.batch import cores

PAIR = Recipe((128, 128))
FEATURES = {
    "pair": PAIR,
    "point": replace(PAIR, scene="point", defocus=(-1.5, 0.0, 1.5), modes=36, rms=0.8),
    "burst12": JOBS["burst"].recipe,
    "burst48": replace(JOBS["burst"].recipe, frames=48),
    "modes100": replace(PAIR, modes=103),
    "channels5": replace(PAIR, defocus=(0.0, -2.0, -1.0, 1.0, 2.0)),
    "band": replace(PAIR, optics=phasediv.Optics(wavelength="600 nm", band="100 nm")),
    "restore": PAIR,
}
# name: the shape, and the pairs in a batch on each device. A burst counts as a pair a frame.
SIZES = {
    "100": ((100, 100), {"gpu": 1024, "cpu": 24}),
    "301x203": ((301, 203), {"gpu": 256, "cpu": 8}),
    "2048": ((2048, 2048), {"gpu": 1, "cpu": 1}),
    "many": ((128, 128), {name: 10 * count for name, count in JOBS["pair128"].counts.items()}),
}
DISTINCT_PAIRS = 24
BUDGETS = {"gpu": (2**28, 2**31), "cpu": (2**24, 2**27)}  # bytes
ROW = "{:10} {:8} {:>8} {:>8} {:>8} {:>9} {:>8} {:>8} {:>6} {:>6} {:>6} {:>8}"
HEADING = "Feature|Size|Problems|Cold|Warm|A problem|A step|A pixel|Error|90 %|Steps|Reliable"


def plan(feature, size, device):
    """What to simulate, how many different problems, and how many in the batch."""
    shape, pairs = SIZES[size]
    recipe = replace(FEATURES[feature], shape=shape)
    count = max(1, pairs[device.name] // recipe.frames)
    return recipe, min(count, max(1, DISTINCT_PAIRS // recipe.frames)), count


def time_solve(problems, count, device):
    """The cold and the warm seconds, the mean steps, and the columns on accuracy."""
    variant = ALIGNED._replace(aligned=problems.scene == "extended")
    timing = time_batch("", problems, count, device, variant)
    scores = f"{timing.median_error:.3f} {timing.tail_error:.3f} {timing.steps:.1f} {timing.reliable:.0%}"
    return timing.cold, timing.warm, max(timing.steps, 1), scores.split()


def time_restore(problems, count, device):
    """The same for `restore`. Its error is against a whole solve's image, over that image's contrast."""
    images, truth = repeated(problems, count, device), problems.truth[problems.order(count)]
    known, options = (problems.optics, problems.defocus), {"aligned": True, "device": device.name}
    restored, cold, warm = time_calls(partial(phasediv.restore, images, *known, truth, **options), device)
    solved = phasediv.solve(problems.images, *known, **options).image
    errors = (to_host(restored[: len(solved)]) - solved).std(axis=(1, 2)) / solved.std(axis=(1, 2))
    return cold, warm, 1, [*(f"{error:.3f}" for error in np.quantile(errors, [0.5, 0.9])), "", ""]


def row(feature, size, problems, count, device):
    measure = time_restore if feature == "restore" else time_solve
    try:
        cold, warm, steps, scores = measure(problems, count, device)
    except phasediv.PhasedivError as error:
        return f"{feature:10} {size:8} refused: {error}"
    step = warm / count / steps
    times = [
        *map(duration, (cold, warm, warm / count, step)),
        f"{step / problems.images[0].size * 1e9:.3g} ns",
    ]
    return ROW.format(feature, size, f"{count:,}", *times, *scores)


def release(device):
    phasediv.release_plans()
    gc.collect()
    if device.name == "gpu":
        device.xp.cuda.Device().synchronize()
        device.xp.get_default_memory_pool().free_all_blocks()


def survey(features, sizes, device):
    print(ROW.format(*HEADING.split("|")), flush=True)
    for size in sizes:
        plans = {feature: plan(feature, size, device) for feature in features}
        wanted = list(dict.fromkeys((recipe, distinct) for recipe, distinct, _ in plans.values()))
        with ThreadPoolExecutor(max(1, cores() // 2)) as threads:  # All of it before any timing.
            made = dict(zip(wanted, threads.map(lambda each: simulate_problems(*each), wanted), strict=True))
        for feature, (recipe, distinct, count) in plans.items():
            print(row(feature, size, made[recipe, distinct], count, device), flush=True)
            release(device)


def peak_bytes(call, device):
    """A call's result, and the most memory that it took: CuPy's pool, or what NumPy reports."""
    release(device)
    if device.name == "gpu":
        pool = device.xp.get_default_memory_pool()  # It keeps all that it ever took.
        before = pool.total_bytes()
        return call(), pool.total_bytes() - before
    tracemalloc.start()
    try:
        return call(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def memory(device):
    recipe, distinct, count = plan("pair", "many", device)
    problems = simulate_problems(recipe, distinct)
    images = repeated(problems, count, device)
    print(
        f"\nPeak memory for {count:,} pairs of 128², in MiB, beyond the {images.nbytes / 2**20:,.0f} of input"
    )
    for budget in BUDGETS[device.name]:
        call = partial(
            phasediv.solve, images, problems.optics, problems.defocus, device=device.name, memory=budget
        )
        call()  # Compiling takes memory too.
        result, peak = peak_bytes(call, device)
        output = sum(getattr(values, "nbytes", 0) for values in vars(result).values())
        del result
        print(
            f"budget {budget / 2**20:5,.0f}  output {output / 2**20:5,.0f}  peak {peak / 2**20:5,.0f}"
            f"  working memory {(peak - output) / budget:4.0%} of the budget",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("--device", choices=["auto", "cpu", "gpu"], default="auto")
    add("--feature", action="extend", nargs="+", choices=list(FEATURES), help="only these")
    add("--size", action="extend", nargs="+", choices=list(SIZES), help="only these")
    add("--memory", action="store_true", help="measure peak memory; alone, only that")
    arguments = parser.parse_args()
    device, chosen = resolve_device(arguments.device), arguments.feature or arguments.size
    print(device.describe()["model"])
    if chosen or not arguments.memory:
        sizes = arguments.size or [size for size in SIZES if device.name == "gpu" or size != "2048"]
        survey(arguments.feature or FEATURES, sizes, device)
    if arguments.memory or not chosen:
        memory(device)


if __name__ == "__main__":
    main()
