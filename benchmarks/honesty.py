"""How often a wavefront is called reliable while it is more than three error bars off.

    python benchmarks/honesty.py [--problems 2000] [--seed 0] [--device cpu] [--folder FOLDER]

Each problem has a random mix of flaws that the solver is not told of, each of any size from nothing up. Some,
such as spiders or a scene that changes, have no term. The images come from the tests' own simulator.
"""

import argparse
import pickle
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np

import phasediv

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.flaws import Flaws, flawed_scene, flawed_star
from support.imaging import ONE_WAVE_PV, draw_wavefront

GROUP = 10  # problems that share a set-up
SCENES = ("leaves", "leaves", "clouds", "clouds", "stars", "beads", "bars", "planet")


def draw_flaws(random, point, channels):
    """The flaws, and the wavefront's last Noll index. Each problem has its own chance of having any one."""
    uniform, normal, chance = random.uniform, random.normal, random.choice([0, 0.15, 0.15, 0.3, 0.3, 0.6])
    kinds = {
        "diversity": {"diversity": 1 + uniform(-0.25, 0.25)},
        "sampling": {"sampling": 1 + uniform(-0.05, 0.05)},
        "illumination": {"falloff": uniform(0, 0.5), "beam": tuple(normal(0, 0.15, 2))},
        "blur": {"blur": tuple(uniform(0, 0.7, 2))},
        "stray light": {"stray": uniform(0, 0.1), "halo": uniform(2, 8)},
        "slope": {"slope": tuple(normal(0, 2 if point else 0.02, 2))},
        "flat": {"flat": uniform(0, 0.005)},
        "fine modes": {},
    }
    rare = {"obscuration": {"obscuration": uniform(0.05, 0.35)}, "spiders": {"spiders": 4}}
    if point:
        kinds |= {"bead": {"bead": uniform(0.5, 3)}, "jitter": {"jitter": tuple(uniform(0, 1, 2))}}
        rare["steps"] = {"steps": tuple(normal(0, 0.03, channels) * (channels > 3))}
    else:
        kinds["warp"] = {
            "turn": uniform(-1, 1),
            "magnification": 1 + uniform(-0.012, 0.012),
            "shear": normal(0, 0.002),
        }
        rare["flow"] = {"flow": uniform(0, 0.5)}
    names = [name for name in kinds if uniform() < chance] + [name for name in rare if uniform() < chance / 3]
    values = {key: value for name in names for key, value in (kinds | rare)[name].items()}
    return names, Flaws(**values), int(random.choice([36, 66, 120, 153])) if "fine modes" in names else 21


def make_group(seed, number, count=GROUP, rms=(0.3, 1.2)):
    random = np.random.default_rng([seed, number])
    point, sampling = random.uniform() < 0.2, round(random.uniform(1.5, 3), 2)
    channels = random.choice([2, 3, 3, 5] if point else [2, 2, 2, 3, 5])
    span = random.uniform(0.8, 1.3) * ONE_WAVE_PV
    diversity = [0, span] if channels == 2 else np.linspace(-span, span, channels).tolist()
    size = int(random.choice([48, 64, 96] if point else [96, 128, 128, 192, 256]))
    problems = []
    for _ in range(count):
        names, flaws, last = draw_flaws(random, point, channels)
        own = {"sampling": sampling, "size": size, "seed": int(random.integers(2**31))}
        truth = draw_wavefront(last, random.uniform(*rms), own["seed"])
        if point:
            images = flawed_star(truth, flaws, diversity, photons=10 ** random.uniform(4.5, 6.5), **own)
        else:
            own["scene"] = random.choice(SCENES)
            images = flawed_scene(truth, flaws, diversity, photons=10 ** random.uniform(3, 4.7), **own)
        problems.append(
            {
                "images": images.astype(np.float32),
                "truth": truth[:18],
                "flaws": names,
                "kind": own.get("scene", "point"),
            }
        )
    return {"sampling": sampling, "diversity": diversity, "point": point, "problems": problems}


def group_of(seed, folder, number):
    """Made once, where a folder is given."""
    if folder is None:
        return make_group(seed, number)
    path = folder / f"{seed}-{number}.pickle"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pickle.dumps(make_group(seed, number)))
    return pickle.loads(path.read_bytes())


def solved(group, device):
    problems, scene = group["problems"], "point" if group["point"] else "extended"
    images, optics = [problem["images"] for problem in problems], phasediv.Optics(group["sampling"])
    result = phasediv.solve(images, optics, group["diversity"], scene=scene, device=device, image=False)
    return [
        {
            "labels": [
                "all",
                problem["kind"],
                f"{len(group['diversity'])} channels",
                *(problem["flaws"] or ["no flaw"]),
            ],
            "error": np.linalg.norm(found.coefficients - problem["truth"]),
            "bar": np.linalg.norm(found.sigma),
            "reliable": bool(found.reliable),
            "steps": int(found.iterations),
        }
        for problem, found in zip(problems, result, strict=True)
    ]


def outcomes(problems, seed, device="cpu", folder=None):
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        groups = pool.map(partial(group_of, seed, folder), range(problems // GROUP))
        return [row for group in groups for row in solved(group, device)]


def figures(rows):
    """The count, the median error and its ratio to the bar, and the shares called reliable and misled."""
    error, bar, reliable = (np.array([row[name] for row in rows]) for name in ("error", "bar", "reliable"))
    return (
        len(rows),
        np.median(error),
        np.median(error / bar),
        reliable.mean(),
        np.mean(reliable & ~(error <= 3 * bar)),
    )


LINE = "{:14}{:9,}{:8.3f}{:11.2f}{:10.0%}{:8.2%}"
HEADING = f"{'':14}{'problems':>9}{'error':>8}{'error/bar':>11}{'reliable':>10}{'misled':>8}"

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--problems", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--folder", type=Path, help="keep the problems here, for the next run")
    given = parser.parse_args()
    found = outcomes(given.problems, given.seed, given.device, given.folder)
    print(HEADING)
    for label in sorted(
        {label for row in found for label in row["labels"]}, key=lambda label: (label != "all", label)
    ):
        print(LINE.format(label, *figures([row for row in found if label in row["labels"]])))
    sys.exit(bool(figures(found)[-1] >= 0.01))
