"""`solve(scene="points")`: each source is cut out and solved as a point, with its neighbours.

A few of the brightest come first. Their wavefront gives the PSF with which the rest are found, and is where
their fits start.
"""

import math
from dataclasses import fields, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from phasediv.device import to_host
from phasediv.errors import InputError
from phasediv.io.points_result import PointsResult
from phasediv.limits import MAX_SOURCES
from phasediv.optics import psf
from phasediv.optics.values import Floats
from phasediv.pipeline.points import finding
from phasediv.pipeline.points.finding import Images, Places
from phasediv.pipeline.points.joint import joint_of
from phasediv.solver.model.grids import reach_of
from phasediv.solver.request import Request
from phasediv.solver.result import Doubt, Result
from phasediv.solver.runtime.batch import Progress, solve_all
from phasediv.solver.setup import NEIGHBOURS
from phasediv.solver.terms.neighbours import EACH
from phasediv.solver.terms.term import separate_cameras

_WINGS = 8  # λ/D that are fitted beyond the blur
_SCOUTS = 4
_AT_ONCE = 2**25  # pixels of cut-outs
_CLUMP, _CLUMP_SHARE = 2.5, 0.1  # λ/D within which a neighbour of this brightness makes a clump
_WIDER = 0.04, 0.5  # the excess in a source's variance that makes it one: in (λ/D)², and of the median
_MINOR = Doubt.UNCERTAIN | Doubt.WHOLE_WAVE  # with which a source still counts
EDGE, SATURATED, CLUMP = "it lies at the edge of the field", "it is saturated", "it is a clump of sources"


def solve_points(request: Request, memory: int | None, progress: Progress | None) -> PointsResult:
    """`request` is that for the brightest source of each field."""
    if request.setup.map_size:
        raise InputError('map_size needs scene="point"')
    if not request.count:
        raise InputError('scene="points" takes at least one field of images')
    found = []
    for number in range(request.count):
        found.append(_Field(request, number, memory).solved(progress if request.count == 1 else None))
        if progress and request.count > 1:
            progress(number + 1, request.count)
    first = found[0][0]
    place: Any = request.device.asarray if request.resident else np.asarray
    values: dict[str, Any] = {item.name: getattr(first, item.name) for item in fields(Result)}
    for name, value in values.items():
        if hasattr(value, "dtype"):
            values[name] = place(
                np.reshape([getattr(each[0], name) for each in found], request.leading + value.shape)
            )
    values["settings"] = {**first.settings, "scene": "points"}
    return PointsResult(**values, catalogues=tuple(each[1:] for each in found))


def _report(progress: Progress, before: int, total: int, done: int, _: int) -> None:
    progress(before + done, total)


class _Field:
    def __init__(self, request: Request, number: int, memory: int | None) -> None:
        self.request, self.memory, self.inputs = request, memory, request.inputs(range(number, number + 1))
        setup, view, (mask,) = request.setup, request.setup.views[0], self.inputs.masks
        self.images = to_host(self.inputs.images[0])[0, 0].astype(np.float32)
        if mask is not None:
            self.images[to_host(mask)[0, 0]] = np.nan
        self.sampling, self.ceiling = view.optics.sampling, finding.ceiling_of(self.images, view.saturation)
        self.blur = (reach_of(view.diversity, view.optics) + 2) * self.sampling + setup.source_diameter / 2
        self.half = max(min(math.ceil(2 * self.blur + _WINGS * self.sampling), max(view.shape) // 2), 8)
        self.light, self.offsets = (
            finding.light_of(self.images, self.sampling),
            np.zeros((view.channels, 2), np.intp),
        )

    def solved(
        self, progress: Progress | None
    ) -> tuple[Result, Result, tuple[tuple[float, float, str], ...]]:
        """The joint result, the sources, and those that are set aside."""
        start = self._first_wavefront()
        places = self._find(start)
        if len(places) > MAX_SOURCES:
            raise InputError(
                f"these images hold {len(places):,} sources, and the limit is {MAX_SOURCES:,}; take a region"
            )
        reasons = self._reasons_before(places)
        tried = np.flatnonzero(reasons == "") if (reasons == "").any() else np.arange(len(places))
        residuals = np.zeros_like(self.images) if self.request.setup.image else None
        sources = self._solve(places[tried], start, progress, residuals)
        pending = reasons[tried] == ""
        reasons[tried[pending]] = self._reasons_after(sources)[pending]
        kept = reasons[tried] == ""
        kept = kept if kept.any() else ~kept  # Where none is fit to use, the verdict says so.
        reasons[tried[kept]], sources = "", sources[kept]
        joint = replace(
            joint_of(sources), residuals=residuals, image=None if residuals is None else self._dots(sources)
        )
        aside = tuple((float(y), float(x), why) for (y, x), why in zip(places, reasons, strict=True) if why)
        return joint, sources, aside

    def _find(self, wavefront: Floats | None) -> Places:
        setup, view = self.request.setup, self.request.setup.views[0]
        psfs = [
            psf(view.optics, wavefront, modes=setup.basis, diversity=known, size=2 * self.half + 1)
            for known in view.diversity.channels
        ]
        shares = finding.restored(self.light, np.array(psfs), self.sampling)
        if separate_cameras(setup, 1) and not setup.aligned:
            self.offsets = finding.offsets_of(shares)
        places = finding.spots(shares, self.offsets, self.sampling, self.blur)
        return places if len(places) else np.array([view.shape]) // 2

    def _first_wavefront(self) -> Floats:
        if self.inputs.start is not None:
            return np.asarray(self.inputs.start[0, 0] / self.request.setup.basis.rms)
        places, scouts = self._find(None), list[NDArray[np.intp]]()
        for place in places[np.argsort(self._spoilt(places) != "", kind="stable")]:
            if all(math.dist(place, other) > self.blur for other in scouts):
                scouts.append(place)
            if len(scouts) == _SCOUTS:
                break
        found = self._solve(np.array(scouts), None, None, None)
        counted = found.flags & ~_MINOR.value == 0
        return np.asarray(np.median(found.coefficients[counted if counted.any() else ...], axis=0))

    def _spoilt(self, places: Places) -> NDArray[np.object_]:
        core = math.ceil(1.5 * self.sampling + self.request.setup.source_diameter / 2)
        saturated = (self._cut(places, core) >= self.ceiling).any(axis=(1, 2, 3))
        shape, centres = np.array(self.images.shape[1:]), places[:, None] + self.offsets
        edge = (np.minimum(centres, shape - 1 - centres) < np.minimum(self.blur, shape / 4)).any(axis=(1, 2))
        return np.select([saturated, edge], [SATURATED, EDGE], "").astype(object)

    def _reasons_before(self, places: Places) -> NDArray[np.object_]:
        reasons = self._spoilt(places)
        close = KDTree(places).query_ball_point(places, self._clump_radius, return_length=True) > 1
        reasons[close & (reasons == "")] = CLUMP
        return reasons

    def _reasons_after(self, sources: Result) -> NDArray[np.object_]:
        """Sources too close to be found apart are wider than the rest, or have a neighbour fitted."""
        found = sources.instrument
        variance = found["source_size"].value ** 2 / 8 + found["jitter"].value[:, :2].sum(axis=1)
        typical = np.median(variance)
        clump = variance - typical > _WIDER[0] * self.sampling**2 + _WIDER[1] * abs(typical)
        brightness, down, across = found[NEIGHBOURS].value.reshape(len(variance), -1, EACH).T
        clump |= ((brightness > _CLUMP_SHARE) & (np.hypot(down, across) < self._clump_radius)).any(axis=0)
        return np.where(clump, CLUMP, np.where(sources.flags & ~_MINOR.value, sources.reason, ""))

    @property
    def _clump_radius(self) -> float:
        return _CLUMP * self.sampling + self.request.setup.source_diameter

    def _windows(self, place: NDArray[np.intp], half: int) -> list[tuple[Any, Any]]:
        """For each channel, the same pixels in the images and in a cut-out."""
        windows = []
        for k, corner in enumerate(place + self.offsets - half):
            first, end = (np.clip(each, 0, self.images.shape[1:]) for each in (corner, corner + 2 * half))
            within = (np.maximum(each - corner, 0) for each in (first, end))
            windows.append(
                ((k, *map(slice, first, end, strict=True)), (k, *map(slice, *within, strict=True)))
            )
        return windows

    def _cut(self, places: Places, half: int) -> Images:
        cutouts = np.full((len(places), len(self.images), 2 * half, 2 * half), np.nan, np.float32)
        for cutout, place in zip(cutouts, places, strict=True):
            for outer, inner in self._windows(place, half):
                cutout[inner] = self.images[outer]
        return cutouts

    def _solve(
        self, places: Places, start: Floats | None, progress: Progress | None, residuals: Images | None
    ) -> Result:
        """Lays each one's residuals into `residuals`."""
        whole, side, parts = self.request.setup, 2 * self.half, list[dict[str, Any]]()
        view = replace(whole.views[0], shape=(side, side), masked=False, saturation=self.ceiling)
        setup, step = (
            replace(whole, views=(view,), centred=True),
            max(_AT_ONCE // (view.channels * side**2), 1),
        )
        for first in range(0, len(places), step):
            some = places[first : first + step]
            stated = None if self.inputs.stated is None else self.inputs.stated.repeat(len(some), axis=0)
            request = Request(setup, self.request.device, (len(some),), (), (), stated=stated)
            request = request.with_data([self._cut(some, self.half)], [None], start)
            report = None if progress is None else partial(_report, progress, first, len(places))
            parts.append(solve_all(request, self.memory, report, dict))
            parts[-1].pop("image", None)
            for place, own in zip(some, parts[-1].pop("residuals", ()), strict=False):
                for outer, inner in self._windows(place, self.half) if residuals is not None else ():
                    np.copyto(residuals[outer], own[0][inner], where=residuals[outer] == 0)  # type: ignore[index]
        arrays = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        arrays["position"] += places[:, None] + self.offsets - self.half
        arrays["shift"] += self.offsets
        arrays["flags"] &= ~Doubt.MASKED.value  # The cut-outs reach beyond the field.
        arrays["reliable"] = arrays["flags"] == 0
        request = replace(request, setup=replace(setup, image=False), leading=(len(places),))
        return request.completed(request.shaped(arrays))

    def _dots(self, sources: Result) -> Images:
        assert sources.position is not None and sources.flux is not None and sources.background is not None
        image = np.full(self.images.shape[1:], np.median(sources.background[:, 0]), np.float32)
        pixels = np.clip(np.nan_to_num(sources.position[:, 0]).round(), 0, np.subtract(image.shape, 1))
        np.add.at(image, tuple(pixels.astype(np.intp).T), sources.flux[:, 0])
        return image
