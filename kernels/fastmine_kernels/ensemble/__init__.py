"""Ensembles: samples of rows, and many trees walked at once."""
