"""The words of each finding, from made-up values. Nothing here solves."""

import numpy as np
import pytest

from phasediv import Optics
from phasediv.solver.instrument import Instrument
from phasediv.solver.terms import REPORTED
from phasediv.solver.terms.term import Scales, measured

SCALES = Scales(Optics(), np.ones(2))


@pytest.mark.parametrize(
    ("amount", "error", "words"),
    [
        (1.1712, 0.021, "1.17 ± 0.02"),
        (1.1712, 0.018, "1.171 ± 0.018"),
        (-0.2, 2.0, "0 ± 2"),
        (3.42e-9, 2.1e-10, "(3.4 ± 0.2)e-9"),
        (-3.42e12, 2.1e11, "(-3.4 ± 0.2)e12"),
        (1.25, 0.0, "1.25000 ± 0.00000"),
        (0.0, 0.0, "0 ± 0"),
        (1.0, np.nan, "1 ± nan"),
    ],
)
def test_a_measurement_keeps_its_digits_at_any_scale(amount, error, words):
    assert measured(amount, error) == words


def later(*values):
    """The first channel has none of it."""
    return [np.zeros(len(values)), values]


SENTENCES = [
    ("warp", later(0.8, 0.01, 0, 0), 0.03, "channel 2 is turned by 0.80 ± 0.03° against the first"),
    ("warp", later(0, -1, 0, 0.5), 0.3, "channel 2 is shrunk by 1.0 ± 0.3 % against the first"),
    (
        "warp",
        later(1, 1, 0, 1),
        0.3,
        "channel 2 is turned by 1.0 ± 0.3°, magnified by 1.0 ± 0.3 % and sheared by 1.0 ± 0.3 %"
        " against the first",
    ),
    ("warp", later(0.1, 0, 0, 0), 0.3, ""),
    ("blur", later(-1, -1, 0), 0.1, "channel 2 is sharper than the first by 1.00 ± 0.05 pixels RMS"),
    ("blur", later(1, 1, 0), 0.1, "channel 2 is more blurred than the first by 1.00 ± 0.05 pixels RMS"),
    ("stray_light", later(0.1, 0.05), 0.03, "channel 2 scatters 15 ± 3 % more of its light than the first"),
    ("stray_light", later(-0.1, 0), 0.03, "channel 2 scatters 10 ± 3 % less of its light than the first"),
    (
        "stray_light",
        later(-0.1, 0.11),
        0.03,
        "channel 2 scatters 11 ± 3 % more of its light into a far halo than the first",
    ),
    ("stray_light", [0.1, 0.05], 0.03, "each channel scatters 15 ± 3 % of its light"),
    ("stray_light", [-0.002, 0], 0.03, ""),
    ("source_size", [3], 0.3, "the source is 3.0 ± 0.3 pixels across"),
    ("source_size", [0], 0.3, ""),
    ("obscuration", [0.35], 0.03, "a central obscuration covers 35 ± 3 % of the pupil's diameter"),
    ("obscuration", [0], 0.03, ""),
    ("illumination", [0.15, 0, 0.01, 0], 0.015, "the light in the pupil varies by 30 ± 3 % RMS"),
    (
        "illumination",
        [0, 0, -0.1, 0],
        0.015,
        "the light in the pupil varies by 20 ± 3 % RMS,"
        " and its rim is 0.50 ± 0.05 times as bright as its centre",
    ),
    ("illumination", [0.01, 0, 0, 0], 0.01, "the light in the pupil is even to within 6.0 % RMS"),
]


@pytest.mark.parametrize(("name", "values", "error", "words"), SENTENCES)
def test_a_sentence_says_only_what_stands_above_its_error(name, values, error, words):
    values = np.array(values, float)
    sigma = np.full(values.shape, error)
    if values.ndim > 1:
        sigma[0] = 0
    assert REPORTED[name].sentence(values, sigma, SCALES) == words


def test_a_source_of_no_size_is_a_finding_only_against_a_stated_size():
    fitted = {"source_size": np.array([[-0.01], [0.1], [1]])}
    assert Instrument(fitted, 0, SCALES).sentences() == {}
    assert Instrument(fitted, 0, SCALES._replace(source_diameter=2.0)).sentences() == {
        "source_size": "the source is too small to measure, where you gave 2 pixels"
    }
