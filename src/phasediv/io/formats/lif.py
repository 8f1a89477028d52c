"""Leica's LIF, through liffile. Each image in the project is a series."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import liffile
import numpy as np
from numpy.typing import NDArray

from phasediv.io.cube import Box, Cube, Metadata, Statement
from phasediv.io.formats.common import choose_series, lettered_cube, require_size

_DIMENSIONS = {"1": ("X", "pixel"), "2": ("Y", "pixel"), "3": ("Z", "focus_step")}  # by DimID
_OBJECTIVE = {"NumericalAperture": "na", "RefractionIndex": "index"}


@contextmanager
def open_file(path: Path, pick: str | None) -> Iterator[Cube]:
    """Open the image that `pick` names, by number or by name."""
    with liffile.LifFile(path) as file:
        images = [image for image in file.images if not image.is_flim]  # Those hold photons, not pixels.
        image = images[choose_series(path, [(image.name, image.shape) for image in images], pick)]
        require_size(path, image.memory_block.offset + image.memory_block.size)

        def fetch(box: Box) -> NDArray[Any]:
            if "S" not in image.sizes:
                return np.asarray(image.asarray(out="memmap")[box])
            return np.array(image.asarray(out="memmap", mode="c")[box])  # It swaps red and blue in place.

        metadata = Metadata("LIF", stated=lambda: _statements(image.xml_element.find("Data/Image")))
        yield lettered_cube(path, image.sizes, image.dtype, fetch, metadata)


def _statements(image: Element) -> Iterator[Statement]:
    for dimension in image.iterfind("ImageDescription/Dimensions/DimensionDescription"):
        steps = int(dimension.attrib["NumberOfElements"]) - 1  # Its length runs from the first to the last.
        if steps and dimension.get("DimID") in _DIMENSIONS:
            axis, key = _DIMENSIONS[dimension.attrib["DimID"]]
            size = f"{float(dimension.attrib['Length']) / steps} {dimension.get('Unit')}"
            yield Statement(key, size, f"LIF dimension {axis}")
    for setting in image.iterfind("Attachment[@Name='HardwareSetting']/*[@NumericalAperture]"):
        yield from (Statement(key, setting.get(name, ""), f"LIF {name}") for name, key in _OBJECTIVE.items())
        yield from _wavelengths(setting, len(image.findall("ImageDescription/Channels/ChannelDescription")))
    # LAS AF, the older program, lists its settings as records.
    for record in image.iterfind("Attachment/HardwareSetting//FilterSettingRecord"):
        if (name := record.get("Attribute", "")) in _OBJECTIVE:
            yield Statement(_OBJECTIVE[name], record.get("Variant", ""), f"LIF {name}")


def _wavelengths(setting: Element, channels: int) -> Iterator[Statement]:
    """A camera's emission filters, or the middle of the band that each of a confocal's detectors takes."""
    found = [each.get("EmissionWavelength") for each in setting.iterfind(".//WideFieldChannelInfo")]
    active = {each.get("Channel") for each in setting.iterfind(".//Detector[@IsActive='1']")}
    bands = [each for each in setting.iterfind(".//MultiBand") if each.get("Channel") in active]
    middles = [(float(each.attrib["LeftWorld"]) + float(each.attrib["RightWorld"])) / 2 for each in bands]
    for values, origin in ((found, "LIF emission"), (middles, "LIF detector band")):
        if len(values) == channels:  # In a sequential scan these are the last sequence's alone.
            yield from (Statement("wavelength", f"{each} nm", origin, n) for n, each in enumerate(values))
