"""Slips that users make are refused or named."""

import pytest
from support import imaging
from support.flaws import Flaws, flawed_scene
from support.trials import DEFOCUS, PLANES, assert_identical, freed, observe, star, trials

from phasediv import Doubt, InputError, Optics, solve


def run(images, scene, device, planes=(), **options):
    planes = planes or (PLANES if scene == "point" else DEFOCUS)
    return solve(images, Optics(), planes, scene=scene, device=device, **options)


@pytest.mark.parametrize(("scene", "take"), [("extended", observe), ("point", star)])
def test_the_same_image_twice_is_refused_and_the_solver_stays_usable(device, scene, take):
    images = trials(2, take=take)[0]
    before, twice = run(images, scene, device), images.copy()
    twice[1, 1] = twice[1, 0]
    with pytest.raises(InputError, match="channels 1 and 2 hold the same image"):
        run(twice, scene, device)
    assert_identical(before, run(images, scene, device))


@pytest.mark.parametrize(("scene", "take"), [("extended", observe), ("point", star)])
def test_swapped_files_are_noticed(device, scene, take):
    images, _ = trials(4, take=take, diversity=DEFOCUS, size=96 if scene == "extended" else 48)
    result = run(images[:, ::-1], scene, device, DEFOCUS)
    assert (result.flags & Doubt.SWAPPED).all(), result.flags
    assert all("swapped" in reason for reason in result.reason)
    assert not result.reliable.any()
    assert not (run(images, scene, device, DEFOCUS).flags & Doubt.SWAPPED).any()


@pytest.mark.parametrize(
    "flaw", [{"shift": (0.7, -0.5)}, {"shift": (3.0, 2.0)}, {"shift": (6.0, -5.0)}, {"gain": 0.85}], ids=str
)
@pytest.mark.parametrize(("scene", "take"), [("extended", observe), ("point", star)])
def test_a_false_promise_of_alignment_is_flagged(device, scene, take, flaw):
    last = {"shift": ((0, 0), flaw.get("shift", (0, 0))), "gain": (1, flaw.get("gain", 1))}
    images, _ = trials(3, take=take, diversity=DEFOCUS, size=96 if scene == "extended" else 48, **last)
    result = run(images, scene, device, DEFOCUS, aligned=True)
    assert (result.flags & Doubt.MISALIGNED).all(), result.flags
    assert all("said to be aligned" in reason for reason in result.reason)
    assert not result.reliable.any()


def test_a_true_promise_of_alignment_stands_in_spite_of_other_flaws(device):
    truth = imaging.draw_wavefront(seed=1)
    flaws = (Flaws(turn=0.8), Flaws(falloff=0.5), Flaws(blur=(0.8, 0.4)), Flaws(flat=0.004))
    result = run([flawed_scene(truth, each, photons=1e5) for each in flaws], "extended", device, aligned=True)
    assert {"warp", "illumination", "blur"} <= freed(result)
    assert not (result.flags & Doubt.MISALIGNED).any()


def test_a_large_aberration_is_not_taken_for_swapped_files(device):
    """Its own defocus makes the second channel a little sharper than the first."""
    truth = imaging.draw_wavefront(rms=1.4, seed=2)
    truth[0] = -0.55 * DEFOCUS[1]
    result = run(observe(truth, size=128, reach=48), "extended", device, start=truth)
    assert result.reliable, result.reason
