"""Time the fused kernels beside a plain copy and beside whichever other libraries are installed."""

import argparse
import os
from dataclasses import asdict
from pathlib import Path

from phasediv.cli import exit_codes
from phasediv.cli.tune import add_workloads
from phasediv.errors import InputError

EXAMPLES = """examples:
  phasediv bench kernels
  phasediv bench kernels --kernel mean --size large --chart means.pdf"""

_DEFAULT_CHART = Path("phasediv-kernels.png")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_workloads(parser, "small and large")
    add = parser.add_argument
    add(
        "--chart",
        type=Path,
        metavar="FILE",
        help=f".png, .svg or .pdf (default: {_DEFAULT_CHART}; with --json, none)",
    )
    add("--overwrite", action="store_true", help="replace the chart if it is already there")
    add("--alone", action="store_true", help="leave out the other libraries")


def _chart_path(arguments: argparse.Namespace) -> Path | None:
    from phasediv.io.atomic import require_folder, require_writable

    path: Path | None = arguments.chart or (None if arguments.json else _DEFAULT_CHART)
    if path is not None:
        if path.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise InputError(f"--chart takes a file name that ends in .png, .svg or .pdf, not {path}")
        require_folder(path)
        require_writable([path] if arguments.chart else [], arguments.overwrite)
    return path


def run(arguments: argparse.Namespace) -> int:
    from phasediv.device import resolve_device
    from phasediv.io.atomic import write_anew, write_files
    from phasediv.io.text import to_json
    from phasediv.kernels import benchmark
    from phasediv.kernels.workloads import KERNELS, workloads
    from phasediv.report.kernel_timings import benchmark_chart, benchmark_text
    from phasediv.report.progress import progress_bar

    # JAX would otherwise take three quarters of the GPU's memory as it starts.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    chart, device = _chart_path(arguments), resolve_device(arguments.device)
    loads = workloads(device, arguments.kernel or KERNELS, arguments.size or ("small", "large"))
    model, copy = device.describe()["model"], benchmark.copy_bandwidth(device)
    timings: list[benchmark.Timing] = []
    with progress_bar("Timing") as progress:
        for done, load in enumerate(loads, 1):
            timings += benchmark.time_workload(device, load, peers=not arguments.alone)
            if progress:
                progress(done, len(loads))
    if not arguments.kernel:
        timings += benchmark.time_complex_stores(device)
    if arguments.json:
        print(to_json({"device": model, "copy_bandwidth": copy, "timings": list(map(asdict, timings))}))
    else:
        print(benchmark_text(model, copy, timings))
    if chart is not None:
        image = benchmark_chart(model, copy, timings, chart.suffix[1:].lower())
        if arguments.chart or arguments.overwrite:
            write_files({chart: image}, overwrite=arguments.overwrite)
        else:
            chart = write_anew(chart, image)
        if not arguments.json:
            print(f"Wrote {chart}")
    return exit_codes.OK
