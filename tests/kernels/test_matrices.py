"""The solver's dense algebra, against NumPy, at sizes on either side of each change of method."""

from types import SimpleNamespace

import numpy as np
import pytest

from phasediv.device import to_host
from phasediv.solver.model import search_state as at
from phasediv.solver.model.fit import FREE, HELD, Columns, Evaluation
from phasediv.solver.model.workspace import Workspace
from phasediv.solver.search.coupling import Coupling
from phasediv.solver.search.matrices import Inverses, Products, invert, spare_size
from phasediv.solver.search.newton import Vectors


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def assert_close(array, expected, tolerance=1e-5):
    assert abs(to_host(array) - expected).max() <= tolerance * abs(expected).max()


@pytest.mark.parametrize(("size", "length"), [(1, 2), (21, 333), (44, 802), (150, 600)])
def test_products_of_rows_as_far_as_they_are_used(on, size, length):
    rows, used, before = normal(3, 2, size, length), [length, length // 2 | 1, 0], np.ones((3, 2, size, size))
    for slot, count in enumerate(used):
        rows[slot, ..., count:] = np.nan
    out, known = on.asarray(before, np.float32), np.nan_to_num(rows)
    Products(Workspace(on, 3), size).step(3, on.asarray(rows), on.asarray(used, np.int32), out, add=True)()
    assert_close(out, before + known @ known.mT)


@pytest.mark.parametrize("side", [1, 32, 33, 63, 96, 97, 161, 193])
def test_the_inverse_among_the_free_columns(on, side):
    rows, held = normal(2, 1, side, 3 * side + 5), np.arange(side) % 7 == 5
    matrix, free = rows @ rows.mT, np.flatnonzero(~held)
    columns = Columns(on.asarray(held, np.int32), on.asarray(np.ones((1, side)), np.int32), *[None] * 4)
    results = (on.zeros(matrix.shape, np.float32) for _ in range(2))
    out = Inverses(on.zeros((2, 1, side), np.float32), *results, on.zeros(2 * spare_size(side), np.float32))
    problems, status = on.asarray([-1, 0], np.int32), on.asarray([[FREE, HELD]], np.int32)
    lanes = 256 if side < 64 else 1024
    invert.bind(on, (2, 1), problems, on.asarray(matrix), columns, status, out, lanes=lanes)()
    whole, inverse = matrix[1, 0].astype(float), np.zeros((side, side))
    inverse[np.ix_(free, free)] = np.linalg.inv(whole[np.ix_(free, free)])
    assert_close(out.inverse[1, 0], inverse)
    assert not to_host(out.inverse[0]).any()
    if held.any():
        assert_close(
            to_host(out.swept)[1, 0][held][:, held], (whole - whole @ inverse @ whole)[held][:, held]
        )


@pytest.mark.parametrize(("frames", "side", "used"), [(2, 5, 30), (7, 21, 530)])
def test_conjugate_gradients_solve_a_bursts_equations(on, frames, side, used):
    def filled(*shape):
        return on.zeros((1, *shape), np.float32)

    state, blocks = np.ones((1, at.FIELDS), np.float32), (frames + 1, side, side)
    found = Evaluation(on.zeros(1, np.int32), None, None, on.asarray(np.ones((1, *blocks)), np.float32))
    unknowns = SimpleNamespace(state=on.asarray(state))
    level = SimpleNamespace(space=Workspace(on, 1), evaluation=found, fit=SimpleNamespace(unknowns=unknowns))
    level.at_once, level.annealed = frames, False
    inverses = Inverses(filled(frames + 1, side), filled(*blocks), None, None)
    vectors = Vectors(*(filled(frames, side) for _ in range(5)), None, filled(side), filled(side))
    coupling = Coupling(SimpleNamespace(level=level, inverses=inverses, vectors=vectors))
    links = coupling.join(None, None, 600)
    coupling.close()
    rows, shares, gradient = normal(frames, side, 600) / 200, normal(frames, 600), normal(frames, side)
    rows[..., used:] = np.nan
    for target, values in zip((links.rows, links.shares, links.used), (rows, shares, used), strict=True):
        on.copy_into(target, values)
    on.copy_into(inverses.penalty, 1.0)
    on.copy_into(inverses.inverse[0, :frames], np.linalg.inv(1 + np.eye(side)))
    on.copy_into(vectors.remainder, gradient)
    on.copy_into(vectors.conjugate, gradient @ np.linalg.inv(1 + np.eye(side)))
    on.record(coupling.refinement(1))()
    linked = (rows * shares[:, None])[..., :used].reshape(-1, used)
    whole = np.kron(np.eye(frames), 1 + np.eye(side)) - linked @ linked.T
    assert_close(vectors.direction.ravel(), np.linalg.solve(whole, gradient.ravel()))
