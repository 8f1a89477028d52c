"""A star, a sensor and a 12 × 12 deformable mirror in a closed loop."""

import numpy as np

import phasediv

optics, planes = phasediv.Optics(sampling=2.0), [-2, 0, 2]

# Gaussian influence functions, with 15 % of a poke left at the next actuator.
axis, places = np.linspace(-1, 1, 96, endpoint=False) + 1 / 96, np.linspace(-1, 1, 12)
bumps = 0.15 ** ((axis - places[:, None]) / (places[1] - places[0])) ** 2
influence = np.einsum("ay,bx->abyx", bumps, bumps).reshape(144, 96, 96)
mirror = phasediv.Mirror(influence, stroke=4)

# The aberration goes on beyond what the mirror can make. For the simulation it is one more map.
y, x = np.meshgrid(axis, axis, indexing="ij")
flaw = (
    1.1 * (x * x - y * y)
    + 1.5 * y * (x * x + y * y - 2 / 3)
    + 0.3 * np.sin(9 * x * y)
    + 0.06 * np.cos(25 * x)
)
world = np.concatenate([[flaw], influence])

sensor = phasediv.Sensor((64, 64), optics, planes, scene="point", map_size=32, warm_start=True, image=False)
command = np.zeros(144)
for step in range(5):
    images = phasediv.simulate("point", optics, planes, [1, *command], modes=world, photons=1e6, seed=step)
    result = sensor(images)
    command, left, _ = mirror.command(result, command)
    print(f"{result.rms:.3f} rad RMS, Strehl ratio {result.strehl:.3f}; the command should leave {left:.3f}")
