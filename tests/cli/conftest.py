import json
import shlex
from typing import NamedTuple

import pytest

from phasediv.cli.main import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        """Standard output as exactly one strict JSON object."""
        assert self.err == ""
        return json.loads(self.out, parse_constant=pytest.fail)

    def assert_refused(self, words):
        assert self.status in (1, 2) and self.out == ""
        assert self.err.startswith("phasediv: error: ") and self.err.count("\n") == 1
        assert words in self.err and "unexpected" not in self.err


@pytest.fixture
def run(capfd, tmp_path, monkeypatch):
    """Run a command line, written as in a shell, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(line):
        status = main(shlex.split(line))
        return Outcome(status, *capfd.readouterr())

    return run
