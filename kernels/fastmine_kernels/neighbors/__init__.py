"""Exact nearest neighbours: cheap lower bounds shortlist a few points, and only those get an exact distance.

`tree` rules out whole groups of points; `scan`, `products`, `matches` and `sparse` rule out single points; `shortlist`
keeps the rest, and `votes` turns them into answers.
"""
