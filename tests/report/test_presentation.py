"""The figure, the report and the tables show every kind of result, and keep users' text as text."""

import io
import re
from html.parser import HTMLParser

import numpy as np
import pytest
from support.results import made_up_result

import phasediv
from phasediv import Doubt
from phasediv.report import progress
from phasediv.report.summary import Summary
from phasediv.report.tables import result_text

matplotlib = pytest.importorskip("matplotlib")

from phasediv.report.page import report_page  # noqa: E402
from phasediv.report.pictures import Pictures  # noqa: E402

IMAGES = np.random.default_rng(0).normal(1000, 50, (2, 32, 40))
Y, X = np.mgrid[-1:1:32j, -1:1:32j]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def page_of(result, images=IMAGES, subject="a.fits"):
    return Page(report_page(Pictures(Summary.of(result, images)), subject))


def test_the_report_has_every_part_and_needs_no_other_file():
    result = made_up_result()
    page = page_of(result)
    parts = (
        "Before and after",
        "Wavefront",
        "Point spread function",
        "MTF",
        "Residuals",
        "Spectrum of the residual",
        "No fringes or filtered noise",
        "Convergence",
        "Reliable",
    )
    for part in (*parts, f"{result.coefficients[0]:+.3f}± {result.sigma[0]:.3f}", "negates every even mode"):
        assert part in page.text
    assert len(page.links) == 13 and all(link.startswith("data:image/png") for link in page.links)


def everywhere(result):
    """The words of the report, the terminal and the notebook."""
    texts = (page_of(result).text, result_text(Summary.of(result)), Page(result._repr_html_()).text)
    return [" ".join(text.split()) for text in texts]


def calibrated(**fields):
    """The defocus was freed, the warp was not, and the sampling was fixed."""
    values, errors = [0.17, 0, *[0] * 8], [0.018, 0, *[0] * 4, 1e-4, 2e-4, 2e-4, 1e-4]
    return made_up_result(
        terms=np.array([values, errors, [1, *[0] * 9]]),
        term_shapes=(("diversity", (1,)), ("sampling", (1,)), ("warp", (2, 4))),
        settings={"fixed": ["sampling"]},
        **fields,
    )


def test_what_was_found_of_the_instrument_is_said_in_the_users_units():
    result = calibrated()
    for words in everywhere(result):
        assert re.search(r"The defocus is 1\.170? ± 0\.0(2|18) times what you gave\.", words)
        assert "is turned" not in words
    page, (turn, *stretch) = page_of(result).text, result.instrument["warp"].sigma[1]
    assert f"warp ± {turn:.2g} degrees, ± {max(stretch):.2g} %" in page
    assert "Fixed as you askedsampling" in page and "sampling ±" not in page


def test_a_result_without_terms_claims_nothing_about_the_instrument():
    for words in everywhere(made_up_result(defocus_scale=np.array(1.1))):
        assert "The fit converged" in words and "instrument as you gave it" not in words
    assert "Defocus scale" in result_text(Summary.of(made_up_result(defocus_scale=np.array(1.1))))


def test_the_pictures_include_the_finer_modes():
    fine = calibrated(fine=np.array([[0.5], [0.01], [1]]), fine_noll=(22,))
    pictures = Pictures(Summary.of(fine))
    np.testing.assert_allclose(pictures.wavefront.values, fine.wavefront(256))
    assert abs(pictures.psf.values - Pictures(Summary.of(calibrated())).psf.values).max() > 0.5


@pytest.mark.parametrize(
    ("options", "said", "unsaid"),
    [
        ({}, "Reliable.? ?The error bars can be believed", "photon noise;"),
        (
            {"misfit": np.array(4.2)},
            "4.2 times the power of the photon noise; the error bars allow",
            "Not rel",
        ),
        ({"flags": Doubt.UNCERTAIN}, "too wide to be useful. Use a larger region", "The residual has"),
        (
            {"flags": Doubt.UNCERTAIN | Doubt.RESIDUAL, "misfit": np.array(30.0)},
            "30.0 times .* makes the error bars too wide.* free the terms that you fixed",
            "more light",
        ),
        ({"flags": Doubt.RESIDUAL, "frames": 3}, "Some frames fit worse than the rest", "too wide"),
        (
            {"flags": Doubt.SWAPPED | Doubt.NOT_CONVERGED},
            "order of the files.*true focus.*not converge",
            "--fit",
        ),
        ({"flags": Doubt.MISALIGNED}, "Not reliable.*without --aligned", "swapped"),
    ],
    ids=["clean", "high residual", "faint", "wide from the residual", "stray frame", "swapped", "misaligned"],
)
def test_the_verdict_says_why_and_what_to_try(options, said, unsaid):
    for words in everywhere(calibrated(**options)):
        assert re.search(said, words) and unsaid not in words


def test_fringes_are_named_wherever_a_result_is_shown():
    residuals = made_up_result().residuals + 10 * np.cos(np.arange(40) * np.pi / 2)
    for words in everywhere(made_up_result(residuals=residuals)):
        assert "fringes that repeat every 4.0 pixels along x" in words


def test_users_text_stays_text():
    hostile = "<script>alert(1)</script>$\\frac$\x1b[31m"
    basis = phasediv.CustomBasis([X * X, X * Y], names=[hostile, "b"])
    result = made_up_result(basis, settings={"files": [hostile], "fixed": [hostile], hostile: hostile})
    for page in (page_of(result, subject=hostile), Page(result._repr_html_())):
        assert "script" not in page.tags and "<script>alert(1)</script>" in page.text
    assert "\x1b" not in result_text(Summary.of(result))


POINT = {"position": np.array([[3.0, 30], [4, 30]]), "flux": np.full(2, 1e4), "background": np.ones(2)}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("options", "images", "words"),
    [
        ({"batch": (2, 3)}, np.broadcast_to(IMAGES, (2, 3, *IMAGES.shape)), "first of 6 problems"),
        ({"modes": phasediv.KarhunenLoeve(30), "frames": 5, "diversity": [0]}, IMAGES[:1], "Frame by frame"),
        ({**POINT, "amplitude": X * X}, IMAGES, "Pupil amplitude"),
        ({"image": None, "residuals": None}, None, "Wavefront"),
        (
            {"coefficients": np.zeros(8), "image": np.zeros((32, 40)), "noise": np.zeros(2)},
            IMAGES * np.nan,
            "0.00",
        ),
    ],
    ids=["batch", "burst", "point", "no images", "blank"],
)
def test_every_kind_of_result_can_be_shown(options, images, words):
    result = made_up_result(**options)
    assert words in page_of(result, images).text
    assert phasediv.plot_result(result, images)._repr_png_().startswith(b"\x89PNG")
    assert "table" in Page(result._repr_html_()).tags


def test_the_figure_shows_the_results_own_values_and_sets_nothing_global(capfd):
    before = dict(matplotlib.rcParams)
    result = made_up_result()
    figure = result.plot()
    figure.savefig(io.BytesIO(), format="pdf")
    bars = figure.axes[-1].collections[0].get_paths()
    np.testing.assert_allclose([bar.vertices[1, 1] for bar in bars], result.coefficients, rtol=1e-6)
    assert f"{result.rms:.3f} rad" in figure.texts[0].get_text()
    assert dict(matplotlib.rcParams) == before and capfd.readouterr() == ("", "")


@pytest.mark.parametrize("terminal", [True, False])
def test_a_progress_bar_shows_only_on_a_terminal(monkeypatch, terminal):
    class Stream(io.StringIO):
        def isatty(self):
            return terminal

    class Immediate:
        def __init__(self, _delay, function):
            self.start, self.cancel, self.join = function, lambda: None, lambda: None

    stream = Stream()
    monkeypatch.setattr("sys.stderr", stream)
    monkeypatch.setattr(progress.threading, "Timer", Immediate)
    monkeypatch.setenv("TERM", "xterm")
    with progress.progress_bar("Solving") as update:
        if terminal:
            update(1, 2)
        monkeypatch.setattr(progress, "kernels_compiled", lambda: 7)
    assert ("kernels compiled for later runs: 7" in stream.getvalue()) == terminal
    assert ("50%" in stream.getvalue()) if terminal else (update is None and stream.getvalue() == "")
