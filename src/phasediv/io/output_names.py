"""The files that one run writes in its folder."""

import json
import re
from pathlib import Path

# Of `phasediv solve`.
DOCUMENTS = ("coefficients.csv", "coefficients.json", "result.npz", "summary.png", "report.html")
IMAGES = ("restored", "wavefront", "psf", "amplitude", "residuals")
SUFFIXES = {"fits": ".fits", "tiff": ".tif"}
_IMAGE = re.compile(rf"({'|'.join(IMAGES)})(-camera\d+)?({'|'.join(map(re.escape, SUFFIXES.values()))})")

# Of `phasediv batch`, beside its folders.
MANIFEST, TABLE, PLOT = "series.json", "coefficients.csv", "coefficients.png"


def written_by_solve(folder: Path) -> set[Path]:
    """The files of the last solve into a folder. A user's own, though named like them, are not among them."""
    try:
        document = json.loads((folder / "coefficients.json").read_bytes())
        # Version 0.1.0 kept no list, and wrote no residuals.
        listed = document.get("files") or [each for each in folder.iterdir() if each.stem != "residuals"]
        names = {Path(each).name for each in listed} if "coefficients" in document else set()
    except (OSError, ValueError, AttributeError, TypeError):
        return set()
    return {folder / name for name in names if name in DOCUMENTS or _IMAGE.fullmatch(name)}


def own_outputs(folder: Path) -> set[Path]:
    """What is not an input, where results were written into the folder of their images."""
    return written_by_solve(folder) | ({folder / PLOT} if (folder / MANIFEST).exists() else set())
