"""Simulated problems with a known answer, for benchmarks."""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np

from phasediv.device.cpu import cores
from phasediv.optics import Optics, example_scene, random_wavefront, simulate
from phasediv.optics.values import Floats

ONE_WAVE_PV = math.pi / math.sqrt(3)  # Noll 4, radians RMS

_SCENE_SIDE = 448  # pixels; larger fields are made of several turned copies
_SURROUNDINGS = 32  # pixels of scene beyond each edge of the field
_PHOTONS = {"extended": 1e4, "point": 1e6}
_JITTER = 0.6  # pixels RMS, from frame to frame of a burst


@dataclass(frozen=True)
class Recipe:
    """What to simulate.

    Attributes
    ----------
    shape : (rows, columns)
    frames : int
        More than one makes each problem a burst.
    modes : int
        The last Noll index.
    rms : float
        Radians RMS of every wavefront.
    defocus : tuple of float
        Noll 4 of each channel, in radians RMS.
    drifting : bool
        The problems are a closed series on one scene, in which each wavefront is near the one before.
    """

    shape: tuple[int, int]
    frames: int = 1
    modes: int = 21
    rms: float = 0.6
    defocus: tuple[float, ...] = (0.0, ONE_WAVE_PV)
    scene: str = "extended"
    optics: Optics = field(default_factory=Optics)
    drifting: bool = False


@dataclass(frozen=True)
class Problems:
    """Images with the wavefronts that made them.

    Attributes
    ----------
    images : (problem, [frame], channel, row, column) float32
    truth : (problem, [frame], J)
        Noll 4 onward, in radians RMS.
    """

    images: np.ndarray
    truth: Floats
    optics: Optics
    defocus: tuple[float, ...]
    scene: str = "extended"

    @property
    def burst(self) -> bool:
        return self.images.ndim == 5

    @property
    def options(self) -> dict[str, Any]:
        """The solvers' keywords for these problems."""
        return {"modes": self.truth.shape[-1] + 3, "scene": self.scene}

    def order(self, count: int) -> np.ndarray:
        """The indices that repeat or cut the problems to `count` of them."""
        return np.arange(count) % len(self.images)


def simulate_problems(recipe: Recipe, count: int, seed: int = 0) -> Problems:
    """`count` different problems, with photon and read noise, pixel response and open edges."""
    random, frames = np.random.default_rng(seed), recipe.frames
    truth = _wavefronts(recipe, count, seed).reshape(count, frames, -1)
    shifts = random.normal(scale=_JITTER if frames > 1 else 0, size=(count, frames, 2))
    seeds = random.integers(2**31, size=(count, frames))
    scenes = [_scene(recipe, random)] * count if recipe.drifting else [_scene(recipe, random) for _ in truth]
    images = np.empty((count, frames, len(recipe.defocus), *recipe.shape), np.float32)

    def expose(index: tuple[int, ...]) -> None:
        images[index] = simulate(
            scenes[index[0]], recipe.optics, recipe.defocus, truth[index], size=recipe.shape,
            photons=_PHOTONS[recipe.scene], read_noise=3, shift=shifts[index], seed=int(seeds[index]),
        )  # fmt: skip

    with ThreadPoolExecutor(cores()) as threads:
        list(threads.map(expose, np.ndindex(count, frames)))
    kept = np.s_[:, 0] if frames == 1 else np.s_[:]
    return Problems(images[kept], truth[kept], recipe.optics, recipe.defocus, recipe.scene)


def _wavefronts(recipe: Recipe, count: int, seed: int) -> Floats:
    if not recipe.drifting:
        return random_wavefront(recipe.modes, recipe.rms, seed, frames=count * recipe.frames)
    turn = np.linspace(0, 2 * np.pi, count * recipe.frames, endpoint=False)
    ends = random_wavefront(recipe.modes, recipe.rms, seed, frames=2)
    path = np.stack([np.cos(turn), np.sin(turn)], axis=1) @ ends
    scaled: Floats = path * (recipe.rms / np.linalg.norm(path, axis=1, keepdims=True))
    return scaled


@cache
def _granulation() -> Floats:
    return example_scene(_SCENE_SIDE)


def _scene(recipe: Recipe, random: np.random.Generator) -> Floats | str:
    """A piece of the example scene. Copies are turned and shifted, so a large field has no period."""
    if recipe.scene == "point":
        return "point"
    rows, columns = (side + 2 * _SURROUNDINGS for side in recipe.shape)

    def copy() -> Floats:
        turned = np.rot90(_granulation(), int(random.integers(4)))
        top, left = (random.integers(max(_SCENE_SIDE - side, _SURROUNDINGS)) for side in (rows, columns))
        return turned[top : top + min(rows, step), left : left + min(columns, step)]

    step = _SCENE_SIDE - _SURROUNDINGS
    mosaic = np.block([[copy() for _ in range(0, columns, step)] for _ in range(0, rows, step)])
    return mosaic[:rows, :columns]
