"""What the GPU would run, read with no GPU."""

import re

import numpy as np
import pytest

from phasediv.device import Layout
from phasediv.device.tuning import Launch
from phasediv.kernels import elementwise
from phasediv.kernels.benchmark import store_in_parts, store_whole
from phasediv.kernels.fields import PUPIL_FIELDS
from phasediv.kernels.means import MEAN
from phasediv.kernels.operation import Request
from phasediv.kernels.spectra import CROSS_SPECTRA

pytest.importorskip("cupy")
IMAGE = (256, 256)


def compiled(operation, dtype, *shapes, setting=None, launch=None, ptx=True):
    request = Request(True, tuple(Layout(shape, np.dtype(dtype)) for shape in shapes), setting)
    stages = operation.recipe(request, launch or operation.default(request)).stages
    return [s.kernel.build(s.grid, *s.arguments, arch="sm_90", **s.launch._asdict(), ptx=ptx) for s in stages]


def widths(ptx, instruction):
    """The bytes that each global load ("ld") or store ("st") moves."""
    accesses = re.findall(rf"\b{instruction}\.global\S*?(?:\.v(\d))?\.[a-z](\d+)\s", ptx.decode())
    return [int(count or 1) * int(bits) // 8 for count, bits in accesses]


def test_the_reader_tells_split_stores_from_whole_ones():
    assert widths(store_whole.ptx((8,), np.zeros(8, complex)).encode(), "st") == [16]
    assert widths(store_in_parts.ptx((8,), np.zeros((8, 2))).encode(), "st") == [8, 8]


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize(("channels", "work"), [(2, 1), (3, 4), (11, 1)])
def test_cross_spectra_never_splits_a_complex_access(dtype, channels, work):
    (ptx,) = compiled(CROSS_SPECTRA, dtype, *[(4, channels, *IMAGE)] * 2, launch=Launch(256, work))
    size, stores = np.dtype(dtype).itemsize, widths(ptx, "st")
    assert set(widths(ptx, "ld")) == {size}
    assert stores.count(size) == stores.count(size // 2) == len(stores) / 2  # t1 whole, and the real t2


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("batch", "modes"), [(1, 13), (256, 13), (256, 100)])
def test_pupil_fields_never_splits_a_complex_store(dtype, batch, modes):
    (ptx,) = compiled(PUPIL_FIELDS, dtype, IMAGE, (modes, *IMAGE), (batch, modes), (2, *IMAGE))
    assert set(widths(ptx, "st")) == {2 * np.dtype(dtype).itemsize}
    assert b".local" not in ptx
    assert dtype == "float64" or b".f64" not in ptx


def test_a_users_formula_never_splits_a_complex_access():
    @elementwise
    def rotate(z, w):
        return 1j * z.conjugate() / w

    (ptx,) = compiled(rotate.operation, "complex128", IMAGE, IMAGE[1:], setting=(None, None))
    assert set(widths(ptx, "ld")) == set(widths(ptx, "st")) == {16}


@pytest.mark.parametrize("dtype", ["uint16", "float32", "float64"])
@pytest.mark.parametrize(("shape", "axes"), [((2048, 2048, 50), (0, 1)), ((50, 2048, 2048), (1, 2))])
def test_mean_reads_runs_of_values_and_has_no_atomics(dtype, shape, axes):
    stages = compiled(MEAN, dtype, shape, setting=(axes, False, None))
    assert widths(stages[0], "ld").count(4 if dtype == "uint16" else 16) >= 8
    assert not any(re.search(rb"\b(atom|red)\.|\.local", ptx) for ptx in stages)


@pytest.mark.parametrize(
    ("dtype", "shape", "axes", "skip_nan"),
    [
        ("float32", (80, 60, 50), (0, 1), False),
        ("float32", (500, 400, 300), (0, 2), True),
        ("uint8", (2**16, 2**16, 3), (0, 1), False),
        ("bool", (100, 1001, 1001), 0, False),
        ("uint8", (2**20, 50), 1, False),
        ("uint8", (2**20, 9), 1, False),
        ("uint8", (2**20, 3), 1, False),
        ("float32", (2**20, 3), 1, True),
        ("float32", (2**20, 50), 1, True),
        ("float32", (50, 5000, 3), (0, 2), True),
        ("int64", (100_000, 1000), 1, False),
    ],
)
def test_every_path_of_mean_compiles(dtype, shape, axes, skip_nan):
    cubins = compiled(MEAN, dtype, shape, setting=(axes, skip_nan, None), ptx=False)
    assert {cubin[:4] for cubin in cubins} == {b"\x7fELF"}
