"""Time the ways to launch each kernel on this machine, and keep the fastest for later calls."""

import argparse

from phasediv.cli import exit_codes, options

EXAMPLES = """examples:
  phasediv tune
  phasediv tune --kernel mean --size large"""


def add_workloads(parser: argparse.ArgumentParser, sizes: str) -> None:
    """The choice of kernels, sizes and device, and --json."""
    add = parser.add_argument
    add("--kernel", action="append", choices=["cross_spectra", "pupil_fields", "mean"], help="only this one")
    add(
        "--size", action="append", choices=["small", "medium", "large"], help=f"input size (default: {sizes})"
    )
    add("--json", action="store_true", help="print one JSON object in place of the tables")
    options.add_device(parser)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_workloads(parser, "all")


def run(arguments: argparse.Namespace) -> int:
    from phasediv.device import resolve_device
    from phasediv.io.text import to_json
    from phasediv.kernels import tune
    from phasediv.kernels.workloads import KERNELS, SIZES, workloads
    from phasediv.report.kernel_timings import tuning_text

    device = resolve_device(arguments.device)
    model, records = device.describe()["model"], []
    if not arguments.json:
        print(model)
    loads = workloads(device, arguments.kernel or KERNELS, arguments.size or SIZES)
    # The two orders of a cube's axes share one result.
    for load in {(load.kernel, load.size, load.dtype): load for load in loads}.values():
        tuning = tune(load.kernel, *load.arrays(device), *load.options)
        timed = [launch._asdict() | {"seconds": seconds} for launch, seconds in tuning.seconds.items()]
        records.append(
            {"job": load.title, "size": tuning.size_class, "best": tuning.best._asdict(), "timed": timed}
        )
        if not arguments.json:
            print(f"\n{tuning_text(load.title, tuning, device.name == 'gpu')}", flush=True)
    if arguments.json:
        print(to_json({"device": model, "tunings": records}))
    return exit_codes.OK
