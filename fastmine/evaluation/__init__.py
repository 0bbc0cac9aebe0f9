"""Estimates of how well models predict, and comparisons of them: `evaluate` and `compare`."""
