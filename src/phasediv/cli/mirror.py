"""Give the command with which a deformable mirror flattens the wavefront of an earlier solve. It makes no
piston or tilt, avoids shapes that the mirror can hardly make, and keeps within the stroke. Settle the sign of
your defocus first: a wrong one doubles every even mode."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from phasediv.cli import exit_codes

EXAMPLES = """examples:
  phasediv mirror out --influence pokes.fits --stroke 1 --output command.txt
  phasediv mirror next --influence pokes.fits --stroke 0,200 --current command.txt --gain 0.7

exit status: 0 done, 3 done with a wavefront that is not reliable, 1 error, 2 wrong usage"""


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("result", metavar="RESULT", help="the output folder of phasediv solve, or its result.npz")
    add(
        "--influence",
        required=True,
        metavar="FILE",
        help="a map for each actuator that spans the pupil: radians of wavefront for one unit of its command",
    )
    add("--stroke", metavar="LIMITS", help="of each command: 1 for ±1, or 0,200 (default: none)")
    add(
        "--current",
        type=Path,
        metavar="FILE",
        help="the command during the exposure, as text (default: zeros)",
    )
    add("--gain", default="1", metavar="SHARE", help="of the wavefront to take out (default: 1)")
    add("--unreliable", action="store_true", help="take a wavefront that is not reliable")
    add(
        "-o",
        "--output",
        type=Path,
        metavar="FILE",
        help="text, an actuator a line (default: standard output)",
    )
    add("--overwrite", action="store_true", help="replace the file if it is already there")


def run(arguments: Namespace) -> int:
    import sys

    import numpy as np

    from phasediv.errors import InputError
    from phasediv.io.atomic import write_files
    from phasediv.io.protection import note_inputs
    from phasediv.io.result_file import load_result
    from phasediv.io.settings import number, read_maps
    from phasediv.pipeline.mirror import Mirror

    result, current = load_result(arguments.result), np.zeros(1)
    if np.ndim(result.reliable):
        raise InputError(
            f"{arguments.result} holds {np.size(result.reliable)} wavefronts, and a command takes one"
        )
    if not (result.reliable or arguments.unreliable):
        raise InputError(
            f"this wavefront is not reliable ({result.reason}); add --unreliable to use it anyway"
        )
    limits = arguments.stroke and np.squeeze([number(each, "stroke") for each in arguments.stroke.split(",")])
    mirror = Mirror(read_maps(arguments.influence, "--influence"), limits)
    if arguments.current:
        note_inputs([arguments.current])
        try:
            current = np.loadtxt(
                arguments.current.read_text("utf-8-sig").replace(",", " ").splitlines()
            ).ravel()
        except ValueError as error:
            raise InputError(f"--current takes a number for each actuator, as text: {error}") from None
    command = mirror.command(result, current, gain=number(arguments.gain, "gain"), unreliable=True)
    text = "".join(f"{value:.9g}\n" for value in command.values)
    if arguments.output:
        write_files({arguments.output: text.encode()}, overwrite=arguments.overwrite)
    else:
        print(text, end="")
    print(
        f"Of {result.rms:.3f} rad RMS, {command.residual:.3f} will be left; {command.limited.sum()} of"
        f" {len(command.values)} actuators are at the end of their stroke.",
        file=sys.stdout if arguments.output else sys.stderr,
    )
    return exit_codes.OK if result.reliable else exit_codes.UNRELIABLE
