"""The parameters and attributes that several ensembles describe alike."""

from fastmine.tree import docstrings as trees

PARTS = trees.PARTS | {
    "sampling": """
        bootstrap : bool, default=True
            Whether each member's rows are drawn with replacement.
        max_samples : int or float, default=None
            How many rows each member draws. A float is a fraction of them, and None is as many as there are.
        oob_score : bool or callable, default=False
            Whether to score each row by the members that did not see it. A function of the true and the predicted
            values takes the place of accuracy or R².
        warm_start : bool, default=False
            Whether another `fit` on the same rows keeps the members, and adds more up to `n_estimators`.
        verbose : int, default=0
            1 shows the progress bar at once, even without a terminal.
        {random_state}
        {n_jobs}
    """,
    "forest": """
        {size_limits}
        {monotonic_cst}
        {shrink_categories}
        {sampling}
    """,
    "bagging": """
        estimator : estimator, default=None
            The learner to copy, from any library. None is a full decision tree.
        n_estimators : int, default=10
            The number of members.
        max_features : int or float, default=1.0
            How many columns each member draws. A float is a fraction of them.
        bootstrap_features : bool, default=False
            Whether columns are drawn with replacement.
        {sampling}
    """,
    "rounds": """
        n_estimators : int, default=50
            The most rounds. A perfect member, or one that is too weak, ends them early.
        learning_rate : float, default=1.0
            Multiplies each member's vote.
    """,
    "members_": """
        estimators_ : sequence of estimators
            The fitted members.
        estimator_ : estimator
            The unfitted learner that they are copies of.
        feature_importances_ : ndarray of shape (n_features_in_,)
            The mean of the members' importances, weighted by their votes if they have any.
        expected_value_ : ndarray
            The mean output over the training rows, from which `shap_values` count.
        {columns_}
    """,
    "class_members_": """
        {classes_}
        n_classes_ : int
            The number of classes.
        {members_}
    """,
    "averaging_": """
        estimators_samples_ : list of ndarray
            The rows that each member was fitted on, as often as each was drawn.
        oob_score_ : float
            With `oob_score`, the score of the out-of-bag predictions.
    """,
    "oob_decision_function_": """
        oob_decision_function_ : ndarray of shape (n_samples, n_classes)
            With `oob_score`, each row's out-of-bag probabilities. They are NaN if every member saw the row.
    """,
    "oob_prediction_": """
        oob_prediction_ : ndarray of shape (n_samples,)
            With `oob_score`, each row's out-of-bag prediction. It is NaN if every member saw the row.
    """,
    "rounds_": """
        estimator_weights_, estimator_errors_ : ndarray of shape (n_estimators,)
            Each round's vote and weighted error. The rounds after an early stop have no vote.
    """,
}
