"""What the cells of a column mean, whichever format they come from."""
