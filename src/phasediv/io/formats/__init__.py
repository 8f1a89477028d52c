"""One module a file format. Each has `open_file(path, pick)`, a context manager that yields a `Cube`."""

from pathlib import Path
from typing import NamedTuple


class Format(NamedTuple):
    name: str
    endings: tuple[str, ...]
    extra: str | None = None  # that installs its library


_FITS = (".fits", ".fit", ".fts")
# By the name of the module.
FORMATS = {
    "fits": Format("FITS", (*_FITS, ".fz", *(end + packed for end in _FITS for packed in (".gz", ".bz2")))),
    "tiff": Format("TIFF", (".tif", ".tiff", ".btf", ".tf8")),
    "matlab": Format("MATLAB", (".mat",)),
    "hdf5": Format("HDF5", (".h5", ".hdf5", ".hdf", ".he5", ".nxs")),
    "envi": Format("ENVI", (".hdr",)),
    "npy": Format("NumPy", (".npy", ".npz")),
    "png": Format("PNG", (".png",)),
    "ser": Format("SER", (".ser",)),
    "nd2": Format("ND2", (".nd2",), "microscopy"),
    "czi": Format("CZI", (".czi",), "microscopy"),
    "lif": Format("LIF", (".lif",), "microscopy"),
    "mrc": Format("MRC or DeltaVision", (".mrc", ".mrcs", ".dv", ".r3d"), "microscopy"),
    "zarr": Format("OME-Zarr", (".zarr",), "microscopy"),
}


def format_by_name(path: Path) -> str | None:
    """The key in `FORMATS` that a file's ending stands for."""
    name = path.name.lower()
    return next((kind for kind, known in FORMATS.items() if name.endswith(known.endings)), None)


def is_store(path: Path) -> bool:
    """Whether it is a folder that Zarr wrote, and so one source rather than a stack of files."""
    return any((path / name).is_file() for name in (".zgroup", ".zarray", "zarr.json"))
