"""Commands for a deformable mirror, against a plain least-squares fit."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy.optimize import lsq_linear
from support import imaging
from support.trials import star

from phasediv import Doubt, InputError, Mirror, Optics, Sensor, solve
from phasediv.cli.main import main

PLANES, AXIS = (-2, 0, 2), (np.arange(64) + 0.5) / 32 - 1
X, Y = np.meshgrid(AXIS, AXIS)
LIT = np.hypot(X, Y) < 1
PLANE = np.c_[np.ones(LIT.sum()), X[LIT], Y[LIT]]
FLAW = imaging.map_of(imaging.as_phase(imaging.draw_wavefront(28, 0.6, seed=1)), 64)


def influence_of(count):
    places = np.linspace(-1, 1, count)
    bumps = 0.15 ** ((AXIS - places[:, None]) / (places[1] - places[0])) ** 2
    return np.einsum("ay,bx->abyx", bumps, bumps).reshape(-1, 64, 64)


INFLUENCE = influence_of(12)


def without_plane(values):
    return values - PLANE @ np.linalg.lstsq(PLANE, values)[0]


def left_by(command, influence=INFLUENCE):
    return without_plane(FLAW[LIT] + command @ influence[:, LIT]).std()


def fitting_limit(stroke, influence=INFLUENCE):
    best = lsq_linear(
        without_plane(influence[:, LIT].T), -without_plane(FLAW[LIT]), (-stroke, stroke), "bvls"
    )
    return left_by(best.x, influence)


def observed(command, seed=0, influence=INFLUENCE):
    return star(lambda x, y: FLAW + np.tensordot(command, influence, 1), PLANES, size=64, seed=seed)


@cache
def first_result():
    return solve(observed(np.zeros(144)), Optics(), PLANES, scene="point", modes=28)


def test_a_closed_loop_reaches_the_fitting_limit_without_piston_or_tilt(device):
    mirror, command = Mirror(INFLUENCE, stroke=4), np.zeros(144)
    sensor = Sensor((64, 64), Optics(), PLANES, scene="point", map_size=32, warm_start=True, device=device)
    for step in range(5):
        command = mirror.command(sensor(observed(command, step)), command).values
    assert left_by(command) < 1.1 * fitting_limit(4)
    assert abs(np.linalg.lstsq(PLANE, command @ INFLUENCE[:, LIT])[0]).max() < 0.01


def test_influence_functions_as_modes_are_judged_by_their_wavefront(device):
    """Sums of them that make piston or tilt are not measured, and have wide error bars that do not matter."""
    influence = influence_of(5)
    truth = np.random.default_rng(0).normal(0, 0.7, 25)
    images = star(lambda x, y: np.tensordot(truth, influence, 1), PLANES, size=64)
    result = solve(images, Optics(), PLANES, scene="point", modes=influence, device=device)
    error = without_plane((result.coefficients - truth) @ influence[:, LIT]).std()
    assert result.reliable and error < 3 * result.error < 0.02 < np.linalg.norm(result.sigma)


@pytest.mark.parametrize(
    "stroke", [0.3, (0, 1), np.outer([-1, 1], np.linspace(0.2, 2, 144))], ids=["one", "two", "each"]
)
def test_a_command_keeps_within_the_stroke_and_says_what_is_left(stroke):
    mirror = Mirror(INFLUENCE, stroke)
    values, residual, limited = mirror.command(first_result())
    assert (mirror.low <= values).all() and (values <= mirror.high).all() and limited.any()
    assert residual == pytest.approx(left_by(values), rel=0.05)


def test_a_command_leaves_alone_what_the_result_does_not_measure():
    waffle = 0.2 * (-1.0) ** np.add.outer(np.arange(12), np.arange(12)).ravel()
    mirror = Mirror(INFLUENCE)
    change = mirror.command(first_result(), waffle).values - mirror.command(first_result()).values
    assert np.std((change - waffle) @ INFLUENCE[:, LIT]) < 0.1 * np.std(waffle @ INFLUENCE[:, LIT])


def test_refusals():
    doubted = replace(first_result(), flags=np.int32(Doubt.AMBIGUOUS), reliable=np.False_)
    with pytest.raises(InputError, match="not reliable"):
        Mirror(INFLUENCE).command(doubted)
    assert Mirror(INFLUENCE).command(doubted, unreliable=True).residual < 0.1
    with pytest.raises(InputError, match="each of the 144 actuators"):
        Mirror(INFLUENCE).command(first_result(), np.zeros(140))
    with pytest.raises(InputError, match="stroke takes"):
        Mirror(INFLUENCE, (1, -1))


def test_the_command_line_gives_the_same_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    first_result().save("result.npz")
    np.save("pokes.npy", INFLUENCE)
    current = np.linspace(-0.1, 0.1, 144)
    np.savetxt("now.csv", current.reshape(12, 12), delimiter=",", encoding="utf-8-sig")
    words = ["mirror", "result.npz", "--influence", "pokes.npy", "--stroke", "-1,1.5", "--current", "now.csv"]
    assert main([*words, "-o", "next.txt"]) == 0
    expected = Mirror(INFLUENCE, (-1, 1.5)).command(first_result(), current).values
    np.testing.assert_allclose(np.loadtxt("next.txt"), expected, atol=1e-6)
    assert main([*words, "-o", "now.csv", "--overwrite"]) == 1
    assert "will be left" in capsys.readouterr().out
