"""DeltaVision, through the mrc package, and the MRC that it grew from, through mrcfile."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from phasediv.io.cube import Cube, Metadata, Statement
from phasediv.io.formats.common import immersion, lettered_cube, mapped, quietly, refuse_pick

_HEADER_BYTES = 1024


@contextmanager
def open_file(path: Path, pick: str | None) -> Iterator[Cube]:
    """Open either kind: microscopes also write DeltaVision's header into files that end in .mrc."""
    from mrc import DVFile

    refuse_pick(path, pick)
    if not DVFile.is_supported_file(str(path)):
        yield _mrc(path)
        return
    with DVFile(path) as file:
        header, sizes, dtype = file.hdr, file.sizes, file.dtype
    sizes = {letter: max(length, 1) for letter, length in sizes.items()}  # 0 stands for an unused axis.
    fetch = mapped(path, _HEADER_BYTES + header.ext_hdr_len, list(sizes.values()), dtype)
    yield lettered_cube(path, sizes, dtype, fetch, Metadata("DeltaVision", stated=lambda: _of_dv(header)))


def _of_dv(header: Any) -> Iterator[Statement]:
    from mrc.lenses import D as LENSES

    yield from _sizes((header.dx, header.dy, header.dz), "um", "DeltaVision")
    for index in range(min(max(header.nc, 1), 5)):
        wavelength = getattr(header, f"wave{index + 1}")
        yield Statement("wavelength", f"{wavelength} nm", "DeltaVision wavelength", index)
    if lens := LENSES.get(header.lens_num):
        yield Statement("na", str(lens.get("lensNA")), f"DeltaVision lens {header.lens_num}")
        yield immersion(str(lens.get("immersion")), "DeltaVision")


def _mrc(path: Path) -> Cube:
    import mrcfile
    from mrcfile import utils

    with quietly(), mrcfile.open(path, header_only=True) as file:
        header = file.header
    shape, dtype = utils.data_shape_from_header(header), utils.data_dtype_from_header(header)
    # Space group 0 is a stack of images, and any other a volume.
    letters = ("QZYX" if header.ispg else "QYX")[-len(shape) :]
    fetch = mapped(path, _HEADER_BYTES + int(header.nsymbt), shape, dtype)

    def stated() -> Iterator[Statement]:
        if (header.mapc, header.mapr, header.maps) == (1, 2, 3):
            cell = zip(header.cella.item(), (header.mx, header.my, header.mz), strict=True)
            yield from _sizes([length / max(int(steps), 1) for length, steps in cell], "angstrom", "MRC")

    return lettered_cube(
        path, dict(zip(letters, shape, strict=True)), dtype, fetch, Metadata("MRC", stated=stated)
    )


def _sizes(voxel: Any, unit: str, origin: str) -> Iterator[Statement]:
    for key, size in zip(("pixel", "pixel", "focus_step"), voxel, strict=True):
        if size != 1:  # The header has no place for a unit, and 1 is its default.
            yield Statement(key, f"{size} {unit}", f"{origin} voxel")
