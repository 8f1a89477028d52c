"""Zeiss's CZI, through its own pylibCZIrw. Each scene is a series, and its tiles are put together."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from pylibCZIrw import czi

from phasediv.errors import InputError
from phasediv.io.cube import Box, Cube, Metadata, Statement
from phasediv.io.formats.common import by_planes, choose_series, immersion, lettered_cube

_TYPES = {
    "Gray8": "u1",
    "Gray16": "u2",
    "Gray32Float": "f4",
    "Bgr24": "u1",
    "Bgr48": "u2",
    "Bgr96Float": "f4",
}
_DIMENSIONS = "BVIRHTCZ"  # slowest first
_DISTANCES = {"X": "pixel", "Y": "pixel", "Z": "focus_step"}


@contextmanager
def open_file(path: Path, pick: str | None) -> Iterator[Cube]:
    """Open the scene that `pick` names by number."""
    with czi.open_czi(str(path)) as file:
        areas = file.scenes_bounding_rectangle_no_pyramid or {None: file.total_bounding_rectangle_no_pyramid}
        series = [(None, (area.h, area.w)) for area in areas.values()]
        scene, area = list(areas.items())[choose_series(path, series, pick)]
        planes, types = _planes(file, scene)
        places = [sorted(set(column)) for column in zip(*planes, strict=True)]
        if unknown := types - _TYPES.keys():
            raise InputError(f"{path} holds pixels of type {unknown.pop()}, not intensities")
        dtype = np.result_type(*(_TYPES[each] for each in types))
        colours = 3 if any(each.startswith("Bgr") for each in types) else 1

        def read(index: tuple[int, ...], box: Box) -> Any:
            plane = tuple(values[each] for values, each in zip(places, index, strict=True))
            named = dict(zip(_DIMENSIONS, plane, strict=True))
            if plane not in planes:  # The library would give zeros.
                where = ", ".join(f"{letter} {named[letter]}" for letter in "TCZ")
                raise InputError(f"{path} lacks the plane at {where}; --select a part that was recorded")
            rows, columns, samples = box
            corner = (area.x + columns.start, area.y + rows.start)
            region = (*corner, columns.stop - columns.start, rows.stop - rows.start)
            values = file.read(region, named, scene)
            return values[..., ::-1][..., samples] if values.shape[-1] > 1 else values

        sizes = dict(zip(_DIMENSIONS, map(len, places), strict=True)) | {
            "Y": area.h,
            "X": area.w,
            "S": colours,
        }
        metadata = Metadata("CZI", stated=lambda: _statements(file.raw_metadata))
        yield lettered_cube(path, sizes, dtype, by_planes(len(places), dtype, read), metadata)


def _planes(file: Any, scene: int | None) -> tuple[set[tuple[int, ...]], set[str]]:
    """The coordinates and the pixel types of what a scene really holds."""
    planes, types = set(), set()

    def note(_: int, block: Any) -> bool:
        place = block.coordinate.to_dict()
        if scene is None or place.get("S") == scene:
            planes.add(tuple(place.get(letter, 0) for letter in _DIMENSIONS))
            types.add(block.pixelType.name)
        return True

    file.enumerate_subblocks(note)
    return planes, types


def _statements(xml: str) -> Iterator[Statement]:
    root = ElementTree.fromstring(xml or "<ImageDocument/>")
    for axis, key in _DISTANCES.items():
        size = root.findtext(f"Metadata/Scaling/Items/Distance[@Id='{axis}']/Value")
        yield Statement(key, f"{size} m", f"CZI scaling {axis}")
    image = "Metadata/Information/Image"
    for index, channel in enumerate(root.iterfind(f"{image}/Dimensions/Channels/Channel")):
        yield Statement("wavelength", f"{channel.findtext('EmissionWavelength')} nm", "CZI emission", index)
    objectives = root.findall("Metadata/Information/Instrument/Objectives/Objective")
    used = {each.get("Id") for each in root.iterfind(f"{image}/ObjectiveSettings/ObjectiveRef")}
    for objective in objectives:
        if len(objectives) == 1 or objective.get("Id") in used:
            yield Statement("na", objective.findtext("LensNA", ""), "CZI objective")
            given = root.findtext(f"{image}/ObjectiveSettings/RefractiveIndex")
            if given := given or objective.findtext("ImmersionRefractiveIndex"):
                yield Statement("index", given, "CZI immersion")
            else:
                yield immersion(objective.findtext("Immersion", ""), "CZI")
