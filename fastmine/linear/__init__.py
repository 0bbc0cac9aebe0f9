"""Least squares, by the normal equations in double-double precision.

    terms                What gets a coefficient: each number, and each category that `categories` lets in.
    summing, sums        One pass over the rows gives the sums of products of the terms (`wide`, if those are many).
    normal_equations     Solves them, and finds dependent terms. `selection` may drop more.
    solution             The coefficients and their covariance, for `prediction`, `intervals`, `summary` and `summands`.
    missing              All about missing numbers. `fitting` turns to it only if the first pass finds any.
    robust               Standard errors that do not assume the model's variance.
    logistic             Logistic regression, on the same terms. Its Hessian is a sum of products too.

Matrices here are square over the terms, so "row" always means a row of the user's table. Row and column i of such a
matrix are its "line" i.
"""

from fastmine.linear.curve import CurveRegression
from fastmine.linear.logistic import LogisticRegression, SeparationError
from fastmine.linear.notes import DependentColumnWarning
from fastmine.linear.regression import LinearRegression

__all__ = ["CurveRegression", "DependentColumnWarning", "LinearRegression", "LogisticRegression", "SeparationError"]
