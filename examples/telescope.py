"""A solar telescope: the wavefront and a sharp image from one focused and one defocused frame."""

import phasediv

optics = phasediv.Optics.telescope(wavelength="525 nm", diameter="1 m", pixel="0.055 arcsec", obscuration=0.3)
diversity = ["0", "1 wave pv"]

# With a real camera: images = [phasediv.read("focus.fits"), phasediv.read("defocus.fits")]
truth = phasediv.random_wavefront(21, rms=0.8, seed=1)
scene = phasediv.example_scene(320)
images = phasediv.simulate(
    scene, optics, diversity, truth, size=256, shift=[(0, 0), (1.4, -2.2)], gain=[1, 0.8], seed=1
)

result = phasediv.solve(images, optics, diversity)

print(result)
for name, found, sigma, true in zip(result.names, result.coefficients, result.sigma, truth, strict=True):
    print(f"{name:32} {found:+.3f} ± {sigma:.3f} rad (true {true:+.3f})")
print(f"Strehl ratio {result.strehl:.2f}")
print(f"The second frame lies {result.shift[1].round(1)} pixels away, with a gain of {result.gain[1]:.2f}")
before, after = (image.std() / image.mean() for image in (images[0], result.image))
print(f"Contrast {before:.1%} in focus, {after:.1%} restored")
