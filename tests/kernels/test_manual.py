"""The examples of docs/kernels.md, run in order."""

import re
import runpy
from pathlib import Path

import pytest


def test_the_examples_run(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "kernels.md").read_text(encoding="utf-8")
    script = tmp_path / "examples.py"
    script.write_text("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), encoding="utf-8")
    monkeypatch.setenv("PHASEDIV_CACHE", str(tmp_path))
    names = runpy.run_path(str(script))
    assert names["result"].mean() == 1
    assert float(names["power"].max()) == pytest.approx((2 / 2.01) ** 2)
