"""The examples run as they stand, and find the wavefronts that they simulate."""

import runpy
from pathlib import Path

import pytest
from support.trials import assert_recovered

EXAMPLES = sorted((Path(__file__).parents[1] / "examples").glob("*.py"))


def test_there_is_an_example_for_each_kind_of_measurement():
    assert {"telescope", "microscope", "burst"} <= {path.stem for path in EXAMPLES}


def test_the_closed_loop_reaches_what_its_mirror_can_make(capsys):
    names = runpy.run_path(str(EXAMPLES[0].with_stem("closed_loop")))
    first, *_, last = (float(line.split()[0]) for line in capsys.readouterr().out.splitlines())
    assert first > 0.5 and last < 0.06 and last == pytest.approx(names["left"], rel=0.1)


@pytest.mark.parametrize(
    "path", [each for each in EXAMPLES if each.stem != "closed_loop"], ids=lambda path: path.stem
)
def test_an_example_finds_its_truth(path, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = runpy.run_path(str(path), run_name="__main__")
    assert_recovered(names["result"].to_host(), names["truth"], 0.15)
    assert "Strehl ratio" in capsys.readouterr().out
    assert not list(tmp_path.iterdir())
