"""The files that one run writes in its folder."""

import json
import re
from pathlib import Path

# Of `phasediv solve`.
DOCUMENTS = ("coefficients.csv", "coefficients.json", "result.npz", "summary.png", "report.html")
# People call their own files by the first name, and the second is for a folder that holds such a one.
INSTRUMENT, SPARE_INSTRUMENT = "instrument.toml", "instrument-fitted.toml"
IMAGES = ("restored", "wavefront", "psf", "amplitude", "residuals", "map", "map-sigma")
SOURCES = "sources.csv"
SUFFIXES = {"fits": ".fits", "tiff": ".tif"}
_IMAGE = re.compile(rf"({'|'.join(IMAGES)})(-camera\d+)?({'|'.join(map(re.escape, SUFFIXES.values()))})")

# Of `phasediv batch`, beside its folders.
MANIFEST, TABLE, PLOT = "series.json", "coefficients.csv", "coefficients.png"


def written_by_solve(folder: Path) -> set[Path]:
    """The files of the last solve into a folder. A user's own, though named like them, are not among them."""
    try:
        document = json.loads((folder / "coefficients.json").read_bytes())
        # Version 0.1.0 kept no list, and wrote no residuals and no instrument file.
        listed = document.get("files") or [
            each for each in folder.iterdir() if each.stem != "residuals" and each.suffix != ".toml"
        ]
        names = {Path(each).name for each in listed} if "coefficients" in document else set()
    except OSError, ValueError, AttributeError, TypeError:
        return set()
    documents = (*DOCUMENTS, SOURCES, INSTRUMENT, SPARE_INSTRUMENT)
    return {folder / name for name in names if name in documents or _IMAGE.fullmatch(name)}


def instrument_name(folder: Path) -> str:
    """What a solve into a folder calls its instrument file."""
    own = (folder / INSTRUMENT).exists() and folder / INSTRUMENT not in written_by_solve(folder)
    return SPARE_INSTRUMENT if own else INSTRUMENT


def instrument_in(folder: Path) -> Path:
    """The instrument file that a solve wrote into a folder."""
    return folder / (SPARE_INSTRUMENT if (folder / SPARE_INSTRUMENT).exists() else INSTRUMENT)


def own_outputs(folder: Path) -> set[Path]:
    """What is not an input, where results were written into the folder of their images."""
    return written_by_solve(folder) | ({folder / PLOT} if (folder / MANIFEST).exists() else set())
