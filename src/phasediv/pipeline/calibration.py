"""Dark, flat, bad pixels and saturation, applied on the device in one pass."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from phasediv.device import Array, Device, map_kernel, to_host
from phasediv.device import maths as m
from phasediv.errors import InputError
from phasediv.io.cube import Cube, shape_text
from phasediv.io.instrument import FILE_KEYS, locate
from phasediv.io.layout import Region, as_frames, in_the_same_light
from phasediv.io.reading import open_cube
from phasediv.pipeline.flats import holds_dark
from phasediv.pipeline.stacking import computable, stack_frames

_DEAD_RESPONSE = 0.02  # of the flat's mean; dividing by less would only amplify noise
_MOSTLY_MASKED = 0.9
_PLATEAU = 4  # pixels at the very maximum that can make it a saturation level
_STRIP = 32  # columns that are turned at a time
_NEAR_THE_TOP = 0.002  # of the range of the values


@map_kernel
def _calibrate(
    frame: int, y: int, x: int, raw: Array, peak: Array, ceiling: float, dark: Array, gain: Array,
    channel: int, out: Array,
) -> None:  # fmt: skip
    value = (m.real(raw[frame, y, x]) - dark[y, x]) * gain[y, x]
    out[frame, channel, y, x] = m.inf if m.real(peak[frame, y, x]) >= ceiling else value


@dataclass(frozen=True)
class Calibration:
    """One channel's calibration on a device: image = (raw − dark) · gain.

    Attributes
    ----------
    dark, gain : (rows, columns) float32
        NaN at bad pixels.
    steps : tuple of str
        What it does, in words.
    """

    device: Device
    dark: Array
    gain: Array
    steps: tuple[str, ...]

    def apply(self, raw: Any, out: Array, channel: int, ceiling: float, peak: Any = None) -> None:
        """Calibrate (frame, row, column) `raw`, from anywhere, into one channel of float32 `out`.

        `out` is (frame, channel, row, column) on the device. Bad pixels become NaN. Those whose raw
        counts (or `peak` counts, for a mean frame) reach `ceiling` become infinite.
        """
        device = self.device
        raw = device.asarray(_in_rows(raw), computable(raw.dtype))
        peak = raw if peak is None else device.asarray(peak, computable(peak.dtype))
        _calibrate.bind(device, raw.shape, raw, peak, float(ceiling), self.dark, self.gain, channel, out)()


def _in_rows(frames: Any) -> Any:
    """Host frames that lie column by column, as MATLAB's do, turned in strips that stay in the cache."""
    if not isinstance(frames, np.ndarray) or frames.strides[1] >= frames.strides[2]:
        return frames
    turned = np.empty(frames.shape, frames.dtype)
    for left in range(0, frames.shape[2], _STRIP):
        turned[..., left : left + _STRIP] = frames[..., left : left + _STRIP]
    return turned


def calibrations(
    settings: Mapping[str, Any],
    channels: int,
    shape: tuple[int, ...],
    region: Region,
    device: Device,
    select: Sequence[str] = (),
) -> list[Calibration]:
    """A calibration a channel, for `region` of frames of `shape`. A stack is averaged once, on the device."""
    names = {key: _one_a_channel(settings, key, channels) for key in FILE_KEYS}
    if any(names["flat_dark"]) and not any(names["flat"]):
        raise InputError("--flat-dark goes with --flat")
    masters = _Masters(shape, device, select)
    choices = list(zip(*names.values(), strict=True))
    made = {choice: _prepare(masters, region, *choice) for choice in dict.fromkeys(choices)}
    return [made[choice] for choice in choices]


def calibration_files(settings: Mapping[str, Any], key: str) -> list[str]:
    """The names given for one of `FILE_KEYS`."""
    given = settings.get(key, [])
    names = given if isinstance(given, list) else [given]
    if not all(isinstance(name, str) for name in names):
        raise InputError(f"{key} takes the name of a file, or a list with one a channel; got {given!r}")
    return ["none" if name.lower() == "none" else locate(name) for name in names]


class Clipping(NamedTuple):
    """The highest of some raw counts, and the counts at which they are clipped (infinity if at none)."""

    top: float
    ceiling: float

    @classmethod
    def of(cls, frames: NDArray[Any]) -> Clipping:
        """Judge (frame, row, column) counts.

        The ceiling is the highest value, if far more pixels share it than lie just below, or else an
        integer type's maximum.
        """
        peaks = np.fmax.reduce(frames, axis=(1, 2))
        top = np.fmax.reduce(peaks)
        limit = float(np.iinfo(frames.dtype).max) if frames.dtype.kind in "iu" else np.inf
        clipped = (
            top < limit and frames.dtype.kind != "b" and _is_plateau(frames[np.argmax(peaks == top)], top)
        )
        return cls(-np.inf if np.isnan(top) else float(top), float(top) if clipped else limit)

    @classmethod
    def joined(cls, parts: Sequence[Clipping]) -> Clipping:
        """One camera has one ceiling: that of the parts which reach highest."""
        return max(parts, key=lambda part: (part.top, -part.ceiling))

    def agrees_with(self, whole: Clipping) -> bool:
        """Whether the ceiling of the `whole` clips this part just as its own does."""
        return (self.top >= self.ceiling) == (self.top >= whole.ceiling)


def _is_plateau(frame: NDArray[Any], top: Any) -> bool:
    plateau = np.count_nonzero(frame == top)
    if plateau < _PLATEAU:
        return False
    lowest = float(np.fmin.reduce(frame, axis=None))
    near = float(top) - max(_NEAR_THE_TOP * (float(top) - lowest), 1.0 if frame.dtype.kind in "iu" else 0.0)
    if lowest == top or plateau <= 2 * (np.count_nonzero(frame >= frame.dtype.type(near)) - plateau):
        return False
    # Faint counts come in steps of any size, so the next value down must be rare too.
    return bool(plateau > 2 * np.count_nonzero(frame == frame[frame < top].max()))


class _Masters:
    """The mean frame of each calibration file, made once. It may be a read-only map of the file."""

    def __init__(self, shape: tuple[int, ...], device: Device, select: Sequence[str]) -> None:
        self.shape, self.device, self._select = shape, device, select
        self.files: dict[str, Cube] = {}  # closed, once their means are made
        self._means: dict[str, Array] = {}

    def mean(self, name: str, option: str) -> Array:
        if name not in self._means:
            with open_cube(name) as cube:
                frames = self.files[name] = as_frames(in_the_same_light(cube, self._select))
                if frames.shape[1:] != self.shape:
                    raise InputError(
                        f"{option} {name} has frames of {shape_text(frames.shape[1:])}, and the images are "
                        f"{shape_text(self.shape)} before any --region; they must match"
                    )
                mean = frames[0].view() if len(frames) == 1 else stack_frames(frames, self.device).mean
                self._means[name] = self.device.asarray(mean, np.float32)
        return self._means[name]


def _prepare(
    masters: _Masters,
    region: Region,
    dark: str | None,
    flat: str | None,
    flat_dark: str | None,
    mask: str | None,
) -> Calibration:
    device, steps = masters.device, []
    shape = tuple(span.stop - span.start for span in region)
    offset, gain = device.zeros(shape, np.float32), device.empty(shape, np.float32)
    gain[...] = 1
    dark, flat, mask = (None if name == "none" else name for name in (dark, flat, mask))
    if dark:
        offset[...] = masters.mean(dark, "--dark")[region]
        steps.append(f"less the dark {dark}")
    if flat:
        response, subtracted = _response(masters, flat, flat_dark, dark)
        gain[response[region] <= _DEAD_RESPONSE] = np.nan
        gain /= response[region]
        steps.append(f"over the flat {flat}" + (f" (itself less {subtracted})" if subtracted else ""))
    if mask:
        bad = masters.mean(mask, "--mask") != 0
        if (share := float(bad.mean())) > _MOSTLY_MASKED:
            raise InputError(f"--mask {mask} marks {share:.0%} of the pixels as bad; good pixels must be 0")
        gain[bad[region]] = np.nan
        steps.append(f"without the pixels in {mask}")
    gain[~device.xp.isfinite(offset)] = np.nan
    return Calibration(device, offset, gain, tuple(steps))


def _response(
    masters: _Masters, flat: str, flat_dark: str | None, dark: str | None
) -> tuple[Array, str | None]:
    """The flat with a mean of 1 over the whole frame, and the dark that was taken off it."""
    xp, frame = masters.device.xp, masters.mean(flat, "--flat")

    def level(values: Array) -> float:
        usable = xp.isfinite(values)
        finite = values if usable.all() else values[usable]
        return float(finite.mean()) if finite.size else 0.0

    if flat_dark is None and dark:
        raw = holds_dark(masters.files[flat], to_host(frame), to_host(masters.mean(dark, "--dark")))
        flat_dark = dark if raw else None
    subtracted = None if flat_dark == "none" else flat_dark
    if subtracted:
        frame = frame - masters.mean(subtracted, "--flat-dark")
    if (mean := level(frame)) <= 0:
        advice = f" once {subtracted} is subtracted; if it has no dark in it, add --flat-dark none"
        raise InputError(f"--flat {flat} holds no light{advice if subtracted else ''}")
    return frame / mean, subtracted


def _one_a_channel(settings: Mapping[str, Any], key: str, channels: int) -> list[str | None]:
    names: list[str | None] = [*calibration_files(settings, key)] or [None]
    if len(names) not in (1, channels):
        option = f"--{key.replace('_', '-')}"
        raise InputError(
            f"{option} is given {len(names)} times for {channels} channels; give it once, or once each"
        )
    return names * (channels // len(names))
