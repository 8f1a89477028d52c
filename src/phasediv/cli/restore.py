"""Restore further images with the wavefront of an earlier solve. The optics come from that result, and
so does the diversity unless you give another. Each frame of a stack is restored by itself, except
with the result of a burst, whose frames give one image together."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from phasediv.cli import exit_codes, options

EXAMPLES = """examples:
  phasediv restore later_focused.fits later_defocused.fits --result out --output sharp.fits
  phasediv restore series.tif --defocus 0 --result out --output sharp.tif

exit status: 0 done, 3 done with a wavefront that is not reliable, 1 error, 2 wrong usage"""


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--result", required=True, help="the output folder of phasediv solve, or its result.npz"
    )
    options.add_images(parser)
    options.add_diversity(parser)
    options.add_calibration(parser)
    parser.add_argument("--aligned", action="store_true", help="the channels share position and gain")
    options.add_device(parser)
    add = parser.add_argument_group("output").add_argument
    add(
        "-o",
        "--output",
        type=Path,
        metavar="FILE",
        help=".fits or .tif (default: a new file, restored.fits or .tif)",
    )
    add("--overwrite", action="store_true", help="replace the file if it is already there")


def run(arguments: Namespace) -> int:
    from functools import partial

    import numpy as np

    import phasediv
    from phasediv.cli import inputs, outputs
    from phasediv.io import images as image_files
    from phasediv.io import keywords
    from phasediv.io.atomic import require_folder, require_writable, write_anew, write_files
    from phasediv.io.output_names import SUFFIXES
    from phasediv.io.text import printable
    from phasediv.pipeline.observation import open_observation
    from phasediv.pipeline.restoring import restore_observation
    from phasediv.report.progress import progress_bar

    result = phasediv.load_result(arguments.result)
    request = inputs.request_from(arguments)
    with open_observation(request, burst=True, like=result) as observation:
        suffix = SUFFIXES[image_files.matching_format(observation.placement.metadata)]
        path = arguments.output or Path(f"restored{suffix}")
        image_format = image_files.format_of(path)
        if image_format is None:
            raise phasediv.InputError(f"--output takes a file name that ends in .fits or .tif, not {path}")
        require_folder(path)
        require_writable([path] if arguments.output else [], arguments.overwrite)
        with progress_bar("Restoring") as progress:
            choices = {"device": arguments.device, "average": arguments.average, "aligned": arguments.aligned}
            image = restore_observation(observation, result, progress=progress, **choices)
    notes = [f"phasediv: {request.subject}", f"Restored with the wavefront in {arguments.result}"]
    writer = partial(
        image_files.write_image,
        image=image,
        image_format=image_format,
        placement=observation.placement,
        grid=keywords.image_grid(result.optics),
        keywords=[
            *keywords.verdicts(result)[0],
            *keywords.image_verdicts(result),
            *keywords.light(result.optics),
        ],
        notes=notes,
    )
    if arguments.output:
        write_files({path: writer}, overwrite=arguments.overwrite)
    else:
        path = write_anew(path, writer)
    outputs.tell_origins([observation], as_json=False)
    reliable = bool(np.all(result.reliable))
    print(printable(f"Wrote {path}" + ("" if reliable else ", with a wavefront that is not reliable")))
    return exit_codes.OK if reliable else exit_codes.UNRELIABLE
