"""The cross-spectra t1 and t2 in one pass."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from phasediv.device import Array, Device, Layout, Static, map_kernel
from phasediv.device import maths as m
from phasediv.device.tuning import Launch
from phasediv.errors import InputError
from phasediv.kernels.formulas import cross_terms
from phasediv.kernels.jobs import Recipe, Stage
from phasediv.kernels.operation import Operation, Request, precision
from phasediv.kernels.tiles import tile_length, tiling

# Up to this many, the channel loop is unrolled, which puts all of a thread's loads in flight at once.
_FEW_CHANNELS = 6


@map_kernel(exact=True)
def sum_channels(
    b: int, tile: int, spectra: Array, transfer: Array, t1: Array, t2: Array, channels: int, width: int
) -> None:
    first, length = tile * width, tile_length(tile, width, t1.shape[1])
    cross, power = m.local(width, 0j), m.local(width)
    for p in range(length):
        cross[p], power[p] = 0, 0
    for k in range(channels):
        for p in range(length):
            cross_term, power_term = cross_terms(spectra[b, k, first + p], transfer[b, k, first + p])
            cross[p] += cross_term
            power[p] += power_term
    for p in range(length):
        t1[b, first + p], t2[b, first + p] = cross[p], power[p]


class _CrossSpectra(Operation):
    name = "cross_spectra"

    def prepare(self, device: Device, inputs: Sequence[Array], setting: Any) -> Sequence[Array]:
        spectra, transfer = inputs
        if spectra.dtype.kind != "c" or transfer.dtype.kind != "c":
            raise InputError(f"cross_spectra takes complex arrays, not {spectra.dtype} and {transfer.dtype}")
        problem = (
            "cross_spectra takes two arrays of shape (..., channel, row, column) whose leading axes "
            f"broadcast, not {spectra.shape} and {transfer.shape}"
        )
        if spectra.ndim < 3 or spectra.shape[-3:] != transfer.shape[-3:]:
            raise InputError(problem)
        try:
            shape = np.broadcast_shapes(spectra.shape, transfer.shape)
        except ValueError:
            raise InputError(problem) from None
        arrays = [device.asarray(array, np.result_type(precision(inputs), 1j)) for array in inputs]
        return [x if x.shape == shape else device.asarray(device.xp.broadcast_to(x, shape)) for x in arrays]

    def default(self, request: Request) -> Launch:
        return Launch(256, 1)

    def recipe(self, request: Request, launch: Launch) -> Recipe:
        *batch, channels, rows, columns = request.inputs[0].shape
        problems, pixels = math.prod(batch), rows * columns
        t1 = Layout((*batch, rows, columns), request.inputs[0].dtype)
        t2 = Layout(t1.shape, np.finfo(t1.dtype).dtype)
        tiles, width = tiling(request.gpu, pixels, launch.work)
        arguments = (
            *(layout.reshape(problems, channels, pixels) for layout in request.inputs),
            *(layout.reshape(problems, pixels) for layout in (t1, t2)),
            Static(channels) if request.gpu and channels <= _FEW_CHANNELS else channels,
            width,
        )
        return Recipe((t1, t2), (Stage(sum_channels, (problems, tiles), arguments, range(4), launch),))


CROSS_SPECTRA = _CrossSpectra()


def cross_spectra(spectra: Any, transfer: Any, out: tuple[Any, Any] | None = None) -> tuple[Array, Array]:
    """Sum t1 = Σ D·conj(H) and t2 = Σ |H|² over the channels, reading each input once.

    Parameters
    ----------
    spectra, transfer : complex, (..., channel, row, column)
        The image spectra D and the transfer functions H, on one device. Leading axes broadcast.
    out : optional
        A pair of C-contiguous arrays for the results.

    Returns
    -------
    t1 : complex, (..., row, column)
    t2 : real, (..., row, column)
    """
    if out is not None and not isinstance(out, tuple | list):
        raise InputError("cross_spectra has two results, so out is a pair of arrays: (t1, t2)")
    t1, t2 = CROSS_SPECTRA.run((spectra, transfer), None, out)
    return t1, t2
