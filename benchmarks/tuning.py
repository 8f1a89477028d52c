"""What each of the solver's tuned constants does to accuracy and honesty, at a lower and a higher value.

    python benchmarks/tuning.py [NAME ...] [--factor 1.5] [--problems 800] [--seed 100] [--device cpu]

The trials are those of `honesty.py`, on a seed of their own. A value is good if under 1 % are misled, and
neither neighbour has a smaller error or more reliable answers without misleading more.
"""

import argparse
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import honesty

from phasediv.solver import tuned

NAMES = [name for name in vars(tuned) if name.isupper()]


def trial(changes, *settings):
    vars(tuned).update(changes)
    return honesty.figures(honesty.outcomes(*settings))


def in_new_process(changes, *settings):
    """Kernels take the constants in when they are compiled."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(trial, changes, *settings).result()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", default=NAMES, metavar="NAME")
    parser.add_argument("--factor", type=float, default=1.5)
    parser.add_argument("--problems", type=int, default=800)
    parser.add_argument("--seed", type=int, default=100)
    parser.add_argument("--device", default="auto")
    given = parser.parse_args()
    changes = [
        {name: getattr(tuned, name) * factor}
        for name in given.names
        for factor in (1 / given.factor, given.factor)
    ]
    print(honesty.HEADING)
    with tempfile.TemporaryDirectory() as folder:
        for change in [{}, *changes]:
            found = in_new_process(change, given.problems, given.seed, given.device, Path(folder))
            label = "".join(f"{name} = {value:.3g}" for name, value in change.items()) or "as they stand"
            print(honesty.LINE.format("", *found), label, flush=True)
