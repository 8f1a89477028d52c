"""Nikon's ND2, through the nd2 package. Each stage position is a series."""

from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from pathlib import Path
from typing import Any

import nd2
import numpy as np

from phasediv.errors import InputError
from phasediv.io.cube import Box, Cube, Metadata, Statement
from phasediv.io.formats.common import by_planes, choose_series, lettered_cube


@contextmanager
def open_file(path: Path, pick: str | None) -> Iterator[Cube]:
    """Open the position that `pick` names, by number or by name."""
    with nd2.ND2File(path) as file:
        sizes, recorded = dict(file.sizes), file.attributes.sequenceCount
        loops = [length for letter, length in sizes.items() if letter not in "CYXS"]
        # The library shows channels before rows, but they lie side by side in each pixel.
        stored = sorted(sizes, key="YXCS".find)

        def read(index: tuple[int, ...], box: Box) -> Any:
            number = int(np.ravel_multi_index(index, loops)) if loops else 0
            if number >= recorded:  # The library would give zeros.
                raise InputError(
                    f"{path} holds {recorded:,} of its {prod(loops):,} frames; the acquisition was cut off, "
                    "so --select a part that was finished"
                )
            frame = file.read_frame(number)
            return (np.moveaxis(frame, 0, 2) if "C" in sizes else frame)[box]

        fetch, metadata = (
            by_planes(len(loops), file.dtype, read),
            Metadata("ND2", stated=lambda: _statements(file)),
        )
        cube = lettered_cube(path, {letter: sizes[letter] for letter in stored}, file.dtype, fetch, metadata)
        cube = cube.transposed([stored.index(letter) for letter in sizes])
        points = [loop.parameters.points for loop in file.experiment if loop.type == "XYPosLoop"]
        names = [point.name for point in points[0]] if points else [None]
        shape = tuple(length for letter, length in sizes.items() if letter != "P")
        number = choose_series(path, [(name, shape) for name in names], pick)
        yield cube[(*[slice(None)] * list(sizes).index("P"), number)] if "P" in sizes else cube


def _statements(file: Any) -> Iterator[Statement]:
    # The library has none of this for files of the first, JPEG 2000, version.
    for index, channel in enumerate(getattr(file.metadata, "channels", None) or ()):
        volume, microscope = channel.volume, channel.microscope
        sizes = zip(
            ("pixel", "pixel", "focus_step"), volume.axesCalibration, volume.axesCalibrated, strict=True
        )
        for key, size, calibrated in sizes:
            if calibrated:
                yield Statement(key, f"{size} um", "ND2 calibration")
        yield Statement("wavelength", f"{channel.channel.emissionLambdaNm} nm", "ND2 emission", index)
        yield Statement("na", f"{microscope.objectiveNumericalAperture}", "ND2 objective")
        yield Statement("index", f"{microscope.immersionRefractiveIndex}", "ND2 immersion")
