"""A model tree's equations as text."""

import numpy as np

from fastmine.core.style import largest
from fastmine.core.text import one_line
from fastmine.linear.printing import Term, format_equation, label
from fastmine.model_tree.equations import Equations, EquationTerm
from fastmine.table import Column, Schema


def equation_text(equations: Equations, node: int, target: str, digits: int) -> str:
    intercept, *slopes = equations.coefficients[node].tolist()
    terms = [_printed(term, equations.schema, slope) for term, slope in zip(equations.terms, slopes, strict=True)]
    if equations.sizes is not None:
        terms = [terms[item] for item in largest(equations.sizes[node], len(terms))]
    text = one_line(format_equation(target, intercept, terms, digits))
    low, high = equations.bounds[node]
    return f"{text}, kept within {low:.{digits}g} to {high:.{digits}g}" if any(slopes) and np.isfinite(low) else text


def notes_on_missing(equations: Equations) -> list[str]:
    """What a missing value stands for, in the columns that had some in training."""
    notes = []
    for term in equations.terms:
        column = equations.schema.columns[term.column]
        if term.saw_missing and term.is_number:
            mean = term.origin + term.if_missing
            value = f"{mean:.6g}" if column.kind == "boolean" else column.describe(mean)
            notes.append(f"Where {column.name} is missing, the equations take {value}.")
        elif term.saw_missing and term.if_missing:
            notes.append(f"Where {column.name} is missing, {label(_printed(term, equations.schema, 1))} is 1.")
    return [one_line(note) for note in notes]


def notes_on_limits(equations: Equations) -> list[str]:
    """What the numbers are clipped to."""
    listed = []
    for term in equations.terms:
        column = equations.schema.columns[term.column]
        if term.limits and column.kind != "boolean":
            digits = 15 if term.origin else 6  # far from 0, the leading digits are the same at both ends
            low, high = (column.describe(limit, digits) for limit in term.limits)
            listed.append(f"{column.name} to [{low}, {high}]")
    return [one_line(f"The equations clip {', '.join(listed)}.")] if listed else []


def notes_on_effects(equations: Equations) -> list[str]:
    """The effect of each category, in the columns that have such a term."""
    notes = []
    for term in (term for term in equations.terms if term.effects):
        column, pairs = equations.schema.columns[term.column], zip(term.codes or (), term.effects, strict=True)
        listed = ", ".join(f"{effect:.6g} for {column.describe(code)}" for code, effect in pairs)
        notes.append(one_line(f"effect({column.name}) is {listed}, and otherwise {term.if_missing:.6g}."))
    return notes


def _printed(term: EquationTerm, schema: Schema, coefficient: float) -> Term:
    column = schema.columns[term.column]
    if term.effects:
        return Term(Column(f"effect({column.name})"), coefficient)
    if term.codes == ():
        return Term(Column(f"[{column.name} is missing]"), coefficient)
    return Term(column, coefficient, term.codes or (), term.origin)
