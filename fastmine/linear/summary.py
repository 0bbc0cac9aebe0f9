"""The tests of a least-squares fit."""

import functools
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from fastmine.html import Displayed
from fastmine.html.parts import Html
from fastmine.linear.solution import LinearSolution

# pandas is slow to make an index of text, so each table takes a view of these.
_TESTS = pd.Index(["coefficient", "std_error", "t", "p_value", "lower", "upper"])
_SOURCES = pd.Index(["regression", "residual", "total"])


@dataclass(frozen=True, eq=False, repr=False)
class Summary(Displayed):
    """The tests of a least-squares fit, as `summary` gives them. It prints as a report.

    Without an intercept, sums of squares are taken about zero. What the rows are too few to tell is NaN.

    Attributes
    ----------
    equation : str
        The fitted equation.
    coefficients : DataFrame
        By term: `coefficient`, `std_error`, `t`, `p_value`, and the `lower` and `upper` bounds at `level`.
    anova : DataFrame
        `df`, `sum_squares` and `mean_square`, for the regression, the residuals and the total.
    n_rows, df_residual : int
        The number of rows, and the residuals' degrees of freedom.
    residual_std, r2, adjusted_r2 : float
        The residuals' standard deviation, and R-squared before and after adjusting for the number of terms.
    f_statistic, f_p_value : float
        The test that all coefficients but the intercept are zero.
    notes : tuple of str
        What to bear in mind, such as terms that were left out.

    Examples
    --------
    >>> import fastmine
    >>> X, y = [[1], [2], [3], [4], [5], [6]], [2.1, 3.9, 6.2, 7.8, 10.1, 12.0]
    >>> round(fastmine.LinearRegression().fit(X, y).summary().r2, 3)
    0.998
    """

    equation: str
    coefficients: pd.DataFrame  # coefficient, std_error, t, p_value, lower, upper
    level: float
    n_rows: int
    df_residual: int
    residual_std: float
    r2: float
    adjusted_r2: float
    f_statistic: float
    f_p_value: float
    notes: tuple[str, ...]
    _anova: dict[str, np.ndarray]

    @functools.cached_property
    def anova(self) -> pd.DataFrame:
        """df, sum_squares and mean_square, for regression, residual and total."""
        return pd.DataFrame(self._anova, _SOURCES.view())

    def __repr__(self) -> str:
        bounds = {name: f"{name} {self.level * 100:g}%" for name in ("lower", "upper")}
        tables = self.coefficients.rename(columns=bounds), self.anova
        figures = (
            f"{self.n_rows:,} rows, residual standard deviation {self.residual_std:.6g}\n"
            f"R-squared {self.r2:.6g}, adjusted {self.adjusted_r2:.6g}\n"
            f"F({self.anova['df'].iloc[0]}, {self.df_residual}) = {self.f_statistic:.6g}, p = {self.f_p_value:.3g}"
        )
        texts = [table.to_string(float_format="{:.6g}".format) for table in tables]
        return "\n\n".join([self.equation, *texts, figures, "\n".join(self.notes)]).rstrip()

    def _html(self) -> Html:
        from fastmine.linear.html import summary_html

        return summary_html(self)


def t_quantile(level: float, df: np.ndarray | int) -> np.ndarray:
    """How many standard errors a two-sided interval reaches to each side."""
    return -special.stdtrit(df, (1 - level) / 2)


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def summarize(
    solution: LinearSolution,
    names: np.ndarray,
    estimates: np.ndarray,
    root: np.ndarray,
    level: float,
    equation: str,
    notes: list[str],
) -> Summary:
    """Tests `estimates`, whose covariance is `root @ root.T`. It overwrites `root`."""
    sums, df = solution.sums, solution.df_residual
    units = np.maximum(abs(root).max(axis=1, initial=0.0), 1e-300)  # they keep the squares in range
    scaled = np.divide(root, units[:, None], out=root)
    errors = units * np.sqrt(np.einsum("ij,ij->i", scaled, scaled))
    t, margins = estimates / errors, t_quantile(level, df) * errors
    tests = [estimates, errors, t, 2 * special.stdtr(df, -abs(t)), estimates - margins, estimates + margins]

    ssr = np.square(solution.effects[solution.first_slope :]).sum()
    squares = np.array([ssr, solution.sse, ssr + solution.sse])
    dfs = np.array([len(solution.kept), df, len(solution.kept) + df])
    means = np.where(dfs > 0, squares / dfs, np.nan)
    unit = 1 / sums.scales[-1] / sums.root_scale
    anova = {"df": dfs, "sum_squares": squares * unit * unit, "mean_square": means * unit * unit}
    f = means[0] / means[1]
    if solution.robust is not None and np.isfinite(f):  # Wald's test that all slopes are zero
        slopes = slice(solution.first_slope, None)
        f = np.square(np.linalg.lstsq(solution.robust[slopes], solution.effects[slopes])[0]).sum() / dfs[0]
    return Summary(
        equation=equation,
        coefficients=pd.DataFrame(np.array(tests).T, names, _TESTS.view(), copy=False),
        level=level,
        n_rows=sums.n_rows,
        df_residual=df,
        residual_std=float(np.sqrt(means[1]) * unit),
        r2=float(squares[0] / squares[2]),
        adjusted_r2=float(1 - means[1] / means[2]),
        f_statistic=float(f),
        f_p_value=float(special.fdtrc(dfs[0], df, f)),
        notes=tuple(notes),
        _anova=anova,
    )
