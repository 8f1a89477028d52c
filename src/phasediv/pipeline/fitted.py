"""How much of an earlier calibration holds for an observation."""

from contextlib import suppress
from dataclasses import replace

from phasediv.errors import InputError
from phasediv.io.instrument import DIVERSITY_KEYS, FITTED, OPTICS_KEYS, Fitted
from phasediv.io.settings import diversity_entries, diversity_from, optics_from
from phasediv.pipeline.observation import Observation

_OF_THE_OPTICS = ("sampling", "illumination", "obscuration", "source_size")


def with_valid_terms(observation: Observation, scene: str, cameras: int) -> Observation:
    """Without the fitted terms that were measured against something else. Its disagreements then say so."""
    settings = observation.request.settings
    fitted: Fitted | None = settings.get(FITTED)
    if fitted is None or not fitted.terms:
        return observation
    other, valid = _what_holds(fitted, observation, scene, cameras)
    kept = {name: entry for name, entry in fitted.terms.items() if name in valid}
    notes = []
    if dropped := ", ".join(name for name in fitted.terms if name not in kept):
        notes.append(f"{fitted.path} was fitted with {other}, so these values of it are not used: {dropped}")
    if kept and fitted.doubt:
        notes.append(f"the values in {fitted.path} come from a fit that was not reliable: {fitted.doubt}")
    request = replace(observation.request, settings=settings | {FITTED: fitted._replace(terms=kept)})
    return replace(observation, request=request, disagreements=[*observation.disagreements, *notes])


def _what_holds(fitted: Fitted, now: Observation, scene: str, cameras: int) -> tuple[str, tuple[str, ...]]:
    """What has changed, and the terms that do not depend on it."""
    # What the file leaves unsaid cannot have changed; what it says and cannot be read may have.
    then = {each.key: each.value for each in now.taken} | fitted.against
    same_optics, same_diversity = (not then.keys() & keys for keys in (OPTICS_KEYS, DIVERSITY_KEYS))
    with suppress(InputError):
        same_optics = same_optics or optics_from(then) == now.optics
    if not same_optics:
        return "other optics", ()
    channels = fitted.channels or len(now.diversity)
    with suppress(InputError):
        same_diversity = same_diversity or now.diversity == diversity_from(
            then, diversity_entries(then), now.optics, channels
        )
    if not same_diversity or channels != len(now.diversity):
        return "another diversity", _OF_THE_OPTICS
    if cameras > 1:
        return "one camera", (*_OF_THE_OPTICS, "diversity")
    if (fitted.scene or scene).rstrip("s") != scene.rstrip(
        "s"
    ):  # An extended scene shows only how its channels differ.
        return f"--scene {fitted.scene}", (*_OF_THE_OPTICS, "diversity")
    return "", tuple(fitted.terms)
