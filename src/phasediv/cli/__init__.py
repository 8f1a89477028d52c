"""The `phasediv` command."""
