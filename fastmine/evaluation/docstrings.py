"""What `evaluate`, `compare` and their results describe alike."""

PARTS = {
    "options": """
        method : str, int, splitter or array-like, default="auto"
            How rows are held out. "auto" is 10 folds, stratified for classes. The others are "holdout", "subsampling",
            "kfold", "stratified", "repeated", "leave_one_out", "bootstrap", "bootstrap632", "jackknife" and "rolling".
            It may also be a number of folds, a scikit-learn splitter, pairs of training and test rows, or each row's
            fold.
        folds, repeats : int, default=None
            For the methods that have them. None is the method's own default.
        test_size : float or int, default=None
            The share or number of rows that a holdout, or a rolling fold, tests on.
        groups : array-like of shape (n_samples,), default=None
            Rows with the same value stay on the same side of every fold.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights the rows in fitting and in the scores.
        scoring : str, scorer, list or dict, default=None
            The main score: "accuracy", "error", "RMSE", "MAE", "MSE", "RSE", "RAE" or a scikit-learn scorer. For two
            classes also "AUC", "log_loss", "Brier", "F1" or "cost". With a list of them, or a dict of scorers by name,
            one run gives all, and the first is the main one. None suits the target.
        positive_class : class label, default=None
            Of two classes, the one that precision, recall and the curves are about. None is the rarer.
        costs : dict or array-like of shape (2, 2), default=None
            What it costs to miss each class, or a matrix by actual and predicted class. The main score is then the
            cost of a row, at a threshold that each fold chooses within its training rows.
        probabilities : bool, default=False
            Whether to keep each prediction's class probabilities, and with two classes their measures and curves.
        level : float, default=0.95
            The confidence of the intervals.
        task : {"classification", "regression"}, default=None
            For a model that does not say which it does.
        random_state : int, NumPy generator or None, default=0
            Seeds the folds, and a model whose own seed is None.
        n_jobs : int or None, default=None
            The number of threads or workers. None means all cores.
        backend : str, default=None
            A backend of joblib's to run the folds on, such as "loky" or "dask". None uses threads.
    """,
    "returns_dict": """
        Returns
        -------
        dict
            Plain values, ready for `json.dumps`.
    """,
    "digits": """
        digits : int, default=None
            The number of decimals. None suits each figure.
    """,
    "curve": """
        curve : {"roc", "precision-recall", "lift", "calibration", "all"}, default=None
            For two classes, draws this curve instead.
    """,
    "test": """
        test : {"stepwise", "nemenyi", "holm"}, default="stepwise"
            The post-hoc test.
    """,
    "evaluation": """
        >>> import fastmine
        >>> X, y = fastmine.datasets.make_agrawal(500, random_state=0)
        >>> result = fastmine.evaluate(fastmine.NaiveBayesClassifier(), X, y, probabilities=True)
    """,
    "comparison": """
        >>> import fastmine
        >>> X, y = fastmine.datasets.make_agrawal(500, function=1, random_state=0)
        >>> models = {"tree": fastmine.DecisionTreeClassifier(), "bayes": fastmine.NaiveBayesClassifier()}
        >>> result = fastmine.compare(models, X, y)
    """,
    "study": """
        >>> import fastmine
        >>> data_sets = [fastmine.datasets.make_agrawal(300, function, random_state=0) for function in (1, 2, 3)]
        >>> models = {"tree": fastmine.DecisionTreeClassifier(), "bayes": fastmine.NaiveBayesClassifier()}
        >>> study = fastmine.compare(models, data_sets)
    """,
    "many_series": """
        >>> import numpy as np
        >>> import fastmine
        >>> walks = np.random.default_rng(0).normal(1, 1, (40, 5)).cumsum(axis=0)
        >>> result = fastmine.compare({"holt": fastmine.forecast.Holt()}, y=walks)
    """,
}
