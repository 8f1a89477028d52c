"""The report: one HTML file that needs no other, and runs no script."""

from base64 import b64encode
from collections.abc import Callable, Iterable, Sequence
from importlib.resources import files

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes

from phasediv.io.coefficients import CONVENTIONS
from phasediv.report.charts import convergence_chart, mtf_chart, spectrum_chart
from phasediv.report.field import maps_note, mode_maps, patch_maps
from phasediv.report.figure import Sheet, png_of
from phasediv.report.instrument import calibration, findings, fixed_terms, held_terms
from phasediv.report.markup import cells, listed, modes_table, text
from phasediv.report.pictures import Picture, Pictures
from phasediv.report.summary import Summary
from phasediv.report.tables import modes_title
from phasediv.report.verdict import image_verdict, patterns, verdict

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_CHART_DPI = 180


def report_page(pictures: Pictures, subject: str, extra_sections: Sequence[str] = ()) -> str:
    """The whole report. `subject` names the data; `extra_sections` come from `section`."""
    summary = pictures.summary
    optics = [
        pictures.wavefront,
        pictures.map_error,
        pictures.psf,
        pictures.amplitude or pictures.flawless_psf,
    ]
    body = [
        f"<header><h1>Wavefront report</h1><p>{text(subject)}</p></header>",
        f'<div class="verdict{"" if summary.reliable else " doubtful"}">'
        f"<strong>{text(summary.headline)}</strong>{text(verdict(summary))} {text(image_verdict(summary))} "
        f"{text(patterns(summary))}</div>",
        _tiles(summary),
        section("Instrument", calibration(summary.result), _instrument(summary)),
        section(
            "Through focus" if pictures.through_focus else "Before and after",
            f"Row 0 is at the {'bottom' if summary.origin == 'lower' else 'top'} of every picture.",
            "".join(gallery(row, summary.origin, "planes") for row in pictures.through_focus)
            or gallery([*pictures.inputs, pictures.restored], summary.origin),
        ),
        section(
            "Further cameras",
            "Restored, each on its own pixels.",
            gallery(pictures.cameras, summary.origin, "small"),
        ),
        section(
            "Wavefront and PSF",
            "The optics alone, without the diversity.",
            gallery(optics, summary.origin, "small"),
        ),
        section(
            "Across the field",
            maps_note(summary),
            gallery([*patch_maps(summary), *mode_maps(summary)], summary.origin, "maps"),
        ),
        section("Set aside", "Sources that have no say in the wavefront.", _set_aside(summary)),
        *extra_sections,
        section(
            "Coefficients",
            f"{modes_title(summary)}, with one standard error. Pale bars are within two errors of zero. "
            + summary.sign_note,
            f'<div class="scroll">{modes_table(summary)}</div>{_frames(summary)}',
        ),
        '<div class="grid pair">',
        section("MTF", "How much contrast survives at each scale.", _chart(mtf_chart, summary, "MTF")),
        section(
            "Convergence",
            "The fit ends near 1 if only photon noise is left.",
            _chart(convergence_chart, summary, "Convergence"),
        ),
        "</div>",
        section(
            "Residuals",
            "Each image less the model. Structure is something that the model lacks; it counts as noise."
            + " The unit is the background's noise; where the source is bright, its own is larger."
            * (summary.result.flux is not None),
            gallery(pictures.residuals, summary.origin, "small"),
        ),
        _spectrum(pictures),
        section("Details", "", _details(summary)),
        f"<footer>Made by phasediv. {text(CONVENTIONS)}</footer>",
    ]
    style = files("phasediv.report").joinpath("report.css").read_text("utf-8")
    return (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>Wavefront report: {text(subject)}</title><style>{style}</style></head>\n"
        "<body><main>\n" + "\n".join(body) + "\n</main></body></html>\n"
    )


def section(title: str, lead: str, content: str) -> str:
    """A card with a title and a line of plain text above some HTML; nothing if that is empty."""
    introduction = f"<p>{text(lead)}</p>" if lead else ""
    return f"<section><h2>{text(title)}</h2>{introduction}{content}</section>" if content else ""


def gallery(pictures: Iterable[Picture | None], origin: str, size: str = "large") -> str:
    """Pictures side by side."""
    figures = "".join(_figure(picture, origin) for picture in pictures if picture is not None)
    return f'<div class="grid {size}">{figures}</div>' if figures else ""


def _figure(picture: Picture, origin: str) -> str:
    pixels = picture.rgba()[:: -1 if origin == "lower" else 1]
    if picture.colours == "gray" and pixels[..., 3].all():
        pixels = pixels[..., 0]
    coarse = max(picture.values.shape) < 100
    bar = ""
    if picture.scale:
        stops = ",".join(
            f"#{bytes(colour[:3]).hex()}"
            for colour in colormaps[picture.colours](np.linspace(0, 1, 17), bytes=True)
        )
        ends = "".join(f"<span>{text(end)}</span>" for end in picture.scale)
        bar = f'<div class="ramp" style="background:linear-gradient(90deg,{stops})"></div>'
        bar += f'<div class="ends">{ends}</div>'
    return (
        f"<figure><figcaption>{text(picture.title)}"
        f"<span>{text(picture.caption) or '&nbsp;'}</span></figcaption>"
        f"{_image(png_of(pixels), picture.title, coarse)}{bar}</figure>"
    )


def _image(png: bytes, description: str, coarse: bool = False) -> str:
    kind = ' class="coarse"' if coarse else ""
    return f'<img{kind} alt="{text(description)}" src="data:image/png;base64,{b64encode(png).decode()}">'


def _chart(draw: Callable[[Axes, Summary], None], summary: Summary, description: str) -> str:
    sheet = Sheet(5.2, 3.0)
    sheet.set_dpi(_CHART_DPI)
    draw(sheet.place(0.62, 0.08, 4.4, 2.42), summary)
    return _image(sheet.png(), description)


def _tiles(summary: Summary) -> str:
    median = ", median" if summary.several else ""
    tiles = [
        (f"RMS wavefront error{median}", summary.rms, summary.rms_in_other_units),
        (f"Strehl ratio{median}", summary.strehl, "1 for flawless optics"),
        ("Uncertainty", summary.uncertainty, "RMS, over the listed modes"),
        ("Residual over noise", f"{float(summary.result.misfit):.2f}", "1 for photon noise alone"),
    ]
    boxes = (
        f'<div class="tile"><span>{text(label)}</span><b>{text(value)}</b><span>{text(note)}</span></div>'
        for label, value, note in tiles
    )
    return f'<div class="grid tiles">{"".join(boxes)}</div>'


def _instrument(summary: Summary) -> str:
    result = summary.result
    held = [f"<li>{text(name)} <span>{text(bound)}</span></li>" for name, bound in held_terms(result)]
    parts = [listed(findings(result))]
    if held:
        parts.append(
            "<h3>Not freed, and how far off the data would let each be (one standard error)</h3>"
            f'<ul class="held">{"".join(held)}</ul>'
        )
    if fixed := fixed_terms(result):
        parts.append(f"<h3>Fixed as you asked</h3><div>{text(', '.join(fixed))}</div>")
    return "".join(parts)


def _spectrum(pictures: Pictures) -> str:
    summary = pictures.summary
    if summary.spectrum is None:
        return ""
    lead = "Photon noise is flat, at 1. Fringes make narrow peaks; filters make notches or fade the edges."
    if summary.spectrum.scene_reach:
        lead += (
            " A dip inside the cut-off is normal: there the scene takes up one image's worth of the noise,"
            " mostly from the sharpest channel."
        )
    found = patterns(summary) or "No fringes or filtered noise were seen."
    maps = "".join(_figure(picture, summary.origin) for picture in pictures.spectra)
    chart = _chart(spectrum_chart, summary, "Radial spectrum")
    return section(
        "Spectrum of the residual",
        lead,
        f'<div class="found">{text(found)}</div><div class="spectra">{maps}<figure class="chart">'
        f"<figcaption>Mean over direction<span>log scale</span></figcaption>{chart}</figure></div>",
    )


def _frames(summary: Summary) -> str:
    if not summary.frames:
        return ""
    result, table = summary.result, summary.table
    rows = (
        cells([str(frame), f"{rms / table.radians:.3g}", f"{strehl:.3f}", reason or "reliable"])
        for frame, (rms, strehl, reason) in enumerate(
            zip(result.rms, result.strehl, result.reason, strict=True)
        )
    )
    heading = cells(["Frame", f"RMS, {table.phase_unit}", "Strehl", "Verdict"], "th")
    return (
        '<details><summary>Frame by frame</summary><div class="scroll"><table class="frames">'
        f"<tr>{heading}</tr>{''.join(f'<tr>{row}</tr>' for row in rows)}</table></div></details>"
    )


def _set_aside(summary: Summary) -> str:
    sources = summary.points.set_aside if summary.points is not None else []
    return listed([f"row {row:.0f}, column {column:.0f}: {reason}" for row, column, reason in sources])


def _details(summary: Summary) -> str:
    entries = summary.facts()
    for key, value in summary.result.settings.items():
        if key == "fixed":  # shown with the instrument
            continue
        if isinstance(value, list | tuple):
            value = ", ".join(map(str, value if len(value) <= 8 else [*value[:4], "…", value[-1]]))
        if np.ndim(value) or value:
            entries.append((key.replace("_", " ").capitalize(), "yes" if value is True else str(value)))
    return f"<dl>{''.join(f'<dt>{text(label)}</dt><dd>{text(value)}</dd>' for label, value in entries)}</dl>"
