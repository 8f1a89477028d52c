"""Time phasediv beside torchmfbd 0.9.2 and solvephase 0.2.0 on the same problems, with the accuracy of each.

    pip install torchmfbd==0.9.2 solvephase==0.2.0
    python benchmarks/beside_torchmfbd.py [--device cpu|gpu] [--job pair128 ...] [--cases FOLDER]

The ratio is torchmfbd's optimiser loop alone, warmed up, over phasediv's whole call with error bars and
image. torchmfbd fits no shift or gain between channels, so the aligned rows are like for like.
On a CPU it runs on one thread or on all, whichever is faster. Keep the cores free all the same.
solvephase has no batches, so it joins the single pair, where whole calls from host arrays are compared.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from phasediv import Optics, solve
from phasediv.device import resolve_device
from phasediv.pipeline.benchmark import JOBS, Accuracy, time_calls, time_job
from phasediv.pipeline.problems import Problems
from phasediv.report.kernel_timings import duration
from phasediv.report.solve_timings import benchmark_text, work_title
from phasediv.report.tables import aligned

# The file in --cases that each job takes.
CASES = {"sensor": "pair256", "pair128": "pair128", "pair256": "pair256", "burst": "burst"}
SINGLE_CALLS = 5  # of a peer on one pair, each on a different one


class PeerTiming(NamedTuple):
    loop: float
    whole: float
    accuracy: Accuracy


def load_problems(path):
    """A file of `images` (problem, frame, channel, row, column), `truth` (problem, frame, Noll 4 onward),
    `defocus` (a channel), `sampling` and `obscuration`."""
    with np.load(path) as case:
        frames = 0 if case["images"].shape[1] == 1 else slice(None)
        optics = Optics(float(case["sampling"]), float(case["obscuration"]))
        images, truth = case["images"][:, frames].astype(np.float32), case["truth"][:, frames]
        return Problems(images, truth, optics, tuple(case["defocus"].tolist()))


def peer_batches(job, problems, device):
    """The problems in each of a peer's calls."""
    count = job.counts[device.name]
    return problems.order(min(count, SINGLE_CALLS))[:, None] if job.sensor else problems.order(count)[None]


def time_peer(python, work, device, peer_name="torchmfbd"):
    """On each (job, problems), in a process of its own: torchmfbd changes PyTorch's global settings."""
    if not shutil.which(python):
        raise SystemExit(f"--peer-python {python}: no such program")
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{number}.npz") for number in range(len(work))]
        for path, (job, problems) in zip(paths, work, strict=True):
            np.savez(
                path,
                images=problems.images if problems.burst else problems.images[:, None],
                batches=peer_batches(job, problems, device),
                modes=problems.options["modes"],
                defocus=problems.defocus,
                sampling=problems.optics.sampling,
                obscuration=problems.optics.obscuration,
            )
        command = [python, Path(__file__).with_name(f"{peer_name}_timer.py"), device.name, *paths]
        ended = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if ended.returncode:
            raise SystemExit(
                f"{ended.stderr[-2000:]}\n{peer_name} did not run in {python}; see --peer-python"
            )
        for path, (job, problems) in zip(paths, work, strict=True):
            with np.load(path.with_suffix(".peer.npz")) as peer:
                truth = problems.truth[peer_batches(job, problems, device)]
                accuracy = Accuracy.of(peer["found"].reshape(truth.shape), truth)
                yield PeerTiming(np.median(peer["loops"]), np.median(peer["wholes"]), accuracy)


def comparison_text(ours, peers):
    rows = [["Work", "Call", "Time", "Faster by", "Error", "90 %"]]
    for timings, peer in zip(ours, peers, strict=True):
        errors = [f"{error:.3f}" for error in peer.accuracy]
        rows.append([work_title(timings[0]), "torchmfbd, loop alone", duration(peer.loop), "", *errors])
        rows.append(["", "torchmfbd, whole call", duration(peer.whole), "", "", ""])
        for timing in timings:
            errors = [f"{error:.3f}" for error in (timing.median_error, timing.tail_error)]
            ratio = f"{peer.loop / timing.warm:,.1f}×"
            rows.append(["", f"phasediv, {timing.variant}", duration(timing.warm), ratio, *errors])
    return aligned(rows, left=[0, 1])


def single_pair_text(python, job, problems, device):
    (peer,) = time_peer(python, [(job, problems)], device, "solvephase")
    options = problems.options | {"aligned": True, "device": device.name}
    seconds, found = [], []
    for pair in problems.images[:SINGLE_CALLS]:
        result, _, warm = time_calls(
            partial(solve, pair, problems.optics, problems.defocus, **options), device
        )
        seconds.append(warm)
        found.append(result.coefficients)
    ours = PeerTiming(
        np.median(seconds), np.median(seconds), Accuracy.of(np.array(found), problems.truth[:SINGLE_CALLS])
    )
    rows = [
        [name, duration(each.whole), f"{peer.whole / each.whole:,.1f}×", f"{each.accuracy.median:.3f}"]
        for name, each in (("solvephase", peer), ("phasediv, solve", ours))
    ]
    return aligned([["One 256² pair from the host", "Time", "Faster by", "Error"], *rows], left=[0])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("--device", choices=["auto", "cpu", "gpu"], default="auto")
    add("--job", action="append", choices=list(CASES), help="only this one")
    add("--quick", action="store_true", help="an eighth of the problems")
    add("--cases", type=Path, metavar="FOLDER", help="take pair128.npz, pair256.npz and burst.npz from here")
    add("--peer-python", default=sys.executable, metavar="PYTHON", help="an interpreter that has the peers")
    arguments = parser.parse_args()
    device, work = resolve_device(arguments.device), []
    for name in dict.fromkeys(arguments.job or CASES):
        job = JOBS[name].shortened() if arguments.quick else JOBS[name]
        path = arguments.cases and arguments.cases / f"{CASES[name]}.npz"
        if path and not path.is_file():
            parser.error(f"{path}: no such file")
        work.append((job, load_problems(path) if path else job.problems(device)))
    ours = [list(time_job(job, problems, device)) for job, problems in work]
    print(benchmark_text(device.describe()["model"], [row for rows in ours for row in rows]), flush=True)
    if device.name == "gpu":
        device.xp.get_default_memory_pool().free_all_blocks()
    peers = list(time_peer(arguments.peer_python, work, device))
    print(f"\n{comparison_text(ours, peers)}", flush=True)
    for job, problems in work:
        if job.sensor:
            print(f"\n{single_pair_text(arguments.peer_python, job, problems, device)}")


if __name__ == "__main__":
    main()
