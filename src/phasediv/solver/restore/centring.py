"""Where a burst's image lies, and how bright it is.

The fit holds the first frame still, since a move of all frames together only moves the scene. Here the mean
is taken off their pointing, which leaves the scene where it lies on average.

Brightness comes from the images' mean counts, which no blur changes. The first camera's give each frame's
transparency, and a camera that saw only some frames is corrected for it.
"""

from typing import NamedTuple

import numpy as np

from phasediv.device import Array, Step, formula, team_kernel
from phasediv.device import maths as m
from phasediv.solver.model.fit import Unknowns
from phasediv.solver.model.formulas import frame_of
from phasediv.solver.prepare.noise import holds_signal
from phasediv.solver.prepare.pixels import BORROWED, MEAN, UNIT
from phasediv.solver.prepare.registration import Placing, moved_by
from phasediv.solver.prepare.spectra import Spectra
from phasediv.solver.terms.layout import GAIN

EVERYWHERE = 1e-6  # is added to a window that weighs a mean, since holes may have closed it
_AS_BRIGHT = 0.02  # within it, a background in the counts does not matter to their ratio
_TIE = 1e-4  # pixels: of two frames that lie equally near, rounding must not choose


class Anchor(NamedTuple):
    """By problem, for a restoration.

    Attributes
    ----------
    image
        The one nearest to the mean position, which stands in where others lack the field.
    light : (frame,)
        The factor on each frame's first transfer function, with its fitted gain; 0 if it was left out.
    middle : (frame,)
        The mean of each frame's first image under the window, in the unit of `Images.placed`.
    level
        The scene's mean counts under the window.
    """

    image: Array
    light: Array
    middle: Array
    level: Array


class _Frames(NamedTuple):
    """What is known of a view's frames. `pointing` is the last row of `Layout.image_columns`."""

    placing: Placing
    moved: Array
    remainders: Array
    gain: Array
    seen: Array
    pointing: Array
    to_pixels: Array


@team_kernel
def _measure_light(
    problem: int,
    frame: int,
    placed: Array,
    window: Array,
    levels: Array,
    noise: Array,
    light: Array,
    middle: Array,
) -> None:
    """The mean counts of a frame's first image under the window, and its noise."""
    image, total, weight = frame * (placed.shape[1] // light.shape[1]), 0.0, 0.0
    for y, x in m.spread(*window.shape[1:]):
        total += (window[problem, y, x] + EVERYWHERE) * placed[problem, image, y, x]
        weight += window[problem, y, x] + EVERYWHERE
    mean, own = m.team_sum(total) / m.team_sum(weight), levels[problem, image]
    if m.lane() == 0:
        middle[problem, frame] = mean
        light[problem, frame, 0] = own[MEAN] + own[UNIT] * mean
        light[problem, frame, 1] = own[UNIT] * noise[problem, image]


@formula
def _place(frames: _Frames, x: Array, problem: int, frame: int, channels: int, axis: int) -> float:
    """Pixels by which a frame, as it was cut, lies off the scene."""
    row, place = (
        x[frame_of(frames.seen, frame)],
        m.real(frames.placing.offsets[problem, frame * channels, axis]),
    )
    for j in range(2):
        place += frames.to_pixels[axis, j] * row[frames.pointing[j]]
    return float(place + moved_by(frames.remainders, problem, frame, axis))


@formula
def _take_off_mean(frames: _Frames, unknowns: Unknowns, problem: int, channels: int, view: int) -> None:
    x = unknowns.x[problem]
    for axis in range(2):
        total, count = 0.0, 0.0
        for frame in range(m.lane(), len(x), m.lanes()):
            first = frame * channels
            lit = frames.gain[problem, first] > 0.0 and frames.placing.levels[problem, first, BORROWED] == 0.0
            if lit and (view > 0 or holds_signal(unknowns, problem, frame)):
                total += _place(frames, x, problem, frame, channels, axis)
                total += moved_by(frames.moved, problem, frame, axis)
                count += 1.0
        mean = m.team_sum(total) / max(m.team_sum(count), 1.0)
        for frame in range(m.lane(), len(x), m.lanes()):
            x[frame, frames.pointing[axis]] -= mean / frames.to_pixels[axis, axis]
        m.barrier()


@formula
def _take_off_gain(x: Array, column: int, gain: Array, light: Array) -> None:
    """The scene has the first frame's light. All frames that are as bright tell its gain together.

    A frame's fitted gain is low where its seeing was poor, so their mean goes with the mean turbulence.
    """
    total, count, first = 0.0, 0.0, light[0, 0]
    for frame in range(m.lane(), len(x), m.lanes()):
        alike = first > light[0, 1] and abs(light[frame, 0] - first) < _AS_BRIGHT * first
        if frame == 0 or (alike and gain[frame * (len(gain) // len(x))] > 0.0):
            total += x[frame, column] - (m.log(light[frame, 0] / first) if frame else 0.0)
            count += 1.0
    mean = m.team_sum(total) / m.team_sum(count)
    for frame in range(m.lane(), len(x), m.lanes()):
        x[frame, column] -= mean
    m.barrier()


@formula
def _transparency(light: Array, frame: int, fitted: float) -> float:
    """Against the first frame. Where the mean counts are lost in the noise, the fitted gain must do."""
    clear = light[frame, 0] > light[frame, 1] and light[0, 0] > light[0, 1]
    return float(light[frame, 0] / light[0, 0] if clear else fitted)


@team_kernel
def _centre(
    problem: int,
    frames: _Frames,
    unknowns: Unknowns,
    view: int,
    light: Array,
    first_light: Array,
    anchor: Anchor,
    positions: Array,
) -> None:
    x, count = unknowns.x[problem], light.shape[1]
    channels, nearest, chosen, counts, passed = frames.gain.shape[1] // count, m.inf, 0.0, 0.0, 0.0
    if frames.seen is None:
        _take_off_mean(frames, unknowns, problem, channels, view)
        _take_off_gain(x, frames.pointing[GAIN], frames.gain[problem], light[problem])
    for frame in range(m.lane(), count, m.lanes()):
        row, gain = frame_of(frames.seen, frame), frames.gain[problem, frame * channels]
        fitted = m.exp(x[row, frames.pointing[GAIN]])
        down, across = (_place(frames, x, problem, frame, channels, axis) for axis in m.unrolled(2))
        anchor.light[problem, frame] = gain * fitted
        if positions is not None:
            positions[problem, frame, 0], positions[problem, frame, 1] = down, across
        distance = abs(down) + abs(across) + _TIE * frame
        if gain > 0.0 and distance < nearest:
            nearest, chosen = distance, m.real(frame)
        if first_light is not None and gain > 0.0:
            counts += light[problem, frame, 0]
            passed += _transparency(first_light[problem], row, fitted)
    least, counts, passed = m.team_min(nearest), m.team_sum(counts), m.team_sum(passed)
    chosen = m.team_min(chosen if nearest == least else m.inf)
    level = counts / passed if passed > 0.0 else light[problem, 0, 0]
    if m.lane() == 0:
        anchor.image[problem], anchor.level[problem] = int(chosen) * channels, level
    if positions is not None:
        for frame in range(m.lane(), count, m.lanes()):
            fitted, own = m.exp(x[frame_of(frames.seen, frame), frames.pointing[GAIN]]), light[problem, frame]
            share = own[0] / level if min(own[0], level) > own[1] else fitted
            positions[problem, frame, 2] = share if anchor.light[problem, frame] > 0.0 else 0.0


class Centring:
    """For one view of a burst. One with a `leader` comes after it."""

    def __init__(self, spectra: Spectra, leader: Centring | None) -> None:
        fit, registration, index = spectra.fit, spectra.window.registration, spectra.index
        space, view = fit.space, fit.setup.views[index]
        self.spectra, self.leader = spectra, leader
        self.light = space.array(registration.frames, 2)
        self.anchor = Anchor(
            space.array(dtype=np.int32),
            space.array(registration.frames),
            space.array(registration.frames),
            space.array(),
        )
        self.frames = _Frames(
            registration.placing,
            registration.moved,
            registration.remainders,
            spectra.noise.gain,
            fit.seen[index],
            spectra.noise.columns[-1],
            space.table(fit.setup.shift_matrix(view) * view.optics.sampling),
        )

    def steps(self, positions: Array) -> list[Step]:
        """`positions`, if any, is the view's `position_field`."""
        spectra, fit, bind = self.spectra, self.spectra.fit, self.spectra.fit.space.bind
        images = (
            spectra.images.placed,
            spectra.window.padded,
            self.frames.placing.levels,
            spectra.noise.level,
        )
        given = (self.frames, fit.unknowns, spectra.index, self.light, self.leader and self.leader.light)
        return [
            *(
                [bind(_measure_light, self.light.shape[:2], *images, self.light, self.anchor.middle)]
                if fit.setup.image
                else []
            ),
            bind(_centre, (fit.space.capacity,), *given, self.anchor, positions, lanes=32),
        ]
