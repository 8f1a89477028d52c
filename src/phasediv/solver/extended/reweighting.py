"""Weights that follow the residual, for fits that stay poor.

Stray light, jitter and modes beyond the fitted ones leave more than noise at some frequencies. Those
then count for less, in a last run. It comes after the search, since a wrong minimum could excuse itself so.
"""

from phasediv.device import Array, Step, map_kernel
from phasediv.device import maths as m
from phasediv.solver.extended.binning import Binning
from phasediv.solver.extended.objective import Objective
from phasediv.solver.fit import BEST_MISFIT, POOR_MISFIT
from phasediv.solver.formulas import mirror, regrid


@map_kernel
def _residual_power(
    problem: int, y: int, x: int, residual: Array, fill: Array, freedom: float, power: Array
) -> None:
    rows, columns, total = residual.shape[2], residual.shape[3], 0.0
    row, column = regrid(y, power.shape[1], rows), regrid(x, power.shape[2], columns)
    if row >= 0 and column >= 0:
        for pair in range(residual.shape[1]):
            total += m.abs2(residual[problem, pair, row, column])
            total += m.abs2(residual[problem, pair, mirror(row, rows), mirror(column, columns)])
    power[problem, y, x] = 0.5 * total / (freedom * fill[problem])


@map_kernel
def _discount(problem: int, y: int, x: int, state: Array, excess: Array, cells: Array) -> None:
    if state[problem, BEST_MISFIT] > POOR_MISFIT:
        cells[problem, y, x] = cells[problem, y, x] / m.sqrt(max(excess[problem, y, x], 1.0))


class Reweighting:
    def __init__(self, objective: Objective) -> None:
        self.objective = objective
        self.excess = Binning(objective.propagation.fit.space, *objective.weights.smoothing)

    def steps(self) -> list[Step]:
        objective, weights, fit = self.objective, self.objective.weights, self.objective.propagation.fit
        power, freedom = (
            weights.signal,
            max(objective.propagation.pupils.images - 1.0, 1.0),
        )  # made anew below
        return [
            *objective.residuals(fit.everyone, fit.space.capacity, full=True),
            fit.space.bind(
                _residual_power, power.shape, objective.residual, weights.spectra.noise.fill, freedom, power
            ),
            *self.excess.steps(power),
            fit.space.bind(_discount, weights.cells.shape, fit.state, self.excess.target, weights.cells),
            weights.from_cells(),
        ]
