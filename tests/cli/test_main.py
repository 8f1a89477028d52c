"""Help, usage errors, failures and Ctrl-C."""

import subprocess
import sys

import pytest

from phasediv.cli import mean


@pytest.mark.parametrize("command", ["", "demo", "solve", "restore", "mean"])
def test_help_has_examples_and_loads_nothing_heavy(command):
    script = (
        "import sys; from phasediv.cli.main import main; status = main(sys.argv[1:]);"
        "sys.exit(status or 'numpy' in sys.modules)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, *command.split(), "--help"], capture_output=True, text=True
    )
    assert done.returncode == 0 and "examples:\n" in done.stdout


def test_the_package_runs_as_a_module():
    done = subprocess.run([sys.executable, "-m", "phasediv", "--version"], capture_output=True, text=True)
    assert done.returncode == 0 and done.stdout.startswith("phasediv 0.")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("slove a.fits", "did you mean solve?"),
        ("bench kernel", "did you mean bench kernels?"),
        ("solve a.fits --wavelenght=525nm", "did you mean --wavelength?"),
        ("solve a.fits --dark d1.fits d2.fits", "stray argument 'd2.fits'"),
        ("solve", "required: FILE"),
        ("solve a.fits --device tpu", "invalid choice"),
    ],
)
def test_wrong_usage_takes_one_line(run, line, words):
    outcome = run(line)
    outcome.assert_refused(words)
    assert outcome.status == 2


@pytest.mark.parametrize(
    ("error", "status", "words"),
    [
        (KeyboardInterrupt(), 130, "interrupted"),
        (MemoryError(), 1, "out of memory"),
        (ZeroDivisionError("a\nb"), 1, "ZeroDivisionError: a b (add --traceback"),
    ],
)
def test_no_traceback_unless_asked_for(run, monkeypatch, error, status, words):
    def fail(_arguments):
        raise error

    monkeypatch.setattr(mean, "run", fail)
    outcome = run("mean a.npy")
    assert outcome.status == status and words in outcome.err and outcome.err.count("\n") == 1
    with pytest.raises(type(error)):
        run("mean a.npy --traceback")
