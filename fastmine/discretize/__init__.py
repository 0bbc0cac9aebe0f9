"""Numeric columns into intervals: the transformers, and the cut points that other learners ask for."""
