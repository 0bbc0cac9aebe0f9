"""Numba kernels: arrays in, arrays out. They check no bounds, so `fastmine` checks what it passes."""
