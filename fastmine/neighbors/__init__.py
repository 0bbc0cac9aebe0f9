"""Exact nearest neighbours of raw tables.

Users call `estimators`, which share `base`. `memory` holds the training rows, and `space` turns rows into points with
a distance. `index` finds the nearest points by one of the `searches`, which `choice` picks; in wide tables it works on
a `projection`. Rows that are mostly zeros have an index of their own, in `sparse`.
"""

from fastmine.neighbors.estimators import KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors

__all__ = ["KNeighborsClassifier", "KNeighborsRegressor", "NearestNeighbors"]
