"""A burst: twelve short exposures through turbulence give twelve wavefronts and one sharp scene."""

import numpy as np

import phasediv

optics = phasediv.Optics.telescope(wavelength="630 nm", diameter="1 m", pixel="0.06 arcsec")
diversity = ["0", "1 wave pv"]
modes = phasediv.KarhunenLoeve(35)

# With a real camera: an array of shape (frame, channel, row, column)
truth = phasediv.random_wavefront(modes, rms=1.0, seed=3, frames=12)
jitter = np.random.default_rng(3).normal(scale=1.5, size=(12, 1, 2))
scene = phasediv.example_scene(192)
images = phasediv.simulate(scene, optics, diversity, truth, modes=modes, size=128, shift=jitter, seed=3)

result = phasediv.solve_burst(images, optics, diversity, modes=modes)

print(result)
errors, expected = (np.linalg.norm(each, axis=1) for each in (result.coefficients - truth, result.sigma))
for frame, (strehl, error, bar) in enumerate(zip(result.strehl, errors, expected, strict=True)):
    print(f"frame {frame:2}: Strehl ratio {strehl:.2f}, off by {error:.3f} rad RMS (expected {bar:.3f})")
before, after = (image.std() / image.mean() for image in (images[:, 0].mean(axis=0), result.image))
print(f"Contrast {before:.1%} in the mean frame, {after:.1%} restored")
