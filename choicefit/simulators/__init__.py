"""Numba kernels that draw trials. They know numbers, and nothing of data frames."""
