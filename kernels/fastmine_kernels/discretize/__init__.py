"""Cut points by description length and by density."""
