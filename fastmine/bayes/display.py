"""Models as text and as Graphviz drawings, in the user's own names."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fastmine.bayes.graph import Graph
from fastmine.core.text import aligned, one_line
from fastmine.export.dot import digraph, label


def tables_text(
    states: Mapping[str, Sequence[Any]], parents: Mapping[str, Sequence[str]], tables: Mapping[str, np.ndarray]
) -> str:
    parts = []
    for name, table in tables.items():
        given = parents[name]
        cases = zip(
            itertools.product(*(states[parent] for parent in given)), table.reshape(-1, table.shape[-1]), strict=True
        )
        rows = [["", *case, *(f"{probability:.4g}" for probability in row)] for case, row in cases]
        title = one_line(f"P({name} | {', '.join(given)})" if given else f"P({name})")
        parts.append(f"{title}\n{aligned([['', *given, *states[name]], *rows])}")
    return "\n\n".join(parts)


def dot(graph: Graph) -> str:
    nodes = [f"{node} [{label(name)}];" for node, name in enumerate(graph.names)]
    arcs = [f"{parent} -> {child};" for child, parents in enumerate(graph.parents) for parent in parents]
    return digraph("network", [*nodes, *arcs])
