"""Least squares with missing numbers.

In the fit:

    em            Estimates the `covariance` of the terms, and imputes the incomplete `rows` of a `design` matrix.
    filling       Sums the imputed table, and carries over what `partial_fit` knows of earlier rows.
    weighting     Weighted least squares, in which an imputed row counts for less.
    corrections   What the residuals of the incomplete rows tell beyond that.

In a prediction, `imputer` fills in the missing numbers, by arithmetic that is short enough for SQL.
"""
