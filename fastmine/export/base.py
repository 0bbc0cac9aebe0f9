"""The methods that every tree, rule list and equation shares."""

from typing import Any

import pandas as pd

from fastmine.base import Estimator
from fastmine.core import parameters
from fastmine.export.dot import model_dot
from fastmine.export.explanation import Explanation, explain, one_row, require_one_row
from fastmine.export.model import ExportModel
from fastmine.export.rules import rule_frame
from fastmine.export.sql import model_sql


class Exportable(Estimator):
    def to_rules(self) -> pd.DataFrame:
        """A line for each leaf or rule: its merged `conditions`, `prediction`, `support` and `confidence`.

        The index is that of `apply`. A list of rules comes in the order in which they are tried.
        """
        return rule_frame(self._fitted_export_model())

    def to_dot(self, max_depth: int | None = None) -> str:
        """A drawing in Graphviz's language, down to `max_depth` levels of a tree, or as many rules."""
        if max_depth is not None:
            parameters.integer("max_depth", max_depth, 0)
        return model_dot(self._fitted_export_model(), max_depth)

    def to_sql(self, dialect: str = "sqlite", *, probability_of: Any = None) -> str:
        """One SQL expression over the training columns that gives `predict`, or the probability of one class.

        dialect: "sqlite", "duckdb" or "postgresql".
        """
        return model_sql(self._fitted_export_model(), dialect, probability_of)

    def explain(self, row: Any) -> Explanation:
        """The reasons for the prediction of one row: a dict, a series, a list, or a table of one row."""
        model, X = self._fitted_export_model(), one_row(row)
        table = self._query_table(X)
        require_one_row(table)
        return explain(self, model, X, table.block(slice(None))[0])

    def _export_model(self) -> ExportModel:
        raise NotImplementedError

    def _fitted_export_model(self) -> ExportModel:
        self._require_fitted()
        return self._export_model()
