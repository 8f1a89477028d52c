"""Pieces of HTML for the report and for notebooks. Every piece of text is escaped here."""

from collections.abc import Sequence
from html import escape

import numpy as np

from phasediv.io.text import printable
from phasediv.report.instrument import calibration, findings
from phasediv.report.summary import Summary
from phasediv.report.tables import mode_rows, modes_title
from phasediv.report.verdict import image_verdict, patterns, verdict
from phasediv.solver.result import Result

_BAR_COLOURS = ("#2f6fb7", "#a9c3e1")  # for a mode that stands clear of its error, and for one that does not
_SIGNIFICANT = 2  # standard errors


def text(value: object) -> str:
    """Any value as HTML text."""
    return escape(printable(str(value)))


def cells(row: Sequence[str], tag: str = "td") -> str:
    """The cells of one table row."""
    return "".join(f"<{tag}>{text(cell)}</{tag}>" for cell in row)


def modes_table(summary: Summary) -> str:
    """The table of modes, each with its bar and error bar."""
    heading, *rows = mode_rows(summary)
    values, errors = summary.values, summary.errors
    reach = float(np.nan_to_num(abs(values) + errors, posinf=0).max()) or 1.0
    body = []
    for row, value, error in zip(rows, values, errors, strict=True):
        faint = abs(value) < _SIGNIFICANT * error
        bar = _bar(50 * value / reach, 50 * error / reach, _BAR_COLOURS[int(faint)])
        body.append(f'<tr class="{"faint" if faint else "clear"}">{cells(row)}<td>{bar}</td></tr>')
    head = f"<thead><tr>{cells([*heading, ''], 'th')}</tr></thead>"
    return f'<table class="modes">{head}<tbody>{"".join(body)}</tbody></table>'


def _bar(value: float, error: float, colour: str) -> str:
    """A bar from the middle, and its error bar; both in per cent of the width."""
    value, error = float(np.nan_to_num(value)), min(float(np.nan_to_num(error)), 100)
    ends = (50 + value - error, 50 + value + error)
    caps = "".join(f'<line x1="{end:.2f}%" x2="{end:.2f}%" y1="5" y2="13"/>' for end in ends)
    return (
        '<svg width="100%" height="18" style="display:block;min-width:180px" aria-hidden="true">'
        f'<rect x="{50 + min(value, 0):.2f}%" y="2" width="{abs(value):.2f}%" height="14" '
        f'rx="2" fill="{colour}"/>'
        '<line x1="50%" x2="50%" y2="18" stroke="#9aa4b0"/>'
        f'<g stroke="currentColor"><line x1="{ends[0]:.2f}%" x2="{ends[1]:.2f}%" y1="9" y2="9"/>'
        f"{caps}</g></svg>"
    )


def listed(items: Sequence[str]) -> str:
    """A list with bullets, or nothing."""
    return f"<ul>{''.join(f'<li>{text(item)}</li>' for item in items)}</ul>" if items else ""


def result_html(result: Result) -> str:
    """A result as a notebook shows it: the verdict, the totals, the instrument and the table of modes."""
    if 0 in result.shape:
        return f"<p>{text(repr(result))}</p>"
    summary = Summary.of(result)
    colour = "#2e9e63" if summary.reliable else "#d9534f"
    batch = f"<p>{text(repr(result))}</p>" if summary.problems > 1 else ""
    return (
        f'<div>{batch}<p><b style="color:{colour}">{text(summary.headline)}.</b> '
        f"{text(verdict(summary))} {text(image_verdict(summary))} {text(patterns(summary))}</p>"
        f"<p>Wavefront error <b>{text(summary.rms)} RMS</b> ({text(summary.rms_in_other_units)}), "
        f"Strehl ratio <b>{summary.strehl}</b>; {text(summary.data)}.</p>"
        f"<p>{text(calibration(summary.result))}</p>{listed(findings(summary.result))}"
        f"<p>{text(modes_title(summary))}:</p>"
        f"{modes_table(summary)}<p><small>{text(summary.sign_note)}</small></p></div>"
    )
