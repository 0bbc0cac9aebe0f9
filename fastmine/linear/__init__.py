"""Least squares: rows become sums of products (sums), those a solution (solution), and that an equation and tests."""

from fastmine.linear.base import DependentColumnWarning
from fastmine.linear.curve import CurveRegression
from fastmine.linear.regression import LinearRegression

__all__ = ["CurveRegression", "DependentColumnWarning", "LinearRegression"]
