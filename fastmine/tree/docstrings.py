"""The parameters and attributes that several trees describe alike."""

PARTS = {
    "class_criterion": """
        criterion : {"gini", "entropy", "log_loss", "gain_ratio", "distance"}, default="gini"
            How splits are scored. "log_loss" is "entropy", and "distance" is López de Mántaras's.
    """,
    "number_criterion": """
        criterion : {"squared_error", "sdr"}, default="squared_error"
            How splits are scored. "sdr" is the reduction in standard deviation.
    """,
    "max_depth": """
        max_depth : int, default=None
            The most tests on the way to a leaf. None sets no limit.
    """,
    "size_limits": """
        {max_depth}
        min_samples_split : int or float, default=2
            The fewest rows in a node that splits. A float is a fraction of all rows.
        min_samples_leaf : int or float, default=1
            The fewest rows in a leaf. A float is a fraction of all rows.
        min_weight_fraction_leaf : float, default=0.0
            A leaf's least share of all weight.
        max_leaf_nodes : int, default=None
            The most leaves. The splits that gain most come first.
        min_impurity_decrease : float, default=0.0
            The least fall in impurity, times the node's share of all weight, that a split must bring.
        ccp_alpha : float, default=0.0
            The price of a leaf in cost-complexity pruning. 0 prunes nothing.
    """,
    "monotonic_cst": """
        monotonic_cst : array-like or dict, default=None
            For each column, or by column name: 1 if the prediction may only rise with it, -1 if it may only fall, and
            0 if it is free. With two classes, the prediction is the probability of the second.
    """,
    "shrink_categories": """
        shrink_categories : bool, default=True
            Whether to discount what a column of over ten categories gains by chance. False gives the textbook's split.
    """,
    "cart": """
        splitter : {"best"}, default="best"
            Every split is the best one.
        {size_limits}
        max_features : {"sqrt", "log2"}, int or float, default=None
            How many columns each node draws at random. A float is a fraction of them, and None means all.
        {random_state}
        {monotonic_cst}
        {shrink_categories}
    """,
    "check_input": """
        check_input : bool, default=True
            Ignored, as input is always checked. scikit-learn's ensembles pass it.
    """,
    "tree_": """
        tree_ : Tree
            The nodes, in scikit-learn's arrays: `children_left`, `feature`, `threshold`, `value` and so on.
        feature_importances_ : ndarray of shape (n_features_in_,)
            Each column's share of the fall in impurity.
        expected_value_ : ndarray
            The mean output over the training rows, from which `shap_values` count.
        n_outputs_ : int
            Always 1.
        {columns_}
    """,
    "class_tree_": """
        {classes_}
        n_classes_ : int
            The number of classes.
        {tree_}
    """,
    "cart_": """
        n_cuts_evaluated_ : int
            The number of cuts and subsets whose score was worked out.
        max_features_ : int
            The number of columns that each node drew.
        ccp_alpha_ : float
            The price of a leaf that cross-validation chose, if `prune` asked for that.
    """,
    "pruned": """
        Parameters
        ----------
        method : {"cost_complexity", "reduced_error", "pessimistic", "mdl"}
            "cost_complexity" needs the training rows, unless `alpha` is given, and "reduced_error" needs held-out
            rows. The other two are for classes, and need no rows.
        X, y, sample_weight : array-like or frame, default=None
            Those rows, as for `fit`.
        **options
            For "cost_complexity": `cv=10` and `standard_errors=0`, or `alpha`. For "pessimistic": `confidence=0.25`.

        Returns
        -------
        estimator
            The fitted copy.

        Examples
        --------
        >>> import fastmine
        >>> X, y = fastmine.datasets.make_agrawal(1000, flip=0.1, random_state=0)
        >>> tree = fastmine.DecisionTreeClassifier().fit(X, y)
        >>> tree.pruned("cost_complexity", X, y).get_n_leaves() < tree.get_n_leaves()
        True
    """,
}
