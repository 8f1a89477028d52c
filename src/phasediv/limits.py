"""The largest problems that phasediv accepts. Anything larger is refused before memory is taken."""

MIN_SIDE = 16  # pixels
MAX_SIDE = 16_384  # pixels
MAX_CHANNELS = 256
MAX_FRAMES = 4_096  # in one burst
MAX_FIELD_WAVEFRONTS = 2**21  # patches × frames, in one call
MAX_MODES = 500  # highest Noll index, or the size of a user's basis
MAX_SOURCES = 10_000  # in a field of points
MAX_MAP_SIZE = 128  # points across a fitted map of the wavefront
MIN_SAMPLING = 0.5  # pixels per λ/D
MIN_EXTENDED_SAMPLING = 1.0  # for a scene that is no point source
MAX_SAMPLING = 32.0
MAX_FILE_VALUES = 2**40  # in one array of a file
