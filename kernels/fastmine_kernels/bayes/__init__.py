"""Naive Bayes, and discrete Bayesian networks. A network's row has an int16 state per variable, or -1 if missing."""
