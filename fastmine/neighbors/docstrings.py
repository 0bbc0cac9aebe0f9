"""The parameters and attributes that the neighbour estimators describe alike."""

PARTS = {
    "votes": """
        n_neighbors : int or {"auto"}, default=5
            How many rows vote. "auto" takes the number with the best leave-one-out score.
        weights : {"uniform", "distance"} or callable, default="uniform"
            The votes' weights. "distance" is the inverse distance, and a function turns distances into weights.
    """,
    "search": """
        algorithm : {"auto", "kd_tree", "ball_tree", "brute"}, default="auto"
            The search, which changes only the speed. "ball_tree" means the k-d tree.
        leaf_size : int, default=30
            About how many rows a leaf of the k-d tree holds.
        metric : {"minkowski", "euclidean", "l2", "manhattan", "cityblock", "l1", "chebyshev", "cosine", "gower"}
            The distance, by default "minkowski". Two categories differ by 1.
        p : float, default=2
            Minkowski's power: above 0, up to infinity.
        metric_params : dict, default=None
            Minkowski's `p`, and SciPy's `w`, which multiplies the powers of the differences.
        scale : {"auto", "range", "standard"} or None, default="auto"
            Divides each column of numbers by its range or standard deviation. "auto" is "standard" if the table has
            dates, durations or categories, and otherwise None.
        feature_weights : array-like or dict, default=None
            Multiplies each column's difference: a number for each column, or a dict by name with 1 for the rest.
        {n_jobs}
    """,
    "search_": """
        algorithm_ : str
            The search in use: "kd_tree" or "brute".
        effective_metric_ : str
            The distance in use.
        effective_metric_params_ : dict
            Its parameters.
        n_samples_fit_ : int
            The number of training rows.
        {columns_}
    """,
    "votes_": """
        n_neighbors_ : int
            How many rows vote.
        loo_scores_ : ndarray
            With `n_neighbors="auto"`, the leave-one-out score of each number that was tried.
        {search_}
    """,
    "queries": """
        X : array-like, sparse matrix or frame of shape (n_queries, n_features), default=None
            Rows with the training columns. With None, each training row is a query, and is not its own neighbour.
    """,
    "n_neighbors": """
        n_neighbors : int, default=None
            How many to find. None is the estimator's own number.
    """,
    "radius": """
        radius : float, default=None
            The greatest distance, which is included. None is the estimator's own.
    """,
    "return_distance": """
        return_distance : bool, default=True
            With False, only the indices are returned.
    """,
    "sort_results": """
        sort_results : bool, default=False
            Ignored, as neighbours always come nearest first.
    """,
    "mode": """
        mode : {"connectivity", "distance"}, default="connectivity"
            Whether the matrix holds ones or distances.
    """,
}
