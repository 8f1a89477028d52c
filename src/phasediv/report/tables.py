"""A result as plain text, for a terminal or a log."""

import textwrap
from collections.abc import Sequence

import numpy as np

from phasediv.io.text import printable
from phasediv.report.instrument import calibration, findings
from phasediv.report.summary import Summary
from phasediv.report.verdict import image_verdict, patterns, verdict

_WIDTH = 100


def aligned(rows: Sequence[Sequence[str]], left: Sequence[int] = ()) -> str:
    """Rows of text in columns, flush right except for the columns in `left`."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join(
            cell.ljust(width) if index in left else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in cells
    )


def _wrapped(words: str, indent: int = 0) -> str:
    """Lines that never part a value from its error, or break an option."""
    bound = printable(words).replace(" ± ", "\xa0±\xa0").replace(" %", "\xa0%")
    first, later = " " * indent, " " * 2 * indent
    lines = textwrap.fill(
        bound, _WIDTH, initial_indent=first, subsequent_indent=later, break_on_hyphens=False
    )
    return lines.replace("\xa0", " ")


def mode_rows(summary: Summary) -> list[list[str]]:
    """A heading, then a row a mode: index, name, value, error, and any scatter or truth."""
    table, places = summary.table, summary.decimals
    columns = {
        table.order_name if table.noll else "No.": [str(index) for index in table.indices],
        "Mode": list(table.names),
        "Mean" if summary.several else "Found": [f"{value:+.{places}f}" for value in summary.values],
        "Error": [f"± {error:.{places}f}" for error in summary.errors],
    }
    if summary.several:
        columns["Scatter"] = [f"{value:.{places}f}" for value in summary.scatter]
    if summary.truth is not None:
        columns["True"] = [f"{value:+.{places}f}" for value in np.atleast_2d(summary.truth).mean(axis=0)]
    return [list(columns), *map(list, zip(*columns.values(), strict=True))]


def modes_title(summary: Summary) -> str:
    """The ordering and the unit of the coefficients."""
    table = summary.table
    kind = f"Zernike modes in {table.order_name} order" if table.noll else f"{table.order_name} modes"
    counts = [
        f"{count} {name}"
        for count, name in ((summary.patches, "patches"), (summary.frames, "frames"))
        if count
    ]
    return f"{kind}, {table.measure}" + (f", over {' and '.join(counts)}" if counts else "")


def result_text(summary: Summary) -> str:
    """The table of modes, the totals, what was found of the instrument, and the verdict."""
    median = " (median)" if summary.several else ""
    totals = [
        [f"RMS wavefront error{median}", f"{summary.rms} ({summary.rms_in_other_units})"],
        [f"Strehl ratio{median}", summary.strehl],
    ]
    if summary.truth is not None:
        distance = np.median(np.linalg.norm(summary.table.coefficients - summary.truth, axis=-1))
        totals.append(
            [
                f"Found less true{median}",
                f"{distance:.3f} {summary.table.measure}, expected {summary.uncertainty}",
            ]
        )
    paragraphs = [
        f"{summary.headline}. {verdict(summary)}",
        image_verdict(summary),
        patterns(summary),
        summary.sign_note,
    ]
    found = [_wrapped(sentence, indent=2) for sentence in findings(summary.result)]
    blocks = [
        f"{modes_title(summary)}\n{aligned(mode_rows(summary), left=[1])}",
        aligned([*totals, *summary.facts()], left=[0, 1]),
        "\n".join([calibration(summary.result), *found]),
        "\n".join(_wrapped(paragraph) for paragraph in paragraphs if paragraph),
    ]
    return "\n\n".join(block for block in blocks if block)
