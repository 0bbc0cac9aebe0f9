"""The tree engine: a data set of ranks, the grower, the builder, the fitted tree, its pruning and its predictor."""
