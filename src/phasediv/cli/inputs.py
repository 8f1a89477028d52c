"""From parsed options to the images and the settings of a fit."""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from phasediv.errors import InputError
from phasediv.io.instrument import (
    CAMERA_KEYS,
    FITTED,
    FIXED,
    OPTICS_KEYS,
    Settings,
    overridden,
    read_instrument,
)
from phasediv.io.result_file import load_result
from phasediv.io.settings import basis_from, byte_count, channel_count, diversity_entries, number
from phasediv.optics import Basis, Optics, parse_extent
from phasediv.pipeline.observation import Observation, Request
from phasediv.solver.stated import as_fixed


def request_from(arguments: Namespace) -> Request:
    """The main camera: its files, with the instrument file and the flags over it."""
    settings = read_instrument(arguments.instrument) if arguments.instrument else {}
    return _request(arguments, arguments.files, overridden(settings, vars(arguments)))


def further_cameras(arguments: Namespace, main: Request) -> list[Request]:
    """One request for each --camera. It looks through the main camera's optics, in its own light."""
    shared = {
        key: value
        for key, value in main.settings.items()
        if key in OPTICS_KEYS and key not in ("wavelength", "band", "sampling")
    }
    requests = []
    for instrument, *names in arguments.camera:
        if not names:
            raise InputError(
                "--camera takes an instrument file and then the images, as in --camera red.toml red.fits"
            )
        own = read_instrument(Path(instrument), further=True)
        settings = overridden(shared, own) | {key: own[key] for key in CAMERA_KEYS if key in own}
        request = _request(
            arguments, names, settings | ({"states": arguments.states} if arguments.states else {})
        )
        if channel_count(diversity_entries(request.settings)) == 1:
            request = replace(request, channel_axis=None, frame_axis=None, select=())
        requests.append(request)
    return requests


def require_consistent(arguments: Namespace) -> None:
    """Refuse options that would have no effect, or contradict each other."""
    if arguments.burst and arguments.average:
        raise InputError("give --burst (a wavefront a frame) or --average (one for all), not both")
    if arguments.burst and arguments.scene != "extended":
        raise InputError("--burst needs an extended scene; for a point source, --average the frames")
    if arguments.camera and not arguments.burst:
        raise InputError("--camera goes with --burst")
    if arguments.states and not arguments.camera:
        raise InputError("--states goes with --camera; the first camera must see one scene in every frame")
    if arguments.patch is None and (arguments.overlap or arguments.shared):
        raise InputError("--overlap and --shared go with --patch")
    if arguments.patch is not None and arguments.scene != "extended":
        raise InputError("--patch needs an extended scene; for one star or bead, leave it out")
    if arguments.source_diameter and arguments.scene == "extended":
        raise InputError("--source-diameter goes with --scene point")
    if arguments.map_size is not None and arguments.scene != "point":
        raise InputError("--map-size goes with --scene point")


def fit_options(arguments: Namespace, observation: Observation) -> dict[str, Any]:
    """The keyword arguments of the solver that the flags and the instrument file set."""
    basis, settings = basis_from(arguments.modes), observation.settings
    options = {
        "modes": basis,
        "aligned": arguments.aligned,
        "fit_defocus_scale": arguments.fit_defocus_scale,
        "start": None if arguments.start is None else _start(arguments.start, basis),
        "memory": None if arguments.memory is None else byte_count(arguments.memory),
    }
    if arguments.patch is not None:
        overlap = {"overlap": number(arguments.overlap, "overlap")} if arguments.overlap else {}
        options |= {"patch": arguments.patch, "shared": arguments.shared, **overlap}
    if arguments.scene != "extended":
        diameter = _in_pixels(arguments.source_diameter or "0", observation.optics)
        options |= {"scene": arguments.scene, "source_diameter": diameter}
    where_given = {
        "fit_amplitude": arguments.fit_amplitude,
        "map_size": arguments.map_size,
        "fixed": _fixed(arguments, settings.get(FIXED, ())),
        "instrument": FITTED in settings and settings[FITTED].terms,
    }
    return options | {name: value for name, value in where_given.items() if value}


def _fixed(arguments: Namespace, written: Any) -> list[str]:
    names = as_fixed(() if str(written).strip().lower() == "none" else written)
    if arguments.fixed is None:  # A flag overrides the instrument file.
        always = {"diversity": arguments.fit_defocus_scale, "illumination": arguments.fit_amplitude}
        names -= {name for name, asked in always.items() if asked}
    return sorted(names)


def _request(arguments: Namespace, names: list[str], settings: Settings) -> Request:
    axes = (arguments.channel_axis, arguments.frame_axis)
    return Request(tuple(names), settings, *axes, arguments.region, tuple(arguments.select))


def _start(name: str, basis: Basis) -> Any:
    earlier = load_result(name)
    if earlier.basis == basis:
        return earlier.coefficients
    if basis.noll is None:
        raise InputError(f"--start {name} was fitted with {earlier.basis!r}, not with these --modes")
    return earlier.basis.to_zernike(earlier.coefficients, max(basis.noll))[..., np.array(basis.noll) - 4]


def _in_pixels(text: str, optics: Optics) -> float:
    text = text.lower().removesuffix("pixels").removesuffix("pixel").removesuffix("px").strip()
    if text[-1:].isdigit():
        return float(number(text, "source_diameter"))
    size = parse_extent(text, "--source-diameter")
    if optics.pixel_size is None or type(size) is not type(optics.pixel_size):
        raise InputError("--source-diameter takes pixels, or a size of the same kind as --pixel")
    return size / optics.pixel_size
