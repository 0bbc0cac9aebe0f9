"""Rows as a design matrix, whose indicators of categories are not written out."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from fastmine.linear.sums import ProductSums


@dataclass
class DesignMatrix:
    """In the units of the sums. It has a line for a constant 1, and then for each term."""

    indicators: sparse.csr_array  # the constant and the categories; the lines of numbers are empty
    numbers: np.ndarray
    lines: np.ndarray  # where the columns of `numbers` belong

    @classmethod
    def of(cls, sums: ProductSums, block: np.ndarray) -> "DesignMatrix":
        terms, numeric = sums.terms, np.flatnonzero(~sums.schema.nominal)
        marked = [np.zeros(len(block), np.intp)]
        for index, column in enumerate(sums.schema.columns):
            if column.categories:
                codes = np.nan_to_num(block[:, index], nan=len(column.categories))  # the missing level is the last
                marked.append(1 + terms.firsts[index] + codes.astype(np.intp))
        lines = np.column_stack(marked).ravel()
        starts = np.arange(len(block) + 1) * len(marked)
        indicators = sparse.csr_array((np.ones(len(lines)), lines, starts), (len(block), 1 + len(terms)))
        numbers = (block[:, numeric] - sums.origins[numeric]) * sums.scales[numeric]
        return cls(indicators, numbers, 1 + terms.firsts[numeric])

    def take(self, rows: np.ndarray) -> "DesignMatrix":
        return DesignMatrix(self.indicators[rows], self.numbers[rows], self.lines)

    def times(self, matrix: np.ndarray) -> np.ndarray:
        """X @ matrix."""
        return self.indicators @ matrix + self.numbers @ matrix[self.lines]

    def transposed_times(self, matrix: np.ndarray) -> np.ndarray:
        """X' @ matrix."""
        product = self.indicators.T @ matrix
        product[self.lines] = self.numbers.T @ matrix
        return product

    def products(self, weights: np.ndarray) -> np.ndarray:
        """X'WX."""
        products = (self.indicators.T @ self.indicators.multiply(weights[:, None])).toarray()
        with_numbers = self.transposed_times(self.numbers * weights[:, None])
        products[:, self.lines] = with_numbers
        products[self.lines] = with_numbers.T
        return products
