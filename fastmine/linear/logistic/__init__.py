"""Logistic regression, by Newton's method with as few Hessians as will do.

    rows         The training rows in standard units, and the passes over them: moments, loss and gradient, X'WX.
    hessians     The Hessian, or its cheap parts if it is too large, factored.
    newton       The search for the least loss.
    existence    Without a penalty: the terms that can have a coefficient, and separation.
    fitting      From a table to a `solution`, which `summary` tests and `equations` prints and exports.

Coefficients have a row for each score (one for two classes, else one for each class), and a column for each slot.
"""

from fastmine.linear.logistic.estimator import LogisticRegression
from fastmine.linear.logistic.existence import SeparationError

__all__ = ["LogisticRegression", "SeparationError"]
