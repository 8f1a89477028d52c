"""Simulated problems with a known answer, and the measures by which a solver's answer is judged."""

from functools import cache

import numpy as np
from support import imaging
from support.imaging import ONE_WAVE_PV, Instrument

from phasediv import Doubt

DEFOCUS = (0.0, ONE_WAVE_PV)
PLANES = (-1.5, 0.0, 1.5)
PLAIN = Instrument(across=64)
REACH = 32  # pixels of PSF that are simulated


def draw_scene(kind, size, seed=0, reach=REACH):
    """A scene for `imaging.extended`: one of its own kinds, "stars", "bars", "planet" or "haze"."""
    shape = tuple(2 * (np.broadcast_to(size, 2) + 2 * reach))
    random = np.random.default_rng(seed)
    if kind == "stars":
        scene, count = np.full(shape, 0.01), np.prod(shape) // 800
        scene[tuple(random.integers(0, shape, (count, 2)).T)] = 100 * random.uniform(0.02, 1, count) ** -0.8
    elif kind == "bars":
        tiles = [-(-side // 24) for side in shape]
        widths, upright = random.integers(2, 9, tiles), random.random(tiles) < 0.5
        y, x = np.indices(shape)
        tile = y // 24, x // 24
        scene = 0.1 + (np.where(upright[tile], x, y) // widths[tile] % 2) * (y % 24 < 20) * (x % 24 < 20)
    elif kind == "planet":
        y, x = (np.indices(shape).T - np.divide(shape, 2) + random.uniform(-4, 4, 2)).T
        limb = np.maximum(1 - (y**2 + x**2) / (0.55 * np.min(size)) ** 2, 0) ** 0.25
        scene = limb * imaging.make_scene("clouds", shape, seed)
    elif kind == "haze":
        scene = 1 + 0.1 * imaging.make_scene("clouds", shape, seed)
    else:
        return imaging.make_scene(kind, shape, seed)
    return scene / scene[2 * reach : -2 * reach, 2 * reach : -2 * reach].mean()


def observe(wavefront, diversity=DEFOCUS, instrument=PLAIN, *, size=64, scene="leaves", seed=0, **options):
    """Images of an extended scene; `options` go to `imaging.extended`."""
    reach = options.pop("reach", REACH)
    scene = draw_scene(scene, size, seed, reach) if isinstance(scene, str) else scene
    return imaging.extended(
        instrument, wavefront, diversity, size=size, scene=scene, seed=seed, reach=reach, **options
    )


def star(wavefront, diversity=PLANES, instrument=PLAIN, *, size=48, **options):
    """Images of a point source; `options` go to `imaging.point`."""
    return imaging.point(instrument, wavefront, diversity, size=size, **options)


@cache
def trials(count=4, *, take=observe, last=21, rms=0.6, first_seed=0, **options):
    """Read-only (images, truth) of problems that each have a wavefront and a scene of their own."""
    seeds = range(first_seed, first_seed + count)
    truth = np.array([imaging.draw_wavefront(last, rms, seed) for seed in seeds])
    images = np.array([take(each, seed=seed, **options) for each, seed in zip(truth, seeds, strict=True)])
    images.flags.writeable = truth.flags.writeable = False
    return images, truth


def noisy_copies(light, count, seed=0, read_noise=3.0):
    """`count` exposures of the same mean photons."""
    random = np.random.default_rng(seed)
    shape = (count, *light.shape)
    return random.poisson(np.broadcast_to(light, shape)) + read_noise * random.normal(size=shape)


def distance(first, second):
    """Radians RMS between wavefronts, each given as coefficients or as a result."""
    first, second = (getattr(each, "coefficients", each) for each in (first, second))
    return np.linalg.norm(first - second, axis=-1)


def error_bar(result):
    """The error in radians RMS that a result expects of itself."""
    return np.linalg.norm(result.sigma, axis=-1)


def mahalanobis(result, truth):
    """The squared error in units of the covariance, over the number of modes: near 1 if calibrated."""
    error = (result.coefficients - truth).astype(np.float64)
    scaled = np.linalg.solve(result.covariance.astype(np.float64), error[..., None])[..., 0]
    return (error * scaled).mean(-1)


def freed(result):
    """The names of the terms that were fitted in any problem."""
    return {name for name, found in result.instrument.items() if np.any(found.freed)}


def assert_finite(result):
    for name, value in vars(result).items():
        if isinstance(value, np.ndarray):
            assert np.isfinite(value).all(), name


def assert_honest(result, truth, floor=0.03, *, reliable):
    """At least `reliable` wavefronts are called so, and each is within its error bars or warns of them.

    Bars that are merely too wide to use must still hold. Most of the error lies in two or three modes, so
    chance alone takes it to three error bars about once in a thousand. `floor` allows for the two
    simulators' different sampling of the pupil.
    """
    assert_finite(result)
    believed = result.flags | Doubt.UNCERTAIN == Doubt.UNCERTAIN
    errors, allowed = distance(result, truth), 3 * error_bar(result) + floor
    assert (errors < allowed)[believed].all(), _account(result, truth)
    assert np.sum(result.reliable) >= reliable, _account(result, truth)
    np.testing.assert_array_equal(result.reliable, result.flags == 0)
    np.testing.assert_array_equal(result.reliable, np.equal(result.reason, ""))


def assert_recovered(result, truth, within, floor=0.03):
    """Every wavefront is reliable, within its error bars, and within `within` radians RMS."""
    assert_honest(result, truth, floor, reliable=result.reliable.size)
    assert (distance(result, truth) < within).all(), _account(result, truth)


def assert_identical(first, second):
    for name, value in vars(first).items():
        if isinstance(value, np.ndarray) and name in first.__dataclass_fields__:
            np.testing.assert_array_equal(value, getattr(second, name), err_msg=name)


def _account(result, truth):
    values = {"error": distance(result, truth), "error bar": error_bar(result), "misfit": result.misfit}
    return (
        ", ".join(f"{name} {np.round(each, 3)}" for name, each in values.items()) + f", flags {result.flags}"
    )
