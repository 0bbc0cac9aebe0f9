"""RainForest: exact trees from counts of values by class, on disk or on a cluster."""
