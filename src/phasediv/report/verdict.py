"""Why a result can or cannot be trusted, and what to try, in whole sentences."""

import numpy as np
from numpy.typing import ArrayLike

from phasediv.report.summary import Summary, abridged
from phasediv.solver.result import Doubt
from phasediv.solver.trust.images import misfitting_cameras

_ABOVE_NOISE = 1.5  # misfit from which the residual is worth a remark

_ADVICE = {
    Doubt.NO_SIGNAL: "Choose a region with more detail, or expose longer.",
    Doubt.NOT_CONVERGED: "Check the optics and the diversity, or start from an earlier result.",
    Doubt.AMBIGUOUS: "Add a channel with another diversity, or use a larger defocus.",
    Doubt.MASKED: "Shorten the exposure, or choose another region.",
    Doubt.UNCERTAIN: "Use a larger region or more light.",
    Doubt.SWAPPED: "Check the order of the files. If the instrument truly is that far out of focus, state the"
    " diversity from its true focus.",
    Doubt.WHOLE_WAVE: "To count the waves, observe in a band of 10 % or more, and state it.",
    Doubt.MISALIGNED: "Solve again without --aligned, so that the shift and the gain are fitted.",
}


def ranked(doubts: Doubt) -> list[Doubt]:
    """The user's slips come first, since they explain whatever else went wrong."""
    return sorted(doubts, key=lambda doubt: doubt not in Doubt.SWAPPED | Doubt.MISALIGNED)


def verdict(summary: Summary) -> str:
    """What follows the headline."""
    misfit = float(summary.result.misfit)
    excess = f"The residual has {misfit:,.1f} times the power of the photon noise"
    old = summary.result.terms is None  # Version 0.1.0 promised less, and doubted any high residual.
    if summary.reliable and old:
        return f"The fit converged, and its residual is {misfit:.2f} times the noise power."
    if summary.reliable:
        words = "The error bars can be believed and are small enough to use, and no rival answer was found."
        return words if misfit < _ABOVE_NOISE else f"{words} {excess}; the error bars allow for that."
    doubts = summary.doubts
    sentences = []
    for doubt in ranked(doubts):
        if doubt is Doubt.RESIDUAL and Doubt.UNCERTAIN not in doubts:
            sentences.append(
                "Some frames fit worse than the rest. Look at them for clouds, shake or a scene that changed."
                if summary.frames and not old
                else f"{excess}. {_lacking(summary)}"
            )
        elif doubt is Doubt.UNCERTAIN and Doubt.RESIDUAL in doubts:
            cause = "The residual stands above the photon noise" if summary.several else excess
            sentences.append(
                f"{cause}, which makes the error bars too wide to be useful. {_lacking(summary)}"
            )
        elif doubt is not Doubt.RESIDUAL:
            sentences.append(f"{doubt.words[:1].upper()}{doubt.words[1:]}. {_ADVICE[doubt]}")
    return " ".join(sentences)


def image_verdict(summary: Summary) -> str:
    """Whether a burst's restored images can be trusted. A single frame's goes with its wavefront."""
    whole = summary.whole
    if not summary.frames or whole.image is None:
        return ""

    def where(doubtful: ArrayLike) -> str:
        return f" in {np.count_nonzero(doubtful)} of {summary.patches} patches" * bool(summary.patches)

    doubts = Doubt(int(np.bitwise_or.reduce(np.ravel(whole.image_flags))))
    if doubts:
        words = f"The restored image is not reliable{where(whole.image_flags)}: {doubts.words}."
    elif summary.reliable:
        words = "The restored image is reliable."
    else:
        words = "The restored image is reliable all the same, since it needs neither signs nor every frame."
    misfitting = misfitting_cameras(whole)
    if names := [name for n, name in enumerate(summary.camera_names) if misfitting[..., n].any()]:
        words += (
            f" The wavefronts do not explain {abridged(names)}{where(misfitting.any(axis=-1))}: check that"
            " camera's frames, rotation, handedness and wavelength."
        )
    return words


def _lacking(summary: Summary) -> str:
    """What to try where the residual is to blame."""
    result = summary.result
    advice = ["Check the optics, the dark and the flat field"]
    if result.settings.get("fixed"):
        advice.append("free the terms that you fixed")
    if result.position is not None:
        advice.append("look for a second source just outside the images")
    elif summary.field is None:
        advice.append("try patches (--patch) in case the wavefront changes across the field")
    return f"The images hold something that the model lacks. {'; '.join(advice)}."


def patterns(summary: Summary) -> str:
    """The fringes and filtered noise in the residual, or nothing."""
    spectrum = summary.spectrum
    found = [*spectrum.fringes, *spectrum.filtering] if spectrum else []
    return f"The spectrum shows {'; and '.join(found)}." if found else ""
