"""Solve a long series, given as many files or as long cubes, in constant memory. Writes a restored image
an item, and one table and one plot of the coefficients over time. The same command resumes a run that
was stopped, and takes in files that have been added since."""

import sys
from argparse import ArgumentParser, Namespace
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from phasediv.cli import exit_codes, options
from phasediv.errors import InputError

if TYPE_CHECKING:
    from phasediv.pipeline.series.catalogue import Catalogue
    from phasediv.pipeline.series.runner import Crew
    from phasediv.pipeline.series.table import SeriesTable
    from phasediv.pipeline.series.worker import Job

EXAMPLES = """examples:
  a folder, a quoted pattern or a cube for each channel; files are paired in order:
    phasediv batch focused/ defocused/ --instrument telescope.toml --output night
    phasediv batch "run/foc_*.fits" "run/def_*.fits" --instrument telescope.toml --patch 128
  files that each hold all the channels, or one cube (frame, channel, row, column):
    phasediv batch pairs/ --instrument bench.toml --no-images
    phasediv batch night.fits --channel-axis 1 --instrument bench.toml
  bursts of 20 frames, on four GPUs or on a cluster:
    phasediv batch focused.fits defocused.fits --burst --group 20 --instrument telescope.toml --workers 4
    phasediv batch focused/ defocused/ --instrument telescope.toml --scheduler scheduler.json
  each with a second camera, behind a filter that steps through 4 states:
    phasediv batch wide/ --burst --instrument telescope.toml --camera narrow.toml narrow/ --states 4

exit status: 0 all reliable, 3 all solved but some not reliable, 4 damaged files were skipped,
1 error, 2 wrong usage, 130 interrupted"""

_FOLDER = "phasediv-series"
_MOST_WORKERS = 256
_MOST_SHOWN = 20  # reasons for skipping


def add_arguments(parser: ArgumentParser) -> None:
    options.add_images(parser)
    options.add_optics(parser)
    options.add_diversity(parser)
    options.add_calibration(parser)
    options.add_fit(parser)
    options.add_patches(parser)
    add = parser.add_argument_group("series").add_argument
    add(
        "--group",
        type=int,
        metavar="FRAMES",
        help="with --burst or --average: the frames of one item (default: those of one file)",
    )
    add("--no-images", action="store_true", help="find only the wavefronts")
    needs = "Both need Dask: run pip install '.[cluster]' in your clone of phasediv."
    add = parser.add_argument_group("cluster", needs).add_argument
    add(
        "--workers",
        type=int,
        metavar="N",
        help="processes on this machine, one for each GPU or share of the cores",
    )
    add(
        "--scheduler", metavar="ADDRESS", help="a running scheduler, as tcp://host:8786 or its scheduler file"
    )
    options.add_device(parser, "the most working memory for each worker, such as 2GB")
    options.add_output(parser, _FOLDER, resumed=True)


def run(arguments: Namespace) -> int:
    from dataclasses import replace

    from phasediv.cli import inputs, outputs
    from phasediv.pipeline.fitted import with_valid_terms
    from phasediv.pipeline.series.catalogue import catalogue_of
    from phasediv.pipeline.series.claim import claimed
    from phasediv.pipeline.series.runner import work_through
    from phasediv.pipeline.series.table import SeriesTable
    from phasediv.report.progress import progress_bar

    _require_consistent(arguments)
    inputs.require_consistent(arguments)
    request = inputs.request_from(arguments)
    cameras = inputs.further_cameras(arguments, request)
    catalogue = catalogue_of(
        request, burst=arguments.burst, average=arguments.average, group=arguments.group, cameras=cameras
    )
    catalogue = replace(catalogue, model=with_valid_terms(catalogue.model, arguments.scene, 1 + len(cameras)))
    job, failures = _job(arguments, catalogue), {}
    settings = job.settings() | {"group": arguments.group}
    with claimed(job.ledger, settings, catalogue, arguments.overwrite) as (working, audit):
        outputs.tell_origins([catalogue.model, *(own.model for own, _ in catalogue.further)], arguments.json)
        if not audit.done.all():
            with _crew(arguments, replace(job, ledger=working)) as crew, progress_bar("Solving") as progress:
                failures = work_through(catalogue, ~audit.done, crew, progress)
        if len(failures) == len(catalogue):
            raise InputError(f"no item could be used: {failures[0]}")
        working.retire(audit, failures)
        table = SeriesTable(catalogue, working, failures, arguments.burst, arguments.order, arguments.unit)
        _write(table, request.subject)
    return _report(replace(table, ledger=job.ledger), int(audit.done.sum()), arguments.json)


def _require_consistent(arguments: Namespace) -> None:
    if arguments.workers is not None and arguments.scheduler is not None:
        raise InputError(
            "give --workers (a cluster on this machine) or --scheduler (one that is running), not both"
        )
    if arguments.workers is not None and not 1 <= arguments.workers <= _MOST_WORKERS:
        raise InputError(f"--workers takes a number from 1 to {_MOST_WORKERS}, not {arguments.workers}")
    if arguments.no_images and arguments.format:
        raise InputError("--format does not go with --no-images")


def _job(arguments: Namespace, catalogue: Catalogue) -> Job:
    from phasediv.cli import inputs
    from phasediv.io.images import matching_format
    from phasediv.optics import convert_coefficients
    from phasediv.optics.units import radians_per
    from phasediv.pipeline.series.ledger import Ledger
    from phasediv.pipeline.series.reader import Recipe
    from phasediv.pipeline.series.worker import Job
    from phasediv.pipeline.solving import require_room

    model = catalogue.model
    fit = inputs.fit_options(arguments, model)
    # What the table cannot show is refused now, not after a night's work.
    radians_per(arguments.unit, model.optics.wavelength, "--unit")
    if arguments.order:
        convert_coefficients([0.0] * len(fit["modes"]), arguments.order, modes=fit["modes"])
    image_format = (
        None if arguments.no_images else arguments.format or matching_format(model.placement.metadata)
    )
    further = tuple((Recipe.of(own, False), schedule) for own, schedule in catalogue.further)
    ledger = Ledger(
        (arguments.output or Path(_FOLDER)).expanduser().absolute(), image_format, 1 + len(further)
    )
    if arguments.scheduler is None and arguments.workers is None:  # A cluster's devices are its own.
        require_room(model, catalogue[0].frames if arguments.burst else None, device=arguments.device, **fit)
    memory = fit.pop("memory")
    return Job(
        Recipe.of(catalogue, arguments.average),
        ledger,
        arguments.burst,
        fit,
        arguments.device,
        memory,
        further,
    )


def _crew(arguments: Namespace, job: Job) -> AbstractContextManager[Crew]:
    if arguments.workers is None and arguments.scheduler is None:
        from phasediv.pipeline.series.runner import in_process

        return in_process(job)
    from phasediv.pipeline.series.cluster import on_cluster

    def waiting() -> None:
        print("phasediv: the scheduler has no workers yet; waiting", file=sys.stderr)

    return on_cluster(job, workers=arguments.workers, address=arguments.scheduler, waiting=waiting)


def _write(table: SeriesTable, subject: str) -> None:
    from phasediv.io.atomic import write_files
    from phasediv.io.text import printable
    from phasediv.report.series import series_figure

    write_files({table.ledger.table: table.write}, overwrite=True)
    assert table.trend is not None
    write_files({table.ledger.plot: series_figure(table.trend, printable(subject)).png()}, overwrite=True)


def _report(table: SeriesTable, resumed: int, as_json: bool) -> int:
    from phasediv.io.text import printable, to_json
    from phasediv.report.series import series_text, tally

    ledger, trend, reasons = table.ledger, table.trend, list(dict.fromkeys(table.failures.values()))
    for reason in reasons[:_MOST_SHOWN] + [f"more; see {ledger.table}"] * (len(reasons) > _MOST_SHOWN):
        print(printable(f"phasediv: skipped: {reason}"), file=sys.stderr)
    assert trend is not None
    if as_json:
        print(to_json(_document(table, resumed)))
    else:
        earlier = f" ({resumed:,} of {len(table.catalogue):,} items were already done)" if resumed else ""
        print(f"{series_text(trend)}\n\n{tally(trend)}{earlier}")
        print(printable(f"Wrote {ledger.table} and {ledger.plot.name}"))
    if table.failures:
        return exit_codes.INCOMPLETE
    return exit_codes.UNRELIABLE if trend.reliable < trend.solved else exit_codes.OK


def _document(table: SeriesTable, resumed: int) -> dict[str, Any]:
    assert table.trend is not None
    modes = table.trend.table
    return {
        "items": len(table.catalogue),
        "resumed": resumed,
        "solved": len(table.catalogue) - resumed - len(table.failures),
        "skipped": [{"item": number, "reason": reason} for number, reason in table.failures.items()],
        "wavefronts": table.trend.solved,
        "unreliable": table.trend.solved - table.trend.reliable,
        **{
            name: getattr(modes, name)
            for name in ("noll", "order", "indices", "names", "unit", "normalisation")
        },
        **{
            name: each[:-1]
            for name, each in zip(("mean", "scatter", "sigma"), table.trend.overall(), strict=True)
        },
        "from_file": list(map(str, table.catalogue.model.taken)),
        "files": [str(table.ledger.table), str(table.ledger.plot)],
    }
