"""What the user says about the terms: which to hold, and the values to start from."""

import difflib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phasediv.errors import InputError
from phasediv.optics.values import as_floats, shown
from phasediv.solver.instrument import Instrument, propagated
from phasediv.solver.result import Result, public
from phasediv.solver.setup import Setup
from phasediv.solver.terms import REPORTED
from phasediv.solver.terms.fine_modes import FINE
from phasediv.solver.terms.layout import NONE, layout_of
from phasediv.solver.terms.term import Floats, Scales

Stated = dict[str, tuple[Floats, Floats]]  # values and errors in the user's units


def _known(name: object, names: Iterable[str], option: str) -> str:
    names = list(names)
    word = name.strip().lower().replace("-", "_").replace(" ", "_") if isinstance(name, str) else ""
    if word not in names:
        close = difflib.get_close_matches({"defocus": "diversity"}.get(word, word), names, n=1)
        advice = f"did you mean {close[0]}?" if close else f"the terms are {', '.join(names)}"
        raise InputError(f"{option} names no term {shown(name)}; {advice}")
    return word


def as_fixed(fixed: Any) -> frozenset[str]:
    names = [name for name in fixed.split(",") if name.strip()] if isinstance(fixed, str) else fixed
    if not isinstance(names, Iterable):
        raise InputError(f'fixed takes names of terms, such as ("sampling",), or "all"; not {shown(fixed)}')
    chosen = frozenset(_known(name, [*REPORTED, "all"], "fixed") for name in names)
    return frozenset(REPORTED) if "all" in chosen else chosen


def as_stated(instrument: Any) -> Stated:
    if isinstance(instrument, str | PathLike):
        instrument = public("load_instrument")(instrument)
    if isinstance(instrument, Result):
        instrument = instrument.instrument
    if isinstance(instrument, Instrument):
        instrument = instrument.lasting()
    if not isinstance(instrument, Mapping | None):
        raise InputError(
            "instrument takes a result, its instrument, an instrument file or a dict,"
            f" not {shown(instrument)}"
        )
    stated = {}
    for key, entry in (instrument or {}).items():
        name = _known(key, (name for name, term in REPORTED.items() if term.lasting), "instrument")
        parts = entry if isinstance(entry, Mapping) else {"value": entry}
        if "value" not in parts or set(parts) - {"value", "sigma"}:
            raise InputError(
                f"the instrument's {name} takes a value and, if you like, a sigma; not {shown(dict(parts))}"
            )
        value, sigma = (
            as_floats(parts.get(part, 0.0), f"the instrument's {name}") for part in ("value", "sigma")
        )
        if (sigma < 0).any():
            raise InputError(f"the instrument's {name} takes a sigma of zero or more")
        stated[name] = value, sigma
    return stated


def with_stated(
    setup: Setup, stated: Stated, leading: tuple[int, ...]
) -> tuple[Setup, NDArray[np.float32] | None]:
    """The setup, and (*leading, 2, frame, P) values and errors. Terms it has no use for are passed over."""
    given = frozenset(stated)
    names = given & layout_of(replace(setup, stated=given)).instrument.keys() if stated else ()
    if not names:
        return setup, None
    setup = replace(setup, stated=frozenset(names))
    layout, scales = layout_of(setup), Scales(setup.views[0].optics, np.ones(1))
    table = np.zeros((*leading, 2, setup.frames, len(layout) + 1), np.float32)
    for name in names:
        columns, term = layout.instrument[name], REPORTED[name]
        shape = columns.shape[:-1] if columns.shape[-1] == 1 else columns.shape
        try:
            value, sigma = (
                np.broadcast_to(each, leading + shape).reshape(leading + columns.shape)
                for each in stated[name]
            )
        except ValueError:
            found = stated[name][0].shape
            raise InputError(
                f"the instrument's {name} has shape {found}, but these images take {shape};"
                " is it for other channels, or a batch?"
            ) from None
        parameters = term.from_user(value, scales)
        if (abs(parameters) > term.largest).any() or (term.positive and (value < 0).any()):
            raise InputError(
                f"the instrument's {name} of {shown(np.round(stated[name][0], 4).tolist())} is out of"
                f" range; its unit is: {term.unit}"
            )
        errors = propagated(lambda values: term.from_user(values, scales), value, sigma)  # noqa: B023
        places = np.where(columns == NONE, len(layout), columns).ravel()
        table[..., places] = np.stack([parameters, errors], len(leading)).reshape(*leading, 2, 1, -1)
    return setup, table[..., :-1]


def with_found(
    setup: Setup, source: Setup, terms: NDArray[Any], fine: NDArray[Any]
) -> tuple[Setup, NDArray[np.float32] | None]:
    """The same, from solves of `source`: (problem, 3, C) terms and (problem, frame, 3, J) fine modes.

    A term of the channels holds only where the two setups have the same ones.
    """
    found, first = {}, 0
    for name, columns in layout_of(source).instrument.items():
        values, first = terms[:, 0, first : first + columns.size], first + columns.size
        if values.any() and (columns.ndim == 1 or setup.views == source.views):
            found[name] = values[:, None]
    found |= {FINE: fine[:, : setup.frames, 0]} if fine[..., 0, :].any() else {}
    setup = replace(setup, stated=frozenset(found))
    layout = layout_of(setup)
    table = np.zeros((len(terms), 2, setup.frames, len(layout) + 1), np.float32)
    for name, values in found.items():
        columns = (
            np.array(layout.fine_columns[: values.shape[-1]])
            if name == FINE
            else layout.instrument[name].ravel()
        )
        table[:, 0][..., np.where(columns == NONE, len(layout), columns)] = values
    return setup, table[..., :-1] if found else None
