"""The model of an unknown extended scene, which is eliminated frequency by frequency."""
