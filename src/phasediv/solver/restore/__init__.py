"""The restored scene."""
