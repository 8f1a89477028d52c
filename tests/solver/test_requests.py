"""What the solvers ask of a plan. Nothing here solves."""

import numpy as np
import pytest
from support.results import made_up_result

from phasediv import Optics, restore, solve_burst
from phasediv.solver import api


@pytest.fixture
def setup_of(monkeypatch):
    class Asked(Exception):
        pass

    def stop(request, *_):
        raise Asked(request.setup)

    def setup_of(solver, *arguments, **options):
        with pytest.raises(Asked) as asked:
            solver(*arguments, device="cpu", **options)
        return asked.value.args[0]

    monkeypatch.setattr(api, "solve_all", stop)
    return setup_of


@pytest.mark.parametrize(
    ("diversity", "applies"),
    [((0, 2.0), True), ((2.0, 0), True), ((0, 2.34), False), ((0, {5: 2.0}), False)],
)
def test_a_fitted_factor_holds_only_for_the_diversity_that_it_was_fitted_to(setup_of, diversity, applies):
    terms = {"terms": np.array([[0.17], [0.02], [1]]), "term_shapes": (("diversity", (1,)),)}
    result = made_up_result(diversity=(0, 2.0), **terms)
    setup = setup_of(restore, np.ones((len(diversity), 64, 64)), result.optics, diversity, result)
    assert ("diversity" in setup.stated) == applies


def test_a_burst_can_be_told_to_fit_the_illumination(setup_of):
    setup = setup_of(solve_burst, np.ones((3, 2, 64, 64)), Optics(), (0, 2.0), fit_amplitude=True)
    assert setup.always == {"illumination"}
