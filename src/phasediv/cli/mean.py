"""The mean of a cube over any of its axes: a value a band, or the mean frame of a stack. The file is
read a block at a time, so it may be larger than memory. NaN values are left out."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from phasediv.cli import exit_codes, options

EXAMPLES = """examples:
  phasediv mean cube.hdr --output spectrum.csv --plot spectrum.png
  phasediv mean cube.npy --axis 0,1 --json
  phasediv mean darks/ --frame --output dark.fits"""


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help=options.FILE_HELP)
    axes = parser.add_argument_group("axes", "By default the mean is over rows and columns: a value a band.")
    add = axes.add_mutually_exclusive_group().add_argument
    add("--axis", metavar="LIST", help="the axes to average over: numbers from 0 as in 0,1, names, or all")
    add("--frame", action="store_true", help="the mean frame: average over all but rows and columns")
    axes.add_argument("--keep-nan", action="store_true", help="let a NaN make its mean NaN")
    options.add_device(parser, "the size of a block (default: 64MiB)")
    add = parser.add_argument_group("output").add_argument
    add(
        "-o",
        "--output",
        type=Path,
        metavar="FILE",
        help=".csv, .json or .npy; for an image, also .fits or .tif",
    )
    add("--plot", type=Path, metavar="FILE", help="draw the means, as .png, .svg or .pdf")
    add("--overwrite", action="store_true", help="replace files that are already there")
    add = parser.add_argument_group("printing").add_mutually_exclusive_group().add_argument
    add("--json", action="store_true", help="print one JSON object in place of the table")
    add("--csv", action="store_true", help="print CSV in place of the table")


def run(arguments: Namespace) -> int:
    from phasediv.io.atomic import require_writable, write_files
    from phasediv.io.reading import open_cube
    from phasediv.io.settings import byte_count
    from phasediv.io.sources import in_natural_order
    from phasediv.io.text import printable, to_json
    from phasediv.pipeline import means
    from phasediv.report import means as display
    from phasediv.report.progress import progress_bar

    block = means.BLOCK_BYTES if arguments.memory is None else byte_count(arguments.memory)
    with open_cube(*in_natural_order(arguments.files)) as cube:
        axes = means.choose_axes(cube, arguments.axis, arguments.frame)
        kept = cube.ndim - len(axes)
        writers = {}
        if arguments.output:
            writers[arguments.output] = display.file_writer(arguments.output, kept)
        if arguments.plot:
            writers[arguments.plot] = display.plot_writer(arguments.plot, kept)
        require_writable(writers, arguments.overwrite)
        with progress_bar("Averaging") as progress:
            choices = {"skip_nan": not arguments.keep_nan, "block_bytes": block, "progress": progress}
            mean = means.labelled_mean(cube, axes, arguments.device, **choices)
    write_files({path: writer(mean) for path, writer in writers.items()}, overwrite=arguments.overwrite)
    if arguments.json:
        print(to_json(display.mean_document(mean)))
    elif arguments.csv:
        print(display.mean_csv(mean).decode().replace("\r\n", "\n"), end="")
    else:
        print(display.mean_text(mean, listed=arguments.output is None))
        for path in writers:
            print(printable(f"Wrote {path}"))
    return exit_codes.OK
