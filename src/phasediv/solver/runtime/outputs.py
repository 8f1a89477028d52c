"""The arrays of a result, laid out in one block so that one copy takes them all."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from phasediv.device import Array
from phasediv.solver.model import search_state as at
from phasediv.solver.model.workspace import Workspace
from phasediv.solver.setup import Setup
from phasediv.solver.terms.layout import layout_of

_ALIGNMENT = 256


class Field(NamedTuple):
    shape: tuple[int, ...]  # for one problem
    dtype: type = np.float32
    by_frame: bool = False  # the first axis is the frame, which only bursts show


def camera_field(view: int) -> str:
    return f"image{view or ''}"


def position_field(view: int) -> str:
    """Of a view that was `moved`: each cut frame's row, column and brightness against the restored image."""
    return f"position of view {view}"


@lru_cache(maxsize=32)
def fields_of(setup: Setup) -> dict[str, Field]:
    frames, modes, view = setup.frames, len(setup.basis), setup.views[0]
    channels, layout = view.channels, layout_of(setup)
    fields = {
        "coefficients": Field((frames, modes), by_frame=True),
        "sigma": Field((frames, modes), by_frame=True),
        "covariance": Field((frames, modes, modes), by_frame=True),
        "reliable": Field((frames,), np.bool_, by_frame=True),
        "flags": Field((frames,), np.int32, by_frame=True),
        "history": Field((at.MAX_RUN_STEPS,)),
        "iterations": Field((), np.int32),
        "misfit": Field(()),
        "shift": Field((frames, channels, 2), by_frame=True),
        "gain": Field((channels,)),
        "noise": Field((channels,)),
        "masked": Field((), np.int32),
        "terms": Field((3, len(layout.instrument_columns))),
        "fine": Field((frames, 3, len(layout.fine_columns)), by_frame=True),
    }
    if setup.slopes is not None:
        columns = layout.columns(setup.slopes.level)
        fields["gradient"] = Field((len(setup.views), frames, columns))
        fields["normal"] = Field((len(layout.free) * setup.slopes.curvature, columns, columns))
    if setup.scene == "point":
        fields |= {
            "flux": Field((channels,)),
            "background": Field((channels,)),
            "position": Field((channels, 2)),
        }
    if setup.map_size:
        fields |= dict.fromkeys(("map", "map_sigma"), Field((setup.map_size,) * 2))
    if len(setup.views) > 1:
        fields["camera_misfit"] = Field((len(setup.views) - 1,))
    for index, each in enumerate(setup.views):
        fields |= {position_field(index): Field((setup.frames_of(each), 3))} if each.moved else {}
    if setup.image:
        fields["residuals"] = Field((frames, channels, *view.shape), by_frame=True)
        fields |= {camera_field(index): Field(each.shape) for index, each in enumerate(setup.views)}
    return fields


class Outputs:
    """`arrays` holds each field for every problem of an engine, as views of `block`."""

    def __init__(self, space: Workspace, setup: Setup) -> None:
        self.fields = fields_of(setup)
        self._places = {}
        end = 0
        for name, field in self.fields.items():
            size = math.prod(field.shape) * np.dtype(field.dtype).itemsize
            space.problem_bytes += size
            self._places[name] = slice(end, end + size * space.capacity)
            end += -(-size * space.capacity // _ALIGNMENT) * _ALIGNMENT
        self._capacity = space.capacity
        self.block = space.device.zeros((end,), np.uint8)
        self.arrays = self.views(self.block)

    def views(self, block: Array) -> dict[str, Array]:
        """The fields of a copy of `block`, on either device."""
        return {
            name: block[self._places[name]].view(field.dtype).reshape(self._capacity, *field.shape)
            for name, field in self.fields.items()
        }
