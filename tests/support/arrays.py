"""Random arrays, and the awkward layouts in which users hold them."""

import numpy as np


def noise(shape, dtype, seed=0):
    real, imag = np.random.default_rng(seed).normal(size=(2, *shape))
    kind = np.dtype(dtype).kind
    return np.asarray(real + 1j * imag if kind == "c" else real if kind == "f" else abs(30 * real), dtype)


def layouts(on, array):
    """The same values on a device: transposed, sliced, reversed, off alignment, read-only and big-endian."""
    xp, moved = on.xp, on.asarray(array)
    yield on.asarray(array.T).T
    yield xp.repeat(moved, 2, axis=-1)[..., ::2]
    yield xp.flip(on.asarray(np.flip(array)))
    yield xp.concatenate([moved.ravel()[:1], moved.ravel()])[1:].reshape(array.shape)
    if on.name == "cpu":
        yield np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)
        yield np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)
        yield array.astype(array.dtype.newbyteorder(">"))
