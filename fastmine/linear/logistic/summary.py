"""The tests of a logistic regression."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from fastmine.html import Displayed
from fastmine.html.parts import Html
from fastmine.linear.logistic.solution import LogisticSolution, in_user_units
from fastmine.linear.notes import dependence_notes, ignored_notes
from fastmine_kernels.linear.products import ONE

_PENALISED = "A penalty shrinks the coefficients, so they have no tests. For those, fit with C=inf."


@dataclass(frozen=True, eq=False, repr=False)
class LogisticSummary(Displayed):
    """Under a penalty, the errors, the tests and the intervals are NaN, and are not printed.

    `coefficients` has a line for each term, or with several classes for each class and term. They are of the log odds
    against the first class. Without an intercept, the null model gives every class the same probability.
    """

    title: str
    coefficients: pd.DataFrame  # coefficient, std_error, z, p_value, lower, upper, odds_ratio, odds_lower, odds_upper
    level: float
    n_rows: int
    df_model: int
    df_residual: float
    deviance: float
    null_deviance: float
    log_likelihood: float
    aic: float
    pseudo_r2: float  # McFadden's
    lr_statistic: float
    lr_p_value: float
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        table = self._shown().to_string(float_format="{:.6g}".format)
        return "\n\n".join([self.title, table, "\n".join(self._figures()), "\n".join(self.notes)]).rstrip()

    def _shown(self) -> pd.DataFrame:
        """The interval is that of the odds ratio, which it stands beside."""
        bounds = {f"odds_{name}": f"{name} {self.level * 100:g}%" for name in ("lower", "upper")}
        return self.coefficients.drop(columns=["lower", "upper"]).dropna(axis=1, how="all").rename(columns=bounds)

    def _figures(self) -> list[str]:
        figures = [
            f"{self.n_rows:,} rows, deviance {self.deviance:.6g}, null deviance {self.null_deviance:.6g}",
            f"McFadden's R-squared {self.pseudo_r2:.6g}",
        ]
        if not np.isnan(self.aic):
            figures[-1] += f", AIC {self.aic:.6g}"
            figures.append(f"chi-squared({self.df_model}) = {self.lr_statistic:.6g}, p = {self.lr_p_value:.3g}")
        return figures

    def _html(self) -> Html:
        from fastmine.linear.html import logistic_summary_html

        return logistic_summary_html(self.title, self._shown(), self._figures(), self.notes)


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def summarize(solution: LogisticSolution, classes: np.ndarray, title: str, level: float) -> LogisticSummary:
    terms, slots, is_tested = solution.terms, solution.estimated, solution.errors is not None
    names = np.full(terms.n_slots, "intercept", object)
    names[terms.slots] = terms.names
    estimates = in_user_units(solution.standardizer, solution.contrasts)[:, slots].ravel()
    errors = np.full(len(estimates), np.nan) if solution.errors is None else solution.errors.ravel()
    z, margins = estimates / errors, -special.ndtri((1 - level) / 2) * errors
    tests = {"coefficient": estimates, "std_error": errors, "z": z, "p_value": 2 * special.ndtr(-abs(z))}
    tests |= {"lower": estimates - margins, "upper": estimates + margins, "odds_ratio": np.exp(estimates)}
    tests |= {"odds_lower": np.exp(tests["lower"]), "odds_upper": np.exp(tests["upper"])}
    index = names[slots] if len(classes) == 2 else pd.MultiIndex.from_product([classes[1:], names[slots]])

    df_model = (len(classes) - 1) * int(np.count_nonzero(slots != ONE))
    gain = max(solution.null_deviance - solution.deviance, 0.0)
    notes = [*dependence_notes(terms.names, solution.dependent), *ignored_notes(solution.ignored), *solution.notes]
    return LogisticSummary(
        title=title,
        coefficients=pd.DataFrame(tests, index),
        level=level,
        n_rows=solution.n_rows,
        df_model=df_model,
        df_residual=solution.weight - len(estimates),
        deviance=solution.deviance,
        null_deviance=solution.null_deviance,
        log_likelihood=-solution.deviance / 2,
        aic=solution.deviance + 2 * len(estimates) if is_tested else np.nan,
        pseudo_r2=float(np.divide(gain, solution.null_deviance)),
        lr_statistic=gain if is_tested else np.nan,
        lr_p_value=float(special.chdtrc(df_model, gain)) if is_tested and df_model else np.nan,
        notes=tuple(notes if is_tested else [*notes, _PENALISED]),
    )
