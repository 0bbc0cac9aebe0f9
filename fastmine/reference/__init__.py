"""Short, plain NumPy twins of the fast code, for checking it. Nothing here imports the rest of the project."""
