"""Wide fields in patches, against an independent simulation."""

import pickle
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from scipy.ndimage import map_coordinates
from support.fields import (
    OPTICS,
    PAIR,
    REACH,
    at_centres,
    distance,
    image_error,
    light,
    scene_for,
    solved,
    true_image,
    varying,
)
from support.gpu_build import compiled_for_gpu
from support.imaging import draw_wavefront, expose

import phasediv
from phasediv import Doubt, FieldResult, InputError, Optics, Result
from phasediv.device import is_gpu_array, resolve_device, to_host
from phasediv.pipeline import neighbours, patch_fits
from phasediv.solver.tuned import HIGH_MISFIT

SHAPE = (300, 341)
SCENE = scene_for(SHAPE)
BASE = draw_wavefront(11, 0.5, seed=1)
DOWN, ACROSS = np.array([[0.3, 0, 0.2, 0, 0, 0, 0, 0], [0, -0.25, 0, 0.1, 0.15, 0, 0, 0]]) * 0.7
INNER = np.s_[12:-12, 12:-12]
SUNRISE = Path(__file__).parents[3] / "shared" / "real" / "sunrise"


def wavefront_at(y, x):
    return BASE + y * DOWN + x * ACROSS


@cache
def varied():
    return varying(SCENE, SHAPE, wavefront_at)


@cache
def even_light():
    return light(SCENE, SHAPE, BASE)


def even(photons=1e4, seed=0):
    return expose(even_light(), photons, seed=seed)


def in_errors(result, truth):
    """The RMS of the errors over their error bars."""
    return np.sqrt(np.mean(((result.coefficients - truth) / result.sigma) ** 2))


def test_a_varying_aberration_is_mapped_within_its_error_bars(device):
    result = solved(varied(), device=device)
    truth = at_centres(result, wavefront_at)
    assert result.shape == (4, 5) and result.coefficients.shape == (4, 5, 8) and result.device == device
    assert result.reliable.mean() > 0.7 and not result.borrowed.any()
    assert 0.6 < in_errors(result, truth) < 1.6 and np.median(distance(result, truth)) < 0.06
    assert result.image.shape == SHAPE and result.residuals.shape == (2, *SHAPE)
    assert result.image.mean() == pytest.approx(varied()[0].mean(), rel=2e-3)
    assert result.residuals[:, 20:-20, 20:-20].std() < 1.5 * result.noise.mean()


def test_the_mosaic_beats_a_single_wavefront(device):
    images = varying(SCENE, SHAPE, lambda y, x: wavefront_at(2 * y, 2 * x))
    single = phasediv.solve(images, OPTICS, PAIR, modes=11, device=device)
    results = solved(images, device=device), solved(images, shared=True, device=device), single
    mosaic, *others = (image_error(each.image[INNER], true_image(SCENE)[INNER]) for each in results)
    assert mosaic < 0.7 * min(others)


def test_no_row_or_column_of_the_mosaic_is_a_seam(device):
    images = even()[:, :288, :288]
    whole = phasediv.solve(images, OPTICS, PAIR, modes=11, device=device).image

    def worst_line(overlap):
        """How far the mosaic gets from one restoration of the whole field, over the contrast."""
        squares = (solved(images, overlap=overlap, device=device).image - whole)[INNER] ** 2
        return np.sqrt(max(squares.mean(axis=0).max(), squares.mean(axis=1).max())) / whole.std()

    blended, abutting = worst_line(0.3), worst_line(0)
    assert blended < 0.08 and blended < abutting / 3


def test_a_channel_that_is_far_off_and_stretched_is_followed(device):
    wide = (420, 460)
    scene, middle = scene_for(wide, seed=3), np.s_[60:360, 60:401]
    first, second = light(scene, wide, BASE)
    places = np.mgrid[middle].astype(float)
    moved = np.array([41.3, -47.6])[:, None, None] + 0.006 * (places - 220)
    images = expose(np.array([first[middle], map_coordinates(second, places - moved, order=5)]), 1e4)
    result = solved(images, device=device)
    expected = np.array([41.3, -47.6]) + 0.006 * (result.centres + 60 + [41.3, -47.6] - 220)
    own = ~result.borrowed
    assert (
        own[:-1, 1:].all()
        and distance(result, BASE).max() < 0.2
        and abs(result.shift[..., 1, :] - expected)[own].max() < 0.8
    )
    assert np.median(distance(result, BASE)) < 0.12
    # Where the second channel has nothing, the first alone is restored.
    truth = true_image(scene)[middle]
    for strip in (np.s_[8:-8, 8:45], np.s_[-40:-8, 8:-8], np.s_[8:-45, 50:-8]):
        assert image_error(result.image[strip], truth[strip]) < 0.5 * image_error(
            images[0][strip], truth[strip]
        )


def test_a_patch_without_signal_takes_its_neighbours_wavefront(device):
    scene = SCENE.copy()
    scene[2 * (REACH + 50) : 2 * (REACH + 180), 2 * (REACH + 105) : 2 * (REACH + 235)] = 1
    result = solved(varying(scene, SHAPE, wavefront_at, nodes=3), device=device)
    assert np.argwhere(result.borrowed).tolist() == [[1, 2]]
    blank = result[1, 2]
    assert not blank.reliable and blank.flags & (Doubt.NO_SIGNAL | Doubt.UNCERTAIN)
    error = distance(blank, at_centres(result, wavefront_at)[1, 2])
    assert error < 0.12 and error < np.linalg.norm(blank.sigma) < 0.5
    assert image_error(result.image, true_image(scene)) < 0.08


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("value", [0, np.nan, "noise"])
def test_a_field_with_nothing_in_it_is_finite_and_not_reliable(device, value, shared):
    images = np.random.default_rng(0).normal(100, 3, (2, 100, 150))
    result = solved(images if value == "noise" else np.full_like(images, value), shared=shared, device=device)
    assert not result.reliable.any() and np.all(result.flags & Doubt.NO_SIGNAL)
    assert all(np.isfinite(each).all() for each in (result.coefficients, result.sigma, result.image))


def test_a_patch_in_a_wrong_minimum_starts_again_from_its_neighbours(monkeypatch):
    fit, calls = patch_fits.PatchFits.fit, []

    def spoilt(self, patches, start, **options):
        taken = fit(self, patches, start, **options)
        calls.append(patches.tolist())
        if len(calls) == 1:
            self.values["coefficients"][7] *= -1
            self.values["misfit"][7] *= 1.1
        return taken

    monkeypatch.setattr(patch_fits.PatchFits, "fit", spoilt)
    assert distance(solved(even()), BASE).max() < 0.15 and calls[1] == [7]


def test_a_poor_fit_at_odds_with_its_neighbours_borrows_but_a_good_one_stands(monkeypatch):
    fit = patch_fits.PatchFits.fit

    def odd(self, patches, start, **options):
        if not options.get("only_better"):
            fit(self, patches, start, **options)
            self.values["coefficients"][[6, 13]] *= -1
            self.values["flags"][[6, 13]], self.values["misfit"][6] = 0, 1.05 * HIGH_MISFIT

    monkeypatch.setattr(patch_fits.PatchFits, "fit", odd)
    result = solved(even())
    assert np.flatnonzero(result.borrowed).tolist() == [6] and "ambiguous" in result[1, 1].reason
    assert distance(result[1, 1], BASE) < 0.15 < distance(result[2, 3], BASE)


def test_a_high_misfit_is_a_flaw_only_if_brightness_does_not_explain_it():
    values = {
        "misfit": np.array([1.2, 1.1, 1.2, 1.3, 9.0, 9.0]),
        "contrast": np.array([10, 10, 10, 10, 10, 100.0]),
        "noise": np.ones((6, 2)),
        "covariance": np.tile(np.eye(8), (6, 1, 1, 1)),
    }
    assert np.flatnonzero(neighbours.misfitting(values, phasediv.Zernike(11))).tolist() == [4]


def test_a_flaw_in_one_channel_spoils_neither_neighbours_nor_a_shared_fit(device):
    images = even()
    images[1, 250:, :60] = 0.5 * images[1, 250:, :60][::-1, ::-1]
    result = solved(images, device=device)
    assert result.borrowed[-1, 0] and distance(result, BASE).max() < 0.2
    shared = solved(images, shared=True, device=device)
    assert shared.borrowed[-1, 0] and shared.borrowed.sum() <= 2
    assert shared.reliable and distance(shared, BASE) < 0.04


@pytest.mark.parametrize("photons", [1e4, 100])
def test_a_shared_wavefront_is_as_good_as_one_fit_of_the_whole_field(device, photons):
    fields = np.array([even(photons, seed) for seed in range(4)])
    result = solved(fields, shared=True, device=device)
    whole = phasediv.solve(fields, OPTICS, PAIR, modes=11, device=device)
    assert (
        result.coefficients.shape == (4, 8) and result.borrowed.shape == (4, 4, 5) and result.reliable.all()
    )
    assert 0.5 < in_errors(result, BASE) < 1.5
    assert distance(result, BASE).mean() < 1.5 * distance(whole, BASE).mean() + 0.015
    assert phasediv.restore(fields[1], OPTICS, PAIR, result[1], device=device).shape == SHAPE


def test_overlap_does_not_narrow_a_shared_wavefronts_errors():
    sparse, dense = (solved(even(100), shared=True, overlap=share).sigma for share in (0.2, 0.6))
    assert np.linalg.norm(dense) == pytest.approx(np.linalg.norm(sparse), rel=0.2)


def test_a_shared_wavefronts_errors_widen_where_the_field_varies():
    assert solved(varied(), shared=True).sigma[0] > 3 * solved(even(), shared=True).sigma[0]


@pytest.mark.parametrize("diversity", [PAIR, [0]])
def test_a_burst_shares_one_wavefront_a_frame(device, diversity):
    shape, truth = (160, 160), draw_wavefront(11, 0.5, seed=6, frames=5)
    scene = scene_for(shape, seed=1)
    images = expose(light(scene, shape, truth, diversity), 3e3)
    result = solved(images, diversity, burst=True, shared=True, device=device)
    assert result.coefficients.shape == (5, 8) and result.reliable.all() == (len(diversity) > 1)
    assert len(diversity) == 1 or in_errors(result, truth) < 1.6
    assert image_error(result.image, true_image(scene, 3e3)) < 0.7 * image_error(
        images[0, 0], true_image(scene, 3e3)
    )


def test_masks_saturation_and_hot_pixels_reach_the_patches(device):
    images, mask = even().astype(np.uint16), np.zeros(SHAPE, bool)
    mask[100:130, 150:170] = True
    images[:, mask], images[0, 200:206, 40:46], images[:, 20::37, 11::41] = 0, 65535, 50000
    result = solved(images, mask=mask, device=device)
    assert distance(result, BASE).max() < 0.2 and result.masked[1, 2] >= 1200 and result.masked[2, 0] >= 36
    assert not result.residuals[:, 105:125, 155:165].any()


def test_layout_type_memory_and_company_change_nothing(device):
    images = even()[:, :150, :200].round()
    expected = solved(images.astype(np.float32), device=device)
    turned = np.asfortranarray(images.astype(">i4"))
    turned.flags.writeable = False
    seen = []
    others = [
        solved(turned, device=device),
        solved(images, memory=90 * 2**20, device=device),
        solved([0 * images, images], progress=lambda *counts: seen.append(counts), device=device)[1],
    ]
    for other in others:
        np.testing.assert_allclose(other.coefficients, expected.coefficients, atol=2e-3)
        np.testing.assert_allclose(other.image, expected.image, rtol=2e-3)
    assert seen == sorted(seen) and seen[-1] == (12, 12)


def test_a_field_within_one_patch_is_one_plain_solve(device):
    images = even()[:, :90, :70]
    result = solved(images, aligned=True, device=device)
    plain = phasediv.solve(images, OPTICS, PAIR, modes=11, aligned=True, device=device)
    assert result.shape == (1, 1) and result.patch == (90, 70)
    np.testing.assert_allclose(result.coefficients[0, 0], plain.coefficients, atol=1e-4)
    np.testing.assert_allclose(result.image, plain.image, rtol=1e-4)


def test_a_start_and_no_image():
    first = solved(even(), image=False)
    again = solved(even(), start=first, image=False)
    assert first.image is None and first.residuals is None
    assert (
        again.iterations.sum() < first.iterations.sum() and distance(again, first.coefficients).max() < 0.03
    )


def test_a_field_on_the_gpu_stays_there(device):
    if device == "cpu":
        pytest.skip("needs a GPU")
    result = solved(resolve_device("gpu").asarray(varied()))
    assert all(map(is_gpu_array, (result.image, result.coefficients, result.borrowed)))
    on_cpu = solved(varied(), device="cpu")
    assert distance(on_cpu, to_host(result.coefficients)).max() < 0.01
    assert image_error(to_host(result.image), on_cpu.image) < 0.01


def test_a_result_is_indexed_saved_and_shown(tmp_path):
    result = solved(np.array([varied(), even()])[..., :150, :200])
    assert type(result[1]) is FieldResult and result[1].image.shape == (150, 200) and result.batch == (2,)
    assert (
        type(result[1, 0, 2]) is Result and result[1][0, 2].image is None and result[..., 0].shape == (2, 2)
    )
    np.testing.assert_allclose(
        result.average().coefficients, result.coefficients.mean(axis=(1, 2)), atol=1e-6
    )
    result.save(tmp_path / "field.npz")
    for copy in (Result.load(tmp_path / "field.npz"), pickle.loads(pickle.dumps(result))):
        assert repr(copy) == repr(result) and "2 × 3 patches" in repr(copy)
        np.testing.assert_array_equal(copy.centres, result.centres)
    assert "over 6 patches" in result._repr_html_()
    assert "Across the field" in [text.get_text() for text in result.plot().texts]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"patch": 8}, "patch takes 16"),
        ({"patch": 64.5}, "patch takes a whole number"),
        ({"patch": 20}, "patches of 20 × 20"),
        ({"overlap": 32}, "overlap"),
        ({"scene": "point"}, "extended"),
        ({"start": np.zeros((3, 3, 8))}, r"take \(4, 5, 8\)"),
        ({"cameras": [None]}, "burst=True"),
    ],
)
def test_bad_options_are_refused(options, words):
    with pytest.raises(InputError, match=words):
        solved(even(), **options)


def test_too_many_patches_are_refused_at_once():
    with pytest.raises(InputError, match="the limit is"):
        solved(np.broadcast_to(np.float32(1), (2, 16_384, 16_384)), patch=32, overlap=0.75)


def test_every_kernel_compiles_for_the_gpu():
    images = np.array([even()[0, :140, 30:170], even()[1, :140, :140]], np.uint16)
    with compiled_for_gpu(only="phasediv.pipeline") as names:
        solved(images, mask=np.eye(140), device="cpu")
    assert {
        "_thumbnail",
        "_lift",
        "_match",
        "_summit",
        "_cut",
        "_keep",
        "_fill_in",
        "_paste",
        "_blend",
        "_spread_of",
    } == names


@pytest.mark.skipif(not SUNRISE.exists(), reason="needs the measured data")
def test_solar_granulation(device):
    pytest.importorskip("astropy")
    images = [phasediv.read(SUNRISE / f"imax_{name}.fits")[300:652, 300:652] for name in ("focus", "defocus")]
    optics = Optics.telescope(wavelength="525 nm", diameter="1 m", pixel="0.055 arcsec", obscuration=0.324)
    result = phasediv.solve_field(images, optics, "0, 1 wave pv", device=device)
    assert np.mean(abs(result.coefficients[..., 5:7] - [-0.5, 0.7]) < 0.3) > 0.9  # the trefoil
    assert result.rms.max() < 2.5
    assert 0.105 < result.image.std() / result.image.mean() < 0.17
