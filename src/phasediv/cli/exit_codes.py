"""What the exit status of a command means."""

OK = 0
ERROR = 1
USAGE = 2
UNRELIABLE = 3  # The outputs were written, but the wavefront should not be trusted.
INTERRUPTED = 130
