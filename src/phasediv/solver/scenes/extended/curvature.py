"""The Gauss–Newton matrix, from a few hundred frequencies.

Transfer functions are smooth, so the scene's power can be gathered onto a coarse grid of nodes. The
cost of the matrix then does not depend on the size of the images.
"""

import numpy as np
from numpy.typing import NDArray

from phasediv.device import Array, Static, Step, formula, map_kernel
from phasediv.device import maths as m
from phasediv.optics import PupilGrid
from phasediv.solver.model import search_state as at
from phasediv.solver.model.derivatives import Derivatives, derivative_of
from phasediv.solver.model.formulas import low_pass
from phasediv.solver.model.workspace import compiled_in
from phasediv.solver.prepare.binning import Binning, cell_shares
from phasediv.solver.prepare.weights import Weights
from phasediv.solver.scenes.extended.objective import TINY
from phasediv.solver.search.newton import Newton
from phasediv.solver.terms.layout import CHANNEL, GAIN, KIND, MODE, SHIFT_Y, VIEW

# The fields of the table of nodes.
_DOWN, _ACROSS, _SQUARED, _COPIES = 0, 1, 2, 3


def nodes_of(grid: PupilGrid) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """The rows and columns of half of a spectrum, lowest frequencies first, and their table."""
    side = grid.shape[0]
    rows, columns = (index.ravel() for index in np.indices((side // 2 + 1, side)))
    down, across = rows * grid.sampling / side, np.fft.fftfreq(side)[columns] * grid.sampling
    table = np.array([down, across, down**2 + across**2, np.where(2 * rows % side, 2, 1)])
    order = np.argsort(table[_SQUARED], kind="stable")
    return np.array([rows, columns])[:, order], table[:, order]


@map_kernel
def _weigh_nodes(
    slot: int,
    n: int,
    active: Array,
    state: Array,
    places: Array,
    nodes: Array,
    signal: Array,
    fill: Array,
    planes: Array,
    parts: int,
    offset: int,
    transfer: Array,
    strength: Array,
    used: Array,
    shares: Array,
    tied: Array,
) -> None:
    """The scene's weighted amplitude at a node, and the direction of each frame's transfer functions."""
    problem, count, images = active[slot], places.shape[1], transfer.shape[1]
    band = 0.0 if problem < 0 else state[max(problem, 0), at.BAND]
    inside = nodes[_SQUARED, n] < 8.0 * band * band
    # Nodes are sorted, so those in the band come first.
    if (inside and (n == count - 1 or nodes[_SQUARED, min(n + 1, count - 1)] >= 8.0 * band * band)) or (
        n == 0 and not inside
    ):
        used[0, slot] = n + 1 if inside else 0
        used[1, slot] = 2 * parts * used[0, slot]
        tied[slot] = offset + 2 * used[0, slot] if inside else 0
    if not inside:
        return
    y, x, total = places[0, n], places[1, n], TINY
    for image in range(images):
        transfer[slot, image, n] = derivative_of(planes, slot, image, 0, y, x)
        total += m.abs2(transfer[slot, image, n])
    power = max(signal[problem, y, x], 0.0) * nodes[_COPIES, n] * fill[problem] * images
    strength[slot, n] = m.sqrt(power / total) * low_pass(nodes[_SQUARED, n], band)
    frames = shares.shape[1]
    if frames > 1:
        for frame in range(frames):
            share = m.sqrt(_frame_power(transfer, slot, frame, images // frames, n) / total)
            shares[slot, frame, offset + 2 * n] = share
            shares[slot, frame, offset + 2 * n + 1] = share


@formula
def _frame_power(transfer: Array, slot: int, frame: int, channels: int, n: int) -> float:
    total = TINY * channels / transfer.shape[1]
    for k in range(channels):
        total += m.abs2(transfer[slot, frame * channels + k, n])
    return float(total)


@map_kernel
def _make_rows(
    slot: int,
    frame: int,
    p: int,
    n: int,
    roles: Array,
    view: int,
    places: Array,
    nodes: Array,
    planes: Array,
    transfer: Array,
    strength: Array,
    used: Array,
    offset: int,
    channels: int,
    burst: bool,
    rows: Array,
    ties: Array,
) -> None:
    """A column's change of the images, less what a change of the scene could mimic.

    In a burst the scene is shared, so the part that it could mimic is kept apart, as the frame's tie.
    """
    if n >= used[0, slot]:
        if burst:
            ties[slot, frame, p, offset + n] = m.cplx(0.0, 0.0)
        return
    kind, owner, first = roles[p, KIND], roles[p, CHANNEL], frame * channels
    size = strength[slot, n] if roles[p, VIEW] < 0 or roles[p, VIEW] == view else 0.0
    turn = -2.0 * m.pi * nodes[_DOWN if kind == SHIFT_Y else _ACROSS, n]
    factor = m.cplx(size, 0.0) if kind == GAIN else m.cplx(0.0, size * turn)
    along, power = m.cplx(0.0, 0.0), _frame_power(transfer, slot, frame, channels, n)
    for k in range(channels):
        change = m.cplx(0.0, 0.0)
        if kind >= MODE:
            change = derivative_of(planes, slot, first + k, p + 1, places[0, n], places[1, n]) * size
        elif owner < 0 or owner == k:
            change = transfer[slot, first + k, n] * factor
        rows[slot, frame, p, n, k] = change
        along += change * m.conj(transfer[slot, first + k, n])
    if burst:
        ties[slot, frame, p, offset + n] = along * (1.0 / m.sqrt(power))
    else:
        for k in range(channels):
            rows[slot, frame, p, n, k] -= transfer[slot, first + k, n] * (along * (1.0 / power))


class Curvature:
    """`offset` is the number of nodes that earlier views have put into a burst's ties."""

    def __init__(self, weights: Weights, newton: Newton, offset: int) -> None:
        spectra, geometry = weights.spectra, weights.spectra.window.geometry
        fit, space, grid = spectra.fit, spectra.fit.space, geometry.curvature
        self.weights, self.newton, self.offset = weights, newton, offset
        self.derivatives = Derivatives(fit, spectra.index, grid, spectra.noise.gain, shifted=False)
        places, nodes = nodes_of(grid)
        self.places, self.nodes = space.table(places, np.int32), space.table(nodes)
        rows, columns = (self._folding(side) for side in geometry.padded)
        self.signal = Binning(space, rows[: grid.shape[0] // 2 + 1], columns)
        pupils, count, frames = self.derivatives.pupils, nodes.shape[1], fit.setup.frames
        self.transfer = space.array(pupils.images, count, dtype=np.complex64)
        self.strength = space.array(count)
        self.used = space.array(2, dtype=np.int32).reshape(2, space.capacity)
        self.rows = space.array(frames, len(fit.parameters), count, pupils.channels, dtype=np.complex64)

    def prepare(self) -> list[Step]:
        return self.signal.steps(self.weights.signal)

    def steps(self, active: Array, count: int) -> list[Step]:
        spectra, ties = self.weights.spectra, self.newton.ties
        fit, bind, planes = spectra.fit, spectra.fit.space.bind, self.derivatives.planes
        capacity, frames, columns, nodes, parts = self.rows.shape
        tables, weighed = (self.places, self.nodes), (self.transfer, self.strength, self.used)
        real_rows = self.rows.view(np.float32).reshape(capacity, frames, columns, -1)
        return [
            self.weights.expectation(active, count),  # here it is off the critical path
            *self.derivatives.steps(active, count),
            bind(
                _weigh_nodes,
                (count, nodes),
                active,
                fit.state,
                *tables,
                self.signal.target,
                spectra.noise.fill,
                planes,
                parts,
                2 * self.offset,
                *weighed,
                ties.shares,
                ties.used,
            ),
            bind(
                _make_rows,
                (count, frames, columns, nodes),
                fit.roles,
                spectra.index,
                *tables,
                planes,
                *weighed,
                self.offset,
                compiled_in(self.derivatives.pupils.channels),
                Static(frames > 1),
                self.rows,
                ties.rows.view(np.complex64),
            ),
            self.newton.products.step(count, real_rows, self.used[1], fit.normal, add=spectra.index > 0),
        ]

    def _folding(self, side: int) -> NDArray[np.float64]:
        """Each frequency goes to the node that it is aliased with on the coarse grid."""
        geometry = self.weights.spectra.window.geometry
        grid = geometry.curvature
        frequencies, centres = (
            np.fft.fftfreq(side) * geometry.sampling,
            np.fft.fftfreq(grid.shape[0]) * grid.sampling,
        )
        width = grid.sampling / grid.shape[0]
        shares = [cell_shares(frequencies, centres + turn * grid.sampling, width) for turn in (-1, 0, 1)]
        folded: NDArray[np.float64] = np.sum(shares, axis=0) * (abs(frequencies) < 1)
        return folded
