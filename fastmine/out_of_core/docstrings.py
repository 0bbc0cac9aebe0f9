"""The parameters and attributes that the trees beyond memory describe alike."""

from fastmine.tree import docstrings as trees

PARTS = trees.PARTS | {
    "resources": """
        memory_limit : int or str, default="1GB"
            The most that a fit may hold: bytes, or text such as "256MB".
        scratch_dir : str or path, default=None
            The folder for scratch files. None is a temporary folder on a disk.
    """,
    "strategy": """
        strategy : {"auto", "read", "write", "hybrid", "vertical"}, default="auto"
            RainForest's way of passing over the rows. All give the same tree, and "auto" goes by the limit.
    """,
    "growth": """
        splitter : {"best"}, default="best"
            Every split is the best one.
        {size_limits}
        max_features, monotonic_cst : None
            Any other value is refused.
        random_state : int, NumPy generator or None, default=None
            Changes nothing, as no column is drawn.
        {shrink_categories}
        {n_jobs}
    """,
    "class_growth": """
        {class_criterion}
        split_search : {"auto", "all", "boundary", "skip"}, default="auto"
            How cuts are searched. All give the same tree.
        {growth}
        {class_weight}
        prune : {"auto", "pessimistic", "mdl"} or bool, default=None
            How to prune the grown tree. "auto", or True, is cost-complexity pruning, cross-validated on a sample.
    """,
    "traffic_": """
        traffic_ : dict
            The `passes` over the data, and the `bytes_read`, `bytes_written` and `bytes_sent`.
    """,
    "strategy_": """
        strategy_ : str
            The strategy that was taken.
    """,
    "fit_table": """
        target : str
            The column to predict.
        drop_unlabelled : bool, default=False
            Whether to leave out the rows without a target, which are otherwise an error.
        **reading
            The options of `read_table`, for a file.
    """,
}
