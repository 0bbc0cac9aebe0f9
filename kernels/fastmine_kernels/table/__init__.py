"""Passes over the rows of a table that several families share."""
