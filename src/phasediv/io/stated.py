"""The optics that files state, and how they join a user's own settings."""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from phasediv.errors import InputError
from phasediv.io.cube import Cube, Statement
from phasediv.io.instrument import Settings
from phasediv.io.settings import dimensions_of, flag, number, optics_from
from phasediv.optics.units import ANGLES, Angle, Length, as_text, parse_extent

_AGREEMENT = 0.005  # Values that differ by a smaller share are one value, rounded differently.
# In metres, or plain. What lies outside is a program's placeholder, such as 0, or 72 dots an inch.
_PLAUSIBLE = {
    "pixel": (1e-9, 1e-4),
    "focus_step": (1e-9, 0.1),
    "wavelength": (1e-9, 0.1),
    "diameter": (1e-4, 1e3),
    "na": (1e-3, 2.0),
    "index": (1.0, 2.5),
}
_WIDEST_PIXEL = math.radians(0.5)  # One degree is what a FITS header with no scale comes to.


class Completion(NamedTuple):
    """A user's settings with what the files add to them."""

    settings: Settings
    taken: list[Statement]
    disagreements: list[str]  # where the user's value was kept
    unsettled: list[str]  # what the files state in more than one way

    def explain(self, error: InputError) -> InputError:
        """An error in the optics, with what the files had to do with them."""
        return InputError("; ".join([str(error), *self.unsettled, *(f"took {each}" for each in self.taken)]))


def statements_of(cubes: Iterable[Cube]) -> list[Statement]:
    """What the cubes' files state, once each, in nanometres and arcseconds and without placeholders."""
    found: dict[tuple[str, str, int | None], Statement] = {}
    for stated in dict.fromkeys(cube.metadata.stated for cube in cubes):
        for statement in stated():
            with suppress(InputError):  # No number, or no unit.
                amount = _amount(statement.key, statement.value)
                low, high = (0, _WIDEST_PIXEL) if isinstance(amount, Angle) else _PLAUSIBLE[statement.key]
                if low <= abs(amount) <= high and (amount > 0 or statement.key == "focus_step"):
                    tidy = statement._replace(value=_text(statement.key, amount))
                    found.setdefault((tidy.key, tidy.value, tidy.channel), tidy)
    return list(found.values())


def completed(settings: Mapping[str, Any], statements: list[Statement], *, optics: bool = True) -> Completion:
    """Fill in what `settings` leave open: the focus step and, with `optics`, the dimensions."""
    by_key = {each.key: [other for other in statements if other.key == each.key] for each in statements}
    wanted = (
        set(dimensions_of(settings) or dimensions_of(by_key) or ("wavelength", "pixel")) if optics else set()
    )
    if "magnification" in settings:  # It goes with a camera's own pixel, and files give that in the sample.
        wanted -= {"pixel"} - settings.keys()
    if "defocus" not in settings:
        wanted.add("focus_step")
    done = Completion(dict(settings), [], [], [])
    for key, stated in by_key.items():
        if key not in wanted:
            continue
        listing = " and ".join(f"{each.value} ({each.origin})" for each in stated[:4])
        if key in settings:
            if all(differ(key, _in_the_sample(settings, key), each.value) for each in stated):
                done.disagreements.append(f"{flag(key)} {settings[key]} is used, but the file says {listing}")
        elif any(differ(key, stated[0].value, each.value) for each in stated):
            select = ", or --select one channel" * (len({each.channel for each in stated}) > 1)
            done.unsettled.append(f"the file says {listing}: give {flag(key)}{select}")
        else:
            done.settings[key] = stated[0].value
            done.taken.append(stated[0])
    if optics and "sampling" in settings:
        with suppress(InputError):  # The file may not describe the optics in full.
            known = {key: value for key, value in settings.items() if key in ("wavelength", "na", "index")}
            implied = optics_from(completed(known, statements).settings).sampling
            if differ("sampling", settings["sampling"], implied):
                done.disagreements.append(
                    f"--sampling {settings['sampling']} is used, but the file's optics come to {implied:.4g}"
                )
    return done


def differ(key: str, one: Any, other: Any) -> bool:
    """Whether two values of a setting disagree. An angle and a length cannot, and nor can a step's sign."""
    first, second = _amount(key, one), _amount(key, other)
    return type(first) is type(second) and not math.isclose(abs(first), abs(second), rel_tol=_AGREEMENT)


def _in_the_sample(settings: Mapping[str, Any], key: str) -> Any:
    if key != "pixel" or "magnification" not in settings:
        return settings[key]
    return Length(_amount(key, settings[key]) / (number(settings["magnification"], "magnification") or 1))


def _amount(key: str, value: Any) -> float:
    if key in ("na", "index", "sampling"):
        return float(number(value, key))
    if not isinstance(value, Length | Angle) and (text := as_text(value)).startswith("-"):
        size = parse_extent(text[1:], flag(key))
        return type(size)(-size)
    return parse_extent(value, flag(key))


def _text(key: str, amount: float) -> str:
    if isinstance(amount, Angle):
        return f"{amount / float(ANGLES['arcsec']):.7g} arcsec"
    if isinstance(amount, Length):
        return f"{amount:.7g} m" if key == "diameter" else f"{amount * 1e9:.7g} nm"
    return f"{amount:.7g}"
