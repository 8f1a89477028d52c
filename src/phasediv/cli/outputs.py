"""The folder that a solve writes, and what it prints."""

from argparse import Namespace
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from phasediv.cli import exit_codes
from phasediv.errors import InputError
from phasediv.io.atomic import Content, require_writable, write_files
from phasediv.io.coefficients import CONVENTIONS, coefficients_csv, result_document
from phasediv.io.images import SUFFIXES, Placement, matching_format, write_image
from phasediv.io.result_file import write_result
from phasediv.io.text import printable, to_json
from phasediv.report.summary import Summary
from phasediv.report.tables import result_text

_DOCUMENTS = ("coefficients.csv", "coefficients.json", "result.npz", "summary.png", "report.html")
_IMAGES = ("restored", "wavefront", "psf")


@dataclass(frozen=True)
class Destination:
    """Where a solve's files go."""

    folder: Path
    image_format: str
    overwrite: bool

    def image(self, name: str) -> Path:
        return self.folder / f"{name}{SUFFIXES[self.image_format]}"


def unused(path: Path) -> Path:
    """`path`, or the first of path-2, path-3, ... that does not exist."""
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in count(2))
    return next(each for each in numbered if not each.exists()) if path.exists() else path


def require_inputs_kept(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Even --overwrite does not replace a file that the command reads."""
    existing = [path for path in outputs if path.exists()]
    for source in inputs if existing else ():
        if any(path.samefile(source) for path in existing):
            raise InputError(f"{source} is an input, and would be overwritten; choose another --output")


def plan_destination(
    arguments: Namespace, default: str, placement: Placement | None = None, inputs: Iterable[Path] = ()
) -> Destination | None:
    """Where to write, checked before the work is done; None if nothing is to be written."""
    if arguments.output is None and arguments.json:
        return None
    folder = arguments.output or (Path(default) if arguments.overwrite else unused(Path(default)))
    image_format = arguments.format or (matching_format(placement.metadata) if placement else "fits")
    destination = Destination(folder.expanduser(), image_format, arguments.overwrite)
    paths = [*(destination.folder / name for name in _DOCUMENTS), *map(destination.image, _IMAGES)]
    require_inputs_kept(paths, inputs)
    require_writable(paths, arguments.overwrite)
    return destination


def deliver(
    summary: Summary,
    subject: str,
    destination: Destination | None,
    *,
    as_json: bool,
    placements: Sequence[Placement | None] = (),
) -> int:
    """Write the files, print the outcome and return the exit status. `placements` has an entry a camera."""
    document = result_document(summary.whole, summary.whole_table)
    if summary.truth is not None:
        document["truth"] = summary.truth
    files: dict[Path, Content] = {}
    if destination is not None:
        files = _images(summary, subject, destination, placements) | _documents(
            summary, subject, destination, document
        )
        write_files(files, overwrite=destination.overwrite)
    if as_json:
        print(to_json(document | {"files": [str(path) for path in files]}))
    else:
        print(result_text(summary))
        if destination is not None:
            print(printable(f"Wrote {', '.join(path.name for path in files)}").join("\n\n"), end="")
            print(printable(f"Open {destination.folder / 'report.html'}"))
    return exit_codes.OK if summary.reliable else exit_codes.UNRELIABLE


def _images(
    summary: Summary, subject: str, destination: Destination, placements: Sequence[Placement | None]
) -> dict[Path, Content]:
    result, table = summary.result, summary.table
    notes = [f"phasediv: {subject}", f"{summary.headline}; wavefront error {summary.rms} RMS"]
    files: dict[Path, Content] = {}

    def add(name: str, image: Any, remarks: Sequence[str], **options: Any) -> None:
        if image is not None:
            files[destination.image(name)] = partial(
                write_image,
                image=np.asarray(image, np.float32),
                image_format=destination.image_format,
                notes=[*notes, *remarks],
                **options,
            )

    for camera, image in enumerate((result.image, *result.camera_images)):
        placement = placements[camera] if camera < len(placements) else None
        add(
            f"restored-camera{camera + 1}" if camera else "restored",
            image,
            ["Restored image"],
            placement=placement,
        )
    notes += ["The wavefront is the mean over the field."] * bool(summary.patches)
    pupil_plane = "The map spans the pupil's diameter."
    add("wavefront", result.wavefront() / table.radians, [pupil_plane, CONVENTIONS], unit=table.phase_unit)
    add("psf", result.psf(), ["Each pixel's share of the light, without diversity or pixel response."])
    add("amplitude", result.amplitude, ["The fitted amplitude.", pupil_plane])
    return files


def _documents(
    summary: Summary, subject: str, destination: Destination, document: dict[str, Any]
) -> dict[Path, Content]:
    # Matplotlib takes half a second to import, so a run that writes nothing never does.
    from phasediv.report.figure import summary_figure
    from phasediv.report.page import report_page
    from phasediv.report.pictures import Pictures

    pictures = Pictures(summary)
    contents: tuple[Content, ...] = (
        coefficients_csv(summary.whole, summary.whole_table),
        f"{to_json(document, indent=1)}\n".encode(),
        partial(write_result, result=summary.whole),
        summary_figure(pictures).png(),
        report_page(pictures, subject).encode(),
    )
    return {destination.folder / name: content for name, content in zip(_DOCUMENTS, contents, strict=True)}
