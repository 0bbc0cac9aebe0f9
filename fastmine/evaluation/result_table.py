"""A table of results as LaTeX, Markdown or CSV, in which users' names stay text."""

import io
import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from fastmine.core import parameters
from fastmine.core.docstrings import fill_doc
from fastmine.core.text import aligned, one_line
from fastmine.evaluation import text
from fastmine.evaluation.docstrings import PARTS
from fastmine.files.writing import write_frames

_LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {sign: f"{{{sign}}}" for sign in "[]*-`"}  # or they join a \\ before them, or make a ligature
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)


class ResultTable(NamedTuple):
    """`scores` has a line for each data set or model, and NaN where a model failed. `footer` has the same columns."""

    scores: pd.DataFrame
    is_best: pd.DataFrame
    footer: dict[str, list[str]]

    def to_text(self) -> str:
        head, *lines = self._cells(None)
        return aligned([head, *lines, *self._footer_lines()], left=[0])

    def to_latex(self, digits: int | None) -> str:
        def line(cells: list[str]) -> str:
            return " & ".join(cells) + r" \\"

        def name(cell: str) -> str:
            return one_line(cell).translate(_LATEX)

        def number(cell: str, is_best: bool) -> str:
            cell = cell.replace("-", "$-$")
            return rf"\textbf{{{cell}}}" if is_best else cell

        head, *lines = self._cells(digits)
        body = [
            line([name(first), *map(number, rest, best)])
            for (first, *rest), best in zip(lines, self.is_best.to_numpy(), strict=True)
        ]
        if self.footer:
            body += [r"\midrule", *(line(list(map(name, cells))) for cells in self._footer_lines())]
        start = [rf"\begin{{tabular}}{{l{'r' * (len(head) - 1)}}}", r"\toprule", line(list(map(name, head)))]
        return "\n".join([*start, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", ""])

    def to_markdown(self, digits: int | None) -> str:
        def name(cell: str) -> str:
            return re.sub(r"[\\`*_\[\]<>|&~$@]|:(?=\S)", r"\\\g<0>", one_line(cell))

        head, *lines = self._cells(digits)
        rows = [list(map(name, head)), [":--", *["--:"] * (len(head) - 1)]]
        for (first, *rest), best in zip(lines, self.is_best.to_numpy(), strict=True):
            rows.append([name(first), *(f"**{one}**" if bold else one for one, bold in zip(rest, best, strict=True))])
        rows += [list(map(name, cells)) for cells in self._footer_lines()]
        return "".join(f"| {' | '.join(cells)} |\n" for cells in rows)

    def to_csv(self) -> str:
        """The scores alone, with all their digits. No name becomes a spreadsheet's formula."""
        file = io.BytesIO()
        write_frames([self.scores.reset_index(allow_duplicates=True)], file, ".csv")
        return file.getvalue().decode()

    def _cells(self, digits: int | None) -> list[list[str]]:
        if digits is not None:
            parameters.integer("digits", digits, 0)

        def cell(score: float) -> str:
            if np.isnan(score):
                return "n/a"
            return text.figure(score) if digits is None else f"{score:.{digits}f}"

        lines = [[name, *map(cell, scores)] for name, *scores in self.scores.itertuples()]
        return [[self.scores.index.name, *self.scores.columns], *lines]

    def _footer_lines(self) -> list[list[str]]:
        return [[name, *cells] for name, cells in self.footer.items()]


@fill_doc(**PARTS)
class Tabulated:
    """A result with a table to paste."""

    def _result_table(self) -> ResultTable:
        raise NotImplementedError

    def to_latex(self, digits: int | None = None) -> str:
        """The scores as a LaTeX table, with the best in bold.

        Parameters
        ----------
        {digits}

        Returns
        -------
        str
            A `tabular` for the booktabs package.

        Examples
        --------
        {comparison}
        >>> "toprule" in result.to_latex(3)
        True
        """
        return self._result_table().to_latex(digits)

    def to_markdown(self, digits: int | None = None) -> str:
        """The scores as a Markdown table, with the best in bold.

        Parameters
        ----------
        {digits}

        Returns
        -------
        str
            A table in GitHub's Markdown.

        Examples
        --------
        {comparison}
        >>> print(result.to_markdown(2))
        | model | accuracy |
        | :-- | --: |
        | tree | **1.00** |
        | bayes | 0.86 |
        | baseline | 0.65 |
        """
        return self._result_table().to_markdown(digits)

    def to_csv(self) -> str:
        """The scores as CSV, with all their digits.

        Returns
        -------
        str
            The content of a file.

        Examples
        --------
        {comparison}
        >>> len(result.to_csv().splitlines())
        4
        """
        return self._result_table().to_csv()
