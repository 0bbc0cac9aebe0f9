"""The parameters and attributes that the two estimators of gradient boosting share."""

PARTS = {
    "boosting": """
        learning_rate : float, default=0.1
            The share of each leaf's Newton step that is taken.
        max_iter : int, default=100
            The most iterations. Each adds one tree, or one for each of three or more classes.
        max_leaf_nodes : int or None, default=31
            The most leaves of a tree, which grows best first.
        max_depth : int or None, default=None
            The most splits on a path.
        min_samples_leaf : int, default=20
            The fewest rows in a leaf.
        l2_regularization : float, default=0.0
            Added to each leaf's sum of hessians, which shrinks small leaves. A rare class or event gets some anyway.
        max_features : float, default=1.0
            The share of the columns that each node draws.
        subsample : float, default=1.0
            The share of the rows that each iteration draws.
        max_bins : int, default=255
            The most bins of a numeric column. A column with no more distinct values is split exactly.
        categorical_features : "from_dtype", None, mask, or list of names or positions, default="from_dtype"
            Numeric columns to take as categories. Text and categoricals always are, with any number of levels.
        monotonic_cst : list or dict of -1, 0 and 1, default=None
            The columns with which the prediction may only fall or rise, by position or by name.
        interaction_cst : "pairwise", "no_interactions" or list of sets of columns, default=None
            The columns that may stand on one path of a tree. Those in no set make one more set.
        warm_start : bool, default=False
            Whether `fit` adds trees to those of the last fit, up to `max_iter`.
        early_stopping : {"auto"} or bool, default="auto"
            Whether to stop once the score stalls. "auto" does with over 10,000 rows, or if `X_val` is given.
            If the loss still falls steeply after 40% of `max_iter`, "auto" runs the rest on all the rows.
        scoring : "loss", str, callable or None, default="loss"
            The score for early stopping: minus the loss, one of scikit-learn's scorers, or None for `score`.
        validation_fraction : float, int or None, default=0.1
            The share or number of rows held out for early stopping. With None, the training rows are scored.
        n_iter_no_change : int, default=10
            The iterations without a better score after which it stops.
        tol : float, default=1e-7
            The least rise that counts as better. It shrinks with a target whose range is below 1.
        verbose : int, default=0
            Above 0, shows the progress even without a terminal.
        random_state : int, generator or None, default=None
            Seeds the rows that are held out, `subsample` and `max_features`.
        memory_limit : int, str or None, default=None
            The most that a fit may hold, such as "256MB", which never changes the model. None means 1 GB for
            `fit_table` and `predict_table`, and no limit for `fit`.
        scratch_dir : path or None, default=None
            Where the rows go that do not fit within the limit. None means a temporary folder on a disk.
        n_jobs : int or None, default=None
            The number of threads, which never changes the model. None means all cores.
    """,
    "boosting_": """
        n_iter_ : int
            The iterations that were made.
        n_trees_per_iteration_ : int
            The columns of the raw prediction.
        trees_ : tuple of Tree
            Tree i adds its leaf's value to column ``i % n_trees_per_iteration_`` of the raw prediction.
        baseline_ : ndarray of shape (n_trees_per_iteration_,)
            The raw prediction before any tree.
        feature_importances_ : ndarray of shape (n_features_in_,)
            Each column's share of the gain of all splits.
        do_early_stopping_ : bool
            Whether early stopping was on.
        train_score_, validation_score_ : ndarray of shape (n_iter_ + 1,) or shorter
            The scores before the first iteration and after each, until "auto" takes in the held-out rows.
            They are empty if those rows were not scored.
        is_categorical_ : ndarray of bool, or None
            Which columns are categories, if any are.
        traffic_ : dict
            After a fit within a limit: the `passes` over the rows, the `bytes_read`, `bytes_written` and `bytes_sent`.
        expected_value_ : ndarray of shape (n_trees_per_iteration_,)
            The mean raw prediction over the training rows, from which `shap_values` count.
        {columns_}
    """,
}
