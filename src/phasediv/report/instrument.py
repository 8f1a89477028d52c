"""What a result says of the instrument, in words. Each term supplies its own name, unit and sentence."""

import numpy as np

from phasediv.solver.result import Result


def calibration(result: Result) -> str:
    """A line that leads in to the findings; nothing for a result that has no terms."""
    if findings(result):
        return "What the data show of the instrument:"
    if held_terms(result):
        return "The data ask for no change to the instrument as you gave it."
    return "The instrument was fixed as you gave it." if fixed_terms(result) else ""


def findings(result: Result) -> list[str]:
    """A sentence for each term that was freed and shows something."""
    said = result.instrument.sentences()
    if "turbulence" in said and result.seeing is not None:
        said["correction"] = _correction(result.seeing.orders, result.seeing.removed)
    return [f"{words[:1].upper()}{words[1:]}." for words in said.values()]


def _correction(orders: np.ndarray, removed: np.ndarray) -> str:
    """The orders from the first on that have lost most of their variance."""
    count = int(np.argmin(np.append(removed, 0) > 0.5))
    if not count:
        return "its low orders are about as strong as the air makes them"
    span = f"orders {orders[0]} to {orders[count - 1]}" if count > 1 else f"order {orders[0]}"
    return f"adaptive optics removed {100 * removed[:count].mean():.0f} % of the variance in radial {span}"


def held_terms(result: Result) -> list[tuple[str, str]]:
    """(name, its loosest parameter's error) for the terms that could have been freed, and show nothing."""
    fixed, said = result.settings.get("fixed", ()), result.instrument.sentences()
    return [
        (_spoken(name), _bound(np.nan_to_num(found.sigma), found.unit))
        for name, found in result.instrument.items()
        if name not in said and name not in fixed
    ]


def fixed_terms(result: Result) -> list[str]:
    return [_spoken(name) for name in result.settings.get("fixed", ())]


def _spoken(name: str) -> str:
    return name.replace("_", " ")


def _bound(sigma: np.ndarray, unit: str) -> str:
    """A term whose parameters differ in unit lists the units, with commas."""
    if not np.any(sigma):
        return "not tested"
    units = np.array(unit.split(", "))
    widest = np.reshape(sigma, (-1, len(units))).max(axis=0)
    return ", ".join(
        f"± {np.format_float_positional(widest[units == each].max(), 2, fractional=False, trim='-')} {each}"
        for each in dict.fromkeys(units)
    )
