"""PRISM's search for rules."""
