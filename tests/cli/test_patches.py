"""`phasediv solve --patch`."""

import csv
from pathlib import Path

import numpy as np
import pytest
from support.fields import light, scene_for
from support.imaging import draw_wavefront, expose

import phasediv

FLAGS = "--sampling 2 --defocus '0, 1 wave pv' --modes 8 --patch 64 -o out"
SHAPE = (100, 150)
TRUTH = draw_wavefront(8, 0.5, frames=2)
BURST = expose(light(scene_for(SHAPE), SHAPE, TRUTH), 3e4)


def rows():
    return list(csv.DictReader(Path("out/coefficients.csv").read_text().splitlines()))


def test_a_pair_gives_a_mosaic_and_maps(run, device):
    pair = BURST[0].copy()
    pair[:, :70, :70] = np.nan
    np.save("pair.npy", pair)
    outcome = run(f"solve pair.npy {FLAGS} --json --order fringe --device {device}")
    document, result = outcome.json, phasediv.Result.load("out")
    assert outcome.status == 3 and document["borrowed"][0][0] is True and document["borrowed"][1][2] is False
    assert np.shape(document["coefficients"]) == (2, 3, 5) and document["centres"][1][2] == [67.5, 117.5]
    assert abs(result.coefficients - TRUTH[0]).max() < 0.15 and result.settings["files"] == ["pair.npy"]
    np.testing.assert_array_equal(phasediv.read("out/restored.tif"), result.image)
    last = rows()[-1]
    assert (last["patch_row"], last["patch_column"], last["centre_column"]) == ("1", "2", "117.5")
    assert float(last["coefficient"]) == pytest.approx(document["coefficients"][1][2][-1])
    page = Path("out/report.html").read_text("utf-8")
    assert "Across the field" in page and page.count('alt="Fringe ') == 5 and 'alt="Reliable"' in page
    run("restore pair.npy --result out").assert_refused("a wavefront for each patch")


def test_a_burst_in_patches(run):
    np.save("burst.npy", BURST)
    outcome = run(f"solve burst.npy --channel-axis 1 --burst {FLAGS} --overlap 50%")
    assert outcome.status in (0, 3) and "over 12 patches and 2 frames" in outcome.out
    assert abs(phasediv.Result.load("out").coefficients - TRUTH).max() < 0.15
    assert len(rows()) == 12 * 2 * 5 and rows()[-1]["frame"] == "1"


def test_a_shared_wavefront_reads_like_a_plain_one(run):
    np.save("pair.npy", BURST[0])
    document = run(f"solve pair.npy {FLAGS} --shared --json").json
    assert document["reliable"] is True and abs(document["coefficients"] - TRUTH[0]).max() < 0.05
    assert "one wavefront for all, 0 left out" in Path("out/report.html").read_text("utf-8")
    assert run("restore pair.npy --result out").status == 0


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--patch 4", "16 pixels or more"),
        ("--overlap 2", "from 0 to 0.75"),
        ("--scene point", "extended scene"),
    ],
)
def test_refusals(run, options, words):
    np.save("pair.npy", BURST[0])
    run(f"solve pair.npy {FLAGS} {options}").assert_refused(words)
    assert not Path("out").exists()
