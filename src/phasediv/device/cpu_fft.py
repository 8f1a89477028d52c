"""The CPU's FFT, for sides with no prime factor above 5, which are all that the solver uses.

It is a kernel, so a graph runs it without the interpreter lock. It copies as many rows or columns as
a vector holds into a *tile*, where each has its own place in the vectors, and transforms them all at
once. A tile holds a vector of real parts and one of imaginary parts for each point of the lines.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from phasediv.device import maths as m
from phasediv.device.base import Array, Device, Step
from phasediv.device.butterflies import Values, butterfly
from phasediv.device.compiler.for_cpu import vector_bytes
from phasediv.device.compiler.primitives import from_element, load_vector, permute, store_vector
from phasediv.device.compiler.values import Static
from phasediv.device.kernel import map_kernel

_TILE_BYTES = 128 * 2**10  # on the stack, of which a thread may have only 512 kB
_SCIPY_WORKER_BYTES = 2**22
_EVEN_SHARES = 8  # planes for each further thread
_NARROWEST = 16  # bytes in a vector
_RADICES = (8, 4, 2, 3, 5)


class _Passes(NamedTuple):
    """For one length: each pass's radix, the roots of unity, and where each frequency ends up in a tile."""

    radices: Array
    roots: Array
    places: Array


def _read(tile: Array, point: int, width: int) -> Any:
    return m.cplx(
        load_vector(tile, 2 * point * width, width), load_vector(tile, (2 * point + 1) * width, width)
    )


def _write(tile: Array, point: int, width: int, z: Any) -> None:
    store_vector(tile, 2 * point * width, z.real)
    store_vector(tile, (2 * point + 1) * width, z.imag)


def _pass(tile: Array, roots: Array, span: int, radix: int, width: int) -> None:
    """Splits each transform of `span` points into `radix` shorter ones, in place."""
    gap, stride = span // radix, len(roots) // span
    for start in range(0, len(roots), span):
        for j in range(gap):
            found = butterfly(tuple(_read(tile, start + j + k * gap, width) for k in m.unrolled(radix)))
            for k in m.unrolled(radix):
                value = found[k]
                if k > 0 and gap > 1:
                    value = value * roots[j * k * stride]
                _write(tile, start + j + k * gap, width, value)


def _transposed(rows: Values, block: int) -> Values:
    """A square of vectors, by swapping ever smaller blocks across its diagonal."""
    if not block:
        return rows
    places = m.unrolled(len(rows))
    upper = tuple(i + len(rows) - block if i & block else i for i in places)
    lower = tuple(i + block for i in upper)
    swapped = tuple(
        permute(rows[i & (-1 - block)], rows[i | block], lower if i & block else upper) for i in places
    )
    return _transposed(swapped, block // 2)


def _fill(tile: Array, start: Array, length: int, steps: tuple[int, int], lines: int, width: int) -> None:
    """`steps` are the reals from one point of a line to the next, and from one line to the next."""
    (along, across), places, whole = steps, m.unrolled(width), 0
    if lines == width and along == 2:
        whole = length - length % (width // 2)
        for point in range(0, whole, width // 2):
            rows = tuple(load_vector(start, line * across + 2 * point, width) for line in places)
            columns = _transposed(rows, width // 2)
            for i in places:
                store_vector(tile, (2 * point + i) * width, columns[i])
    elif lines == width:
        whole = length
        for point in range(length):
            both = load_vector(start, point * along, width), load_vector(start, point * along + width, width)
            real, imag = (permute(*both, tuple(2 * i + part for i in places)) for part in (0, 1))
            _write(tile, point, width, m.cplx(real, imag))
    for i in range(2 * whole * width, 2 * length * width):
        tile[i] = 0.0  # what was on the stack might be slow to compute with
    for line in range(lines):
        for point in range(whole, length):
            for part in (0, 1):
                tile[(2 * point + part) * width + line] = start[line * across + point * along + part]


def _drain(tile: Array, start: Array, order: Array, steps: tuple[int, int], lines: int, width: int) -> None:
    """The way back, which also sorts the frequencies."""
    (along, across), places, length, whole = steps, m.unrolled(width), len(order), 0
    if lines == width and along == 2:
        whole = length - length % (width // 2)
        for point in range(0, whole, width // 2):
            columns = tuple(
                load_vector(tile, (2 * order[point + i // 2] + i % 2) * width, width) for i in places
            )
            rows = _transposed(columns, width // 2)
            for i in places:
                store_vector(start, i * across + 2 * point, rows[i])
    elif lines == width:
        whole = length
        for point in range(length):
            z = _read(tile, order[point], width)
            for half in (0, width):
                mixed = tuple((half + i) // 2 + i % 2 * width for i in places)
                store_vector(start, point * along + half, permute(z.real, z.imag, mixed))
    for line in range(lines):
        for point in range(whole, length):
            for part in (0, 1):
                start[line * across + point * along + part] = tile[(2 * order[point] + part) * width + line]


@map_kernel
def _transform_lines(
    plane: int, share: int, reals: Array, groups: Array, passes: _Passes, width: int, room: int
) -> None:
    """`groups` is (share, turn, 4): where some lines start, how many they are, and their steps."""
    tile = m.local(room)
    for turn in range(groups.shape[1]):
        group, span = groups[share, turn], len(passes.roots)
        start, held, steps = from_element(reals[plane], group[0]), group[1], (group[2], group[3])
        _fill(tile, start, span, steps, held, width)
        for number in range(len(passes.radices)):
            for radix in _RADICES:
                if radix == passes.radices[number]:
                    _pass(tile, passes.roots, span, radix, width)
                    span //= radix
        _drain(tile, start, passes.places, steps, held, width)


@functools.lru_cache(maxsize=256)
def _passes(length: int, dtype: np.dtype, inverse: bool) -> _Passes | None:
    radices, rest = list[int](), length
    for radix in _RADICES:
        # Sixteen is quicker as 4 · 4 than as 8 · 2.
        while rest % radix == 0 and (radix != 8 or rest % 32 != 16):
            radices.append(radix)
            rest //= radix
    if rest > 1 or 2 * length * _NARROWEST > _TILE_BYTES:
        return None
    # The passes leave the frequencies with their digits reversed. The inverse is the same at −f.
    frequencies = np.arange(length)
    places = frequencies.reshape(radices).T.ravel()[-frequencies if inverse else frequencies]
    roots = np.exp(-2j * np.pi * frequencies / length).astype(dtype)
    return _Passes(np.array(radices, np.int32), roots, places.astype(np.int32))


def _groups(wanted: range, lines: int, along: int, across: int, width: int) -> Array:
    """Whole groups are the quick ones, so the last may take lines that are not wanted."""
    firsts = range(wanted.start // width * width, wanted.stop, width)
    return np.array(
        [(first * across, min(width, lines - first), along, across) for first in firsts], np.int32
    )


def fft_steps(device: Device, array: Array, inverse: bool, threads: int, lit: range | None) -> list[Step]:
    """Of a contiguous array that is not empty. See `Device.bind_fft`."""
    rows, columns = array.shape[-2:]
    reals = array.view(array.real.dtype).reshape(-1, 2 * rows * columns)
    widest = 1 << max(_TILE_BYTES // (2 * max(rows, columns)), _NARROWEST).bit_length() - 1
    width, room = (size // reals.itemsize for size in (min(vector_bytes(), widest), _TILE_BYTES))
    sweeps = [
        (-1, _groups(lit or range(rows), rows, 2, 2 * columns, width)[:, None]),
        (-2, _groups(range(columns), columns, 2 * columns, 2, width)[:, None]),
    ][:: -1 if inverse else 1]
    if rows == columns and _passes(rows, array.dtype, inverse) and len(reals) >= _EVEN_SHARES * (threads - 1):
        # Each plane is finished while it is in the cache.
        sweeps = [(-1, np.concatenate([groups for _, groups in sweeps]).reshape(1, -1, 4))]
    steps: list[Step] = []
    for axis, groups in sweeps:
        if not (passes := _passes(array.shape[axis], array.dtype, inverse)):
            workers = max(1, min(threads, array.nbytes // _SCIPY_WORKER_BYTES))
            steps.append(functools.partial(_by_scipy, array, axis, inverse, workers))
        elif array.shape[axis] > 1:
            arguments = (reals, groups, passes, Static(width), Static(room))
            steps.append(
                _transform_lines.bind(device, (len(reals), len(groups)), *arguments, threads=threads)
            )
    return steps


def _by_scipy(array: Array, axis: int, inverse: bool, threads: int) -> None:
    import scipy.fft

    transform: Any = functools.partial(scipy.fft.ifft, norm="forward") if inverse else scipy.fft.fft
    array[...] = transform(array, axis=axis, overwrite_x=True, workers=threads)
