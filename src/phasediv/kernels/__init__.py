"""Fused kernels that run where their arrays are: NumPy on the CPU; CuPy, PyTorch or JAX on the GPU.

`pupil_fields`, `cross_spectra` and `mean` are ready-made, and `elementwise` makes a kernel of your own
formula, which may call `maths`. `upload`, `allocate`, `download` and `budget` manage device memory, and
`tune` finds the fastest way to launch a kernel on this machine.
"""

from phasediv.device import maths
from phasediv.kernels.custom import elementwise
from phasediv.kernels.fields import pupil_fields
from phasediv.kernels.means import mean
from phasediv.kernels.memory import Buffer, allocate, budget, download, upload
from phasediv.kernels.spectra import cross_spectra
from phasediv.kernels.tuner import Tuning, tune

__all__ = [
    "Buffer",
    "Tuning",
    "allocate",
    "budget",
    "cross_spectra",
    "download",
    "elementwise",
    "maths",
    "mean",
    "pupil_fields",
    "tune",
    "upload",
]
