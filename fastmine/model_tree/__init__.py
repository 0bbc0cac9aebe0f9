"""Model trees: regression trees with a linear equation in each leaf."""
