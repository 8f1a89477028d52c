import json
import pickle

import numpy as np
import pytest
from support import imaging

from phasediv import Diversity, InputError, Optics
from phasediv.optics import PupilGrid, as_diversity

CAMERA = Optics.camera(wavelength="500 nm", f_number=20, pixel="5 um")
WATER = Optics.microscope(wavelength="532 nm", na=1.2, index=1.33, pixel="80 nm")
GRID = PupilGrid((48, 57), 2.0)
INSIDE = np.hypot(GRID.x, GRID.y) <= 1
CURVED = {4: 1.2, 5: -0.7, 8: 0.3}


def phase_of(entry, optics=CAMERA):
    return as_diversity([entry], optics, 1).sample(GRID)[0]


@pytest.mark.parametrize(
    ("entry", "terms"),
    [
        (0, {4: 0}),
        ("0", {4: 0}),
        ("0 waves", {4: 0}),
        (np.float32(1.5), {4: 1.5}),
        (np.array(1.5), {4: 1.5}),
        ("1.5", {4: 1.5}),
        ("1 wave pv", {4: np.pi / np.sqrt(3)}),
        ("1λ P-V", {4: np.pi / np.sqrt(3)}),
        ("500 nm peak to valley", {4: np.pi / np.sqrt(3)}),
        ("0.3 rad rms", {4: 0.3}),
        ("\u22120.5 Waves RMS", {4: -np.pi}),
        ("100 nm rms", {4: 0.4 * np.pi}),
        ({1: 9.0, 2: 0.5, 5: -2.0}, {2: 0.5, 5: -2.0}),
        ({"4": 1, "Z5": "50 nm"}, {4: 1, 5: 0.2 * np.pi}),
        ("{4: 1.2, 5: -0.7, 8: 0.3}", CURVED),
        ("Z4=1.2 Z5=-0.7 z8 = 0.3 rad rms", CURVED),
    ],
)
def test_entries(entry, terms):
    expected = imaging.as_phase(terms)(GRID.x, GRID.y)
    np.testing.assert_allclose(phase_of(entry)[INSIDE], expected[INSIDE], atol=1e-12)


@pytest.mark.parametrize(
    ("text", "entries"),
    [
        ("0, 1 wave pv", [0, "1 wave pv"]),
        ("0,1wave pv", [0, "1 wave pv"]),
        ("[-1.5, 0, 1.5]", np.array([-1.5, 0, 1.5])),
        ("0, {4: -1.364, 5: -2.411}", [0, {4: -1.364, 5: -2.411}]),
        ("-0.3 um to 0.6 um", ["-300 nm", 0, "300 nm", "600 nm"]),
        ("-1 to 1 wave pv", ["-1 wave pv", 0, "1 wave pv"]),
    ],
)
def test_one_string_lists_the_channels(text, entries):
    assert as_diversity(text, WATER, len(entries)) == as_diversity(entries, WATER, len(entries))


def test_astropy_distances():
    units = pytest.importorskip("astropy.units")
    assert as_diversity([0, 300] * units.nm, WATER) == as_diversity("0, 300 nm", WATER)


def test_high_na_defocus_is_exact_and_has_no_piston():
    found = phase_of("300 nm", WATER)
    assert np.ptp((found - imaging.axial(300, 532, 1.2, 1.33)(GRID.x, GRID.y))[INSIDE]) < 1e-12
    fine = PupilGrid.across(256)
    assert abs(np.average(as_diversity(["300 nm"], WATER).sample(fine)[0], weights=fine.disc)) < 2e-4


def test_a_telescope_takes_a_distance_once_it_has_a_focal_ratio():
    sizes = {"wavelength": "500 nm", "diameter": "1 m", "pixel": "50 mas"}
    with pytest.raises(InputError, match=r'f_number.*"1 mm rms"'):
        phase_of("1 mm", Optics.telescope(**sizes))
    np.testing.assert_array_equal(phase_of("1 mm", Optics.telescope(**sizes, f_number=20)), phase_of("1 mm"))


@pytest.mark.parametrize("dark", [None, 0.0, np.nan])
def test_a_phase_map_is_right_whatever_it_holds_in_the_dark(dark):
    optics = Optics(obscuration=0.3)
    phase = imaging.map_of(CURVED, 96) + 5
    if dark is not None:
        radius = imaging.map_of(np.hypot, 96)
        phase[(radius > 1) | (radius < 0.3)] = dark
    difference = (phase_of(phase, optics) - phase_of(CURVED, optics))[optics.amplitude(GRID) > 0]
    assert difference.std() < 0.004
    assert abs(difference).max() < 0.05


@pytest.mark.parametrize(
    ("entries", "distinct"),
    [
        ([0, 0.1], True),
        ([1, 1, 1], False),
        ([0], False),
        ([1, {4: 1, 2: 3}], False),
        ([0, np.ones((16, 16))], False),
    ],
)
def test_distinct(entries, distinct):
    assert as_diversity(entries, CAMERA).distinct is distinct


def test_reach_is_the_geometric_blur():
    assert as_diversity([0, 0], CAMERA).reach(CAMERA) == 0
    assert as_diversity("1 wave pv, -10 waves pv", CAMERA).reach(CAMERA) == pytest.approx(40, rel=0.02)
    cone = 3000 * np.tan(np.arcsin(1.2 / 1.33)) / (532 / 2.4)
    assert 0.9 * cone < as_diversity(["3 um"], WATER).reach(WATER) <= cone


def test_a_diversity_is_a_value():
    diversity = as_diversity([0, "1 Wave PV", "300 nm", CURVED, imaging.map_of(CURVED)], WATER, 5)
    assert diversity.labels == ("0", "1 wave pv", "300 nm", "Z4=1.2 Z5=-0.7 Z8=0.3", "phase map")
    assert as_diversity(diversity, WATER, 5) is diversity
    stored = json.loads(json.dumps(diversity.to_dict(), default=np.ndarray.tolist))
    for copy in Diversity.from_dict(stored), pickle.loads(pickle.dumps(diversity)):
        assert (copy, hash(copy), copy.labels) == (diversity, hash(diversity), diversity.labels)
        np.testing.assert_array_equal(copy.sample(GRID), diversity.sample(GRID))


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ([0, 1, 2], "3 entries for 2 images"),
        ("0,0,5 wave pv", "3 entries .* decimals with a point"),
        ("0; 0,5 wave pv", "decimal comma"),
        ([0, "0,5 wave pv"], "not a comma"),
        ("-1, 1 wave pv", "no unit beside"),
        ("0, 1 wave", "how it is measured"),
        ("0, 1 furlong pv", "takes"),
        ("0, 100 nm rms", "needs the wavelength"),
        ("0, ", "takes"),
        ("1 um to 2 mm", "one unit"),
        (1.8, "an entry a channel"),
        ({4: 1.8}, "an entry a channel"),
        ([0, np.nan], r"diversity\[1\] takes a finite number"),
        ([0, None], "finite number"),
        ([0, 1j], "finite number"),
        ([0, 10**400], "finite number"),
        ([0, {4: np.inf}], "finite number"),
        ([0, {0: 1.0}], "Noll index"),
        ([0, {4: 1.0, "4": 2.0}], "twice"),
        ([0, [1.0, 2.0]], "phase map"),
        ([0, np.where(np.eye(32), np.nan, 1.0)], "NaN inside"),
        ([0, imaging.map_of(3.0) % (2 * np.pi)], "unwrap"),
    ],
)
def test_refusals(entries, message):
    with pytest.raises(InputError, match=message):
        as_diversity(entries, Optics(), 2)
