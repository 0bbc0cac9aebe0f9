"""The attributes that the regressions describe alike."""

PARTS = {
    "terms_": """
        terms_ : ndarray of shape (n_terms,)
            The name of each entry of `coef_`. A nominal column has one for each category.
        coef_by_column_ : ndarray of shape (n_features_in_,)
            One size for each column: the range of its coefficients and zero. scikit-learn's selectors can take it as
            their `importance_getter`.
        dependent_ : dict
            The terms that got no coefficient, each with the earlier terms that it is a combination of.
        ignored_ : list of str
            The columns of many categories that explained too little to get coefficients.
        {columns_}
    """,
}
