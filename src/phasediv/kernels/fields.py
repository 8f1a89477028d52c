"""The pupil field of every channel, from mode coefficients, in one pass."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from phasediv.device import Array, Device, Layout, Static, formula, team_kernel
from phasediv.device import maths as m
from phasediv.device.tuning import Launch
from phasediv.errors import InputError
from phasediv.kernels.formulas import pupil_field
from phasediv.kernels.jobs import Recipe, Stage
from phasediv.kernels.operation import Operation, Request, precision
from phasediv.kernels.tiles import tile_length, tiling

# A team holds the coefficients of this many modes at a time.
_MODES_AT_ONCE = 64


@formula
def _sum_modes(
    basis: Array, coefficients: Array, start: int, first: int, length: int, form: tuple[int, ...]
) -> Array:
    """The phases of `depth` wavefronts on a tile, which share each value read from the basis."""
    modes, chunk, depth, width = form
    phase, weights = m.local(depth * width), m.scratch(chunk * depth)
    for i in range(depth * width):
        phase[i] = 0
    for base in range(0, modes, chunk):
        count = min(chunk, modes - base)
        if base:
            m.barrier()
        # Fetched once by the team: each lane reading for itself would use one word of every sector.
        for w, j in m.spread(depth, count):
            weights[j * depth + w] = coefficients[start + w, base + j]
        m.barrier()
        for j in range(count):
            for p in range(length):
                mode = basis[base + j, first + p]
                for w in m.unrolled(depth):
                    phase[w * width + p] = m.fma(weights[j * depth + w], mode, phase[w * width + p])
    return phase


@team_kernel(exact=True)
def make_fields(
    group: int,
    part: int,
    pupil: Array,
    basis: Array,
    coefficients: Array,
    diversity: Array,
    fields: Array,
    form: tuple[int, ...],
) -> None:
    """Each lane makes one tile of `depth` wavefronts, as the product of their phasors and each channel's."""
    depth, width, pixels = form[2], form[3], pupil.shape[0]
    tile = part * m.lanes() + m.lane()
    # Spare lanes repeat the last pixel, and the last group overlaps the one before. Neither stores again.
    first, length = min(tile * width, pixels - 1), tile_length(tile, width, pixels)
    start = min(group * depth, coefficients.shape[0] - depth)
    phase = _sum_modes(basis, coefficients, start, first, length, form)
    wave, channel = m.local(depth * width, 0j), m.local(width, 0j)
    for w in m.unrolled(depth):
        for p in range(length):
            wave[w * width + p] = m.cis(phase[w * width + p])
    for k in range(diversity.shape[0] if tile * width < pixels else 0):
        for p in range(length):
            channel[p] = pupil_field(pupil[first + p], diversity[k, first + p])
        for w in m.unrolled(depth):
            if start + w >= group * depth:
                for p in range(length):
                    fields[start + w, k, first + p] = channel[p] * wave[w * width + p]


class _PupilFields(Operation):
    name = "pupil_fields"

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
        # Double precision takes twice the registers for each wavefront in a thread.
        return Launch(128, 2 if request.gpu and request.inputs[0].dtype == float else 4)

    def recipe(self, request: Request, launch: Launch) -> Recipe:
        pupil, basis, coefficients, diversity = request.inputs
        *batch, modes = coefficients.shape
        wavefronts, channels, pixels = math.prod(batch), diversity.shape[0], pupil.size
        fields = Layout((*batch, *diversity.shape), np.result_type(pupil.dtype, 1j))
        depth = max(work for work in self.works if work <= max(1, min(launch.work, wavefronts)))
        tiles, width = tiling(request.gpu, pixels)
        chunk = min(max(modes, 1), _MODES_AT_ONCE) if request.gpu else _MODES_AT_ONCE
        arguments = (
            pupil.reshape(pixels),
            basis.reshape(modes, pixels),
            coefficients.reshape(wavefronts, modes),
            diversity.reshape(channels, pixels),
            fields.reshape(wavefronts, channels, pixels),
            # With a constant count the GPU unrolls the loop, and has all of its loads in flight at once.
            (Static(modes) if request.gpu else modes, Static(chunk), Static(depth), width),
        )
        grid = (-(-wavefronts // depth), -(-tiles // launch.lanes) if request.gpu else tiles)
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
    return PUPIL_FIELDS.run((pupil, basis, coefficients, diversity), None, None if out is None else (out,))[0]
