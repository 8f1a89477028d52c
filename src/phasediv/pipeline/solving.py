"""The solver that a command's options ask for."""

from typing import Any

from phasediv.optics import Diversity, Optics
from phasediv.solver.result import Result


def solve_as_asked(
    images: Any, optics: Optics, diversity: Diversity, *, burst: bool, **options: Any
) -> Result:
    """`solve_field` if the options hold a patch, and otherwise `solve_burst` or `solve`."""
    if "patch" in options:
        from phasediv.pipeline.field import solve_field

        return solve_field(images, optics, diversity, burst=burst, **options)
    from phasediv.solver.api import solve, solve_burst

    return (solve_burst if burst else solve)(images, optics, diversity, **options)
