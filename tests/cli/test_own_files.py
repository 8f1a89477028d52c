"""From a file that states its optics, to files that state their scale and their verdict."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
from astropy import wcs
from astropy.io import fits
from support.microscopes import write_nd2

import phasediv
from phasediv import Optics

TRUTH = np.array([0.1, -0.25, 0.3, 0.15, -0.2, 0.1, 0.12, -0.1])
MICROSCOPE = Optics.microscope(wavelength="520 nm", na=0.85, pixel="130 nm")
TELESCOPE = Optics.telescope(wavelength="525 nm", diameter="1 m", pixel="0.05 arcsec")
PLANES = "-900 nm, -600 nm, -300 nm, 0 nm, 300 nm, 600 nm, 900 nm"
BEAD = phasediv.simulate("point", MICROSCOPE, PLANES, TRUTH, photons=1e5, background=20, size=96, seed=0)
PAIR = phasediv.simulate(phasediv.example_scene(128), TELESCOPE, "0, 1 wave pv", TRUTH, size=96, seed=0)
FLAGS = "--diameter 1m --defocus '0, 1 wave pv' --modes 11"


def save_pair(name, scale=0.05):
    cards = {"CDELT1": scale, "CDELT2": scale, "CUNIT1": "arcsec", "CUNIT2": "arcsec", "WAVELNTH": 5250}
    fits.writeto(name, PAIR.astype("f4"), fits.Header(cards | {"WAVEUNIT": "Angstrom"}))


def test_a_bead_in_a_microscopes_file_needs_no_flags(run):
    write_nd2("bead.nd2", BEAD[None].astype(np.uint16))
    outcome = run("solve bead.nd2 --scene point")
    result = phasediv.load_result("phasediv-result")
    assert outcome.status == 0 and outcome.err == "" and result.optics == MICROSCOPE
    assert np.linalg.norm(result.coefficients[:8] - TRUTH) < 0.12
    for line in ("pixel 130 nm", "focus step 300 nm", "wavelength 520 nm", "NA 0.85", "index 1"):
        assert f"  {line} from ND2" in outcome.out
    with tifffile.TiffFile("phasediv-result/psf.tif") as tiff:
        described = tiff.imagej_metadata
        assert tiff.pages.first.resolution == pytest.approx((1 / 0.13,) * 2)
        assert (described["unit"], described["xorigin"]) == ("um", 32)
    info = dict(line.split(" = ") for line in described["Info"].splitlines() if " = " in line)
    assert (info["RELIABLE"], float(info["WAVELNTH"])) == ("True", 520)
    assert float(info["WFE_RMS"]) == pytest.approx(result.rms, rel=1e-5)


def test_a_flag_wins_and_the_disagreement_is_pointed_out(run):
    save_pair("pair.fits", scale=0.06)
    outcome = run(f"solve pair.fits {FLAGS} --pixel 50mas --json")
    assert outcome.status == 0 and "wavelength 525 nm from FITS WAVELNTH" in outcome.out
    assert (
        outcome.err == "phasediv: note: --pixel 50mas is used, but the file says 0.06 arcsec (FITS CDELT1)\n"
    )


def test_fits_outputs_carry_their_scale_unit_wavelength_and_verdict(run):
    save_pair("pair.fits")
    run(f"solve pair.fits {FLAGS} --unit nm --region 4:92,8:96 -o out")
    result = phasediv.load_result("out")
    headers = {path.stem: fits.getheader(path) for path in Path("out").glob("*.fits")}
    assert headers.keys() == {"restored", "residuals", "wavefront", "psf"}
    for name, header in headers.items():
        assert header["RELIABLE"] is True and header["VERDICT"] == "reliable"
        assert header["WFE_RMS"] == pytest.approx(result.rms, rel=1e-5) and 0 < header["WFE_SIG"] < 0.1
        assert ("wavelength", "525 nm") in [each[:2] for each in phasediv.read_optics(f"out/{name}.fits")]
    np.testing.assert_array_equal(fits.getdata("out/residuals.fits"), result.residuals)
    assert headers["residuals"]["CRPIX1"] == headers["restored"]["CRPIX1"] == -8
    np.testing.assert_allclose(wcs.WCS(headers["psf"]).wcs_pix2world([[32, 34]], 0), [[0, 0.1]], atol=1e-9)
    edges = wcs.WCS(headers["wavefront"]).wcs_pix2world([[-0.5, 127.5]], 0)
    np.testing.assert_allclose(edges, [[-0.5, 0.5]])
    assert [headers["wavefront"]["BUNIT"], headers["wavefront"]["CUNIT1"], headers["psf"]["CUNIT1"]] == [
        "nm",
        "m",
        "arcsec",
    ]


def test_a_series_takes_its_optics_from_the_first_file_and_holds_the_rest_to_them(run):
    for number, scale in enumerate((0.05, 0.05001, 0.1)):
        save_pair(f"{number}.fits", scale)
    fits.writeto("3.fits", np.ones_like(PAIR, "f4"), fits.getheader("0.fits"))
    outcome = run(f"batch '*.fits' {FLAGS} -o out")
    assert outcome.status == 4 and "pixel 0.05 arcsec from FITS CDELT1" in outcome.out
    assert "2.fits [0] states pixel 0.1 arcsec" in outcome.err
    headers = [fits.getheader(path) for path in sorted(Path("out/restored").iterdir())]
    assert [header["RELIABLE"] for header in headers] == [True, True, False]
    assert "no signal" in headers[2]["VERDICT"]
