"""The ground that everything stands on: parameters, threads, progress and text."""
