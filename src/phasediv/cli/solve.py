"""Find the wavefront, with error bars, and the restored image from images that differ by a known
aberration. Writes the images, the coefficients, an instrument file and a report to one folder."""

from argparse import ArgumentParser, Namespace

from phasediv.cli import options

EXAMPLES = """examples:
  a telescope, with a focused and a defocused image:
    phasediv solve focused.fits defocused.fits --wavelength 525nm --diameter 1m --pixel 0.055arcsec \\
        --obscuration 0.324 --defocus "0, 1 wave pv" --region 348:604,348:604 --output out
  later images from it, starting from what that run found of the instrument:
    phasediv solve later_focused.fits later_defocused.fits --instrument out/instrument.toml
  a bead, in a stack of planes 300 nm apart:
    phasediv solve stack.tif --scene point --wavelength 520nm --na 0.85 --pixel 130nm \\
        --focus-step 300nm --modes 22
  the same in a microscope's own file, which states the optics:
    phasediv solve bead.nd2 --scene point
  a MATLAB array (row, column, image), with a mirror's modes as the diversity:
    phasediv solve data.mat:imgs --wavelength 532nm --na 1.2 --index 1.33 --pixel 80nm \\
        --diversity "0, {4: -1.364, 5: -2.411}"
  a folder of repeated frames a channel:
    phasediv solve focused/ defocused/ --average --dark darks/ --flat flats/ --instrument bench.toml
  a wide field, with a wavefront for each patch and one mosaic:
    phasediv solve focused.fits defocused.fits --patch 128 --instrument telescope.toml
  a burst through turbulence:
    phasediv solve focused.fits defocused.fits --burst --modes kl44 --instrument telescope.toml
  the same, with a camera behind a filter that steps through 12 states:
    phasediv solve focused.fits defocused.fits --burst --instrument telescope.toml \\
        --camera narrow.toml narrow.fits --states 12

exit status: 0 reliable, 3 solved and written but not reliable, 1 error, 2 wrong usage"""

_FOLDER = "phasediv-result"


def add_arguments(parser: ArgumentParser) -> None:
    options.add_images(parser)
    options.add_optics(parser)
    options.add_diversity(parser)
    options.add_calibration(parser)
    options.add_fit(parser)
    options.add_patches(parser)
    options.add_device(parser, "the most working memory to take, such as 2GB")
    options.add_output(parser, _FOLDER)


def run(arguments: Namespace) -> int:
    from contextlib import ExitStack
    from dataclasses import replace

    from phasediv.cli import inputs, outputs
    from phasediv.optics.units import radians_per
    from phasediv.pipeline.cameras import Schedule, with_matching_region
    from phasediv.pipeline.fitted import with_valid_terms
    from phasediv.pipeline.observation import Observation, open_observation
    from phasediv.pipeline.solving import require_room, solve_as_asked
    from phasediv.report.progress import progress_bar
    from phasediv.report.summary import Summary

    inputs.require_consistent(arguments)
    request = inputs.request_from(arguments)
    further = inputs.further_cameras(arguments, request)
    schedules = [Schedule.of(each.settings) for each in further]
    with ExitStack() as opened:
        main = opened.enter_context(open_observation(request, burst=arguments.burst))
        cameras = [main := with_valid_terms(main, arguments.scene, 1 + len(further))]
        for each, schedule in zip(further, schedules, strict=True):
            cameras.append(
                opened.enter_context(open_observation(with_matching_region(each, main), burst=True))
            )
            schedule.require(cameras[-1].frame_count, main.frame_count, each.subject)
        if not arguments.burst and not arguments.average:
            main.require_single_frames("--average for repeated frames, or --burst for a wavefront each")
        fit = inputs.fit_options(arguments, main)
        radians_per(arguments.unit, main.optics.wavelength, "--unit")
        destination = outputs.plan_destination(arguments, _FOLDER, main.placement)
        require_room(main, main.frame_count if arguments.burst else None, device=arguments.device, **fit)
        with progress_bar("Reading") as progress:
            load = Observation.burst if arguments.burst else Observation.mean
            loaded = [load(camera, arguments.device, progress) for camera in cameras]

    names = list[str]()
    for number, (schedule, camera) in enumerate(zip(schedules, cameras[1:], strict=True), 1):
        fit.setdefault("cameras", []).extend(
            schedule.cameras(loaded[number].images, camera, main.frame_count)
        )
        names += schedule.names(number + 1, camera.frame_count)
    images, calibration = loaded[0]
    with progress_bar("Solving") as progress:
        fit |= {"burst": arguments.burst, "device": arguments.device, "progress": progress}
        result = solve_as_asked(images, main.optics, main.diversity, **fit)
    record = {**main.record(), "calibration": calibration, "instrument": fit.get("instrument", {})}
    record |= {"cameras": names} if names else {}
    result = replace(result, settings={**result.settings, **record})
    origin = "lower" if main.placement.metadata.format == "FITS" else "upper"
    summary = Summary.of(result, images, order=arguments.order, unit=arguments.unit, origin=origin)
    return outputs.deliver(
        summary, request.subject, main.settings, destination, as_json=arguments.json, cameras=cameras
    )
