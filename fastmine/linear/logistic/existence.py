"""Without a penalty the best coefficients may not exist: terms may repeat others, or separate the classes."""

import numpy as np

from fastmine.core import threads
from fastmine.linear.logistic.hessians import Cholesky, Objective
from fastmine.linear.logistic.newton import Point
from fastmine.linear.logistic.rows import Rows
from fastmine.linear.notes import listed
from fastmine_kernels.linear.elimination import eliminate

_DEPENDENT = 1e-6  # the share of a term's spread that earlier ones leave; the Hessian has its square, in 16 digits
_SAMPLE_ROWS = 2048
_STEP_WORK = 1 << 27  # of one call of the kernel
_LONG_STEP, _FLAT = 0.01, 1e-4  # a step this long that gains no more than this share of the loss is suspect
_SLACK = 1e-5  # the share of the greatest gain in log odds that another row may lose to rounding
_MAX_CATEGORIES = 3  # to name


class SeparationError(ValueError):
    """Some columns tell the class of some rows without error, so no finite coefficients fit best.

    Examples
    --------
    >>> import fastmine
    >>> try:
    ...     fastmine.LogisticRegression(penalty=None).fit([[1], [2], [3], [4]], ["no", "no", "yes", "yes"])
    ... except fastmine.linear.SeparationError:
    ...     print("separated")
    separated
    """


def find_dependent(rows: Rows, slots: np.ndarray) -> dict[int, list[int]]:
    """The slots that are combinations of earlier ones, each with those. If a sample has none, nor has the table."""
    size = max(_SAMPLE_ROWS, 8 * len(slots))
    for some in (rows.sample(size), rows) if rows.table.n_rows > 8 * size else (rows,):
        products = some.products(np.ones(some.table.n_rows), slots)
        factor = Cholesky(products)
        if products.diagonal().all() and not factor.jitter and factor.upper.diagonal().min() > 10 * _DEPENDENT:
            return {}
    squares, matrix, kept = products.diagonal(), np.triu(products), np.zeros(len(slots), bool)
    low, norms = np.zeros_like(matrix), np.sqrt(squares)
    for lines in threads.spans(len(slots), _STEP_WORK // len(slots) ** 2):
        eliminate(matrix, low, norms * _DEPENDENT / 20, norms * _DEPENDENT, kept, lines.start, lines.stop)
    return {
        int(slots[line]): slots[:line][matrix[line, :line] ** 2 * squares[:line] > 1e-10 * squares[line]].tolist()
        for line in np.flatnonzero(~kept)
    }


def refuse_separation(objective: Objective, classes: np.ndarray, point: Point, step: np.ndarray) -> None:
    """Raises if the loss falls for ever along Newton's step, or along the coefficients themselves.

    That is so if no row's log odds of its own class fall in that direction (Albert and Anderson, 1984).
    """
    rows, is_free = objective.rows, objective.penalties == 0
    if point.loss < np.log(2) * (1.0 if rows.weights is None else rows.weights.mean()):
        _refuse_if_separating(objective, classes, point.coefficients * is_free)
    if abs(step).max() > _LONG_STEP and -np.vdot(step, point.gradient) < _FLAT * (point.loss + 1):
        _refuse_if_separating(objective, classes, step * is_free)


def _refuse_if_separating(objective: Objective, classes: np.ndarray, direction: np.ndarray) -> None:
    rows, terms, spread = objective.rows, objective.rows.terms, objective.on_all_slots(direction)
    scores = rows.scores(spread)
    if rows.n_scores == 1:
        scores = np.column_stack([np.zeros(len(scores)), scores])
    gains = np.take_along_axis(scores, rows.labels[:, None], axis=1) - scores
    if not (gains.max() > _LONG_STEP and gains.min() >= -_SLACK * gains.max()):
        return
    sizes = np.zeros(rows.table.n_columns)
    np.maximum.at(sizes, terms.columns, abs(spread[:, terms.slots]).max(axis=0))
    columns = [index for index in np.argsort(-sizes, kind="stable").tolist() if sizes[index] > 0.01 * sizes.max()]
    columns = next(([index] for index in columns[:10] if _separates_alone(rows, index)), columns)
    names = [rows.table.schema.names[index] for index in columns]
    raise SeparationError(
        f"The classes are separated by {listed(names)}{_absences(objective, classes, columns)}, so without a penalty "
        "some coefficients would be infinite. Give C a finite value, such as 1, or drop a column, or merge rare "
        "categories or classes."
    )


def _separates_alone(rows: Rows, index: int) -> bool:
    """Whether one cut of a numeric column has one of two classes on each side."""
    values = rows.table.column(index)
    if rows.table.schema.nominal[index] or rows.n_scores > 1 or np.isnan(values).any():
        return False
    first, second = values[rows.labels == 0], values[rows.labels == 1]
    return bool(first.max() < second.min() or second.max() < first.min())


def _absences(objective: Objective, classes: np.ndarray, columns: list[int]) -> str:
    """Such as ` (no row with town=Ely is 'yes')`."""
    terms, by_class = objective.rows.terms, objective.moments.by_class[:, objective.rows.terms.slots]
    lacking = np.flatnonzero(
        terms.nominal & np.isin(terms.columns, columns) & by_class.any(axis=0) & ~by_class.all(axis=0)
    )
    facts = [
        f"no row with {terms.names[term]} is {classes.tolist()[by_class[:, term].argmin()]!r}"
        for term in lacking[:_MAX_CATEGORIES]
    ]
    if len(lacking) > len(facts):
        facts.append(f"{len(lacking) - len(facts):,} more categories lack a class")
    return f" ({'; '.join(facts)})" if facts else ""
