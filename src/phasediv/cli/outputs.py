"""The folder that a solve writes, and what it prints."""

import sys
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from phasediv.cli import exit_codes
from phasediv.io import keywords
from phasediv.io.atomic import Content, require_folder, require_writable, write_anew, write_files
from phasediv.io.coefficients import CONVENTIONS, coefficients_csv, result_document, sources_csv
from phasediv.io.images import Placement, matching_format, write_image
from phasediv.io.instrument import Settings
from phasediv.io.instrument_writer import instrument_toml
from phasediv.io.output_names import (
    DOCUMENTS,
    IMAGES,
    INSTRUMENT,
    SOURCES,
    SUFFIXES,
    instrument_name,
    written_by_solve,
)
from phasediv.io.protection import require_inputs_kept
from phasediv.io.result_file import write_result
from phasediv.io.text import printable, to_json
from phasediv.pipeline.cameras import Schedule, restored_cameras
from phasediv.pipeline.observation import Observation
from phasediv.report.summary import Summary
from phasediv.report.tables import result_text

_ASKED_BY = {"amplitude": "fit_amplitude", "map": "map_size", "map-sigma": "map_size"}


@dataclass(frozen=True)
class Destination:
    """Where a solve's files go. A folder that is `numbered` is only the first name to try."""

    folder: Path
    image_format: str
    overwrite: bool
    numbered: bool

    @property
    def instrument(self) -> str:
        return INSTRUMENT if self.numbered else instrument_name(self.folder)

    def image(self, name: str) -> str:
        return f"{name}{SUFFIXES[self.image_format]}"

    def write(self, files: dict[str, Content]) -> Path:
        """Give the folder, which then holds the files of this run alone."""
        if self.numbered:
            return write_anew(self.folder, files)
        paths = {self.folder / name: content for name, content in files.items()}
        earlier = written_by_solve(self.folder) if self.overwrite else set()
        write_files(paths, overwrite=self.overwrite)
        for path in earlier - paths.keys():
            path.unlink(missing_ok=True)
        return self.folder


def plan_destination(
    arguments: Namespace, default: str, placement: Placement | None = None
) -> Destination | None:
    """Where to write, checked before the work is done; None if nothing is to be written."""
    if arguments.output is None and arguments.json:
        return None
    folder = (arguments.output or Path(default)).expanduser()
    image_format = arguments.format or (matching_format(placement.metadata) if placement else "fits")
    numbered = arguments.output is None and not arguments.overwrite
    destination = Destination(folder, image_format, arguments.overwrite, numbered)
    if numbered:
        require_folder(folder)
        return destination
    images = [name for name in IMAGES if name not in _ASKED_BY or getattr(arguments, _ASKED_BY[name], None)]
    tables = [SOURCES] * (getattr(arguments, "scene", None) == "points")
    require_inputs_kept(written_by_solve(folder))
    names = (*DOCUMENTS, *tables, destination.instrument, *map(destination.image, images))
    require_writable([folder / name for name in names], arguments.overwrite)
    return destination


def tell_origins(cameras: Sequence[Observation], as_json: bool) -> None:
    """Print what was taken from the files. What they dispute goes to standard error, even beside JSON."""
    for camera in cameras:
        for line in camera.disagreements:
            print(printable(f"phasediv: note: {line}"), file=sys.stderr)
        if camera.taken and not as_json:
            lines = [f"Taken from {camera.request.subject}:", *(f"  {each}" for each in camera.taken)]
            print(*map(printable, lines), sep="\n", end="\n\n")


def deliver(
    summary: Summary,
    subject: str,
    settings: Settings,
    destination: Destination | None,
    *,
    as_json: bool,
    cameras: Sequence[Observation] = (),
) -> int:
    """Write the files, print the outcome and return the exit status. `settings` go to the instrument file."""
    document = result_document(summary.whole, summary.whole_table)
    if summary.truth is not None:
        document["truth"] = summary.truth
    names, folder = list[str](), Path()
    if destination is not None:
        files = _images(summary, subject, destination, cameras)
        files[destination.instrument] = instrument_toml(settings, summary.result, destination.folder)
        if summary.points is not None:
            files[SOURCES] = sources_csv(summary.points, summary.order, summary.table.phase_unit)
        names = [*files, *DOCUMENTS]
        folder = destination.write(files | _documents(summary, subject, document | {"files": names}))
    tell_origins(cameras, as_json)
    if as_json:
        print(to_json(document | {"files": [str(folder / name) for name in names]}))
    else:
        print(result_text(summary))
        if names:
            print(f"\nWrote {', '.join(names)}", printable(f"Open {folder / 'report.html'}"), sep="\n")
    return exit_codes.OK if summary.reliable else exit_codes.UNRELIABLE


def _images(
    summary: Summary, subject: str, destination: Destination, cameras: Sequence[Observation]
) -> dict[str, Content]:
    result, table, (verdict,) = summary.result, summary.table, keywords.verdicts(summary.whole)
    notes = [f"phasediv: {subject}", f"{summary.headline}; wavefront error {summary.rms} RMS"]
    files: dict[str, Content] = {}

    def add(
        name: str,
        image: Any,
        remarks: Sequence[str],
        optics: Any = result.optics,
        cards: Sequence[keywords.Keyword] = (),
        **options: Any,
    ) -> None:
        if image is not None:
            files[destination.image(name)] = partial(
                write_image,
                image=np.asarray(image, np.float32),
                image_format=destination.image_format,
                notes=[*notes, *remarks],
                keywords=[*verdict, *cards, *keywords.light(optics)],
                grid=options.pop("grid", keywords.image_grid(optics)),
                **options,
            )

    seen: list[dict[str, Any]] = [
        {"placement": camera.placement, "optics": camera.optics} for camera in cameras
    ] or [{}]
    add("restored", result.image, ["Restored image"], cards=keywords.image_verdicts(summary.whole), **seen[0])
    schedules = [Schedule.of(camera.settings) for camera in cameras[1:]]
    for n, (image, own, planes) in enumerate(
        restored_cameras(result.camera_images, schedules, summary.frames), 1
    ):
        cards = keywords.image_verdicts(summary.whole, cameras=own)
        add(f"restored-camera{n + 1}", image, ["Restored image", *planes], cards=cards, **seen[n])
    add("residuals", result.residuals, ["Each channel's image less its model, in counts."], **seen[0])
    notes += ["The wavefront is the mean over the field."] * bool(summary.patches)
    wavefront, psf, spans = (
        result.wavefront() / table.radians,
        result.psf(),
        "The map spans the pupil's diameter.",
    )
    across = keywords.pupil_grid(result.optics, wavefront.shape[-1])
    add("wavefront", wavefront, [spans, CONVENTIONS], unit=table.phase_unit, grid=across)
    found = result.instrument.optics()
    centred = keywords.image_grid(found, psf.shape[-1] // 2)
    share = "Each pixel's share of the light, without diversity or pixel response."
    add("psf", psf, [share], found, unit="pixel-1", grid=centred)
    if result.amplitude is not None:
        across = keywords.pupil_grid(result.optics, result.amplitude.shape[-1])
        add("amplitude", result.amplitude, ["The fitted amplitude.", spans], grid=across)
    for name, values, what in (("map", result.map, "wavefront"), ("map-sigma", result.map_sigma, "error")):
        if values is not None:
            across, words = (
                keywords.pupil_grid(result.optics, len(values)),
                f"The {what} at the fitted points.",
            )
            add(name, values / table.radians, [words, spans], unit=table.phase_unit, grid=across)
    return files


def _documents(summary: Summary, subject: str, document: dict[str, Any]) -> dict[str, Content]:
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
    return dict(zip(DOCUMENTS, contents, strict=True))
