"""From a table to a solution: which terms get a coefficient, what each is penalised by, and the standard errors."""

import functools
import warnings
from typing import NamedTuple

import numpy as np
from scipy import special
from sklearn.exceptions import ConvergenceWarning

from fastmine.core import threads
from fastmine.core.progress import progress
from fastmine.linear.categories import choose_categories, useless_for_classes
from fastmine.linear.logistic.existence import find_dependent, refuse_separation
from fastmine.linear.logistic.hessians import ExactHessian, Objective
from fastmine.linear.logistic.newton import Minimum, minimize
from fastmine.linear.logistic.rows import Moments, Rows
from fastmine.linear.logistic.solution import LogisticSolution, in_user_units
from fastmine.linear.logistic.sparse import SparseRows, SparseTable
from fastmine.linear.notes import listed
from fastmine.linear.robust import hc3_factor
from fastmine.linear.terms import MAX_TERMS, Terms
from fastmine.table import Table
from fastmine_kernels.linear.products import ONE

_MAX_COEFFICIENTS = 1 << 20  # beyond which rare categories count as missing
_MAX_PENALTY = 1e200


class Settings(NamedTuple):
    C: float
    intercept: bool
    scale: str | None
    all_categories: bool
    robust: bool
    tolerance: float
    max_iter: int
    verbose: bool


def fit_rows(
    table: Table,
    classes: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray | None,
    unit: float,
    settings: Settings,
    n_threads: int,
) -> tuple[LogisticSolution, int]:
    """And the number of rounds. The user's weights are `unit` times these, which are positive and average about 1."""
    is_penalised = np.inf > settings.C
    ignored: tuple[str, ...] = ()
    dependent: dict[int, list[int]] = {}
    if not settings.all_categories:
        max_terms = max(MAX_TERMS, _MAX_COEFFICIENTS // len(classes))
        table, ignored = choose_categories(table, None, functools.partial(useless_for_classes, labels), None, max_terms)
    kind = SparseRows if isinstance(table, SparseTable) else Rows
    rows, moments = kind.standardized(table, labels, weights, settings.intercept, n_threads)
    has_values = np.bincount(rows.terms.columns, moments.squares[rows.terms.slots], table.n_columns) > 0
    has_missing = moments.squares[rows.terms.missing_slots] > 0
    is_partly_missing = has_missing & (has_values | (moments.squares[rows.terms.missing_slots] < 1 - 1e-12))
    terms = Terms(table.schema, is_partly_missing, limited=False)

    with threads.one_blas_thread(), progress("logistic regression", 10, verbose=settings.verbose) as advance:
        if is_penalised:
            is_raw = has_missing.any() or not table.schema.all_numbers
            scaled = settings.scale == "standard" or (settings.scale == "auto" and is_raw)
            objective = _penalised(rows, moments, terms, settings, unit, bool(scaled))
        else:
            objective, dependent = _unpenalised(rows, moments, terms, settings.intercept)
        inspect = None if is_penalised else functools.partial(refuse_separation, objective, classes)
        if not len(objective.slots):
            raise ValueError("No column has a value other than zero, and fit_intercept is False. Set it to True.")
        found = minimize(objective, settings.tolerance, settings.max_iter, advance, inspect)
        errors = None if is_penalised else _standard_errors(objective, found, unit, settings.robust)
    if not found.converged:
        message = f"The fit did not converge in {found.n_rounds} rounds. Raise max_iter, or lower C."
        warnings.warn(message, ConvergenceWarning, stacklevel=4)

    shares = rows.class_weights / rows.class_weights.sum() if settings.intercept else 1 / len(classes)
    penalty = float((objective.penalties * found.coefficients**2).sum()) / 2
    solution = LogisticSolution(
        schema=table.schema,
        missing_level=terms.missing_level,
        origins=rows.standardizer.origins.copy(),
        scales=rows.standardizer.scales.copy(),
        coefficients=_with_mean_effects(objective.on_all_slots(found.coefficients), terms, moments),
        means=moments.means,
        estimated=objective.slots,
        errors=errors,
        dependent=dependent,
        n_rows=table.n_rows,
        weight=float(rows.class_weights.sum()) * unit,
        deviance=2 * max(found.loss - penalty, 0.0) * unit,
        null_deviance=-2 * float((rows.class_weights * np.log(shares)).sum()) * unit,
        ignored=ignored,
        notes=() if is_penalised else _notes(objective, terms, settings.robust),
    )
    return solution, found.n_rounds


def _with_intercept(slots: np.ndarray, intercept: bool) -> np.ndarray:
    return np.append(ONE, slots) if intercept else slots


def _penalised(rows: Rows, moments: Moments, terms: Terms, settings: Settings, unit: float, scaled: bool) -> Objective:
    """Every category has a coefficient. Unless `scaled`, the penalty is on the coefficients of the raw numbers."""
    slots = _with_intercept(terms.slots[moments.squares[terms.slots] > 0], settings.intercept)
    scales, numeric = np.ones(terms.n_slots), ~terms.schema.nominal
    if not scaled:
        scales[terms.lines[numeric]] = rows.standardizer.scales[numeric]
    with np.errstate(over="ignore"):
        penalties = np.minimum(np.square(scales[slots] / np.sqrt(settings.C) / np.sqrt(unit)), _MAX_PENALTY)
    return Objective(rows, moments, slots, penalties * (slots != ONE), needs_exact=False)


def _unpenalised(rows: Rows, moments: Moments, terms: Terms, intercept: bool) -> tuple[Objective, dict[int, list[int]]]:
    """And the dependent terms. As in least squares, a nominal column's first category is its baseline."""
    seen = np.flatnonzero(~terms.nominal | (moments.squares[terms.slots] > 0))
    baselines = seen[terms.nominal[seen] & (np.diff(terms.columns[seen], prepend=-1) > 0)]
    slots = _with_intercept(terms.slots[np.setdiff1d(seen, baselines if intercept else baselines[1:])], intercept)
    if (size := len(slots) * (len(rows.class_weights) - 1)) > MAX_TERMS:
        raise ValueError(
            f"Without a penalty, logistic regression takes at most {MAX_TERMS:,} coefficients, but this table needs "
            f"{size:,}. Give C a finite value, or drop columns, or merge rare categories or classes."
        )
    term_of = dict(zip(terms.slots.tolist(), range(len(terms)), strict=True))
    dependent = find_dependent(rows, slots) if len(slots) else {}
    slots = slots[~np.isin(slots, list(dependent))]
    # A few missing values that happen to share a class would separate it, and no table with holes could be fitted.
    is_shrunk = np.isin(slots, terms.missing_slots) & ~moments.by_class[:, slots].all(axis=0)
    objective = Objective(rows, moments, slots, is_shrunk.astype(np.float64), needs_exact=True)
    return objective, {term_of[own]: [term_of[at] for at in others if at != ONE] for own, others in dependent.items()}


def _with_mean_effects(coefficients: np.ndarray, terms: Terms, moments: Moments) -> np.ndarray:
    """Fills the slots that no row had: a missing value gets its column's mean effect, and a category that of one."""
    lacking = ~terms.missing_level & (moments.squares[terms.missing_slots] == 0)
    unseen = np.flatnonzero(terms.nominal & (moments.squares[terms.slots] == 0))
    for own in coefficients:
        effects = np.bincount(terms.columns, (own * moments.means)[terms.slots], len(lacking))
        own[terms.missing_slots[lacking]] = effects[lacking]
        own[terms.slots[unseen]] = own[terms.missing_slots[terms.columns[unseen]]]
    return coefficients


def _standard_errors(objective: Objective, found: Minimum, unit: float, robust: bool) -> np.ndarray:
    """Of the contrasts with the first class, in the user's units."""
    assert isinstance(found.hessian, ExactHessian)
    rows, inverse_root = objective.rows, found.hessian.factor.root_of_inverse()
    root = np.zeros((len(rows.class_weights) - 1, rows.terms.n_slots, len(inverse_root)))
    root[:, objective.slots] = inverse_root.reshape(len(root), len(objective.slots), -1)
    if robust:
        scores = rows.scores(objective.on_all_slots(found.coefficients))
        chances = special.expit(scores) if rows.n_scores == 1 else special.softmax(scores, axis=1)[:, 1:]

        def residuals_and_weights(own: slice) -> tuple[np.ndarray, np.ndarray]:
            p, weights = chances[own], 1.0 if rows.weights is None else rows.weights[own, None]
            is_class = rows.labels[own, None] == np.arange(1, len(root) + 1)
            return weights * (is_class - p), (weights * p)[:, :, None] * (np.eye(len(root)) - p[:, None, :])

        root = root @ hc3_factor(rows.table, rows.standardizer, root, residuals_and_weights, 1.0, rows.n_threads)
    else:
        root /= np.sqrt(unit)
    root = in_user_units(rows.standardizer, root.transpose(0, 2, 1))[..., objective.slots]
    return np.ascontiguousarray(np.hypot.reduce(root, axis=1, initial=0.0))


def _notes(objective: Objective, terms: Terms, robust: bool) -> tuple[str, ...]:
    notes = ["The standard errors are robust (HC3)."] if robust else []
    if len(filled := np.flatnonzero(terms.missing_level & ~terms.schema.nominal)):
        names = listed([terms.schema.names[index] for index in filled])
        notes.append(f"Missing numbers have a term of their own, and otherwise count as the mean: {names}.")
    if len(shrunk := terms.names[np.isin(terms.slots, objective.slots[objective.penalties > 0])]):
        notes.append(f"Kept finite by a penalty, as their rows lack a class: {listed(shrunk)}.")
    return tuple(notes)
