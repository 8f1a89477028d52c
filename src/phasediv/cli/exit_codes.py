"""What the exit status of a command means."""

OK = 0
ERROR = 1
USAGE = 2
UNRELIABLE = 3  # The outputs were written, but the wavefront should not be trusted.
INCOMPLETE = 4  # Some items of a series were damaged and skipped; the rest were solved.
INTERRUPTED = 130
