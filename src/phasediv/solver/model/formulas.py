"""Scalar helpers that the solver's kernels share.

Two real images travel in one complex plane, as its real and imaginary parts, so each FFT does two.
"""

from phasediv.device import Array, formula
from phasediv.device import maths as m

LOG_OF_NORMAL = -0.635  # the mean of log |z| for a standard normal z


@formula
def strip_rows(strip: int, strips: int, rows: int) -> tuple[int, int]:
    """The first row of a strip, and how many it has."""
    first = strip * rows // strips
    return first, (strip + 1) * rows // strips - first


@formula
def frame_of(seen: Array, own: int) -> int:
    """The problem's frame for one of a view's. `seen` is None where the view has them all."""
    return own if seen is None else int(seen[own])


@formula
def mirror(index: int, size: int) -> int:
    """Where an FFT keeps the opposite frequency."""
    return size - index if index > 0 else index


@formula
def signed(index: int, size: int) -> int:
    """The frequency, or the offset from the origin, at an index of an FFT grid."""
    return index if 2 * index < size else index - size


@formula
def regrid(index: int, size: int, other: int) -> int:
    """The index of the same frequency or offset on a grid of another size; −1 where that has none."""
    offset = signed(index, size)
    if size != other and 2 * abs(offset) >= min(size, other):
        return -1
    return offset if offset >= 0 else offset + other


@formula
def repeats(y: int, x: int, rows: int, columns: int) -> bool:
    """Whether the upper half of a spectrum holds this frequency's opposite at a lower column."""
    return (y == 0 or 2 * y == rows) and 2 * x > columns


@formula
def unpack(here: complex, opposite: complex, second: int) -> complex:
    """The spectrum of one of two packed images, from the packed values at f and at −f."""
    both = here - m.conj(opposite) if second else here + m.conj(opposite)
    value: complex = m.cplx(0.5 * both.imag, -0.5 * both.real) if second else 0.5 * both
    return value


@formula
def pack(first: complex, second: complex) -> tuple[complex, complex]:
    """The packed values at f and at −f, from the spectra of two images at f."""
    here = m.cplx(first.real - second.imag, first.imag + second.real)
    return here, m.cplx(first.real + second.imag, second.real - first.imag)


@formula
def spectrum_of(planes: Array, problem: int, image: int, y: int, x: int) -> complex:
    """One image's spectrum out of (problem, pair, row, column) packed spectra."""
    opposite = planes[problem, image // 2, mirror(y, planes.shape[2]), mirror(x, planes.shape[3])]
    return unpack(planes[problem, image // 2, y, x], opposite, image % 2)


@formula
def part(packed: complex, image: int) -> float:
    """One image's pixel out of a packed one."""
    return packed.imag if image % 2 else packed.real


@formula
def low_pass(squared: float, band: float) -> float:
    """Nearly a Gaussian of width `band` at the frequency √squared, but zero beyond √8 · band."""
    falling = max(1.0 - squared / (8.0 * band * band), 0.0)
    return (falling * falling) * (falling * falling)


@formula
def smooth_step(position: float) -> float:
    """Rises from 0 to 1, with level ends, as the position does."""
    clipped = min(max(position, 0.0), 1.0)
    return clipped * clipped * (3.0 - 2.0 * clipped)


@formula
def interpolate(cells: Array, problem: int, y: float, x: float) -> float:
    """Bilinear value of a (problem, row, column) map, held level beyond its edges."""
    row = min(max(y, 0.0), cells.shape[1] - 1.001)
    column = min(max(x, 0.0), cells.shape[2] - 1.001)
    top, left = int(row), int(column)
    down, across = row - top, column - left
    upper = cells[problem, top, left] * (1.0 - across) + cells[problem, top, left + 1] * across
    lower = cells[problem, top + 1, left] * (1.0 - across) + cells[problem, top + 1, left + 1] * across
    return float(upper * (1.0 - down) + lower * down)


@formula
def log_size(difference: float, limit: float) -> complex:
    """A term for `deviation_of`: the logarithm of a difference's size, and 1 to count it."""
    usable = abs(difference) > 0.0 and abs(difference) < limit
    value: complex = m.cplx(m.log(abs(difference)), 1.0) if usable else m.cplx(0.0, 0.0)
    return value


@formula
def deviation_of(terms: complex) -> float:
    """The standard deviation of normal differences, from their geometric mean, which outliers barely move.

    Zeros are not counted, so whole counts that seldom differ still have a deviation of about one.
    """
    return m.exp(terms.real / terms.imag - LOG_OF_NORMAL) if terms.imag > 0.0 else 0.0
