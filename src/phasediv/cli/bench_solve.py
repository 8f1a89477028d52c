"""Time the solvers on simulated problems, and give the accuracy of the answers that were timed."""

import argparse
from dataclasses import asdict

from phasediv.cli import exit_codes, options

EXAMPLES = """examples:
  phasediv bench solve
  phasediv bench solve --quick --device cpu
  phasediv bench solve --job sensor --job tracking --json"""

JOB_NAMES = ("sensor", "tracking", "pair128", "pair256", "burst")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--job", action="append", choices=JOB_NAMES, help="only this one")
    add("--quick", action="store_true", help="an eighth of the problems: too few to fill a GPU")
    add("--json", action="store_true", help="print one JSON object in place of the table")
    options.add_device(parser)


def run(arguments: argparse.Namespace) -> int:
    from phasediv.device import resolve_device
    from phasediv.io.text import to_json
    from phasediv.pipeline.benchmark import JOBS, Timing, time_job
    from phasediv.report.progress import progress_bar
    from phasediv.report.solve_timings import benchmark_text

    device = resolve_device(arguments.device)
    jobs = [JOBS[name] for name in dict.fromkeys(arguments.job or JOB_NAMES)]
    if arguments.quick:
        jobs = [job.shortened() for job in jobs]
    timings: list[Timing] = []
    with progress_bar("Timing") as progress:
        for done, job in enumerate(jobs, 1):
            timings += time_job(job, job.problems(device), device)
            if progress:
                progress(done, len(jobs))
    model = device.describe()["model"]
    if arguments.json:
        print(to_json({"device": model, "timings": list(map(asdict, timings))}))
    else:
        print(benchmark_text(model, timings))
    return exit_codes.OK
