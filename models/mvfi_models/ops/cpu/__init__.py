"""Numba kernels. Numba's cache tracks only the file of a kernel: after editing a helper, delete `__pycache__`."""
