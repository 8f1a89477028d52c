"""How far each benchmark is from its floor: the time of its FFTs alone, for the steps that it takes.

python benchmarks/floor.py [--device cpu|gpu]
"""

import argparse
from unittest import mock

from phasediv.device import resolve_device
from phasediv.device.cpu import cores
from phasediv.pipeline.benchmark import ALIGNED, JOBS, repeated, time_batch, time_calls, time_sensor
from phasediv.solver.model.workspace import Workspace
from phasediv.solver.request import Camera, Request
from phasediv.solver.runtime.stages import Phase, Solver, Stages
from phasediv.solver.terms.term import INSTRUMENT, SEARCH

REPEATS = 8


def transforms(request, count):
    """The FFTs of a clean problem: those that are done once, and those of each step of its search."""
    noted, transform = [], Workspace.transform

    def noting(*arguments, **options):
        noted.append(transform(*arguments, **options))
        return noted[-1]

    space = Workspace(request.device, count)
    stages = Stages(space, request.setup)
    search, review = Solver(stages, SEARCH, space), Solver(stages, INSTRUMENT, space)
    with mock.patch.object(Workspace, "transform", noting):
        stages.prepare(search)
        review.steps(Phase.SCREEN, count, False)
        review.steps(Phase.FINISH, count, False)
        once = len(noted)
        search.steps(Phase.SEARCH, count, False)
    return noted[:once], noted[once:]


def floor(job, problems, device, steps):
    """Seconds for a whole call. Its last step is the review. CPU cores take a problem each."""
    count = 1 if job.sensor else job.counts[device.name]
    together = count if device.name == "gpu" else 1
    camera = Camera(repeated(problems, together, device), problems.optics, problems.defocus)
    options = problems.options | {"aligned": True}
    request = Request.of([camera], problems.burst, options.pop("modes"), device.name, None, **options)
    once, each = (
        time_calls(device.record(part * REPEATS), device)[2] / REPEATS
        for part in transforms(request, together)
    )
    return (once + (steps - 1) * each) * (1 if device.name == "gpu" else count / min(count, cores()))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--device", default="auto", choices=["auto", "cpu", "gpu"])
    device = resolve_device(parser.parse_args().device)
    print(device.describe()["model"])
    for name in ("sensor", "pair128", "pair256", "burst"):
        job = JOBS[name]
        problems, time = job.problems(device), time_sensor if job.sensor else time_batch
        timing = time(job.title, problems, job.counts[device.name], device, ALIGNED)
        least = floor(job, problems, device, timing.steps)
        times = f"{timing.warm * 1e3:8.2f} ms, FFTs {least * 1e3:8.2f} ms"
        print(f"{job.title:24} {times}: {timing.warm / least:.1f} times")


if __name__ == "__main__":
    main()
