"""The methods that every tree, rule list and equation shares."""

from typing import Any, Literal

import pandas as pd

from fastmine.base import Estimator
from fastmine.core import parameters
from fastmine.core.docstrings import fill_doc
from fastmine.export.dot import model_dot
from fastmine.export.explanation import Explanation, explain, one_row, require_one_row
from fastmine.export.model import ExportModel
from fastmine.export.rules import rule_frame
from fastmine.export.sql import model_sql


@fill_doc()
class Exportable(Estimator):
    def to_rules(self) -> pd.DataFrame:
        """The model as a table of rules.

        Returns
        -------
        DataFrame
            A line for each leaf or rule: its merged `conditions`, `prediction`, `support` and `confidence`. The index
            is that of `apply`. A list of rules comes in the order in which they are tried.

        Examples
        --------
        >>> import fastmine
        >>> X, y = fastmine.datasets.load_play_tennis()
        >>> fastmine.ID3Classifier().fit(X, y).to_rules()["prediction"].tolist()
        ['Yes', 'No', 'Yes', 'No', 'Yes']
        """
        return rule_frame(self._fitted_export_model())

    def to_dot(self, max_depth: int | None = None) -> str:
        """A drawing of the model in Graphviz's language.

        Parameters
        ----------
        max_depth : int, default=None
            The most levels of a tree, or the most rules, to draw.

        Returns
        -------
        str
            The source of a graph, for the `dot` program.

        Examples
        --------
        >>> import fastmine
        >>> X, y = fastmine.datasets.load_play_tennis()
        >>> fastmine.ID3Classifier().fit(X, y).to_dot().startswith("digraph")
        True
        """
        if max_depth is not None:
            parameters.integer("max_depth", max_depth, 0)
        return model_dot(self._fitted_export_model(), max_depth)

    def to_sql(
        self, dialect: Literal["sqlite", "duckdb", "postgresql"] = "sqlite", *, probability_of: Any = None
    ) -> str:
        """The model as one SQL expression over the training columns.

        Parameters
        ----------
        dialect : {"sqlite", "duckdb", "postgresql"}, default="sqlite"
            The database that will run it.
        probability_of : class label, default=None
            The class whose probability to give. None gives what `predict` does.

        Returns
        -------
        str
            An expression to put after SELECT.

        Examples
        --------
        >>> import fastmine
        >>> X, y = [[1], [2], [3], [4], [5], [6]], [2.1, 3.9, 6.2, 7.8, 10.1, 12.0]
        >>> print(fastmine.DecisionTreeRegressor(max_depth=1).fit(X, y).to_sql())
        CASE
          WHEN CASE `x0` WHEN CAST(`x0` AS NUMERIC) THEN `x0` * 1.0 END <= 3.5 THEN 4.0666666666666664
          ELSE 9.9666666666666668
        END
        """
        return model_sql(self._fitted_export_model(), dialect, probability_of)

    def explain(self, row: Any) -> Explanation:
        """The reasons for the prediction of one row.

        Parameters
        ----------
        {row}

        Returns
        -------
        Explanation
            The prediction, and the conditions or terms that led to it. It prints as a few lines.

        Examples
        --------
        >>> import fastmine
        >>> X, y = fastmine.datasets.load_play_tennis()
        >>> print(fastmine.ID3Classifier().fit(X, y).explain(X.iloc[0]))
        Prediction: No, with probability 1
          all rows: Yes (14, 64.3%)
          Outlook = Sunny [Sunny]: No (5, 60.0%)
          Humidity = High [High]: No (3)
        """
        model, X = self._fitted_export_model(), one_row(row)
        table = self._query_table(X)
        require_one_row(table)
        return explain(self, model, X, table.block(slice(None))[0])

    def _export_model(self) -> ExportModel:
        raise NotImplementedError

    def _fitted_export_model(self) -> ExportModel:
        self._require_fitted()
        return self._export_model()
