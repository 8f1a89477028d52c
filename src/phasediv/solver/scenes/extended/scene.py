"""One camera's view of an extended scene: the stages, in order."""

from phasediv.device import Array, Step, team_kernel
from phasediv.device import maths as m
from phasediv.solver.model.grids import reach_of
from phasediv.solver.prepare.pixels import UNIT, Pixels
from phasediv.solver.prepare.registration import Registration
from phasediv.solver.prepare.spectra import Spectra
from phasediv.solver.prepare.trend import Trend
from phasediv.solver.prepare.weights import Weights
from phasediv.solver.prepare.window import Window
from phasediv.solver.restore.linear import Restoration
from phasediv.solver.runtime.outputs import camera_field
from phasediv.solver.scenes.extended.curvature import Curvature, nodes_of
from phasediv.solver.scenes.extended.geometry import geometry_of
from phasediv.solver.scenes.extended.objective import Objective
from phasediv.solver.search.newton import Newton
from phasediv.solver.setup import Setup, View
from phasediv.solver.terms.layout import GAIN
from phasediv.solver.trust.verdict import ErrorModel


@team_kernel
def _describe(
    problem: int,
    k: int,
    x: Array,
    columns: Array,
    offsets: Array,
    levels: Array,
    relative: Array,
    sampling: float,
    shift: Array,
    gain: Array,
    noise: Array,
) -> None:
    frames, channels, total = shift.shape[1], shift.shape[2], 0.0
    for frame in range(m.lane(), frames, m.lanes()):
        image = frame * channels + k
        total += relative[problem, image] * levels[problem, image, UNIT]
        for axis in range(2):
            fitted = x[problem, frame, columns[k, axis]] + x[problem, frame, columns[channels, axis]]
            shift[problem, frame, k, axis] = offsets[problem, image, axis] + fitted * sampling
    total = m.team_sum(total)
    if m.lane() == 0:
        gain[problem, k] = m.exp(x[problem, 0, columns[k, GAIN]])
        noise[problem, k] = total / frames


def node_count(setup: Setup, view: View) -> int:
    return int(nodes_of(geometry_of(setup, view).curvature)[0].shape[1])


class ExtendedScene:
    poor_misfit = 1.3

    def __init__(self, newton: Newton, index: int) -> None:
        fit, setup = newton.fit, newton.fit.setup
        view = setup.views[index]
        geometry = geometry_of(setup, view)
        self.fit, self.index = fit, index
        # The weights allow for more model error than is usual, which a base below 1 takes back.
        # In a field only a few blurs wide, the edges rule the error.
        edges = (6.5 * max(reach_of(view.diversity, view.optics), 4) / geometry.field) ** 4
        self.error_model = ErrorModel(least=0.25, base=0.8 + edges, per_pull=0.6, per_size=0.2)
        self.pixels = Pixels(fit.space, view, setup.frames)
        self.registration = Registration(self.pixels, setup.frames, setup.aligned)
        self.window = Window(self.registration, geometry)
        self.spectra = Spectra(fit, index, self.window, Trend(self.pixels))
        self.weights = Weights(self.spectra)
        self.objective = Objective(self.weights)
        earlier_nodes = sum(node_count(setup, earlier) for earlier in setup.views[:index])
        self.curvature = Curvature(self.weights, newton, earlier_nodes)
        self.restoration = Restoration(self.objective) if setup.image else None

    def prepare(self) -> list[Step]:
        placing = self.fit.space.device.fork(
            self.registration.steps() + self.window.steps(), self.spectra.trend.steps()
        )
        return [
            *self.pixels.steps(),
            placing,
            *self.spectra.steps(),
            *self.weights.steps(),
            *self.curvature.prepare(),
        ]

    def finish(self, out: dict[str, Array]) -> list[Step]:
        spectra, space, first = self.spectra, self.fit.space, self.index == 0
        steps = []
        if self.restoration:
            steps += self.restoration.steps(
                out[camera_field(self.index)], out["residuals"] if first else None
            )
        if first:
            found = (
                self.fit.x,
                spectra.noise.columns,
                self.registration.offsets,
                self.pixels.levels,
                spectra.noise.level,
            )
            described = (self.window.geometry.sampling, out["shift"], out["gain"], out["noise"])
            steps.append(space.bind(_describe, out["gain"].shape, *found, *described, lanes=32))
        return steps
