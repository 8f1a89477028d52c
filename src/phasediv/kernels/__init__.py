"""Fused kernels for both devices."""
