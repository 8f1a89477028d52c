"""Where the sources are. The field is restored with a known PSF, so that each is one small spot."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage, signal
from scipy.spatial import KDTree

from phasediv.optics.values import Floats
from phasediv.solver.prepare.defects import peaking_of
from phasediv.solver.scenes.point.lookout import SPOT_BAND

Images = NDArray[np.float32]
Places = NDArray[np.intp]

_SIGNIFICANT = 6.0  # standard deviations
_UNRESTORED = 0.01  # of the power at zero frequency
_BACKGROUND_BAND = 0.03  # of the cut-off
_SPECKLE, _WINGS = 0.15, 0.01  # of a source's height: what its PSF's errors make within its blur, and beyond
_PLATEAU = 4  # pixels at the very maximum that make it a saturation level


def ceiling_of(images: Images, saturation: float) -> float:
    """The counts from which a pixel is saturated."""
    peak = images.max(where=np.isfinite(images), initial=-np.inf)
    return float(min(saturation, peak if np.count_nonzero(images == peak) >= _PLATEAU else np.inf))


def light_of(images: Images, sampling: float) -> Images:
    """Above each image's median, with no bad or hot pixels."""
    finite = np.isfinite(images)
    levels = [np.median(each[good]) if good.any() else 0 for each, good in zip(images, finite, strict=True)]
    light = images - np.array(levels, np.float32)[:, None, None]
    light = np.nan_to_num(light, neginf=0, posinf=light.max(where=finite, initial=0))
    padded = np.pad(light, [(0, 0), (1, 1), (1, 1)], "reflect")
    beside = np.zeros_like(light)
    for shifted in (padded[:, :-2, 1:-1], padded[:, 2:, 1:-1], padded[:, 1:-1, :-2], padded[:, 1:-1, 2:]):
        np.maximum(beside, shifted, out=beside)
    beside *= min(peaking_of(sampling), 1e3)
    return np.asarray(np.minimum(light, beside))


def restored(light: Images, psfs: Floats, sampling: float) -> Images:
    """Each channel's share of the restored field. `psfs` have an odd size."""
    transfer, axis = fft.fft2(fft.ifftshift(psfs, (1, 2))), fft.fftfreq(psfs.shape[1]) * sampling
    squared, power = axis[:, None] ** 2 + axis**2, np.sum(abs(transfer) ** 2, axis=0)
    passed = np.exp(-0.5 * squared / SPOT_BAND**2) - np.exp(-0.5 * squared / _BACKGROUND_BAND**2)
    filters = fft.ifft2(transfer.conj() * passed / (power + _UNRESTORED * power[0, 0])).real
    kernels = fft.fftshift(filters, (1, 2)).astype(np.float32)
    return np.array([signal.oaconvolve(*each, "same") for each in zip(light, kernels, strict=True)])


def offsets_of(shares: Images) -> Places:
    """(channel, 2) whole pixels by which each lies off the first."""
    spectra, shape = fft.rfft2(np.maximum(shares, 0)), np.array(shares.shape[1:])
    peaks = fft.irfft2(spectra * spectra[0].conj(), shares.shape[1:]).reshape(len(shares), -1).argmax(axis=1)
    return np.asarray(
        (np.transpose(np.unravel_index(peaks, shares.shape[1:])) + shape // 2) % shape - shape // 2
    )


def spots(shares: Images, offsets: Places, sampling: float, blur: float) -> Places:
    """(source, 2) pixels in the first image, brightest first. `blur` is the radius of the widest image."""
    scene = np.sum(
        [ndimage.shift(each, -by, order=0) for each, by in zip(shares, offsets, strict=True)], axis=0
    )
    floor = max(_SIGNIFICANT * 1.4826 * np.median(abs(scene - np.median(scene))), 1e-4 * scene.max())
    places = np.argwhere(
        (scene == ndimage.maximum_filter(scene, 2 * math.ceil(sampling / 2) + 1)) & (scene > floor)
    )
    places = places[np.argsort(-scene[tuple(places.T)], kind="stable")]
    heights, real = scene[tuple(places.T)], np.ones(len(places), bool)
    brighter, fainter = KDTree(places).query_pairs(2 * blur, output_type="ndarray").T
    near = np.linalg.norm(places[brighter] - places[fainter], axis=1) <= blur
    real[fainter[heights[fainter] < np.where(near, _SPECKLE, _WINGS) * heights[brighter]]] = False
    return np.asarray(places[real])
