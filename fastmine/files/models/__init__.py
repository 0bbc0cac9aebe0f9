"""Model files: their format, and a model as the values and arrays in one."""
