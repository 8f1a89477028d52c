"""OME-Zarr, versions 0.1 to 0.5, through zarr. Each image in a store is a series, at its full resolution."""

from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import zarr

from phasediv.io.cube import AXIS_NAMES, Cube, Metadata, Statement, make_cube
from phasediv.io.formats import ome
from phasediv.io.formats.common import Entry, choose, quietly

_KEYS = {"x": "pixel", "y": "pixel", "z": "focus_step"}


@contextmanager
def open_file(path: Path, pick: str | None) -> Iterator[Cube]:
    """Open the image, or the plain array, whose path in the store is `pick`, such as `A/1/0` of a plate."""
    with quietly():  # It remarks on each file in the store that is not its own.
        images = dict(_images(zarr.open(path, mode="r")))
    entries = {key: Entry(array.shape, array.dtype.kind) for key, (array, _) in images.items()}
    key = choose(path, entries, pick and pick.strip("/"))
    array, scales = images[key]
    # Before version 0.3 the axes were fixed, and before 0.4 they were plain names.
    listed = scales.get("axes", "tczyx"[-array.ndim :]) if scales else [""] * array.ndim
    axes = [axis if isinstance(axis, dict) else {"name": axis} for axis in listed]

    def stated() -> Iterator[Statement]:
        yield from _sizes(scales, axes) if scales else ()
        if (xml := path / "OME" / "METADATA.ome.xml").exists() and key.isdecimal():
            yield from ome.statements(ElementTree.parse(xml).getroot(), int(key))

    names = [AXIS_NAMES.get(axis["name"].upper(), axis["name"].lower()) for axis in axes]
    metadata = Metadata("OME-Zarr", stated=stated)
    yield make_cube(
        str(path),
        array.shape,
        array.dtype,
        lambda box: np.asarray(array[box]),
        metadata,
        names=names,
        chunks=array.chunks,
    )


def _images(node: Any) -> Iterator[tuple[str, tuple[Any, dict[str, Any]]]]:
    """By its path, each image's largest array and its description. What lies in an image is not searched."""
    attributes = node.attrs.asdict()
    if scales := attributes.get("ome", attributes).get("multiscales"):
        yield node.path or "0", (node[scales[0]["datasets"][0]["path"]], scales[0])
    elif isinstance(node, zarr.Array):
        yield node.path or "0", (node, {})
    else:
        for _, member in sorted(node.members(), key=lambda entry: entry[0]):
            yield from _images(member)


def _sizes(scales: dict[str, Any], axes: list[dict[str, Any]]) -> Iterator[Statement]:
    steps = [
        step["scale"]
        for level in (scales["datasets"][0], scales)
        for step in level.get("coordinateTransformations") or ()
        if "scale" in step
    ]
    for axis, factors in zip(axes, zip(*steps, strict=True), strict=False):
        if key := _KEYS.get(axis["name"].lower()):
            yield Statement(key, f"{prod(factors)} {axis.get('unit')}", f"OME-Zarr scale {axis['name']}")
