"""Bad input gets one line that names the parameter and what it takes."""

import re
import tracemalloc

import numpy as np
import pytest
from support.trials import DEFOCUS

from phasediv import Camera, DeviceError, InputError, Optics, Sensor, limits, restore, solve, solve_burst
from phasediv.device.choice import gpu_problem


def blank(*shape):
    return np.broadcast_to(np.float32(0), shape)


PAIR, BURST, GREEN = blank(2, 64, 64), blank(3, 2, 64, 64), Optics(wavelength="500 nm")


def assert_refused(function, arguments, words):
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=words) as refusal:
            function(**{"optics": Optics(), "diversity": DEFOCUS} | arguments)
        assert tracemalloc.get_traced_memory()[1] < 2**27
    finally:
        tracemalloc.stop()
    assert "\n" not in str(refusal.value)
    assert len(str(refusal.value)) < 300


SOLVE = {
    "one plain image": ({"images": blank(64, 64)}, r"images has shape \(64, 64\).*channel, row, column"),
    "one channel": ({"images": blank(1, 64, 64), "diversity": [0]}, "images.*two or more"),
    "no channels": ({"images": blank(0, 64, 64)}, "0 channels"),
    "channels last": ({"images": blank(64, 64, 2)}, r"images has shape.*channel, row, column"),
    "unequal shapes": ({"images": [blank(64, 64), blank(64, 65)]}, r"\(64, 64\) and \(64, 65\)"),
    "complex images": ({"images": PAIR.astype(complex)}, "images.*real numbers"),
    "a file name": ({"images": "pair.fits"}, "images.*read"),
    "file names": ({"images": ["a.fits", "b.fits"]}, "images.*read"),
    "no images": ({"images": None}, "images"),
    "an empty list": ({"images": []}, "images"),
    "too small": ({"images": blank(2, 8, 64)}, f"images.*{limits.MIN_SIDE}"),
    "too large": ({"images": blank(2, 64, limits.MAX_SIDE + 1)}, f"images.*{limits.MAX_SIDE:,}"),
    "too many channels": ({"images": blank(limits.MAX_CHANNELS + 1, 64, 64)}, "channels.*256"),
    "no optics": ({"optics": None}, "optics"),
    "a number for optics": ({"optics": 2.0}, "optics"),
    "equal diversity": ({"diversity": [1.0, 1.0]}, "diversity is the same"),
    "three for two": ({"diversity": [0, 1, 2]}, "diversity.*3.*2"),
    "one for two": ({"diversity": 1.8}, "diversity"),
    "nan diversity": ({"diversity": [0, np.nan]}, "diversity"),
    "a distance without an aperture": ({"diversity": [0, "300 nm"]}, "diversity"),
    "tilt for diversity": ({"diversity": [0, np.linspace(-1, 1, 32) * np.ones((32, 1))]}, "diversity"),
    "no modes": ({"modes": 3}, "modes"),
    "too many modes": ({"modes": limits.MAX_MODES + 1}, f"modes.*{limits.MAX_MODES}"),
    "scene": ({"scene": "star"}, 'scene takes "extended", "point" or "points"'),
    "device": ({"device": "tpu"}, "device.*cpu"),
    "mask": ({"mask": blank(64, 65)}, r"mask has shape \(64, 65\)"),
    "saturation": ({"saturation": "high"}, "saturation"),
    "start of other modes": ({"start": np.zeros(5)}, "5.*18|18.*5"),
    "start of other problems": ({"start": np.zeros((3, 18))}, r"start has shape \(3, 18\)"),
    "nan start": ({"start": np.full(18, np.nan)}, "finite|NaN"),
    "diameter of a scene": ({"source_diameter": 2}, 'source_diameter.*scene="point"'),
    "negative diameter": ({"scene": "point", "source_diameter": -1}, "source_diameter"),
    "diameter with a unit": ({"scene": "point", "source_diameter": "100 nm"}, "source_diameter.*pixels"),
    "source far wider than the field": ({"scene": "point", "source_diameter": 300}, "needs at least"),
    "no memory": ({"memory": 0}, "memory"),
    "memory in words": ({"memory": "2 GB"}, "memory.*bytes"),
    "too little memory": ({"memory": 1000}, "needs.*MiB.*memory"),
    "more than any memory": ({"images": blank(200, 16384, 16384), "diversity": np.arange(200) / 99}, "MiB"),
}


@pytest.mark.parametrize(("arguments", "words"), SOLVE.values(), ids=SOLVE)
def test_solve(device, arguments, words):
    assert_refused(solve, {"images": PAIR, "device": device} | arguments, words)


BURSTS = {
    "no frame axis": ({"images": PAIR}, "frame, channel, row, column"),
    "no frames": ({"images": blank(0, 2, 64, 64)}, "0 frames"),
    "too many frames": ({"images": blank(limits.MAX_FRAMES + 1, 2, 64, 64)}, "frames.*4,096"),
    "one image in all": ({"images": blank(1, 1, 64, 64), "diversity": [0]}, "images"),
    "a point": ({"scene": "point"}, r"use solve\("),
    "a bare array for a camera": ({"cameras": [BURST]}, "cameras takes.*Camera"),
    "a camera with no wavelength": ({"cameras": [Camera(BURST, GREEN, DEFOCUS)]}, "wavelength"),
    "other frames": (
        {"optics": GREEN, "cameras": [Camera(BURST[:2], GREEN, DEFOCUS)]},
        "camera has 2 frames and the burst 3",
    ),
}


@pytest.mark.parametrize(("arguments", "words"), BURSTS.values(), ids=BURSTS)
def test_solve_burst(device, arguments, words):
    assert_refused(solve_burst, {"images": BURST, "device": device} | arguments, words)


RESTORE = {
    "other problems": ({"coefficients": np.zeros((3, 18))}, r"coefficients has shape \(3, 18\)"),
    "other modes": ({"coefficients": np.zeros(5), "modes": 21}, "coefficients"),
    "nan": ({"coefficients": [0, np.nan]}, "coefficients"),
    "words": ({"coefficients": "result.npz"}, "coefficients"),
}


@pytest.mark.parametrize(("arguments", "words"), RESTORE.values(), ids=RESTORE)
def test_restore(device, arguments, words):
    assert_refused(restore, {"images": PAIR, "device": device} | arguments, words)


SENSOR = {
    "a number": ({"shape": 64}, "shape takes"),
    "an array": ({"shape": PAIR}, "shape takes"),
    "a fraction": ({"shape": (64.5, 64)}, "shape"),
    "no frame axis": ({"shape": (64, 64), "burst": True}, "frame, channel"),
    "three for two": ({"shape": (3, 64, 64)}, "diversity"),
    "more than any memory": ({"shape": (10**6, 2, 1024, 1024)}, "need.*MiB"),
}


@pytest.mark.parametrize(("arguments", "words"), SENSOR.values(), ids=SENSOR)
def test_sensor(device, arguments, words):
    assert_refused(Sensor, {"device": device} | arguments, words)


def test_a_sensor_refuses_another_shape(device):
    with pytest.raises(InputError, match=r"\(2, 64, 65\).*\(2, 64, 64\)"):
        Sensor((64, 64), Optics(), DEFOCUS, device=device)(blank(2, 64, 65))


@pytest.mark.parametrize("scene", ["extended", "point"])
def test_ten_waves_on_a_small_field_names_a_size_that_will_do(device, scene):
    options = {"scene": scene, "image": False, "device": device}
    with pytest.raises(InputError, match=r"32 × 32.*at least \d+") as refusal:
        solve(blank(2, 32, 32), Optics(), "0, 10 waves pv", **options)
    side = int(re.search(r"at least (\d+)", str(refusal.value))[1])
    # The geometric blur is 8 λ/D across for each wave. Most of a point's may spill past the frame.
    assert side >= 8 * 10 * 2 / (4 if scene == "point" else 1)
    assert not solve(blank(2, side, side), Optics(), "0, 10 waves pv", **options).reliable


def test_pixels_that_are_too_coarse_quote_both_figures():
    with pytest.raises(InputError, match=rf"0\.7.*{limits.MIN_SAMPLING:g}"):
        solve(PAIR, Optics(sampling=0.7), DEFOCUS)


def test_a_wavelength_needs_its_unit():
    with pytest.raises(InputError, match=r"wavelength.*nm"):
        solve(PAIR, Optics.camera(wavelength=550, f_number=20, pixel="5.5 um"), DEFOCUS)


@pytest.mark.skipif(not gpu_problem(), reason="there is a GPU")
def test_asking_for_a_missing_gpu_says_what_to_do():
    with pytest.raises(DeviceError, match=r"install|driver"):
        solve(PAIR, Optics(), DEFOCUS, device="gpu")
