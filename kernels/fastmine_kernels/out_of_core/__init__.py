"""Kernels of the trees that grow from tables larger than memory."""
