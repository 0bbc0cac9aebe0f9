"""Model trees: the sums of products of nodes, M5's regressions, the search on residuals, and prediction."""
