"""Applies the terms of the data stage to the images, and carries the change into their spectra."""

from phasediv.device import Array, Step, formula, map_kernel
from phasediv.device import maths as m
from phasediv.solver.model.corrections import Corrections, Images, correction_of, pixel_at
from phasediv.solver.model.fit import Inlined, Unknowns
from phasediv.solver.model.workspace import flat
from phasediv.solver.prepare.spectra import Spectra


@formula
def _change(
    problem: int, image: int, y: int, x: int, unknowns: Unknowns, terms: tuple[Inlined, ...], images: Images
) -> float:
    """Since the last correction, in units of the noise."""
    at, channel = pixel_at(images, problem, image, y, x, 0), image % terms[0].firsts.shape[0]
    value = at.image[y, x] + correction_of(
        terms, unknowns.x[problem, 0], unknowns.status[problem], channel, at
    )
    change = (value - at.corrected[y, x]) / at.noise
    at.corrected[y, x] = value
    return float(change)


@map_kernel
def _correct(
    slot: int,
    pair: int,
    y: int,
    x: int,
    problems: Array,
    unknowns: Unknowns,
    terms: tuple[Inlined, ...],
    images: Images,
    lit: Array,
    changes: Array,
) -> None:
    problem, first, second = problems[slot], 0.0, 0.0
    if problem >= 0 and lit[problem, 2 * pair] > 0.0:
        first = _change(problem, 2 * pair, y, x, unknowns, terms, images)
    if problem >= 0 and 2 * pair + 1 < lit.shape[1] and lit[problem, 2 * pair + 1] > 0.0:
        second = _change(problem, 2 * pair + 1, y, x, unknowns, terms, images)
    changes[slot, pair, y, x] = m.cplx(first, second)


@map_kernel
def _add(slot: int, pair: int, n: int, problems: Array, changes: Array, spectra: Array) -> None:
    if problems[slot] >= 0:
        spectra[problems[slot], pair, n] += changes[slot, pair, n] * (1.0 / m.sqrt(m.real(changes.shape[2])))


def correct_images(
    corrections: Corrections, spectra: Spectra, changes: Array, problems: Array, count: int
) -> list[Step]:
    """`changes` is scratch of the spectra's shape."""
    space, terms = spectra.fit.space, corrections.terms
    if not terms:
        return []
    given = (problems, spectra.fit.unknowns, terms, spectra.images, spectra.noise.brightness)
    return [
        space.bind(_correct, (count, *changes.shape[1:]), *given, changes),
        space.transform(changes, count),
        space.bind(_add, (count, *flat(changes).shape[1:]), problems, flat(changes), flat(spectra.plain)),
    ]
