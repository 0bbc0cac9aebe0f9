"""One row of coefficients as text, and as the equation from which SQL and explanations are made."""

import numpy as np

from fastmine.export.equation import Cell, Equation, Lookup, Step, Summand, less
from fastmine.linear.logistic.solution import LogisticSolution
from fastmine.linear.printing import Term, format_equation, readable_origin
from fastmine_kernels.linear.products import ONE

_CROWDED = 1e3  # a column this many spreads from zero is printed as its distance from its mean


def equation_of(solution: LogisticSolution, coefficients: np.ndarray) -> Equation:
    terms, summands = solution.terms, []
    typicals = np.bincount(terms.columns, (coefficients * solution.means)[terms.slots], len(solution.origins))
    for index, column in enumerate(solution.schema.columns):
        missing_slot = terms.missing_slots[index]
        if_missing = float(coefficients[missing_slot])
        steps: tuple[Step, ...]
        if column.is_nominal:
            values = coefficients[missing_slot + 1 :][: len(column.categories)]
            steps, is_used = (Lookup(index, values.tolist(), if_missing),), bool(values.any())
        else:
            slope = float(coefficients[terms.lines[index]] * solution.scales[index])
            steps, is_used = (slope, Cell(index), *less(solution.origins[index]), "mul", if_missing, "fill"), slope != 0
        if is_used or if_missing:
            summands.append(Summand(column.name, steps, typical=float(typicals[index])))
    return Equation(float(coefficients[ONE]), summands)


def equation_text(
    solution: LogisticSolution, coefficients: np.ndarray, target: str, digits: int, separator: str
) -> str:
    terms, intercept, printed = solution.terms, float(coefficients[ONE]), []
    for term, (index, slot) in enumerate(zip(terms.columns.tolist(), terms.slots.tolist(), strict=True)):
        column, origin, scale = solution.schema.columns[index], solution.origins[index], solution.scales[index]
        if column.is_nominal or terms.is_missing_level[term]:
            printed.append(Term(column, coefficients[slot], (terms.codes[term],), missing=terms.is_missing_level[term]))
            continue
        shown = 0.0
        if column.kind == "date":
            shown = readable_origin(column, origin)
        elif abs(origin) * scale > _CROWDED:
            shown = round(origin, int(np.ceil(np.log10(scale))))
        intercept += coefficients[slot] * scale * (shown - origin)
        printed.append(Term(column, coefficients[slot] * scale, origin=shown))
    return format_equation(target, intercept, printed, digits, separator)
