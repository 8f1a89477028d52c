"""Wide fields whose aberration, and whose shift, change from place to place."""

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.ndimage import shift as moved
from support.imaging import ONE_WAVE_PV, Instrument, expose, extended, make_scene

import phasediv

REACH = 32
OPTICS, PAIR = phasediv.Optics(sampling=2.0), [0, ONE_WAVE_PV]


def hats(length, nodes):
    """(nodes, length) weights of linear interpolation between evenly spread nodes."""
    return np.maximum(1 - abs(np.linspace(0, nodes - 1, length) - np.arange(nodes)[:, None]), 0)


def scene_for(shape, kind="leaves", seed=0):
    return make_scene(kind, tuple(np.add(shape, 2 * REACH) * 2), seed)


def light(scene, shape, wavefront=0.0, diversity=(0.0, ONE_WAVE_PV), shift=0.0):
    """Noiseless images with a mean of 1."""
    options = {"size": shape, "scene": scene, "reach": REACH, "shift": shift, "photons": 1, "noise": False}
    return extended(Instrument(across=64), wavefront, diversity, **options)


def varying(scene, shape, wavefront_at, nodes=5, photons=1e4, seed=0, **options):
    """Counts through optics whose wavefront is `wavefront_at(row, column)`, both from −1 to 1.

    The PSF is exact on a grid of nodes, and linear between them.
    """
    places = np.linspace(-1, 1, nodes)
    total = sum(
        light(scene, shape, wavefront_at(y, x), **options) * np.outer(down, across)
        for y, down in zip(places, hats(shape[0], nodes), strict=True)
        for x, across in zip(places, hats(shape[1], nodes), strict=True)
    )
    return expose(total, photons, seed=seed)


def at_centres(result, wavefront_at):
    """(Y, X, [F], J) true wavefronts in the middle of a result's patches."""
    size = np.add((result.tops[-1], result.lefts[-1]), result.patch)
    return np.array([[wavefront_at(*place) for place in row] for row in result.centres * 2 / (size - 1) - 1])


def true_image(scene, photons=1e4):
    """The scene itself, on the pixels of the field."""
    return photons * scene.reshape(len(scene) // 2, 2, -1, 2).mean((1, 3))[REACH:-REACH, REACH:-REACH]


def image_error(image, truth):
    """RMS difference over the true contrast, at the scales that the optics pass well."""
    return np.std(gaussian_filter(image - truth, 1.0)) / np.std(gaussian_filter(truth, 1.0))


def displacement(image, truth):
    """The (row, column) by which an image lies off the truth, if that is under a pixel."""
    image, truth = (gaussian_filter(each / each.mean(), 1.5) for each in (image, truth))
    slopes = np.reshape(np.gradient((image + truth) / 2), (2, -1))
    return np.linalg.lstsq(slopes.T, (truth - image).ravel())[0]


def compare_images(image, truth):
    """`image_error` once the two are aligned, and the share of the true contrast that the image has."""
    offset = np.zeros(2)
    for _ in range(5):
        offset += displacement(image, moved(truth, offset, mode="reflect"))
    image, truth = (each[4:-4, 4:-4] for each in (image, moved(truth, offset, mode="reflect")))
    seen, true = (gaussian_filter(each - each.mean(), 1.0) for each in (image, truth))
    return image_error(image, truth), np.vdot(seen, true) / np.vdot(true, true)


def solved(images, diversity=PAIR, **options):
    return phasediv.solve_field(images, OPTICS, diversity, **{"modes": 11, "patch": 96} | options)


def distance(result, truth):
    return np.linalg.norm(result.coefficients - truth, axis=-1)
