"""Simulate a focused and a defocused image of solar granulation through a known wavefront, solve the
pair, and print what was found beside the truth.
With --seeing it is a burst through turbulence. Needs no files."""

from argparse import ArgumentParser, Namespace

from phasediv.cli import options

EXAMPLES = """examples:
  phasediv demo
  phasediv demo --rms 1.2 --photons 1000 --seed 7 --unit nm
  phasediv demo --seeing 8 --removed 0.7 --frames 24"""

_FOLDER = "phasediv-demo"
_SIDE, _MARGIN = 256, 32  # The scene goes on beyond the images, as a real one does.
_BURST_SIDE, _FRAMES, _REMOVED = 128, 12, 0.7
_DIVERSITY = [0, "1 wave pv"]
_SETTINGS = {"wavelength": "525 nm", "diameter": "1 m", "pixel": "0.05 arcsec", "obscuration": 0.3}


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("simulation").add_argument
    add(
        "--rms",
        type=float,
        metavar="RADIANS",
        help="the fixed wavefront error (default: 1; with --seeing, 0)",
    )
    add("--seeing", type=float, metavar="D/R0", help="makes a burst through turbulence of this strength")
    add("--frames", type=int, metavar="COUNT", help=f"of that burst (default: {_FRAMES})")
    add(
        "--removed",
        type=float,
        metavar="SHARE",
        help=f"of Noll 2 to 21, by adaptive optics (default: {_REMOVED})",
    )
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
    burst, screens = arguments.seeing is not None, None
    if burst:
        frames = _FRAMES if arguments.frames is None else arguments.frames
        removed = _REMOVED if arguments.removed is None else arguments.removed
        screens = phasediv.PhaseScreens(arguments.seeing, frames, removed=removed, seed=seed)
    elif arguments.frames is not None or arguments.removed is not None:
        raise phasediv.InputError("--frames and --removed go with --seeing")
    destination = outputs.plan_destination(arguments, _FOLDER)
    optics, side = optics_from(_SETTINGS), _BURST_SIDE if burst else _SIDE
    fixed = phasediv.random_wavefront(21, float(not burst) if arguments.rms is None else arguments.rms, seed)
    truth = fixed if screens is None else fixed + screens.coefficients(21)
    shown = phasediv.convert_coefficients(truth, order or "noll", unit, wavelength=optics.wavelength)
    scene = phasediv.example_scene(_SIDE + 2 * _MARGIN, seed)
    images = phasediv.simulate(
        scene, optics, _DIVERSITY, fixed, turbulence=screens, photons=arguments.photons, size=side, seed=seed
    )
    with progress_bar("Solving") as progress:
        solve = phasediv.solve_burst if burst else phasediv.solve
        result = solve(images, optics, _DIVERSITY, device=arguments.device, progress=progress)
    record = {"seed": seed, "photons": arguments.photons} | ({"seeing": arguments.seeing} if burst else {})
    result = replace(result, settings={**result.settings, **record})
    summary = Summary.of(result, images, order=order, unit=unit, truth=shown.coefficients)
    subject = f"A simulated {'burst' if burst else 'pair'} of solar images"
    return outputs.deliver(
        summary, subject, _SETTINGS | {"defocus": _DIVERSITY}, destination, as_json=arguments.json
    )
