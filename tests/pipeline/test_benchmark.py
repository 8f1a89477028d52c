import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import phasediv
from phasediv.device import resolve_device
from phasediv.pipeline import benchmark
from phasediv.pipeline.benchmark import ALIGNED, Accuracy, Job, time_batch, time_job
from phasediv.pipeline.problems import Recipe, simulate_problems

SCRIPTS = Path(__file__).parents[2] / "benchmarks"
PAIR = Recipe((128, 128))


@pytest.fixture(autouse=True)
def one_warm_call(monkeypatch):
    monkeypatch.setattr(benchmark, "_MOST_CALLS", 1)


@pytest.fixture(scope="module")
def pairs():
    return simulate_problems(PAIR, 3)


def test_problems_differ_and_repeat_with_the_seed():
    recipe = Recipe((40, 33), frames=2, modes=10, rms=0.9)
    problems = simulate_problems(recipe, 3)
    assert problems.images.shape == (3, 2, 2, 40, 33) and problems.burst
    np.testing.assert_allclose(np.linalg.norm(problems.truth, axis=-1), np.full((3, 2), 0.9))
    assert len(np.unique(problems.truth[..., 0])) == 6
    np.testing.assert_array_equal(simulate_problems(recipe, 3).images, problems.images)


def test_a_field_may_be_larger_than_the_scene():
    assert simulate_problems(Recipe((16, 900), defocus=(0.0,)), 1).images.shape == (1, 1, 16, 900)


def test_a_drifting_series_closes_on_itself_in_small_steps():
    truth = simulate_problems(Recipe((16, 16), drifting=True, defocus=(0.0,)), 32).truth
    steps = np.linalg.norm(truth - np.roll(truth, 1, axis=0), axis=-1)
    assert 0.03 < steps.min() <= steps.max() < 0.3


def test_accuracy_is_the_distance_between_wavefronts():
    found = np.arange(11)[:, None] * np.array([0.6, 0.8])
    assert Accuracy.of(found, np.zeros((11, 2))) == pytest.approx((5, 9))


@pytest.mark.parametrize("sensor", [False, True])
def test_the_scores_are_those_of_a_plain_solve(device, pairs, sensor):
    job = Job("pairs", PAIR, 3, {device: 4}, sensor)
    timings = list(time_job(job, pairs, resolve_device(device)))
    assert len(timings) == {"cpu": 2, "gpu": 3}[device]
    for timing, variant in zip(timings, benchmark.VARIANTS, strict=False):
        result = phasediv.solve(
            pairs.images[[0, 1, 2, 0]], pairs.optics, pairs.defocus, aligned=variant.aligned, device=device
        )
        errors = np.linalg.norm(result.coefficients - pairs.truth[[0, 1, 2, 0]], axis=-1)
        assert timing.median_error == pytest.approx(np.median(errors), abs=1e-3)
        assert timing.median_error < 0.1 and timing.reliable == result.reliable.mean()
        assert timing.steps == pytest.approx(result.iterations.mean(), abs=0.5)
        assert timing.problems == (1 if sensor else 4) and (timing.slowest is not None) == sensor


def test_a_wrong_answer_shows_in_the_score(pairs):
    timing = time_batch("", replace(pairs, truth=-pairs.truth), 3, resolve_device("cpu"), ALIGNED)
    assert timing.median_error == pytest.approx(1.2, abs=0.1)


@pytest.mark.parametrize("feature", ["pair", "restore"])
def test_a_row_of_the_wide_survey(device, pairs, feature):
    wide = runpy.run_path(str(SCRIPTS / "wide.py"))
    cells = wide["row"](feature, "many", pairs, 4, resolve_device(device)).split()
    assert cells[:3] == [feature, "many", "4"] and float(cells[13]) < 0.1


def test_the_comparison_reads_cases_and_names_a_missing_peer(tmp_path, pairs):
    beside, path = runpy.run_path(str(SCRIPTS / "beside_torchmfbd.py")), tmp_path / "pair128.npz"
    arrays = {"images": pairs.images[:, None], "truth": pairs.truth[:, None], "defocus": pairs.defocus}
    np.savez(path, **arrays, sampling=2.0, obscuration=0.0)
    loaded = beside["load_problems"](path)
    np.testing.assert_array_equal(loaded.images, pairs.images)
    assert loaded.optics == pairs.optics and loaded.options == pairs.options
    work = [(benchmark.JOBS["pair128"], loaded)]
    with pytest.raises(SystemExit, match="--peer-python"):
        list(beside["time_peer"](str(tmp_path / "no-python"), work, resolve_device("cpu")))
