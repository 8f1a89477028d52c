"""The outcome of solving a wide field in patches."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phasediv.solver.result import Array, Result

# The arrays of a result that have a value for each wavefront, and for each problem.
BY_WAVEFRONT = ("coefficients", "sigma", "covariance", "reliable", "flags", "shift", "fine")
BY_PROBLEM = ("history", "iterations", "misfit", "gain", "noise", "masked", "terms", "camera_misfit")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FieldResult(Result):
    """A wavefront for each patch of a field, and one mosaic.

    It is a `Result` whose leading axes end in the grid of patches (Y, X), so that `coefficients` is
    (..., Y, X, [F], J) and ``result[y, x]`` is the plain result of one patch. With one wavefront shared
    by all patches there is no grid, and `coefficients` is (..., [F], J).

    Attributes
    ----------
    image : (..., rows, columns) or None
        The mosaic, on the first image's pixels. A burst's has the mean geometry of its frames.
    residuals : array like the images, or None
        From the nearest patch, and moved as that patch was, by whole pixels, toward the mosaic.
    borrowed : (..., Y, X, [F]) bool
        The patch's wavefront is not its own: it came from its neighbours or, with a shared wavefront,
        the patch had no say in it.
    patch : (int, int)
        The rows and columns of a patch.
    tops, lefts : tuple of int
        The first row of each row of patches, and the first column of each column.
    shared : bool
    """

    borrowed: Array
    patch: tuple[int, int]
    tops: tuple[int, ...]
    lefts: tuple[int, ...]
    shared: bool = False

    @property
    def centres(self) -> NDArray[np.float64]:
        """(Y, X, 2) pixel (row, column) in the middle of each patch."""
        corners = np.stack(np.meshgrid(self.tops, self.lefts, indexing="ij"), axis=-1)
        return np.asarray(corners + (np.array(self.patch) - 1) / 2)

    @property
    def batch(self) -> tuple[int, ...]:
        """The leading axes of independent fields; () for a single one."""
        return self.shape if self.shared else self.shape[:-2]

    def average(self) -> Result:
        """The mean wavefront over the field, with the mosaic, as a plain result on the host.

        Borrowed patches are left out. The errors are those of a typical patch, and the doubts those
        that more than half of the patches have.
        """
        host = self.to_host()
        values = {item.name: getattr(host, item.name) for item in fields(Result)}
        if not self.shared:
            axis = len(self.batch)
            own = ~host.borrowed | host.borrowed.all(axis=(axis, axis + 1), keepdims=True)
            values |= pooled(values, own, (axis, axis + 1))
        return Result(**values)

    def __getitem__(self, key: Any) -> Any:
        parts = key if isinstance(key, tuple) else (key,)
        if self.shared or (len(parts) <= len(self.batch) and all(part is not ... for part in parts)):
            return super().__getitem__(key)
        whole = replace(self, image=None, residuals=None, camera_images=())
        return Result(**{item.name: getattr(whole, item.name) for item in fields(Result)})[key]

    def __repr__(self) -> str:
        grid = f"{len(self.tops)} × {len(self.lefts)} patches, {int(self.borrowed.sum())} borrowed"
        return f"Field{super().__repr__().removesuffix(')')}, {grid})"


def pooled(values: dict[str, Any], counted: NDArray[np.bool_], axes: tuple[int, ...]) -> dict[str, Any]:
    """The small arrays of a result, averaged along `axes` over the wavefronts that are `counted`."""

    def mean(array: NDArray[Any], weights: NDArray[np.bool_]) -> NDArray[np.float32]:
        weights = weights.reshape(weights.shape + (1,) * (array.ndim - weights.ndim))
        return np.asarray((array * weights).sum(axes) / weights.sum(axes), np.float32)

    problems = np.asarray(counted.any(axis=tuple(range(values["misfit"].ndim, counted.ndim))))
    means: dict[str, Any] = {
        name: mean(values[name], counted)
        for name in ("coefficients", "covariance", "shift", "fine")
        if values.get(name) is not None
    }
    means |= {
        name: mean(values[name], problems)
        for name in (*BY_PROBLEM, "defocus_scale", "amplitude")
        if values.get(name) is not None
    }
    if values.get("terms") is not None:  # a term that few patches have freed stays as it was stated
        terms = np.where(problems[..., None, None], values["terms"], np.nan)
        means["terms"] = np.nanmedian(terms, axes).astype(np.float32)
    bits = 1 << np.arange(16)
    flags = (mean(values["flags"][..., None] & bits > 0, counted) > 0.5) @ bits
    return means | {
        "sigma": np.sqrt(np.diagonal(means["covariance"], axis1=-2, axis2=-1)),
        "flags": np.asarray(flags, np.int32),
        "reliable": np.asarray(flags == 0),
        "iterations": np.asarray(values["iterations"].max(axes)),
        "masked": np.asarray(values["masked"].sum(axes)),
    }
