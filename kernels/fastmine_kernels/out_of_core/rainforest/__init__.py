"""RainForest: rows as codes, the passes that tally them, and the search of the tallies."""
