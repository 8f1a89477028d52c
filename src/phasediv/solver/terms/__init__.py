"""The physical effects."""
