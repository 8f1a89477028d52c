"""The figure, the report and the tables show every kind of result, and keep users' text as text."""

import io
from html.parser import HTMLParser

import numpy as np
import pytest
from support.results import made_up_result

import phasediv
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
        "Convergence",
        "Reliable",
    )
    for part in (*parts, f"{result.coefficients[0]:+.3f}± {result.sigma[0]:.3f}", "negates every even mode"):
        assert part in page.text
    assert len(page.links) == 10 and all(link.startswith("data:image/png") for link in page.links)


def test_an_unreliable_result_says_why_and_what_to_try():
    result = made_up_result(flags=phasediv.Doubt.RESIDUAL)
    for text in (page_of(result).text, result_text(Summary.of(result)), result._repr_html_()):
        words = " ".join(text.split())
        assert "Not reliable" in words and "residual stands above the noise. It has" in words
        assert "Check the optics" in words and "--region" in words and "--fit-amplitude" not in words


def test_users_text_stays_text():
    hostile = "<script>alert(1)</script>$\\frac$\x1b[31m"
    basis = phasediv.CustomBasis([X * X, X * Y], names=[hostile, "b"])
    result = made_up_result(basis, settings={"files": [hostile], hostile: hostile})
    for page in (page_of(result, subject=hostile), Page(result._repr_html_())):
        assert "script" not in page.tags and "<script>alert(1)</script>" in page.text
    assert "\x1b" not in result_text(Summary.of(result))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("options", "images", "words"),
    [
        ({"batch": (2, 3)}, np.broadcast_to(IMAGES, (2, 3, *IMAGES.shape)), "first of 6 problems"),
        ({"modes": phasediv.KarhunenLoeve(30), "frames": 5, "diversity": [0]}, IMAGES[:1], "Frame by frame"),
        ({"position": np.array([[3.0, 30], [4, 30]]), "amplitude": X * X}, IMAGES, "Pupil amplitude"),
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
    assert ("50%" in stream.getvalue()) if terminal else (update is None and stream.getvalue() == "")
