"""Exact trees from tables that do not fit in memory."""
