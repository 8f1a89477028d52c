"""Simulate a focused and a defocused image of solar granulation through a known wavefront, solve the
pair, and print what was found beside the truth. Needs no files."""

from argparse import ArgumentParser, Namespace

from phasediv.cli import options

EXAMPLES = """examples:
  phasediv demo
  phasediv demo --rms 1.2 --photons 1000 --seed 7 --unit nm"""

_FOLDER = "phasediv-demo"
_SIDE, _MARGIN = 256, 32  # The scene goes on beyond the images, as a real one does.
_DIVERSITY = [0, "1 wave pv"]
_SETTINGS = {"wavelength": "525 nm", "diameter": "1 m", "pixel": "0.05 arcsec", "obscuration": 0.3}


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("simulation").add_argument
    add("--rms", type=float, default=1.0, metavar="RADIANS", help="the wavefront error (default: 1)")
    add("--photons", type=float, default=1e5, metavar="COUNT", help="mean photons a pixel (default: 100000)")
    add("--seed", type=int, default=0, help="picks the scene, the wavefront and the noise (default: 0)")
    options.add_device(parser)
    options.add_output(parser, _FOLDER)


def run(arguments: Namespace) -> int:
    from dataclasses import replace

    import phasediv
    from phasediv.cli import outputs
    from phasediv.io.settings import optics_from
    from phasediv.report.progress import progress_bar
    from phasediv.report.summary import Summary

    seed, order, unit = arguments.seed, arguments.order, arguments.unit
    if seed < 0:
        raise phasediv.InputError(f"--seed takes a whole number of 0 or more, not {seed}")
    destination = outputs.plan_destination(arguments, _FOLDER)
    optics = optics_from(_SETTINGS)
    truth = phasediv.random_wavefront(21, arguments.rms, seed)
    shown = phasediv.convert_coefficients(truth, order or "noll", unit, wavelength=optics.wavelength)
    scene = phasediv.example_scene(_SIDE + 2 * _MARGIN, seed)
    images = phasediv.simulate(
        scene, optics, _DIVERSITY, truth, photons=arguments.photons, size=_SIDE, seed=seed
    )
    with progress_bar("Solving") as progress:
        result = phasediv.solve(images, optics, _DIVERSITY, device=arguments.device, progress=progress)
    result = replace(result, settings={**result.settings, "seed": seed, "photons": arguments.photons})
    summary = Summary.of(result, images, order=order, unit=unit, truth=shown.coefficients)
    subject, settings = "A simulated pair of solar images", _SETTINGS | {"defocus": _DIVERSITY}
    return outputs.deliver(summary, subject, settings, destination, as_json=arguments.json)
