"""Numba kernels for densities. They know numbers, and nothing of data frames."""
