"""Least squares from sums of products that are kept to about 30 digits."""
