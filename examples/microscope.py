"""A microscope: the objective's aberrations, in nanometres, from a stack of one bead through focus."""

import phasediv

optics = phasediv.Optics.microscope(wavelength="520 nm", na=1.2, index=1.33, pixel="6.5 um", magnification=60)
planes = ["-800 nm", "-400 nm", "0 nm", "400 nm", "800 nm"]

# With a real camera: stack = phasediv.read("bead.tif")
truth = phasediv.random_wavefront(22, rms=0.5, seed=2)
stack = phasediv.simulate(
    "point",
    optics,
    planes,
    truth,
    size=96,
    photons=2e5,
    background=30,
    read_noise=2,
    shift=(3.3, -5.1),
    seed=2,
)

result = phasediv.solve(stack, optics, planes, modes=22, scene="point")

print(result)
found, true = (phasediv.convert_unit(c, "rad", "nm", optics.wavelength) for c in (result.coefficients, truth))
for name, value, expected in zip(result.names, found, true, strict=True):
    print(f"{name:32} {value:+6.1f} nm RMS (true {expected:+6.1f})")
print(f"Strehl ratio {result.strehl:.2f}")
row, column = result.position[2]
print(f"The bead is at row {row:.2f}, column {column:.2f}, with {result.flux[2]:,.0f} counts")
