"""PRISM's search for rules, and the matching of rows against any list of rules."""
