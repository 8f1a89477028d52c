"""What the user did not state of the instrument is found in the images, and said in the user's units."""

from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pytest
from support import imaging
from support.fields import image_error
from support.flaws import Flaws, flawed_scene, flawed_star
from support.imaging import Instrument
from support.trials import (
    DEFOCUS,
    PLANES,
    assert_honest,
    assert_identical,
    assert_recovered,
    distance,
    error_bar,
    freed,
    observe,
    star,
    trials,
)

from phasediv import (
    InputError,
    KarhunenLoeve,
    Optics,
    Sensor,
    release_plans,
    restore,
    solve,
    solve_burst,
    solve_field,
)

TRUTH, FRAMES = imaging.draw_wavefront(seed=1), imaging.draw_wavefront(seed=1, frames=4)
ROUGH = np.r_[TRUTH, np.random.default_rng(0).normal(0, 0.05, 24)]  # to Noll 45
FIVE = (-3.0, -1.5, 0.0, 1.5, 3.0)
STEPS = (0.06, -0.12, 0.0, 0.12, -0.06)  # with no part that a change of focus or of scale could make
INNER = np.s_[..., 16:-16, 16:-16]
# Some four times the error that the noise allows a known instrument, and the two simulators' difference.
LIMITS = {"extended": (0.15, 0.03), "point": (0.02, 0.005)}


class Case(NamedTuple):
    """A flaw, and the term that should show it: its value as stated and in truth, in the last channel."""

    flaws: Flaws
    term: str
    stated: object
    true: object
    planes: tuple = ()


BEAM = Flaws(falloff=0.5, beam=(0.3, -0.2))
BEAM_MODES = np.r_[0.5 * 0.3, 0.5 * -0.2, -0.5 / np.sqrt(12), np.zeros(11)]  # Noll 2 to 15 of its logarithm
SHARED = {
    "more defocus": Case(Flaws(diversity=1.18), "diversity", 1, 1.18),
    "less defocus": Case(Flaws(diversity=0.85), "diversity", 1, 0.85),
    "finer pixels": Case(Flaws(sampling=1.05), "sampling", 2, 2.1),
    "coarser pixels": Case(Flaws(sampling=0.955), "sampling", 2, 1.91),
    "beam": Case(BEAM, "illumination", 0, BEAM_MODES),
    "obscuration": Case(Flaws(obscuration=0.35), "obscuration", 0, 0.35),
    "blur": Case(Flaws(blur=(0.8, 0.4)), "blur", 0, (0.64, 0.16, 0)),
}
CASES = {
    **{(scene, name): case for scene in LIMITS for name, case in SHARED.items()},
    ("extended", "turn"): Case(Flaws(turn=0.8), "warp", 0, (0.8, 0, 0, 0)),
    ("extended", "magnification"): Case(Flaws(magnification=0.99), "warp", 0, (0, -1, 0, 0)),
    ("extended", "shear"): Case(Flaws(shear=0.01), "warp", 0, (0, 0, 0, 1)),
    ("extended", "slope"): Case(Flaws(slope=(0.127, -0.0635)), "background_slope", 0, (200, -100)),
    ("point", "slope"): Case(Flaws(slope=(12.6, -6.3)), "background_slope", 0, (0.4, -0.2)),
    ("point", "bead"): Case(Flaws(bead=3.0), "source_size", 0, 3.0),
    ("point", "jitter"): Case(Flaws(jitter=(0.4, 0.8)), "jitter", 0, (0.16, 0.64, 0)),
    ("point", "steps"): Case(Flaws(steps=STEPS), "focus_steps", 0, STEPS, FIVE),
}
DEFOCUSED, TURNED = CASES["extended", "more defocus"], CASES["extended", "turn"]
BOTH = Flaws(diversity=1.18, turn=0.8)


def diversity_of(scene):
    return PLANES if scene == "point" else DEFOCUS


@cache
def images_of(scene, flaws, planes=(), rough=False, seed=1):
    """Bright enough to show each flaw plainly."""
    take = flawed_star if scene == "point" else partial(flawed_scene, photons=1e5)
    images = take(ROUGH if rough else TRUTH, flaws, planes or diversity_of(scene), seed=seed)
    images.flags.writeable = False
    return images


def run(images, scene, device, planes=(), **options):
    return solve(images, Optics(), planes or diversity_of(scene), scene=scene, device=device, **options)


@cache
def solved(scene, flaws, device, planes=(), rough=False, **options):
    return run(images_of(scene, flaws, planes, rough), scene, device, planes, **options)


def assert_found(result, case):
    """Within four error bars, and the simulators' difference; and far nearer than the stated value."""
    value, sigma, fitted, _ = result.instrument[case.term]
    if value.ndim > np.ndim(case.true):
        value, sigma = value[-1], sigma[-1]
    errors, size = abs(value - case.true), np.linalg.norm(np.subtract(case.true, case.stated))
    assert fitted, result.instrument
    assert (errors < 4 * sigma + 0.03 * size).all(), (value, sigma)
    assert np.linalg.norm(errors) < 0.4 * size, (value, sigma)


@pytest.mark.parametrize("name", CASES, ids=": ".join)
def test_each_term_is_found_within_its_error_bars(device, name):
    case = CASES[name]
    result = solved(name[0], case.flaws, device, case.planes)
    assert_found(result, case)
    assert "±" in result.instrument.sentences()[case.term]


@pytest.mark.parametrize("name", CASES, ids=": ".join)
def test_the_wavefront_is_recovered_in_spite_of_each_flaw(device, name):
    case = CASES[name]
    assert_recovered(solved(name[0], case.flaws, device, case.planes), TRUTH, *LIMITS[name[0]])


@pytest.mark.parametrize("name", ["more defocus", "less defocus", "finer pixels", "beam", "slope"])
def test_a_flaw_that_the_light_barely_shows_stays_within_the_error_bars(device, name):
    images = [flawed_scene(TRUTH, CASES["extended", name].flaws, seed=seed) for seed in range(1, 4)]
    assert_honest(run(images, "extended", device), TRUTH, reliable=2)


@pytest.mark.parametrize("scene", LIMITS)
def test_stray_light_is_found_though_its_halo_has_another_shape(device, scene):
    result = solved(scene, Flaws(stray=0.15), device)
    found = result.instrument["stray_light"]
    assert found.freed
    *others, last = found.value.sum(axis=1)
    assert last == pytest.approx(0.15, rel=0.5)
    np.testing.assert_allclose(others, 0, atol=0.01)
    assert_recovered(result, TRUTH, *LIMITS[scene])


def test_the_sentences_give_the_users_units(device):
    result = solved("extended", BOTH, device)
    sentences, factor = result.instrument.sentences(), result.instrument["diversity"]
    words = sentences["diversity"].split()
    assert sentences["diversity"].endswith("times what you gave")
    assert float(words[3]) == pytest.approx(factor.value, abs=factor.sigma)
    assert float(words[5]) == pytest.approx(factor.sigma, rel=0.3)
    assert sentences["warp"].startswith("channel 2 is turned by 0.")
    assert result.instrument["sampling"].unit == "pixels per λ/D"


@pytest.mark.parametrize("scene", LIMITS)
def test_many_flaws_at_once(device, scene):
    own = {"bead": 2.0} if scene == "point" else {"turn": 0.6, "magnification": 1.005}
    flaws = Flaws(diversity=1.12, sampling=1.03, falloff=0.3, blur=(0.5, 0.5), **own)
    within, floor = LIMITS[scene]
    result = solved(scene, flaws, device, rough=True)
    assert_honest(result, TRUTH, floor, reliable=0)
    assert distance(result, TRUTH) < 2 * within
    # So many flaws can leave a pair uncertain. A third channel settles them.
    assert_recovered(solved(scene, flaws, device, PLANES, rough=True), TRUTH, within, floor)


@pytest.mark.parametrize(("scene", "take"), [("extended", observe), ("point", star)])
def test_clean_data_free_nothing_and_lose_no_accuracy(device, scene, take):
    """Chance passes any test of evidence now and then."""
    images, truth = trials(16, take=take, size=96 if scene == "extended" else 48, photons=1e4)
    result, held = (run(images, scene, device, fixed=fixed) for fixed in ((), "all"))
    untouched = [each.instrument for each in result if not freed(each)]
    assert len(untouched) >= 14, result.instrument
    assert {(repr(each), each["diversity"].value) for each in untouched} == {("Instrument(as stated)", 1)}
    assert distance(result, truth).mean() < 1.1 * distance(held, truth).mean()


def test_what_the_data_cannot_rule_out_widens_the_error_bars(device):
    images, _ = trials(4, size=96)
    result, held = (run(images, "extended", device, fixed=fixed) for fixed in ((), "all"))
    assert (error_bar(result) > error_bar(held)).all()
    assert (result.instrument["diversity"].sigma > 0).all()


@pytest.mark.parametrize("scene", LIMITS)
def test_a_fixed_term_keeps_its_stated_value(device, scene):
    flaws = Flaws(diversity=1.18, blur=(0.8, 0.4))
    result = solved(scene, flaws, device, fixed=("diversity",))
    assert tuple(result.instrument["diversity"][:3]) == (1, 0, False)
    assert "blur" in freed(result)
    assert result.settings["fixed"] == ["diversity"]
    assert not freed(solved(scene, flaws, device, fixed="all"))


def test_every_way_to_name_fixed_terms_gives_one_answer(device):
    images = trials(2)[0]
    expected = run(images, "extended", device, fixed=("fine_modes", "sampling"))
    for fixed in ("sampling, fine modes", ["Sampling", "fine-modes"], {"sampling", "fine_modes"}):
        assert_identical(expected, run(images, "extended", device, fixed=fixed))


def test_a_given_value_that_is_fixed_is_used_as_it_stands(device):
    known = {"diversity": 1.18, "warp": [(0, 0, 0, 0), (0.8, 0, 0, 0)]}
    result = run(images_of("extended", BOTH), "extended", device, instrument=known, fixed="all")
    assert_recovered(result, TRUTH, 0.08)
    assert not freed(result)
    for name, value in known.items():
        np.testing.assert_allclose(result.instrument[name].value, value, atol=1e-6)


def test_an_earlier_calibration_starts_later_runs_and_a_sensor(device):
    first, images = solved("extended", BOTH, device), images_of("extended", BOTH, seed=2)
    cold, later = (run(images, "extended", device, instrument=given) for given in (None, first))
    assert_recovered(later, TRUTH, 0.12)
    assert_found(later, DEFOCUSED)
    assert later.iterations < cold.iterations
    assert later.instrument["diversity"].sigma < cold.instrument["diversity"].sigma
    for given in (first.instrument, first.instrument.lasting()):
        assert_identical(later, run(images, "extended", device, instrument=given))
    sensor = Sensor(images.shape, Optics(), DEFOCUS, instrument=first, device=device)
    for _ in range(2):
        assert_identical(later, sensor(images))


def test_a_stars_calibration_serves_an_extended_scene(device):
    flaws = Flaws(diversity=1.18, sampling=1.03, obscuration=0.3)
    calibration, names = solved("point", flaws, device), {"diversity", "sampling", "obscuration"}
    assert names <= freed(calibration)
    given = {name: calibration.instrument.lasting()[name] for name in names}
    assert_recovered(run(images_of("extended", flaws), "extended", device, instrument=given), TRUTH, 0.08)


def test_a_stated_value_with_no_error_gives_way_to_the_data(device):
    result = run(images_of("extended", DEFOCUSED.flaws), "extended", device, instrument={"diversity": 0.95})
    assert_found(result, DEFOCUSED)
    assert_recovered(result, TRUTH, 0.15)


REFUSALS = {
    "a misspelt term": ({"fixed": ("samplng",)}, "fixed names no term.*did you mean sampling"),
    "defocus": ({"fixed": "defocus"}, "did you mean diversity"),
    "no such term": ({"fixed": ["xyz"]}, "the terms are diversity, "),
    "a number to fix": ({"fixed": 3}, 'fixed takes names.*"all"'),
    "fixed and fitted": ({"fixed": "all", "fit_defocus_scale": True}, "diversity cannot be both"),
    "a number for an instrument": ({"instrument": 1.2}, "instrument takes a result"),
    "a misspelt entry": ({"instrument": {"warps": 0}}, "instrument names no term.*did you mean warp"),
    "no value": ({"instrument": {"diversity": {"sigma": 0.1}}}, "diversity takes a value"),
    "words for a value": ({"instrument": {"diversity": "large"}}, "instrument's diversity"),
    "nan": ({"instrument": {"diversity": np.nan}}, "instrument's diversity"),
    "a negative error": ({"instrument": {"sampling": {"value": 2, "sigma": -1}}}, "sigma of zero or more"),
    "percent for a factor": ({"instrument": {"diversity": 117}}, "out of range.*times the stated"),
    "a negative size": ({"instrument": {"obscuration": -0.2}}, "obscuration.*out of range"),
    "other channels": ({"instrument": {"warp": np.zeros((3, 4))}}, r"warp has shape \(3, 4\).*\(2, 4\)"),
}


@pytest.mark.parametrize(("options", "words"), REFUSALS.values(), ids=REFUSALS)
def test_bad_terms_are_refused_in_one_line(device, options, words):
    with pytest.raises(InputError, match=words) as refusal:
        run(np.zeros((2, 64, 64)), "extended", device, **options)
    assert "\n" not in str(refusal.value)
    with pytest.raises(InputError, match=words):
        Sensor((64, 64), Optics(), DEFOCUS, device=device, **options)


def test_a_burst_finds_one_instrument_for_all_its_frames(device):
    result = solve_burst(flawed_scene(FRAMES, BOTH, size=96), Optics(), DEFOCUS, device=device)
    assert_found(result, DEFOCUSED)
    assert_found(result, TURNED)
    assert_recovered(result, FRAMES, 0.12)


@cache
def field(device, **options):
    images = flawed_scene(TRUTH, BOTH, size=224, seed=1)
    return solve_field(images, Optics(), DEFOCUS, patch=128, device=device, **options)


def test_each_patch_of_a_field_calibrates_itself(device):
    result = field(device)
    assert_recovered(result, TRUTH, 0.15)
    for place in np.ndindex(result.shape):
        assert_found(result[place], DEFOCUSED)
        assert_found(result[place], TURNED)


def test_patches_that_share_a_wavefront_share_the_instrument(device):
    result = field(device, shared=True)
    assert_found(result, DEFOCUSED)
    assert_found(result, TURNED)
    assert_recovered(result, TRUTH, 0.08)
    assert result.instrument["diversity"].sigma < np.median(field(device).instrument["diversity"].sigma)


@pytest.mark.parametrize("shared", [False, True])
def test_a_field_holds_its_fixed_terms(device, shared):
    assert freed(field(device, shared=shared, fixed=("diversity", "fine_modes"))) & {"diversity", "warp"} == {
        "warp"
    }


@pytest.mark.parametrize("scene", LIMITS)
def test_a_sensor_calibrates_as_solve_does_whatever_it_saw_before(device, scene):
    cases = [CASES[scene, name] for name in ("slope", "finer pixels", "beam")]
    shape = images_of(scene, Flaws()).shape
    sensor = Sensor(shape, Optics(), diversity_of(scene), scene=scene, device=device)
    for flaws in (*(case.flaws for case in cases), Flaws(turn=0.8, bead=3.0), Flaws()):
        images = images_of(scene, flaws)
        release_plans()
        assert_identical(run(images, scene, device), sensor(images))


@pytest.mark.parametrize("scene", LIMITS)
def test_an_answer_does_not_depend_on_the_flaws_of_its_company(device, scene):
    kinds = [(Flaws(), True), (CASES[scene, "slope"].flaws, False), (Flaws(), False), (BEAM, False)] * 2
    together = run([images_of(scene, flaws, rough=rough) for flaws, rough in kinds], scene, device)
    for found, (flaws, rough) in zip(together, kinds, strict=True):
        alone = solved(scene, flaws, device, rough=rough)
        assert distance(found, alone) < 0.1 * error_bar(alone) + 1e-3
        assert (freed(found), found.flags) == (freed(alone), alone.flags)
        assert (found.image - alone.image).std() < 0.01 * alone.image.std()


def basis_of(kind):
    if kind == "maps":
        return np.array([imaging.map_of({j: 2.0, j + 18: 0.5}) for j in range(4, 22)])
    return KarhunenLoeve(18) if kind == "Karhunen-Loève" else 21


def rms_of(values):
    return np.sqrt(np.nanmean(values**2))


@pytest.mark.parametrize("basis", ["Zernike", "Karhunen-Loève", "maps"])
@pytest.mark.parametrize("scene", LIMITS)
def test_fine_modes_count_in_the_wavefront_the_psf_and_the_strehl_ratio(device, scene, basis):
    images = images_of(scene, Flaws(), rough=True)
    result, coarse = (run(images, scene, device, modes=basis_of(basis), fixed=f) for f in ((), "fine_modes"))
    assert result.coefficients.shape == (18,)
    assert "fine_modes" in freed(result)
    assert result.reliable
    # Measured from the truth, each is well under half as far off as it is without them.
    offsets, perfect = np.arange(-16, 16), Instrument().psf([0], np.zeros(1), np.zeros(1))[0, 0]
    psf, wavefront = Instrument().psf([ROUGH], offsets, offsets), imaging.map_of(ROUGH, 128)
    for error in (lambda r: r.wavefront() - wavefront, lambda r: r.psf(32) - psf):
        assert rms_of(error(result)) < 0.5 * rms_of(error(coarse))
    assert result.strehl == pytest.approx(psf[16, 16] / perfect, abs=0.03)
    assert result.rms == pytest.approx(np.linalg.norm(ROUGH), abs=0.04)


@pytest.mark.parametrize("scene", LIMITS)
def test_fine_modes_are_reported_and_do_not_bias_the_others(device, scene):
    result = solved(scene, Flaws(), device, rough=True)
    value, sigma, *_ = result.instrument["fine_modes"]
    true = np.pad(ROUGH[18:], (0, len(value) - 24))
    assert result.fine_noll[:24] == tuple(range(22, 46))
    assert distance(value, true) < min(3 * np.linalg.norm(sigma) + 0.005, 0.5 * np.linalg.norm(true))
    assert_recovered(result, TRUTH, *LIMITS[scene])


@pytest.mark.parametrize("basis", ["Zernike", "Karhunen-Loève", "maps"])
def test_fine_modes_count_in_the_restored_image(device, basis):
    images = images_of("extended", Flaws(), rough=True)
    result = run(images, "extended", device, modes=basis_of(basis))
    best = restore(images, Optics(), DEFOCUS, ROUGH, device=device)[INNER]
    coarse = restore(images, Optics(), DEFOCUS, result.coefficients, modes=result.basis, device=device)
    again = restore(images, Optics(), DEFOCUS, result, device=device)
    for image in (result.image, again):
        assert image_error(image[INNER], best) < 0.5 * image_error(coarse[INNER], best)


def test_restoring_with_a_result_uses_its_terms(device):
    flaws = Flaws(diversity=1.18, turn=0.8, obscuration=0.35)
    result, images = solved("extended", flaws, device), images_of("extended", flaws)
    whole, bare = (restore(images, Optics(), DEFOCUS, given, device=device) for given in (result, TRUTH))
    assert image_error(whole[INNER], result.image[INNER]) < 0.2 * image_error(
        bare[INNER], result.image[INNER]
    )


def test_one_defocused_channel_is_restored_with_the_fitted_defocus(device):
    result, image = solved("extended", DEFOCUSED.flaws, device), images_of("extended", DEFOCUSED.flaws)[1:]
    found, stated, true = (
        restore(image, Optics(), [factor * DEFOCUS[1]], given, device=device)[INNER]
        for factor, given in ((1, result), (1, TRUTH), (DEFOCUSED.true, TRUTH))
    )
    assert image_error(found, true) < 0.3 * image_error(stated, true)


def test_a_bead_whose_light_spills_past_the_frame_is_solved(device):
    planes = (-9.0, -4.5, 0.0, 4.5, 9.0)
    images = flawed_star(TRUTH, Flaws(bead=2.5), planes, size=48)
    assert (images[0] - 20).sum() < 0.6e6
    result = run(images, "point", device, planes)
    assert_recovered(result, TRUTH, 0.03, 0.005)
    assert_found(result, Case(Flaws(), "source_size", 0, 2.5))
    np.testing.assert_allclose(result.flux, 1e6, rtol=0.05)


def test_a_scene_that_changed_between_exposures_counts_as_noise(device):
    still, changed = (
        run([images_of("extended", flaws, seed=seed) for seed in range(4)], "extended", device)
        for flaws in (Flaws(), Flaws(flow=0.2))
    )
    assert_honest(changed, TRUTH, reliable=4)
    assert (changed.misfit > 1.3 * still.misfit).all()
    assert error_bar(changed).mean() > error_bar(still).mean()
