"""A star, a sensor and a 12 × 12 deformable mirror in a closed loop."""

import numpy as np

import phasediv

optics, planes = phasediv.Optics(sampling=2.0), [-2, 0, 2]

# Gaussian influence functions, with 15 % of a poke left at the next actuator.
axis, places = np.linspace(-1, 1, 96, endpoint=False) + 1 / 96, np.linspace(-1, 1, 12)
bumps = 0.15 ** ((axis - places[:, None]) / (places[1] - places[0])) ** 2
influence = np.einsum("ay,bx->abyx", bumps, bumps).reshape(144, 96, 96)
mirror = phasediv.Mirror(influence, stroke=4)

# The unknown aberration goes on far beyond what the mirror can make.
flaw = phasediv.random_wavefront(231, rms=0.6, seed=0)
flaw = phasediv.optics.wavefront_map(optics, flaw, size=96)
world = np.concatenate([[flaw], influence + 0 * flaw])

sensor = phasediv.Sensor((64, 64), optics, planes, scene="point", warm_start=True, image=False)
command = np.zeros(144)
for step in range(5):
    images = phasediv.simulate("point", optics, planes, [1, *command], modes=world, photons=1e6, seed=step)
    result = sensor(images)
    command = mirror.command(result, command).values
    print(f"step {step}: measured {result.rms:.3f} ± {result.error:.3f} rad RMS")
