"""Time a batch of measured patches: solar granulation from Sunrise/IMaX, with default settings.

    python benchmarks/measured.py FOLDER [--device cpu|gpu] [--across 32]

FOLDER holds imax_focus.fits and imax_defocus.fits, from examples/imax in torchmfbd's repository.
"""

import argparse
from pathlib import Path

import numpy as np

import phasediv
from phasediv.device import resolve_device, to_host
from phasediv.pipeline.benchmark import time_calls
from phasediv.report.kernel_timings import duration

SIDE, FIRST, END = 128, 100, 852  # the files are tapered outside these
OPTICS = phasediv.Optics.telescope(
    wavelength="525 nm", diameter="1 m", pixel="0.055 arcsec", obscuration=0.324
)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--device", default="auto", choices=["auto", "cpu", "gpu"])
    parser.add_argument("--across", type=int, default=32, help="patches along each side")
    arguments = parser.parse_args()
    device = resolve_device(arguments.device)
    pair = np.array([phasediv.read(arguments.folder / f"imax_{name}.fits") for name in ("focus", "defocus")])
    corners = np.linspace(FIRST, END - SIDE, arguments.across).astype(int)
    patches = device.asarray([pair[:, y : y + SIDE, x : x + SIDE] for y in corners for x in corners])
    print(f"{device.describe()['model']}, {len(patches):,} patches of {SIDE}²")
    for fixed in ((), ("fine_modes",), "all"):
        result, _, warm = time_calls(
            lambda fixed=fixed: phasediv.solve(
                patches, OPTICS, "0, 1 wave pv", device=device.name, fixed=fixed
            ),
            device,
        )
        print(f"fixed={fixed!r}: {duration(warm)}, {to_host(result.iterations).mean():.0f} steps")


if __name__ == "__main__":
    main()
