"""The exceptions that phasediv raises on purpose. Each message is one line that names the cause."""


class PhasedivError(Exception):
    """Base of every error that phasediv explains."""


class InputError(PhasedivError, ValueError):
    """An argument or a file that cannot be used as given."""


class DeviceError(PhasedivError, RuntimeError):
    """The GPU is missing, out of memory or has failed."""
