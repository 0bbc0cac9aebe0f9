"""Split search: the best split of one column in one node, from its sorted list or its tallies."""
