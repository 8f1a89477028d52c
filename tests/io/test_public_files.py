"""Files that other people's programs wrote, against their published shapes and means."""

from pathlib import Path

import numpy as np
import pytest

import phasediv

REAL = Path(__file__).parents[3] / "shared" / "real"
pytestmark = pytest.mark.skipif(not REAL.is_dir(), reason="the public sample files are not here")
pytest.importorskip("astropy")


@pytest.mark.parametrize(
    ("name", "shape", "mean"),
    [
        ("formats/scale.fits", (21, 20), 531.43516),
        ("formats/arange.fits", (7, 10, 11), 384.48831),
        ("formats/test0.fits:1", (40, 40), 313.13813),
        ("formats/test0.fits:2", (40, 40), 348.70375),
        ("formats/test0.fits:3", (40, 40), 308.7825),
        ("formats/test0.fits:4", (40, 40), 322.285),
        ("formats/m13.fits", (300, 300), 147.70441),
        ("formats/m13_rice.fits", (300, 300), 147.70441),
        ("formats/compressed_with_nan.fits", (12, 12), 71.912465),
        ("formats/resampled_hmi.fits", (100, 100), 45223.224),
        ("formats/test_still_stack.tif", (3, 300, 300), 9733.7206),
        ("formats/test3dmatrix_6.1_SOL2.mat", (2, 3, 4), 12.5),
        ("formats/test3dmatrix_7.4_GLNX86.mat", (2, 3, 4), 12.5),
        ("formats/testhdf5_7.4_GLNX86.mat", (1, 9), 3.1415927),
        ("cubes/an_hsi_image_sub_for_demo.mat", (51, 88, 72), 0.288813972),
        ("cubes/corn-kernel-hyperspectral.hdr", (31, 43, 580), 601.543934),
        ("microscope-files/cluster.nd2", (3, 10, 2, 31, 38), 68.377066),
        ("microscope-files/toxo.dv", (2, 17, 128, 128), 270.930459),
        ("microscope-files/image-03.zarr", (2, 100, 100), 501.246576),
        ("microscope-files/PR2729_frameOrderCombinedScanTypes.lif", (2, 4, 3, 2, 64, 64), 64.25),
        ("microscope-files/s_1_t_1_c_1_z_1.czi", (325, 475), 3651.559242),
    ],
)
def test_shape_and_mean(name, shape, mean, recwarn):
    values = phasediv.read(REAL / name)
    assert values.shape == shape
    assert np.nanmean(values, dtype=np.float64) == pytest.approx(mean, rel=1e-7)
    assert not recwarn.list


def test_the_measured_sets():
    stack = phasediv.read(REAL / "bead-stack" / "*.tif")
    assert stack.dtype == np.uint16
    assert np.unravel_index(stack.argmax(), stack.shape) == (12, 128, 131)
    assert phasediv.read(REAL / "bead-field/beads2_2img.mat:imgs").shape == (512, 512, 2)
    assert phasediv.read(REAL / "bead-field/beads2_unaberrated.tif").shape == (1002, 1002)
    assert phasediv.read(REAL / "sunrise").shape == (2, 952, 952)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("cluster.nd2", "167.809 nm, 500 nm, 525 nm, 700 nm, 0.95, 1"),
        ("toxo.dv", "132.62 nm, 300 nm, 525 nm, 632 nm, 1.35, 1.518"),
        ("image-03.zarr", "1000 nm"),
        ("PR2729*.lif", "3968.254 nm, -6227.615 nm, 537.5 nm, 642.5 nm, 0.22, 1"),
        ("s_1_t_1_c_1_z_1.czi", "1083.333 nm, 0.8, 1.000293"),
    ],
)
def test_the_optics_that_vendors_state(name, values):
    stated = phasediv.read_optics(REAL / "microscope-files" / name)
    assert {each.value for each in stated} == set(values.split(", "))


@pytest.mark.parametrize("name", ["pair", "point", "burst-kl", "field"])
def test_results_of_the_first_release_open_whole(name, tmp_path):
    folder = REAL.parent / "released" / "0.1.0"
    result, stored = phasediv.load_result(folder / f"{name}.npz"), np.load(folder / f"{name}.npz")
    np.testing.assert_allclose(result.wavefront(16), np.load(folder / "wavefronts.npz")[name], atol=1e-5)
    for key in {"coefficients", "sigma", "covariance", "flags", "image", "residuals"} & {*stored}:
        np.testing.assert_array_equal(getattr(result, key), stored[key], strict=True)
    assert not result.instrument and result.fine is None
    assert result.image_reliable.shape == result.shape and result.camera_misfit is None
    result.save(tmp_path / "again.npz")
    np.testing.assert_array_equal(phasediv.load_result(tmp_path / "again.npz").psf(16), result.psf(16))
