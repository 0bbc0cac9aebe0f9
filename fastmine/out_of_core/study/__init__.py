"""The scalability study: its files, the methods and the shortcuts, and a run of each in its own process."""
