"""Derives the constants of `solver/tuned.py`: they minimise a loss on simulated problems.

    python benchmarks/tuning.py [NAME ...] [--write] [--rounds 3] [--seed 100] [--device gpu]

A wavefront's loss is log(bar) + log(1 + (error / bar)²), which is least for a small error and a bar that
matches it. To that come the prices below. Each round tries every constant 1.5 times lower and higher. Changes
that gain by 2.5 standard errors are then added up, the best first, and kept as far as they also gain on other
problems. The next round tries only those again.
"""

import argparse
import ast
import pickle
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import honesty
import numpy as np
import seeing

import phasediv
from phasediv.solver import tuned

MISLED, UNRELIABLE, STEPS = 10.0, 0.5, 0.2  # the prices: of either verdict, and of e times the steps
FACTOR, SIGNIFICANT, LEAST_GAIN = 1.5, 2.5, 0.002
BURSTS, USUAL, STRONG = 3, 8, 2  # groups of problems, each with one set-up
PROBLEMS, BURSTS_EACH, BURST_WEIGHT = 96, 16, 4


def make_bursts(seed, number):
    """Those of the first group have no diversity."""
    random, bursts = np.random.default_rng([seed, number]), []
    for _ in range(BURSTS_EACH):
        removed = random.choice([0, 0.7])
        strength, photons = random.uniform(0.4, 1) * (11 if removed else 6), 10 ** random.uniform(3, 4.3)
        own = int(random.integers(2**31))
        images, screens, scene = seeing.burst(own, strength, removed, 8 + 6 * number, photons=photons)
        bursts.append((images[:, : 2 if number else 1], screens.coefficients(21), scene))
    return tuple(map(np.array, zip(*bursts, strict=True)))


def make(folder, seed, number):
    if number < BURSTS:
        group = make_bursts(seed, number)
    else:
        group = honesty.make_group(
            seed, number, PROBLEMS, (0.3, 1.2) if number < BURSTS + USUAL else (1.2, 2.5)
        )
    path = Path(folder, f"{seed}-{number}.pickle")
    path.write_bytes(pickle.dumps(group))
    return path


def wavefront_loss(error, bar, reliable):
    off = 1 / (1 + (3 * bar / error) ** 8)  # a soft step at three error bars, which is less noisy
    return np.log(bar + error**2 / bar) + np.where(reliable, MISLED * off, UNRELIABLE)


def burst_losses(images, truth, scenes, device):
    result = phasediv.solve_burst(images, seeing.OPTICS, seeing.DEFOCUS[: images.shape[2]], device=device)
    loss = np.log(seeing.image_errors(result.image, scenes)[:, 0]) + STEPS * np.log(result.iterations)
    if images.shape[2] > 1:
        error, bar = (np.linalg.norm(each, axis=-1) for each in (result.coefficients - truth, result.sigma))
        loss += wavefront_loss(error, bar, result.reliable).mean(axis=-1)
    return BURST_WEIGHT * loss


def losses(paths, device, values):
    """Of each problem. It needs a new process, since kernels take the constants in when they are compiled."""
    vars(tuned).update(values)
    found = []
    for group in (pickle.loads(path.read_bytes()) for path in paths):
        if isinstance(group, tuple):
            found.extend(burst_losses(*group, device))
        else:
            for row in honesty.solved(group, device):
                loss = wavefront_loss(row["error"], row["bar"], row["reliable"])
                found.append(loss + STEPS * np.log(1 + row["steps"]))
        phasediv.release_plans()
    return np.array(found)


def gains(pool, paths, device, values, changes):
    """The mean fall in loss that each change brings, and its standard error."""
    trial = partial(losses, paths, device)
    before = pool.submit(trial, values).result()  # alone, since it compiles what all others share
    for after in pool.map(trial, [values | change for change in changes]):
        yield np.mean(before - after), np.std(before - after) / np.sqrt(len(after))


def scaled(name, value, factor):
    least = 1 if name.endswith(("MISFIT", "FRAME")) else 0  # a good fit has a misfit of 1
    return least + float(f"{(value - least) * factor:.2g}")


def improvement(pool, trials, device, values, names):
    """One round's changes."""
    changes = [
        {name: scaled(name, values[name], factor)} for name in names for factor in (1 / FACTOR, FACTOR)
    ]
    found = []
    for change, (gain, error) in zip(changes, gains(pool, trials[0], device, values, changes), strict=True):
        print(f"{change!s:40} gains {gain:+.4f} ± {error:.4f}", flush=True)
        found += [(gain, change)] * bool(gain > max(SIGNIFICANT * error, LEAST_GAIN))
    ranked = [change for _, change in sorted(found, key=lambda entry: -entry[0])]
    sums = [{k: v for change in ranked[n::-1] for k, v in change.items()} for n in range(len(ranked))]
    best, most = {}, LEAST_GAIN
    for change, (gain, error) in zip(sums, gains(pool, trials[1], device, values, sums), strict=True):
        print(f"on other problems, {change} gains {gain:+.4f} ± {error:.4f}", flush=True)
        best, most = (change, gain) if gain > max(SIGNIFICANT * error, most) else (best, most)
    return best


def write(values):
    path = Path(tuned.__file__)
    lines = path.read_text().splitlines()
    for statement in ast.parse("\n".join(lines)).body[1:]:
        names = ast.unparse(statement.targets[0]).strip("()").split(", ")
        if any(values[name] != getattr(tuned, name) for name in names):
            line, value = lines[statement.lineno - 1], statement.value
            numbers = ", ".join(str(values[name]) for name in names)
            lines[statement.lineno - 1] = line[: value.col_offset] + numbers + line[value.end_col_offset :]
    path.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    values = {name: value for name, value in vars(tuned).items() if name.isupper()}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", default=list(values), metavar="NAME")
    parser.add_argument("--write", action="store_true", help="put the values into solver/tuned.py")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seed", type=int, default=100)
    parser.add_argument("--device", default="auto")
    given = parser.parse_args()
    names, numbers = given.names, range(BURSTS + USUAL + STRONG)
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(mp_context=get_context("spawn"), max_tasks_per_child=1) as pool,
    ):
        made = [pool.map(partial(make, folder, given.seed + n), numbers) for n in range(2)]
        trials = list(map(list, made))
        for _ in range(given.rounds):
            if names := improvement(pool, trials, given.device, values, names):
                values |= names
                print("kept:", names, flush=True)
            else:
                break
    if given.write:
        write(values)
