"""A point source: the stages in order, and what is reported of it."""

import numpy as np

from phasediv.device import Array, Step, map_kernel
from phasediv.device import maths as m
from phasediv.solver.model.formulas import part
from phasediv.solver.prepare.cutouts import Cutouts
from phasediv.solver.prepare.finder import LEVEL, NOISE, Finder
from phasediv.solver.prepare.pixels import MEAN, UNIT, Pixels
from phasediv.solver.runtime.outputs import AMPLITUDE_SIDE
from phasediv.solver.scenes.point.curvature import Curvature
from phasediv.solver.scenes.point.geometry import geometry_of
from phasediv.solver.scenes.point.objective import Objective
from phasediv.solver.search.newton import Newton
from phasediv.solver.terms.layout import BACKGROUND, GAIN, amplitude_maps
from phasediv.solver.trust.verdict import ErrorModel


@map_kernel
def _describe(
    problem: int,
    k: int,
    x: Array,
    columns: Array,
    levels: Array,
    found: Array,
    centres: Array,
    guess: Array,
    sampling: float,
    flux: Array,
    background: Array,
    position: Array,
    noise: Array,
) -> None:
    every, unknowns = columns[flux.shape[1]], x[problem, 0]
    counts = found[problem, k, NOISE] * levels[problem, k, UNIT]
    noise[problem, k] = counts
    flux[problem, k] = counts * guess[problem, k] * m.exp(unknowns[columns[k, GAIN]] + unknowns[every[GAIN]])
    sky = levels[problem, k, MEAN] + found[problem, k, LEVEL] * levels[problem, k, UNIT]
    background[problem, k] = sky + counts * unknowns[columns[k, BACKGROUND]]
    for axis in range(2):
        fitted = unknowns[columns[k, axis]] + unknowns[every[axis]]
        position[problem, k, axis] = centres[problem, k, axis] + fitted * sampling


@map_kernel
def _relate(problem: int, k: int, flux: Array, position: Array, gain: Array, shift: Array) -> None:
    gain[problem, k] = flux[problem, k] / max(flux[problem, 0], 1e-37)
    for axis in range(2):
        shift[problem, 0, k, axis] = position[problem, k, axis] - position[problem, 0, axis]


@map_kernel
def _write_image(
    problem: int, y: int, x: int, flux: Array, background: Array, position: Array, image: Array
) -> None:
    """The scene is the source on its background, shared among the four nearest pixels."""
    share = max(1.0 - abs(y - position[problem, 0, 0]), 0.0) * max(
        1.0 - abs(x - position[problem, 0, 1]), 0.0
    )
    image[problem, y, x] = background[problem, 0] + share * flux[problem, 0]


@map_kernel
def _write_residuals(
    problem: int,
    k: int,
    y: int,
    x: int,
    clean: Array,
    centres: Array,
    radius: int,
    model: Array,
    background: Array,
    noise: Array,
    out: Array,
) -> None:
    down, across, side = y - centres[problem, k, 0], x - centres[problem, k, 1], model.shape[2]
    value = 0.0
    if max(abs(down), abs(across)) <= radius and m.isfinite(clean[problem, k, y, x]):
        light = part(model[problem, k // 2, down % side, across % side], k)
        value = clean[problem, k, y, x] - background[problem, k] - light * noise[problem, k]
    out[problem, 0, k, y, x] = value


@map_kernel
def _write_amplitude(
    problem: int, y: int, x: int, unknowns: Array, first: int, maps: Array, out: Array
) -> None:
    """The last of `maps` is the pupil as it was given."""
    dimming = 0.0
    for j in range(maps.shape[0] - 1):
        dimming += unknowns[problem, 0, first + j] * maps[j, y, x]
    out[problem, y, x] = maps[maps.shape[0] - 1, y, x] * m.exp(dimming)


class PointScene:
    # Photon noise is measured on the source, whose own detail can inflate it; the residual corrects that.
    error_model = ErrorModel(least=0.01, base=1.0, per_pull=0.005, per_size=0.0)
    poor_misfit = np.inf  # blurring a point source would only throw its fine structure away

    def __init__(self, newton: Newton, index: int) -> None:
        self.fit = fit = newton.fit
        self.pixels = Pixels(fit.space, fit.setup.views[index], 1)
        self.finder = Finder(self.pixels, geometry_of(fit.setup))
        self.cutouts = Cutouts(fit, self.finder)
        self.objective = Objective(self.cutouts)
        self.curvature = Curvature(self.cutouts)

    def prepare(self) -> list[Step]:
        return [*self.pixels.steps(), *self.finder.steps(self.fit.signal), *self.cutouts.steps()]

    def finish(self, out: dict[str, Array]) -> list[Step]:
        fit, bind, cutouts, geometry = self.fit, self.fit.space.bind, self.cutouts, self.finder.geometry
        flux, background, position, noise = (
            out[name] for name in ("flux", "background", "position", "noise")
        )
        found = (fit.x, cutouts.columns, self.pixels.levels, self.finder.found, cutouts.centres, cutouts.gain)
        steps = [
            bind(_describe, flux.shape, *found, geometry.sampling, flux, background, position, noise),
            bind(_relate, flux.shape, flux, position, out["gain"], out["shift"]),
        ]
        if fit.setup.fit_amplitude:
            fitted = (fit.x, fit.parameters.modes, self._amplitude_maps())
            steps.append(bind(_write_amplitude, out["amplitude"].shape, *fitted, out["amplitude"]))
        if fit.setup.image:
            clean = self.pixels.clean
            model = (cutouts.centres, geometry.radius, self.objective.model, background, noise)
            steps += [
                *self.objective.forward(fit.everyone, fit.space.capacity, full=True),
                bind(_write_image, out["image"].shape, flux, background, position, out["image"]),
                bind(_write_residuals, clean.shape, clean, *model, out["residuals"]),
            ]
        return steps

    def _amplitude_maps(self) -> Array:
        edges = np.linspace(-1, 1, AMPLITUDE_SIDE + 1, dtype=np.float64)
        x, y = np.meshgrid(*[(edges[1:] + edges[:-1]) / 2] * 2)
        beyond = np.maximum(np.hypot(x, y), 1)
        maps = amplitude_maps((x / beyond).ravel(), (y / beyond).ravel()).reshape(-1, *x.shape)
        return self.fit.space.table([*maps, self.pixels.view.optics.aperture.average(edges, edges)])
