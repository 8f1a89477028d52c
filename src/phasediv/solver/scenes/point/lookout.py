"""Looks for neighbours, at the first step and after each run.

The scene is restored with the present PSFs, less the sources that are known. A neighbour is then a lone spot,
while what is wrong with the PSFs makes rings and speckle all round the source.
"""

from typing import NamedTuple

from phasediv.device import Array, Step, formula, map_kernel, team_kernel
from phasediv.device import maths as m
from phasediv.solver.model import search_state as at
from phasediv.solver.model.fit import ALWAYS, Unknowns
from phasediv.solver.model.formulas import deviation_of, log_size, mirror, signed
from phasediv.solver.prepare.cutouts import Source
from phasediv.solver.scenes.extended.objective import pair_terms
from phasediv.solver.scenes.point.objective import Detector, Objective, folded, passed_at
from phasediv.solver.search.restarts import end_search
from phasediv.solver.search.trail import FIRST_BAND, Trail, begin_run, trail_of
from phasediv.solver.setup import NEIGHBOURS
from phasediv.solver.terms.layout import GAIN
from phasediv.solver.terms.neighbours import ACROSS, BRIGHTNESS, DOWN, EACH, MOST
from phasediv.solver.terms.term import SEARCH

SPOT_BAND = 0.3  # of the cut-off: a restored source is then about 1.2 λ/D wide, and has no rings
_NOISE_FLOOR = 30.0  # times the noise's power, below which a frequency is not restored
_NEAREST = 1.5  # λ/D
# Shares of the source's light. At the first step the PSFs are unknown, and only a bright neighbour does harm.
_FAINTEST_AT_FIRST, _FAINTEST = 0.1, 0.005
_CLOSE = 0.1  # the same, within twice the nearest distance
_OVER_ERROR = 0.2  # of what the PSFs' errors leave of the source itself
_OVER_RMS, _OVER_TYPICAL = 3.0, 6.0  # of the ring that a spot lies on
_RINGS, _SPOKES, _FEWEST_SPOKES = 128, 96, 12
_UNUSED = 1e-6  # the prior of a place that no neighbour has taken


class _Sight(NamedTuple):
    """`first` and `term` are the neighbours' column and number, or −1 where they are left to another setup.

    `columns` are those of the whole frame's shift and gain. `reach` is in pixels from the grid's origin.
    """

    first: int
    term: int
    columns: Array
    spread: Array
    sampling: float
    reach: float
    source: Source


@formula
def _is_due(state: Array) -> bool:
    return bool(state[at.STEPS] == 1.0 or (state[at.RUN_STEPS] == 0.0 and state[at.RUNS] > 0.0))


@map_kernel
def _restore(
    slot: int,
    y: int,
    x: int,
    active: Array,
    state: Array,
    detector: Detector,
    planes: tuple[Array, Array, Array],
    out: Array,
) -> None:
    """The real part will hold the scene, and the imaginary part what the known sources leave of it."""
    problem, side, (spectra, transfer, scene) = active[slot], out.shape[1], planes
    passed, cross, known, power = passed_at(SPOT_BAND, detector.spectrum, y, x, side), 0j, 0j, 0.0
    due = problem >= 0 and passed > 0.0 and y + x > 0 and _is_due(state[max(problem, 0)])
    v, u, unit = mirror(y, side), mirror(x, side), 1.0 / (side * side)
    for pair in range(spectra.shape[1] if due else 0):
        own = transfer[slot, pair]
        here, there = folded(own, None, detector, y, x, side), folded(own, None, detector, v, u, side)
        terms = pair_terms(
            spectra[problem, pair, y, x] * unit, spectra[problem, pair, v, u] * unit, here, there
        )
        cross, power = cross + terms[0], power + terms[1]
        sources = None if scene is None else scene[slot]
        model = folded(own, sources, detector, y, x, side), folded(own, sources, detector, v, u, side)
        known += pair_terms(*model, here, there)[0]
    out[slot, y, x] = (cross + (cross - known) * 1j) * (passed / (power + _NOISE_FLOOR * unit))


@formula
def _at(scene: Array, down: float, across: float) -> complex:
    return scene[int(m.rint(down)) % len(scene), int(m.rint(across)) % len(scene)]  # type: ignore[no-any-return]


@formula
def _highest(height: float, place: int, side: int) -> tuple[float, int, int]:
    """Of the lanes' own: the height, and its offsets from the origin."""
    peak = m.team_max(height)
    chosen = int(m.team_min(m.real(place) if height == peak else m.inf))
    return peak, signed(chosen // side, side), signed(chosen % side, side)


@formula
def _source(scene: Array, reach: float) -> tuple[float, int, int]:
    side, height, place = len(scene), -m.inf, 0
    for y, x in m.spread(side, side):
        if signed(y, side) ** 2 + signed(x, side) ** 2 <= reach * reach and scene[y, x].real > height:
            height, place = scene[y, x].real, y * side + x
    return _highest(height, place, side)


@formula
def _is_seen(pixels: tuple[Array, Array], down: float, across: float) -> bool:
    """At these offsets from the grid's origin, given the first image and that origin's pixel."""
    image, centre = pixels
    y, x = centre[0] + int(m.rint(down)), centre[1] + int(m.rint(across))
    inside = 0 <= y < image.shape[0] and 0 <= x < image.shape[1]
    return bool(inside and not m.isnan(image[y, x]))


@formula
def _measure_rings(
    scene: Array, pixels: tuple[Array, Array], source: tuple[float, int, int], first: bool, rings: Array
) -> None:
    """The least height of a spot on each ring; and the same for the speckle around a second source."""
    for ring in range(m.lane(), _RINGS, m.lanes()):
        squares, logs = 0.0, 0j
        for spoke in range(_SPOKES):
            point = m.cis(2.0 * m.pi * spoke / _SPOKES) * (ring * _step_of(scene))
            down, across = source[1] + point.imag, source[2] + point.real
            if 2.0 * max(abs(down), abs(across)) < len(scene) and _is_seen(pixels, down, across):
                value = _at(scene, down, across).real if first else _at(scene, down, across).imag
                squares, logs = squares + value * value, logs + log_size(value, m.inf)
        rings[1, ring] = _OVER_TYPICAL * deviation_of(logs)
        least = max(_OVER_RMS * m.sqrt(squares / max(logs.imag, 1.0)), rings[1, ring])
        rings[0, ring] = least if logs.imag >= _FEWEST_SPOKES else m.inf
    m.barrier()


@formula
def _step_of(scene: Array) -> float:
    """Pixels from ring to ring."""
    return max(1.0, len(scene) / _RINGS)


@formula
def _clears(value: float, rings: Array, step: float, distance: float, nearest: float) -> bool:
    return bool(distance >= nearest and value > rings[min(int(distance / step + 0.5), _RINGS - 1)])


@formula
def _next_spot(
    scene: Array, source: tuple[float, int, int], first: bool, rings: Array, known: Array, nearest: float
) -> tuple[float, int, int]:
    """The brightest that stands clear of the source and of the `known` neighbours."""
    side, height, place, step = len(scene), 0.0, 0, _step_of(scene)
    least = _FAINTEST_AT_FIRST * source[0]
    if not first:
        error = max(rings[0, 0], rings[0, min(int(nearest / step), _RINGS - 1)]) / _OVER_RMS
        least = max(_FAINTEST * source[0], _OVER_ERROR * error)
    for y, x in m.spread(side, side):
        value = scene[y, x].real if first else scene[y, x].imag
        if value > max(least, height):
            down, across = m.real(signed(y, side) - source[1]), m.real(signed(x, side) - source[2])
            distance = m.sqrt(down * down + across * across)
            # A ring this small is too short for a spot to stand out of it.
            close = not first and 0.6 * nearest <= distance < 2.0 * nearest and value > _CLOSE * source[0]
            close = close and _clears(value, rings[1], step, 3.0 * nearest, nearest)
            lone = close or _clears(value, rings[0], step, distance, nearest)
            for n in range(0, len(known) if lone else 0, EACH):
                if known[n + BRIGHTNESS] > 0.0:
                    distance = m.sqrt((down - known[n + DOWN]) ** 2 + (across - known[n + ACROSS]) ** 2)
                    lone = lone and _clears(value / known[n + BRIGHTNESS], rings[1], step, distance, nearest)
            for n in range(9 if lone else 0):
                beside = _at(scene, m.real(y + n // 3 - 1), m.real(x + n % 3 - 1))
                lone = lone and (beside.real if first else beside.imag) <= value
            height, place = (value, y * side + x) if lone else (height, place)
    return _highest(height, place, side)


@formula
def _begin_anew(problem: int, unknowns: Unknowns, sight: _Sight, known: Array, trail: Trail) -> None:
    """From the last point, with these neighbours."""
    x, state = unknowns.x[problem, 0], unknowns.state[problem]
    for n in range(len(known)):
        p, used = sight.first + n, known[n - n % EACH] != 0.0
        trail.last[0, p], trail.origin[0, p] = known[n], known[n]
        unknowns.centre[problem, p] = known[n] if n % EACH else 0.0
        unknowns.spread[problem, p] = sight.spread[p] if used else _UNUSED
    for p in range(trail.last.shape[1]):
        x[p] = trail.last[0, p]
    unknowns.status[problem, sight.term] = ALWAYS
    begin_run(state, FIRST_BAND)
    state[at.LEVEL], state[at.MEASURING], state[at.RUNS], state[at.AGREED] = SEARCH, 0.0, 0.0, 0.0
    state[at.BEST_COST], state[at.RIVAL_LEAD] = m.inf, m.inf


@team_kernel
def _look(slot: int, active: Array, unknowns: Unknowns, sight: _Sight, scenes: Array, trails: Trail) -> None:
    rings, known = m.strided(m.scratch(2 * _RINGS), (2, _RINGS), (_RINGS, 1)), m.scratch(EACH * MOST)
    problem, scene = active[slot], scenes[slot]
    if problem < 0 or not _is_due(unknowns.state[problem]):
        return
    state, trail, count = unknowns.state[problem], trail_of(trails, problem), 0
    first = state[at.STEPS] == 1.0
    for n in range(m.lane(), len(known), m.lanes()):
        taken = sight.first >= 0 and not first and unknowns.spread[problem, max(sight.first, 0) + n] > _UNUSED
        known[n] = trail.last[0, sight.first + n] if taken else 0.0
    source = _source(scene, sight.reach if first else 0.0)
    _measure_rings(
        scene, (sight.source.clean[problem, 0], sight.source.centres[problem, 0]), source, first, rings
    )
    for n in range(0, len(known) if source[0] > 0.0 else 0, EACH):
        if known[n] == 0.0:
            spot = _next_spot(scene, source, first, rings, known, _NEAREST * sight.sampling)
            if spot[0] <= 0.0:
                break
            if m.lane() == 0:
                known[n], known[n + DOWN], known[n + ACROSS] = (
                    spot[0] / source[0],
                    spot[1] - source[1],
                    spot[2] - source[2],
                )
            count += 1
            m.barrier()
    if m.lane() > 0:
        return
    if sight.first < 0 and count:
        state[at.OUTGROWN] = 1.0
        end_search(state, at.DONE, True)
    elif sight.first >= 0 and (count or first):
        light = 1.0
        for n in range(0, len(known) if first else 0, EACH):
            light += known[n]
        for start in (trail.last[0], trail.origin[0]):
            start[sight.columns[0]] += source[1] / sight.sampling if count else 0.0
            start[sight.columns[1]] += source[2] / sight.sampling if count else 0.0
            start[sight.columns[GAIN]] -= m.log(light)
        _begin_anew(problem, unknowns, sight, known, trail)


class Lookout:
    def __init__(self, objective: Objective) -> None:
        level, geometry = objective.level, objective.cutouts.finder.geometry
        fit, side = level.fit, geometry.model.side
        spans = fit.layout.named(NEIGHBOURS)
        self.objective, self.scenes = objective, level.space.planes(side, side)
        self.sight = _Sight(
            *((spans[0].start, fit.layout.spans.index(spans[0])) if spans else (-1, -1)),
            fit.space.table(fit.layout.image_columns(0, False)[-1], "int32"),
            fit.columns.spread,
            geometry.sampling,
            _NEAREST * geometry.sampling if fit.setup.centred else float(geometry.radius),
            objective.cutouts.source,
        )

    def steps(self, count: int, trail: Trail) -> list[Step]:
        objective, level = self.objective, self.objective.level
        active, unknowns = level.evaluation.active, level.fit.unknowns
        planes = (objective.cutouts.spectra, objective.planes.transfer, objective.scene)
        given = (active, unknowns.state, objective.detector, planes)
        return [
            level.space.bind(_restore, (count, *self.scenes.shape[1:]), *given, self.scenes),
            level.space.transform(self.scenes, count, inverse=True),
            level.space.bind(_look, (count,), active, unknowns, self.sight, self.scenes, trail),
        ]
