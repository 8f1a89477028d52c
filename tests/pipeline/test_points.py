"""A field of stars or beads, in Python and on the command line."""

import csv
import json
from functools import cache

import numpy as np
import pytest
from support import imaging
from support.trials import PLANES, assert_recovered, star

from phasediv import Doubt, InputError, Optics, Sensor, load_result, solve
from phasediv.cli.main import main

TRUTH, SHAPE = imaging.draw_wavefront(21, 0.7, seed=1), (230, 260)
GOOD = np.array([(40.3, 45.1), (45.0, 205.6), (118.5, 122.2), (185.2, 40.7), (190.8, 215.3), (126.1, 146.0)])
OTHERS = {"clump": [(40, 125, 0.7), (41.5, 126, 0.7)], "saturated": [(190, 125, 8)], "edge": [(115, 3, 0.8)]}


def wavefront_at(column, curved):
    return TRUTH + curved * np.eye(18)[0] * (column - 130) / 85


@cache
def field(photons=1e5, curved=0.1, others=True):
    """The focus changes along the columns."""
    sources = [(*place, 1 - 0.1 * n) for n, place in enumerate(GOOD)]
    light = np.zeros((3, SHAPE[0] + 96, SHAPE[1] + 96))
    for row, column, share in sources + [each for kind in OTHERS.values() for each in kind if others]:
        clean = {
            "size": 96,
            "noise": False,
            "photons": share,
            "oversampling": 3,
            "shift": (row % 1, column % 1),
        }
        light[:, int(row) : int(row) + 96, int(column) : int(column) + 96] += star(
            wavefront_at(column, curved), **clean
        )
    images = np.minimum(imaging.expose(light[:, 48:-48, 48:-48], photons, offset=100), 100 + 0.3 * photons)
    images[:, 80, 80] += 0.2 * photons  # a hot pixel
    return images


def test_each_source_is_solved_or_set_aside_with_its_reason(device, tmp_path):
    result = solve(field(), Optics(), PLANES, scene="points", device=device)
    np.testing.assert_allclose(
        sorted(result.sources.position[:, 0].tolist()), sorted(GOOD.tolist()), atol=0.1
    )
    own = np.array([wavefront_at(column, 0.1) for column in result.sources.position[:, 0, 1]])
    assert_recovered(result.sources, own, 0.03)
    assert_recovered(result, own.mean(axis=0), 0.02)
    assert result.sigma[0] > 5 * result.sigma[1]  # The mean focus is only as sure as its scatter allows.
    assert len(result.set_aside) == len(OTHERS)
    for kind, ((row, column, _), *_) in OTHERS.items():
        assert any(
            kind in each.reason and np.hypot(each.row - row, each.column - column) < 3
            for each in result.set_aside
        )
    result.save(tmp_path / "result.npz")
    loaded = load_result(tmp_path / "result.npz")
    assert loaded.set_aside == result.set_aside
    np.testing.assert_array_equal(loaded.sources.wavefront(16), result.sources.wavefront(16))


def test_faint_sources_together_are_surer_than_one_and_a_blank_field_says_so(device):
    faint = field(3e3, 0, others=False)
    blank = imaging.expose(0 * faint, 1, offset=100)
    result = solve([faint, blank], Optics(), PLANES, scene="points", device=device)
    assert_recovered(result[0], TRUTH, 0.07)
    assert result[0].error < 0.55 * np.median(result[0].sources.error)
    assert result.flags[1] & Doubt.NO_SIGNAL
    with pytest.raises(InputError, match="pick one"):
        _ = result.sources


def test_a_channel_from_another_camera_may_lie_far_off(device):
    images = field(curved=0, others=False).copy()
    images[2] = np.roll(images[2], (9, -14), (0, 1))
    result = solve(images, Optics(), PLANES, scene="points", device=device)
    assert result.sources.shape == (len(GOOD),)
    assert_recovered(result, TRUTH, 0.01)
    np.testing.assert_allclose(result.shift[2], (9, -14), atol=0.1)


def test_the_command_writes_the_sources_and_their_maps(tmp_path, capsys):
    np.save(tmp_path / "field.npy", field())
    options = ["--sampling", "2", "--defocus", "-1.5,0,1.5", "--scene", "points", "-o", str(tmp_path / "out")]
    assert main(["solve", str(tmp_path / "field.npy"), *options]) == 0
    assert "6 in the joint wavefront" in capsys.readouterr().out
    rows = list(csv.DictReader((tmp_path / "out" / "sources.csv").read_text().splitlines()))
    assert [bool(row["set_aside"]) for row in rows] == [False] * 6 + [True] * 3
    assert float(rows[0]["noll_5"]) == pytest.approx(TRUTH[1], abs=0.02)
    assert len(json.loads((tmp_path / "out" / "coefficients.json").read_text())["set_aside"]) == 3
    page = (tmp_path / "out" / "report.html").read_text()
    assert all(words in page for words in ("Through focus", "A dot a source", "it is saturated"))


def test_a_sensor_refuses_a_field():
    with pytest.raises(InputError, match="is for `solve`"):
        Sensor(SHAPE, Optics(), PLANES, scene="points")
