"""Drawings in Graphviz's language. Nodes go by number, so a user's text is only ever a label."""

import colorsys
import itertools
import re
import textwrap
from collections.abc import Iterator

from fastmine.core.text import one_line
from fastmine.engine.tree import LEAF, Tree
from fastmine.export.model import ExportModel
from fastmine.export.rules import rule_texts
from fastmine.export.tree_text import branch_writer, nodes_down_to

_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})  # Graphviz reads escapes and entities in a label
_WIDTH, _MOST_LINES = 48, 40  # of a label; Graphviz refuses a string of 16 kB
_LINE_BREAKS = re.compile(r" (?=and |[+-] [\d.e+-]+ \* |kept within )")
_GOLDEN_TURN = 0.381966  # between the hues of successive classes, so that any number of them stay apart
_STYLE = [
    'node [shape=box, style="rounded,filled", fillcolor=white, color=gray45, fontname=Helvetica];',
    "edge [color=gray45, fontname=Helvetica, fontsize=11];",
]


def label(*lines: str) -> str:
    """The attribute that shows some lines as they are."""
    return 'label="' + "\\n".join(one_line(line).translate(_ESCAPES) for line in lines) + '"'


def digraph(name: str, statements: list[str]) -> str:
    return "\n  ".join([f"digraph {name} {{", *statements]) + "\n}\n"


def model_dot(model: ExportModel, max_depth: int | None) -> str:
    if model.tree is None:
        return digraph("rules", [*_STYLE, *_rules(model, max_depth)])
    return digraph("tree", ["ordering=out;", *_STYLE, *_tree(model, model.tree, max_depth)])


def _wrapped(text: str) -> list[str]:
    """A long text gets a line for each condition or term."""
    if len(text) <= _WIDTH:
        return [text]
    lines = [line for part in _LINE_BREAKS.split(text) for line in textwrap.wrap(part, _WIDTH, break_on_hyphens=False)]
    return lines if len(lines) <= _MOST_LINES else [*lines[:_MOST_LINES], "[...]"]


def _outcome(model: ExportModel, outcome: int, *notes: str) -> str:
    """A box in the colour of its class, paler where that class is less certain."""
    hue, strength = 0.58, 0.1
    if model.best is not None:
        best = model.best[outcome]
        hue, strength = (hue + best * _GOLDEN_TURN) % 1, 0.05 + 0.35 * model.values[outcome, best] ** 2
    colour = bytes(int(255 * part) for part in colorsys.hsv_to_rgb(hue, strength, 1)).hex()
    return f'{outcome} [{label(*_wrapped(model.describe(outcome)), *notes)}, fillcolor="#{colour}"];'


def _tree(model: ExportModel, tree: Tree, max_depth: int | None) -> Iterator[str]:
    texts_at = branch_writer(tree, model.schema, named=False)
    for node, n_leaves in nodes_down_to(tree, max_depth):
        if tree.feature[node] == LEAF:
            yield _outcome(model, node)
        elif tree.depth[node] == max_depth:
            yield _outcome(model, node, f"... {n_leaves} leaves")
        else:
            yield f"{node} [{label(*_wrapped(one_line(model.schema.names[tree.feature[node]])))}];"
            for child, text in texts_at(node).items():
                yield f"{node} -> {child} [{label(*_wrapped(f' {text}'))}];"


def _rules(model: ExportModel, most: int | None) -> Iterator[str]:
    """A column of tests, each with its outcome beside it."""
    *rules, (default, _) = rule_texts(model).items()
    shown = rules[:most]
    for rule, text in shown:
        notes = [] if model.votes is None else [f"vote {model.votes[rule].max():.3g}"]
        yield f"if{rule} [{label(*_wrapped(text))}, group=tests];"
        yield _outcome(model, rule, *notes)
        yield f'{{rank=same; if{rule} -> {rule} [label="yes"];}}'
    if len(shown) < len(rules):
        yield f"{default} [{label(f'... {len(rules) + 1 - len(shown)} more rules')}];"
    else:
        yield _outcome(model, default)
    onward, places = "no" if model.votes is None else "and", [*(f"if{rule}" for rule, _ in shown), str(default)]
    yield from (f'{place} -> {following} [label=" {onward}"];' for place, following in itertools.pairwise(places))
