"""The scalability study: generated files, the methods and the shortcuts, and a run of each in its own process."""
