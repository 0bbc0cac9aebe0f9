"""Exact nearest neighbours of raw tables.

`estimators`, on one `base`, are what users call. Their `memory` holds the training rows, `space` turns rows into points
with a distance, and `index` finds the nearest points, by one of the `searches`, in wide tables through a `projection`.
Rows that are mostly zeros have an index of their own, in `sparse`.
"""

from fastmine.neighbors.estimators import KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors

__all__ = ["KNeighborsClassifier", "KNeighborsRegressor", "NearestNeighbors"]
