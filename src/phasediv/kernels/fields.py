"""The pupil field of every channel, from mode coefficients, in one pass."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from phasediv.device import Array, Device, Layout, Static, map_kernel
from phasediv.device import maths as m
from phasediv.device.tuning import Launch
from phasediv.errors import InputError
from phasediv.kernels.formulas import pupil_field
from phasediv.kernels.jobs import Recipe, Stage
from phasediv.kernels.operation import Operation, Request, precision
from phasediv.kernels.tiles import tile_length, tiling

# Up to this many, the GPU's loop over modes is unrolled and its addresses become constants.
_FEW_MODES = 48


@map_kernel(exact=True)
def make_fields(
    group: int,
    tile: int,
    pupil: Array,
    basis: Array,
    coefficients: Array,
    diversity: Array,
    fields: Array,
    modes: int,
    depth: int,
    width: int,
) -> None:
    """A tile of `depth` wavefronts, which share each value read from the basis and each channel's field."""
    first, length = tile * width, tile_length(tile, width, pupil.shape[0])
    # The last group overlaps the one before it, so that all are whole; it skips what that one stores.
    start = min(group * depth, coefficients.shape[0] - depth)
    phase = m.local(depth * width)
    for i in range(depth * width):
        phase[i] = 0
    for j in range(modes):
        for p in range(length):
            mode = basis[j, first + p]
            for w in m.unrolled(depth):
                phase[w * width + p] = m.fma(coefficients[start + w, j], mode, phase[w * width + p])
    wave, channel = m.local(depth * width, 0j), m.local(width, 0j)
    for w in m.unrolled(depth):
        for p in range(length):
            wave[w * width + p] = m.cis(phase[w * width + p])
    for k in range(diversity.shape[0]):
        for p in range(length):
            channel[p] = pupil_field(pupil[first + p], diversity[k, first + p])
        for w in m.unrolled(depth):
            if start + w >= group * depth:
                for p in range(length):
                    fields[start + w, k, first + p] = channel[p] * wave[w * width + p]


class _PupilFields(Operation):
    name = "pupil_fields"
    works = (1, 2, 4, 8, 16)

    def prepare(self, device: Device, inputs: Sequence[Array], setting: Any) -> Sequence[Array]:
        pupil, basis, coefficients, diversity = inputs
        for name, array in zip(("pupil", "basis", "coefficients", "diversity"), inputs, strict=True):
            if array.dtype.kind == "c":
                raise InputError(f"pupil_fields takes a real {name}, not {array.dtype}")
        if pupil.ndim != 2:
            raise InputError(f"pupil_fields takes a pupil of shape (row, column), not {pupil.shape}")
        for name, axis, array in (("basis", "mode", basis), ("diversity", "channel", diversity)):
            if array.shape[1:] != pupil.shape:
                raise InputError(
                    f"pupil_fields takes a {name} of shape ({axis}, {pupil.shape[0]}, {pupil.shape[1]}) "
                    f"for this pupil, not {array.shape}"
                )
        if coefficients.shape[-1:] != basis.shape[:1]:
            raise InputError(
                f"pupil_fields takes coefficients of shape (..., {basis.shape[0]}), one a mode of the basis, "
                f"not {coefficients.shape}"
            )
        return [device.asarray(array, precision(inputs)) for array in inputs]

    def default(self, request: Request) -> Launch:
        return Launch(128, 8 if request.gpu else 4)

    def recipe(self, request: Request, launch: Launch) -> Recipe:
        pupil, basis, coefficients, diversity = request.inputs
        *batch, modes = coefficients.shape
        wavefronts, channels, pixels = math.prod(batch), diversity.shape[0], pupil.size
        fields = Layout((*batch, *diversity.shape), np.result_type(pupil.dtype, 1j))
        depth = max(work for work in self.works if work <= max(1, min(launch.work, wavefronts)))
        tiles, width = tiling(request.gpu, pixels)
        arguments = (
            pupil.reshape(pixels),
            basis.reshape(modes, pixels),
            coefficients.reshape(wavefronts, modes),
            diversity.reshape(channels, pixels),
            fields.reshape(wavefronts, channels, pixels),
            Static(modes) if request.gpu and modes <= _FEW_MODES else modes,
            Static(depth),
            width,
        )
        grid = (-(-wavefronts // depth), tiles)
        return Recipe((fields,), (Stage(make_fields, grid, arguments, range(5), launch._replace(work=1)),))


PUPIL_FIELDS = _PupilFields()


def pupil_fields(pupil: Any, basis: Any, coefficients: Any, diversity: Any, out: Any = None) -> Array:
    """Compute pupil · exp(i (Σ coefficients · basis + diversity)) for every channel.

    Parameters
    ----------
    pupil : (row, column)
        The amplitude.
    basis : (mode, row, column)
    coefficients : (..., mode)
        Radians for each unit of the basis.
    diversity : (channel, row, column)
        Each channel's known phase, in radians.
    out : optional
        A C-contiguous array for the result.

    Returns
    -------
    (..., channel, row, column)
        complex64 if the inputs fit in single precision, or else complex128, on the inputs' device.
    """
    return PUPIL_FIELDS((pupil, basis, coefficients, diversity), None, None if out is None else (out,))[0]
