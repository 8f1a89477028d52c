"""The Gauss–Newton matrix, from a few hundred frequencies.

Transfer functions are smooth, so the scene's power can be gathered onto a coarse grid of nodes. The
cost of the matrix then does not depend on the size of the images.

A change of the scene moves a frame's K images along their transfer functions. A reflection at each node
turns that direction into the last of K, so the rows need only hold the other K − 1.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phasediv.device import Array, Static, Step, formula, map_kernel, team_kernel
from phasediv.device import maths as m
from phasediv.optics import PupilGrid
from phasediv.solver.model import search_state as at
from phasediv.solver.model.derivatives import Derivatives, derivative_of
from phasediv.solver.model.filters import factor_of
from phasediv.solver.model.fit import Inlined, Unknowns, is_wanted, own_of
from phasediv.solver.model.formulas import low_pass
from phasediv.solver.prepare.binning import Binning, cell_shares
from phasediv.solver.scenes.extended.objective import TINY, Objective
from phasediv.solver.search.coupling import Coupling, Links
from phasediv.solver.terms.term import UNIFORM, Frequency

# The fields of the table of nodes.
_DOWN, _ACROSS, _SQUARED, _COPIES = 0, 1, 2, 3
_DARK = 1e-18  # a power at which a transfer function still has a phase


def nodes_of(grid: PupilGrid) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """The rows and columns of half of a spectrum, lowest frequencies first, and their table."""
    side = grid.shape[0]
    rows, columns = (index.ravel() for index in np.indices((side // 2 + 1, side)))
    down, across = rows * grid.sampling / side, np.fft.fftfreq(side)[columns] * grid.sampling
    table = np.array([down, across, down**2 + across**2, np.where(2 * rows % side, 2, 1)])
    order = np.argsort(table[_SQUARED], kind="stable")
    return np.array([rows, columns])[:, order], table[:, order]


class _Nodes(NamedTuple):
    """Their tables, and by slot what is known at each.

    Attributes
    ----------
    transfers, planes
        Those of `Derivatives`.
    transfer, factors : (slot, image, node)
        The transfer functions, and the filters' part in them.
    mirrors : (slot, image, node)
        Each frame's reflection is 1 − v vᴴ, with this v.
    phases : (slot, frame, node)
        Turns the last of the reflected changes into their part along the transfer functions.
    strength : (slot, node)
        The scene's weighted amplitude.
    used : (2, slot)
        The nodes within the band, and the real numbers that they make in a row.
    """

    places: Array
    table: Array
    sampling: float
    transfers: Array
    planes: Array
    transfer: Array
    factors: Array
    mirrors: Array
    phases: Array
    strength: Array
    used: Array


class _Signal(NamedTuple):
    """By problem: each node's weighted power, each frequency's weight, and the window's mean square."""

    power: Array
    weights: Array
    fill: Array
    pixels: float


class _Columns(NamedTuple):
    """`plane` is each column's among the derivatives, or 0 where one of `terms` gives it in closed form."""

    term: Array
    plane: Array
    acting: Array
    profile: Array
    terms: tuple[Inlined, ...]


@formula
def _frequency(nodes: _Nodes, n: int) -> Frequency:
    return Frequency(
        nodes.table[_DOWN, n] / nodes.sampling, nodes.table[_ACROSS, n] / nodes.sampling, nodes.sampling
    )


@formula
def _frame_power(transfer: Array, frame: int, channels: int, n: int) -> float:
    total = TINY * channels / transfer.shape[0]
    for k in range(channels):
        total += m.abs2(transfer[frame * channels + k, n])
    return float(total)


@formula
def _find_mirror(slot: int, frame: int, channels: int, n: int, power: float, nodes: _Nodes) -> None:
    """Householder's. `power` is that of the frame's transfer functions, and a little more."""
    first, last = frame * channels, frame * channels + channels - 1
    transfer, others = nodes.transfer[slot], 0.0
    for image in range(first, last):
        others += m.abs2(transfer[image, n])
    end = transfer[last, n] if m.abs2(transfer[last, n]) > _DARK else m.cplx(m.sqrt(_DARK), 0.0)
    size, length = m.sqrt(m.abs2(end)), m.sqrt(others + m.abs2(end))
    scale = 1.0 / m.sqrt(length * (length + size))
    for image in range(first, last):
        nodes.mirrors[slot, image, n] = transfer[image, n] * scale
    nodes.mirrors[slot, last, n] = end * ((1.0 + length / size) * scale)
    nodes.phases[slot, frame, n] = m.conj(end) * (-length / (size * m.sqrt(power)))


@map_kernel
def _weigh_nodes(
    slot: int,
    n: int,
    active: Array,
    unknowns: Unknowns,
    filters: tuple[Inlined, ...],
    signal: _Signal,
    nodes: _Nodes,
    links: Links,
) -> None:
    problem, (images, count), frames = max(active[slot], 0), nodes.transfer.shape[1:], links.shares.shape[1]
    band, channels = 0.0 if active[slot] < 0 else unknowns.state[problem, at.BAND], images // frames
    inside = nodes.table[_SQUARED, n] < 8.0 * band * band
    # Nodes are sorted, so those in the band come first.
    last = n == count - 1 or nodes.table[_SQUARED, min(n + 1, count - 1)] >= 8.0 * band * band
    if (inside and last) or (n == 0 and not inside):
        used = n + 1 if inside else 0
        nodes.used[0, slot], nodes.used[1, slot] = used, 2 * (channels - 1) * used
        links.used[slot] = 2 * used
    if not inside:
        return
    y, x, total, lit = nodes.places[0, n], nodes.places[1, n], TINY, 0.0
    for image in range(images):
        factor = factor_of(
            filters, unknowns.x[problem, 0], unknowns.status[problem], image % channels, _frequency(nodes, n)
        )
        transfer = derivative_of(nodes.transfers, slot, image, 0, y, x) * factor
        nodes.transfer[slot, image, n], nodes.factors[slot, image, n] = transfer, factor
        total, lit = total + m.abs2(transfer), lit + (1.0 if m.abs2(transfer) > 0.0 else 0.0)
    power = max(signal.power[problem, y, x], 0.0) * nodes.table[_COPIES, n] * signal.fill[problem] * lit
    nodes.strength[slot, n] = m.sqrt(power / total) * low_pass(nodes.table[_SQUARED, n], band)
    for frame in range(frames):
        own, place = _frame_power(nodes.transfer[slot], frame, channels, n), 2 * n
        _find_mirror(slot, frame, channels, n, own, nodes)
        if frames > 1:
            share = m.sqrt(own / total)
            links.shares[slot, frame, place], links.shares[slot, frame, place + 1] = share, share


@formula
def _in_closed_form(
    terms: tuple[Inlined, ...], x: Array, p: int, channel: int, at: Frequency, image: complex, level: float
) -> complex:
    """A column's change of an image's weighted spectrum. `level` is a uniform light's, at zero frequency.

    Light that is merely added has a profile that no other column shares, so it is kept on the imaginary axis.
    """
    change: complex = m.cplx(0.0, 0.0)
    for term in terms:
        if term.start <= p < term.end:
            own = own_of(term, x, channel, term.table)
            change = (
                m.cplx(0.0, level) if term.response is None else image * term.response(own, p - own.first, at)
            )
    return change


@team_kernel
def _make_rows(
    slot: int,
    turn: int,
    p: int,
    first_frame: int,
    active: Array,
    unknowns: Unknowns,
    columns: _Columns,
    signal: _Signal,
    nodes: _Nodes,
    channels: int,
    rows: Array,
    links: Array,
) -> None:
    """A column's change of the images, less what a change of the scene could mimic.

    In a burst the scene is shared, so the part that it could mimic is kept apart, in `links`.
    """
    problem, plane, used = active[slot], columns.plane[p], nodes.used[0, slot]
    if problem < 0 or not is_wanted(unknowns, problem, columns.term[p]):
        return
    x, frame = unknowns.x, first_frame + turn
    first, mirrors = frame * channels, nodes.mirrors[slot]
    changes = m.local(channels, m.cplx(0.0, 0.0))
    for n in range(m.lane(), used, m.lanes()):
        if plane > 0:
            for k in range(channels):
                size = nodes.strength[slot, n] * columns.acting[p, k] * nodes.factors[slot, first + k, n]
                place = nodes.places[0, n], nodes.places[1, n]
                changes[k] = derivative_of(nodes.planes, slot, turn * channels + k, plane, *place) * size
        else:
            # A slope's light lies in the first frequencies, where the weights rise steeply.
            level = (
                signal.weights[problem, 1, 1] * m.sqrt(signal.pixels * signal.fill[problem])
                if n == 0
                else 0.0
            )
            for k in range(channels):
                image = nodes.transfer[slot, first + k, n] * nodes.strength[slot, n]
                changes[k] = m.cplx(0.0, 0.0)
                if columns.acting[p, k] > 0.0:
                    changes[k] = _in_closed_form(
                        columns.terms, x[problem, 0], p, k, _frequency(nodes, n), image, level
                    )
        along = m.cplx(0.0, 0.0)
        for k in range(channels):
            along += changes[k] * m.conj(mirrors[first + k, n])
        for k in range(channels - 1):
            rows[slot, turn, p, n, k] = changes[k] - mirrors[first + k, n] * along
        if links is not None:
            mimicked = (changes[channels - 1] - mirrors[first + channels - 1, n] * along) * nodes.phases[
                slot, frame, n
            ]
            links[slot, turn, p, n] = mimicked if columns.profile[p] == UNIFORM else 0j


class Curvature:
    def __init__(self, objective: Objective, coupling: Coupling) -> None:
        level, weights, spectra = objective.level, objective.weights, objective.weights.spectra
        fit, space, geometry = level.fit, level.space, spectra.window.geometry
        self.objective, self.coupling, self.grid = objective, coupling, geometry.curvature[level.number]
        # A shift only turns the phase of an image's spectrum, which the curvature does not notice.
        self.derivatives = Derivatives(
            level, spectra.index, self.grid, spectra.noise.gain, without=("shift", "pointing")
        )
        places, table = nodes_of(self.grid)
        rows, columns = (self._folding(side) for side in geometry.padded)
        self.binning = Binning(fit.space, rows[: self.grid.shape[0] // 2 + 1], columns)
        pupils, count = self.derivatives.pupils, table.shape[1]
        self.signal = _Signal(
            self.binning.target, weights.weighed.weights, spectra.noise.fill, float(np.prod(geometry.padded))
        )
        self.nodes = _Nodes(
            space.table(places, np.int32),
            space.table(table),
            geometry.sampling,
            self.derivatives.transfers,
            self.derivatives.planes,
            space.array(pupils.images, count, dtype=np.complex64),
            space.array(pupils.images, count),
            space.array(pupils.images, count, dtype=np.complex64),
            space.array(pupils.frames, count, dtype=np.complex64),
            space.array(count),
            space.array(2, dtype=np.int32).reshape(2, space.capacity),
        )
        seen = fit.seen[spectra.index]
        frames = fit.setup.views[spectra.index].frames
        self.links = coupling.join(frames, seen, 2 * count)
        self._frames = space.table(frames or range(pupils.frames), np.int32)
        axes = None if seen is None else space.table(fit.setup.shift_matrix(fit.setup.views[spectra.index]))
        in_pupil = (
            term._replace(table=axes) for term in objective.propagation.pupils.tables.terms if term.response
        )
        self.columns = _Columns(
            fit.columns.term,
            space.table(np.where(level.row_of < level.transformed, level.row_of + 1, 0), np.int32),
            level.acting(spectra.index),
            space.table(fit.layout.each("profile"), np.int32),
            (*in_pupil, *objective.propagation.filters.terms, *objective.corrections.terms),
        )
        kept = max(pupils.channels - 1, 1)
        self.rows = space.array(
            min(level.at_once, pupils.frames), level.columns, count, kept, dtype=np.complex64
        )
        self.real_rows = self.rows.view(np.float32).reshape(*self.rows.shape[:3], 2 * count * kept)

    def gather_signal(self, problems: Array, count: int) -> list[Step]:
        return self.binning.steps(problems, count, self.objective.weights.weighed.signal)

    def steps(self, count: int, whole: bool) -> list[Step]:
        """Each frame's block; unless `whole`, only those of the `Level.sampled` ones."""
        level, weights, nodes = self.objective.level, self.objective.weights, self.nodes
        found, filters, at_once = (
            level.evaluation,
            self.objective.propagation.filters.terms,
            self.rows.shape[1],
        )
        weighing = (found.active, level.fit.unknowns, filters, self.signal, nodes, self.links)
        firsts = range(0, len(self._frames) if whole else min(level.sampled, len(self._frames)), at_once)
        return [
            weights.expectation(found, count),
            *self.derivatives.steps(count),
            level.space.bind(_weigh_nodes, (count, self.rows.shape[3]), *weighing),
            *(step for first in firsts for step in self._blocks(count, first)),
        ]

    def _blocks(self, count: int, first: int) -> list[Step]:
        level, links, coupling = self.objective.level, self.links, self.coupling
        found, seen, later = (
            level.evaluation,
            self._frames[first : first + self.rows.shape[1]],
            self.objective.weights.spectra.index > 0,
        )
        given = (first, found.active, level.fit.unknowns, self.columns, self.signal, self.nodes)
        grid = (count, len(seen), level.columns)
        made = (
            Static(self.derivatives.pupils.channels),
            self.rows,
            links.rows.view(np.complex64) if len(self._frames) > 1 else None,
        )
        return [
            *self.derivatives.from_frame(count, first),
            level.space.bind(_make_rows, grid, *given, *made, lanes=level.space.lanes(grid, 128)),
            coupling.newton.products.step(
                count, self.real_rows, self.nodes.used[1], found.normal, later, seen
            ),
            *coupling.take(count, links, first, seen),
        ]

    def _folding(self, side: int) -> NDArray[np.float64]:
        """Each frequency goes to the node that it is aliased with on the coarse grid."""
        geometry, grid = self.objective.weights.spectra.window.geometry, self.grid
        frequencies, centres = (
            np.fft.fftfreq(side) * geometry.sampling,
            np.fft.fftfreq(grid.shape[0]) * grid.sampling,
        )
        width = grid.sampling / grid.shape[0]
        shares = [cell_shares(frequencies, centres + turn * grid.sampling, width) for turn in (-1, 0, 1)]
        folded: NDArray[np.float64] = np.sum(shares, axis=0) * (abs(frequencies) < 1)
        return folded
