"""A point source: the stages in order, and what is reported of it."""

import math
from typing import NamedTuple

from phasediv.device import Array, Step, map_kernel, team_kernel
from phasediv.device import maths as m
from phasediv.solver.model.fit import REPEATED, Fit, Inlined, Level, Unknowns, Wanted
from phasediv.solver.prepare.cutouts import Cutouts, Source
from phasediv.solver.prepare.finder import LEVEL, NOISE, Finder
from phasediv.solver.prepare.pixels import MEAN, UNIT, Pixels
from phasediv.solver.scenes.point.curvature import Curvature
from phasediv.solver.scenes.point.geometry import geometry_of
from phasediv.solver.scenes.point.lookout import Lookout
from phasediv.solver.scenes.point.objective import Objective, Planes, light_at
from phasediv.solver.scenes.point.residual_noise import ResidualNoise
from phasediv.solver.scenes.point.ripples import room_for_screen
from phasediv.solver.search.coupling import Coupling
from phasediv.solver.search.trail import Trail
from phasediv.solver.terms.layout import BACKGROUND
from phasediv.solver.terms.term import SEARCH


class _Described(NamedTuple):
    flux: Array
    background: Array
    position: Array
    noise: Array
    gain: Array
    shift: Array


@team_kernel
def _describe(
    problem: int,
    k: int,
    x: Array,
    columns: Array,
    source: Source,
    fields: Array,
    held_light: float,
    sampling: float,
    out: _Described,
) -> None:
    every, unknowns, levels = columns[out.flux.shape[1]], x[problem, 0], source.levels[problem, k]
    light = 0.0
    for colour, n in m.spread(*fields.shape[2:]):
        light += m.abs2(fields[problem, k, colour, n])
    light = m.team_sum(light)
    if m.lane() > 0:
        return
    counts = source.found[problem, k, NOISE] * levels[UNIT]
    out.noise[problem, k] = counts
    out.flux[problem, k] = counts * light / held_light
    sky = levels[MEAN] + source.found[problem, k, LEVEL] * levels[UNIT]
    out.background[problem, k] = sky + counts * unknowns[columns[k, BACKGROUND]]
    for axis in range(2):
        fitted = unknowns[columns[k, axis]] + unknowns[every[axis]]
        out.position[problem, k, axis] = source.centres[problem, k, axis] + fitted * sampling


@map_kernel
def _relate(problem: int, k: int, out: _Described) -> None:
    out.gain[problem, k] = out.flux[problem, k] / max(out.flux[problem, 0], 1e-37)
    for axis in range(2):
        out.shift[problem, 0, k, axis] = out.position[problem, k, axis] - out.position[problem, 0, axis]


@map_kernel
def _write_image(problem: int, y: int, x: int, found: _Described, image: Array) -> None:
    """The scene is the source on its background, shared among the four nearest pixels."""
    position = found.position[problem, 0]
    share = max(1.0 - abs(y - position[0]), 0.0) * max(1.0 - abs(x - position[1]), 0.0)
    image[problem, y, x] = found.background[problem, 0] + share * found.flux[problem, 0]


@map_kernel
def _write_residuals(
    problem: int,
    k: int,
    y: int,
    x: int,
    source: Source,
    unknowns: Unknowns,
    terms: tuple[Inlined, ...],
    model: Array,
    out: Array,
) -> None:
    down, across, side = y - source.centres[problem, k, 0], x - source.centres[problem, k, 1], model.shape[2]
    value, levels, found = 0.0, source.levels[problem, k], source.found[problem, k]
    if max(abs(down), abs(across)) <= source.radius and m.isfinite(source.clean[problem, k, y, x]):
        light = light_at(terms, unknowns, problem, k, down % side, across % side, model[problem])
        value = (
            source.clean[problem, k, y, x]
            - levels[MEAN]
            - (found[LEVEL] + light * found[NOISE]) * levels[UNIT]
        )
    out[problem, 0, k, y, x] = value


class PointScene:
    """What all levels share."""

    def __init__(self, fit: Fit, index: int, first: None) -> None:
        self.fit, self.pixels = fit, Pixels(fit.space, fit.setup.views[index], 1, fit.report[REPEATED:])
        self.finder = Finder(self.pixels, geometry_of(fit.setup))
        self.cutouts = Cutouts(fit, self.finder)
        self.noise, self.planes = ResidualNoise(self.cutouts), Planes.of(self.cutouts)
        self.columns = fit.image_columns(0, promised=True)
        self.screen = room_for_screen(fit, self.finder.geometry.pupils[0]) if fit.setup.map_size else None

    def prepare(self) -> list[Step]:
        return [
            *self.pixels.steps(),
            *self.pixels.checks(self.fit.unknowns.doubts),
            *self.finder.steps(self.fit.unknowns.signal),
            *self.cutouts.steps(),
        ]

    def model(self, coupling: Coupling) -> PointModel:
        return PointModel(self, coupling.newton.level)


class PointModel:
    """One level's cost, gradient and curvature."""

    def __init__(self, scene: PointScene, level: Level) -> None:
        self.scene, self.level = scene, level
        self.objective = Objective(level, scene.cutouts, scene.planes, scene.screen)
        self.curvature = Curvature(self.objective, scene.noise.variances)
        looking = level.number == SEARCH and (level.fit.setup.crowded or level.fit.setup.stronger)
        self.lookout = Lookout(self.objective) if looking else None

    def begin(self) -> list[Step]:
        return []

    def evaluate(self, count: int, wanted: Wanted) -> tuple[list[Step], list[Step]]:
        return self.objective.steps(count), self.curvature.steps(count) if wanted >= Wanted.SAMPLE else []

    def measure(self, count: int) -> list[Step]:
        return self.scene.noise.steps(self.level.evaluation.active, count)

    def correct(self, problems: Array, count: int) -> list[Step]:
        return []

    def after_inversion(self, count: int) -> list[Step]:
        return []

    def whole_curvature(self, count: int) -> list[Step]:
        return []

    def after_move(self, count: int, trail: Trail) -> list[Step]:
        return self.lookout.steps(count, trail) if self.lookout else []

    def finish(self, out: dict[str, Array], corrected: bool) -> list[Step]:
        scene, objective, fit, bind = self.scene, self.objective, self.level.fit, self.level.fit.space.bind
        described, source = _Described(*(out[name] for name in _Described._fields)), scene.cutouts.source
        pupils = objective.propagation.pupils
        steps = [
            *objective.forward(fit.everyone, fit.space.capacity),
            bind(
                _describe,
                out["flux"].shape,
                fit.unknowns.x,
                scene.columns,
                source,
                pupils.fields.values,
                pupils.aperture.held_light / math.prod(pupils.waves.shape[3:]),
                scene.finder.geometry.sampling,
                described,
            ),
            scene.pixels.count_bad(out["masked"]),
            bind(_relate, out["flux"].shape, described),
        ]
        if fit.setup.image:
            model = (fit.unknowns, objective.corrections.terms, scene.planes.model)
            steps += [
                bind(_write_image, out["image"].shape, described, out["image"]),
                bind(_write_residuals, source.clean.shape, source, *model, out["residuals"]),
            ]
        return steps
