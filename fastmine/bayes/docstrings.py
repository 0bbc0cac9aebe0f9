"""What the methods of a Bayesian network describe alike."""

PARTS = {
    "rain": """
        >>> import fastmine
        >>> network = fastmine.BayesianNetwork(
        ...     states={"rain": ["no", "yes"], "wet": ["no", "yes"]},
        ...     edges=[("rain", "wet")],
        ...     tables={"rain": [0.8, 0.2], "wet": [[0.9, 0.1], [0.1, 0.9]]},
        ... )
    """,
    "evidence": """
        evidence : dict, default=None
            The state of each variable that is known.
    """,
    "frame": """
        frame : frame
            Rows of states, with a column for each variable that is seen. Any value may be missing.
    """,
    "inference": """
        method : {"exact", "sampling"}, default="exact"
            A junction tree, or an estimate by likelihood weighting, for a network too dense for one.
    """,
}
