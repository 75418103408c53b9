"""Interpolating frames that are in memory: NumPy arrays, tensors and PIL images."""
