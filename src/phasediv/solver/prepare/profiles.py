"""Where in the field the information lies.

A warp moves each pixel in proportion to its distance from the centre, so its curvature is that of a shift,
times the moments of the coordinates over the scene's detail. A sloping background's has those of the window.
"""

import math

from phasediv.device import Array, Step, map_kernel, team_kernel
from phasediv.device import maths as m
from phasediv.solver.model.corrections import Images
from phasediv.solver.model.fit import Level
from phasediv.solver.model.workspace import Workspace
from phasediv.solver.terms.term import DETAIL_ACROSS, DETAIL_DOWN, LIGHT_ACROSS, LIGHT_DOWN, UNIFORM

_PROFILES = 5
_SAMPLES = 48  # along each axis
_SUMS = 10


@team_kernel
def _measure(
    problem: int, images: Images, window: Array, stride: int, moments: Array, fourth_power: Array
) -> None:
    image, own, out = images.placed[problem, 0], m.local(_SUMS), moments[problem]
    rows, columns = image.shape[0] // stride, image.shape[1] // stride
    for n in m.unrolled(_SUMS):
        own[n] = 0.0
    for row, column in m.spread(rows, columns):
        y, x = min(row * stride, image.shape[0] - 3), min(column * stride, image.shape[1] - 3)
        light, down, across = window[problem, y, x] ** 2, y - images.centre[0], x - images.centre[1]
        # Strong detail is limited by the model and not by noise, so it counts by its amplitude alone.
        detail = light * (abs(image[y + 2, x] - image[y, x]) + abs(image[y, x + 2] - image[y, x]) + 1e-6)
        terms = (
            detail,
            detail * down,
            detail * across,
            detail * down * down,
            detail * across * across,
            detail * down * across,
            light,
            light * down * down,
            light * across * across,
            light * light,
        )
        for n in m.unrolled(_SUMS):
            own[n] += terms[n]
    sums = m.team_sums(tuple(own[n] for n in m.unrolled(_SUMS)))
    if m.lane() == 0:
        per_detail, per_light = 1.0 / max(sums[0], 1e-20), 1.0 / max(sums[6], 1e-20)
        out[UNIFORM, UNIFORM] = 1.0
        out[DETAIL_DOWN, UNIFORM], out[DETAIL_ACROSS, UNIFORM] = sums[1] * per_detail, sums[2] * per_detail
        out[DETAIL_DOWN, DETAIL_DOWN], out[DETAIL_ACROSS, DETAIL_ACROSS] = (
            sums[3] * per_detail,
            sums[4] * per_detail,
        )
        out[DETAIL_ACROSS, DETAIL_DOWN] = sums[5] * per_detail
        out[LIGHT_DOWN, LIGHT_DOWN], out[LIGHT_ACROSS, LIGHT_ACROSS] = (
            sums[7] * per_light,
            sums[8] * per_light,
        )
        fourth_power[problem] = max(sums[9], 1e-6) / (rows * columns)


@map_kernel
def _spread(
    slot: int, block: int, i: int, j: int, active: Array, profile: Array, moments: Array, normal: Array
) -> None:
    normal[slot, block, i, j] *= moments[
        max(active[slot], 0), max(profile[i], profile[j]), min(profile[i], profile[j])
    ]


class Profiles:
    """By problem: (profile, profile) `moments`, below the diagonal, and the window's mean `fourth_power`."""

    def __init__(self, space: Workspace) -> None:
        self.space, self.moments, self.fourth_power = space, space.array(_PROFILES, _PROFILES), space.array()

    def step(self, images: Images, window: Array) -> Step:
        stride = math.ceil(min(window.shape[1:]) / _SAMPLES)
        return self.space.bind(
            _measure, (self.space.capacity,), images, window, stride, self.moments, self.fourth_power
        )

    def spread(self, level: Level, profile: Array, count: int) -> Step:
        """Scales the curvature of each frame."""
        found, grid = level.evaluation, (count, level.fit.setup.frames, level.columns, level.columns)
        return level.space.bind(_spread, grid, found.active, profile, self.moments, found.normal)
