"""Through any kills, edits, additions and changes of option, `batch` refuses or ends as a fresh run does."""

import os
import random
import shutil
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from support.imaging import Instrument, extended

import phasediv
from phasediv.pipeline.series import runner, worker

TRUTH = np.random.default_rng(0).normal(0, 0.15, (16, 5))
PAIRS = extended(Instrument(across=64), TRUTH, size=64, reach=24, photons=3e4).astype(np.uint16)
FLAGS = "--sampling 2 --defocus '0, 1 wave pv' --modes 8 --device cpu"
OPTIONS = (
    "",
    "--no-images",
    "--average --group 3",
    "--average --group 2",
    "--dark dark.npy",
    "--format fits",
)
TIME = 10**18  # Of every file, so that only their contents tell them apart.


class Killed(BaseException):
    pass


@contextmanager
def killed_after(changes):
    """After so many files have been renamed or removed, no other is: not even by the cleaning up."""
    made = count()

    def mortal(change):
        def changing(path, *arguments, **options):
            if ".lock" not in str(path) and next(made) >= changes:
                raise Killed
            return change(path, *arguments, **options)

        return changing

    names = ("replace", "rename", "unlink", "rmdir")
    with suppress(Killed), mock.patch.multiple(os, **{name: mortal(getattr(os, name)) for name in names}):
        yield


def save(name, image):
    np.save(name, image)
    os.utime(name, ns=(TIME, TIME))


def files(folder):
    return {path: path.read_bytes() for path in Path(folder).glob("[!.]*/[!.]*")} | {
        path: path.read_bytes() for path in Path(folder).glob("[!.]*.*")
    }


def outcome(folder):
    images = {path.name: phasediv.read(path).tobytes() for path in Path(folder).glob("restored/*")}
    return Path(folder, "coefficients.csv").read_text("utf-8"), images


class Night:
    """Two folders of frames and a command, which a user keeps changing."""

    def __init__(self, seed):
        self.random, self.names, self.frames = random.Random(seed), ["a", "b"], 0
        for name in self.names:
            Path(name).mkdir()
        self.options = self.random.choice(OPTIONS)
        self.change_dark()
        self.add_frames(4)

    def write(self, number):
        for name, image in zip("ab", self.random.choice(PAIRS), strict=True):
            save(f"{name}/{number}.npy", image)

    def add_frames(self, least=1):
        for _ in range(self.random.randint(least, least + 1)):
            self.write(self.frames)
            self.frames += 1

    def rewrite_frame(self):
        self.write(self.random.randrange(self.frames))

    def damage_frame(self):
        Path(f"b/{self.random.randrange(1, self.frames)}.npy").write_bytes(b"lost")

    def swap_channels(self):
        self.names.reverse()

    def change_options(self):
        self.options = self.random.choice(OPTIONS)

    def change_dark(self):
        save("dark.npy", np.full((64, 64), self.random.randrange(1000), np.uint16))

    def delete_output(self):
        if written := sorted(files("out")):
            self.random.choice(written).unlink()

    def delete_parts(self):
        shutil.rmtree("out/parts", ignore_errors=True)

    def change(self):
        rare = (self.rewrite_frame, self.damage_frame, self.swap_channels, self.change_options)
        rare += (self.change_dark, self.delete_parts)
        self.random.choice([*rare, *[self.add_frames, self.delete_output, lambda: None] * 3])()

    def command(self, folder):
        return f"batch {' '.join(self.names)} {FLAGS} {self.options} -o {folder}"


@pytest.mark.parametrize("seed", range(int(os.environ.get("PHASEDIV_TEST_SEEDS", 6))))
def test_batch_refuses_or_ends_as_a_fresh_run_does(run, monkeypatch, capfd, seed):
    monkeypatch.setattr(runner, "_MOST_ITEMS", 2)
    monkeypatch.setitem(worker.THREADS, "cpu", 1)
    monkeypatch.setattr("phasediv.report.series.series_figure", lambda *_: mock.Mock(png=lambda: b"plot"))
    night, overwrite, compared = Night(seed), "", 0
    for step in range(14):
        if night.random.random() < 0.5:
            with killed_after(night.random.randrange(24)):
                run(f"{night.command('out')} {overwrite}")
            capfd.readouterr()
            overwrite = night.random.choice([overwrite, ""])
            if night.random.random() < 0.4:
                night.change()
        before, deciding = files("out"), Path("out/.replacing").exists()
        ended = run(f"{night.command('out')} {overwrite}")
        if ended.status == 1:
            ended.assert_refused("no item could be used" if overwrite else "")
            assert files("out") == before or deciding
            overwrite = "--overwrite"
            continue
        assert ended.status == run(night.command(f"fresh{step}")).status
        assert outcome("out") == outcome(f"fresh{step}")
        assert not list(Path("out").rglob("*.part"))
        overwrite, compared = night.random.choice(["", "", "", "--overwrite"]), compared + 1
        night.change()
    assert compared
