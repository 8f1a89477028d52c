"""Checks on what users pass, each with a message that names the parameter and what it takes."""

import math
from collections import Counter
from typing import Any

import numpy as np

from phasediv import limits
from phasediv.device import Array, Device, device_of, is_gpu_array, resolve_device, to_host
from phasediv.errors import InputError
from phasediv.optics.values import as_number, shown


def as_array(value: Any, name: str) -> Array:
    """A NumPy or CuPy array of real numbers, without a copy where it already is one."""
    if isinstance(value, list | tuple) and value and not np.isscalar(value[0]):
        parts = [as_array(part, name) for part in value]
        shapes = list(dict.fromkeys(part.shape for part in parts))
        if len(shapes) > 1:
            raise InputError(f"{name} must all have one shape, not {shapes[0]} and {shapes[1]}")
        device = device_of(parts[0])
        return device.xp.stack([device.asarray(part) for part in parts])
    if isinstance(value, np.ma.MaskedArray):
        value = np.ma.filled(value.astype(np.float32), np.nan)
    # Adopted here, on the caller's stream, a GPU array waits for whoever is still writing it.
    array = device_of(value).adopt(value) if is_gpu_array(value) else to_host(value)
    if array.dtype.kind not in "biuf":
        found = f"values of type {array.dtype}" if array.ndim else shown(value)
        raise InputError(f"{name} takes an array of real numbers, not {found}; `phasediv.read` opens a file")
    return array


def check_shape(shape: tuple[int, ...], burst: bool) -> None:
    axes = "(..., frame, channel, row, column)" if burst else "(..., channel, row, column)"
    if len(shape) < 3 + burst:
        raise InputError(f"images has shape {shape} but takes {axes}, with an image for each diversity")
    if min(shape[-2:]) < limits.MIN_SIDE or max(shape[-2:]) > limits.MAX_SIDE:
        raise InputError(
            f"images has shape {shape} and takes {axes}, with rows and columns of {limits.MIN_SIDE} to"
            f" {limits.MAX_SIDE:,} pixels"
        )
    channels, frames = shape[-3], shape[-4] if burst else 1
    for what, count, most in (
        ("channels", channels, limits.MAX_CHANNELS),
        ("frames", frames, limits.MAX_FRAMES),
    ):
        if not 1 <= count <= most:
            raise InputError(f"images has {count:,} {what} in {axes} = {shape}; it takes 1 to {most:,}")


def as_frames(frames: Any, count: int, total: int) -> tuple[int, ...] | None:
    """Which of a burst's `total` frames a camera's `count` are."""
    if frames is None:
        if count != total:
            raise InputError(
                f"a camera has {count} frames and the burst {total};"
                " say which ones it saw, as in frames=[0, 4, 8]"
            )
        return None
    try:
        numbers = np.arange(total)[frames] if isinstance(frames, slice) else to_host(frames)
    except TypeError, ValueError:
        numbers = np.array(None)
    if numbers.ndim != 1 or (numbers.size and numbers.dtype.kind not in "iu"):
        raise InputError(f"frames takes a list of whole numbers, as in [0, 4, 8], not {shown(frames)}")
    listed: list[int] = numbers.tolist()
    if outside := [frame for frame in listed if not 0 <= frame < total]:
        raise InputError(f"frames holds {outside[0]}, but the burst has frames 0 to {total - 1}")
    if len(set(listed)) < len(listed):
        raise InputError(f"frames holds {Counter(listed).most_common(1)[0][0]} more than once")
    if len(listed) != count:
        raise InputError(f"frames names {len(listed)} frames, but that camera's images hold {count}")
    return tuple(listed)


def as_mask(mask: Any, shape: tuple[int, ...]) -> Array | None:
    """True where a pixel is left out, broadcast to the images' shape."""
    if mask is None:
        return None
    array = as_array(mask, "mask")
    try:
        return device_of(array).xp.broadcast_to(array if array.dtype == bool else array != 0, shape)
    except ValueError:
        raise InputError(
            f"mask has shape {array.shape}, which does not fit images of shape {shape}"
        ) from None


def as_saturation(saturation: object, dtype: np.dtype | None) -> float:
    if saturation is not None:
        return as_number(saturation, "saturation (in counts)")
    return float(np.iinfo(dtype).max) if dtype is not None and dtype.kind in "iu" else math.inf


def as_memory(memory: object) -> int | None:
    return None if memory is None else int(as_number(memory, "memory (in bytes)", 1))


def device_for(choice: str, images: Array) -> Device:
    """Images that are on a GPU are solved there, unless the CPU is asked for."""
    return device_of(images) if choice in ("auto", "gpu") and is_gpu_array(images) else resolve_device(choice)
