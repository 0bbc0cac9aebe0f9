"""Naive Bayes, and discrete Bayesian networks. A row of a network is an int16 state per variable, or -1 for a hole."""
