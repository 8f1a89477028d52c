"""One camera's view of an extended scene: the stages, in order."""

from phasediv.device import Array, Step, map_kernel, team_kernel
from phasediv.device import maths as m
from phasediv.solver.model.fit import REPEATED, Fit, Wanted
from phasediv.solver.prepare.pixels import UNIT, Pixels
from phasediv.solver.prepare.ramps import Ramps
from phasediv.solver.prepare.registration import Placing, Registration
from phasediv.solver.prepare.spectra import Spectra
from phasediv.solver.prepare.trend import Trend
from phasediv.solver.prepare.weights import Weights
from phasediv.solver.prepare.window import Window
from phasediv.solver.restore.centring import Centring
from phasediv.solver.restore.linear import Restoration
from phasediv.solver.runtime.outputs import camera_field, position_field
from phasediv.solver.scenes.extended.correcting import correct_images
from phasediv.solver.scenes.extended.curvature import Curvature
from phasediv.solver.scenes.extended.geometry import geometry_of
from phasediv.solver.scenes.extended.objective import Objective, Scratch
from phasediv.solver.scenes.extended.occam import Occam
from phasediv.solver.scenes.extended.residual_noise import ResidualNoise
from phasediv.solver.search.coupling import Coupling
from phasediv.solver.search.trail import Trail
from phasediv.solver.terms.layout import GAIN
from phasediv.solver.terms.term import DETAIL, SEARCH


@team_kernel
def _describe(
    problem: int,
    k: int,
    x: Array,
    columns: Array,
    placing: Placing,
    relative: Array,
    sampling: float,
    out: tuple[Array, Array, Array],
) -> None:
    shift, gain, noise = out
    frames, channels, total = shift.shape[1], shift.shape[2], 0.0
    for frame in range(m.lane(), frames, m.lanes()):
        image = frame * channels + k
        total += relative[problem, image] * placing.levels[problem, image, UNIT]
        for axis in range(2):
            fitted = x[problem, frame, columns[k, axis]] + x[problem, frame, columns[channels, axis]]
            shift[problem, frame, k, axis] = placing.offsets[problem, image, axis] + fitted * sampling
    total = m.team_sum(total)
    if m.lane() == 0:
        gain[problem, k] = m.exp(x[problem, 0, columns[k, GAIN]])
        noise[problem, k] = total / frames


@map_kernel
def _note_misfit(problem: int, camera: int, misfit: Array, out: Array) -> None:
    out[problem, camera] = misfit[problem]


class ExtendedScene:
    """What all levels share. A view that saw only some frames has their place and light from `first`."""

    def __init__(self, fit: Fit, index: int, first: ExtendedScene | None) -> None:
        setup, view = fit.setup, fit.setup.views[index]
        leader = None if view.frames is None else first
        self.fit, self.index, self.geometry = fit, index, geometry_of(setup, view)
        self.pixels = Pixels(fit.space, view, setup.frames_of(view), fit.report[REPEATED:])
        self.registration: Registration = Registration(
            fit, index, self.pixels, leader.registration if leader else None
        )
        self.window = Window(self.registration, self.geometry)
        self.spectra = Spectra(fit, index, self.window, Trend(self.pixels))
        self.ramps, self.weights = Ramps(self.spectra), Weights(self.spectra)
        self.noise, self.scratch = ResidualNoise(self.weights), Scratch(self.spectra)
        self.centring: Centring | None = None
        if setup.frames > 1:
            self.centring = Centring(self.spectra, leader.centring if leader else None)
        self.restoration = Restoration(self.weights, self.scratch, self.centring) if setup.image else None
        self.columns = fit.image_columns(index, promised=True)

    def prepare(self) -> list[Step]:
        placing = self.registration.steps() + self.window.steps(
            None if self.index else self.fit.unknowns.doubts
        )
        checks = [] if self.index else self.pixels.checks(self.fit.unknowns.doubts)
        weighing = self.weights.steps() + self.ramps.take_out()
        return [
            *self.pixels.steps(),
            *checks,
            *placing,
            *self.spectra.trend.steps(),
            *self.spectra.steps(),
            *weighing,
        ]

    def model(self, coupling: Coupling) -> ExtendedModel:
        return ExtendedModel(self, coupling)


class ExtendedModel:
    """One level's cost, gradient and curvature."""

    def __init__(self, scene: ExtendedScene, coupling: Coupling) -> None:
        self.scene, self.level = scene, coupling.newton.level
        self.objective = Objective(self.level, scene.weights, scene.scratch)
        self.curvature = Curvature(self.objective, coupling)
        setup = self.level.fit.setup
        # The leverages know nothing of a scene that frames share, or of other patches.
        alone = setup.frames == 1 and not setup.slopes
        self.occam = Occam(self.curvature) if alone and self.level.number == DETAIL else None

    def begin(self) -> list[Step]:
        everyone = (self.level.fit.everyone, self.level.space.capacity)
        return self.curvature.gather_signal(*everyone) + self.correct(*everyone)

    def evaluate(self, count: int, wanted: Wanted) -> tuple[list[Step], list[Step]]:
        gradient = self.objective.steps(
            count, self.occam.charge(count) if self.occam else ([], []), wanted >= Wanted.SLOPES
        )
        return gradient, self.curvature.steps(
            count, wanted is Wanted.CURVATURE
        ) if wanted >= Wanted.SAMPLE else []

    def after_inversion(self, count: int) -> list[Step]:
        return [self.occam.weigh(count)] if self.occam else []

    def measure(self, count: int) -> list[Step]:
        scene, given = self.scene, (self.level.evaluation.active, count)
        return scene.noise.steps(*given) + self.curvature.gather_signal(*given) + scene.ramps.put_back(*given)

    def whole_curvature(self, count: int) -> list[Step]:
        profiles, columns = self.scene.spectra.profiles, self.curvature.columns
        return [] if self.level.number == SEARCH else [profiles.spread(self.level, columns.profile, count)]

    def after_move(self, count: int, trail: Trail) -> list[Step]:
        return []

    def finish(self, out: dict[str, Array], corrected: bool) -> list[Step]:
        scene, fit = self.scene, self.level.fit
        steps = scene.centring.steps(out.get(position_field(scene.index))) if scene.centring else []
        if scene.restoration:
            steps += self.correct(fit.everyone, fit.space.capacity) if corrected else []
            images = (out[camera_field(scene.index)], None if scene.index else out["residuals"])
            steps += scene.restoration.steps(self.objective.propagation, *images)
        if scene.index:
            misfits = (scene.noise.measures.misfit, out["camera_misfit"])
            steps.append(fit.space.bind(_note_misfit, (fit.space.capacity,), scene.index - 1, *misfits))
        else:
            steps.append(scene.pixels.count_bad(out["masked"]))
            found = (fit.unknowns.x, scene.columns, scene.registration.placing, scene.spectra.noise.level)
            described = (out["shift"], out["gain"], out["noise"])
            steps.append(
                fit.space.bind(
                    _describe, out["gain"].shape, *found, scene.geometry.sampling, described, lanes=32
                )
            )
        return steps

    def correct(self, problems: Array, count: int) -> list[Step]:
        return correct_images(
            self.objective.corrections, self.scene.spectra, self.scene.scratch.padded, problems, count
        )
