"""The searches that `split_search` can ask for by name."""

AUTO, ALL, BOUNDARY, SKIP, SKIP_UNORDERED = range(5)  # the last is heuristic 1 without heuristic 2
