"""Pruning by Bayesian evidence."""

import numpy as np

from fastmine.engine.tree import LEAF, link_nodes
from fastmine.model_tree.adaptive.arrays import take
from fastmine.model_tree.adaptive.growth import GrownNodes
from fastmine_kernels.engine.pruning import cheapest
from fastmine_kernels.engine.structure import survivors


def prune_by_evidence(grown: GrownNodes) -> GrownNodes:
    """From the leaves up, keeps a split if its net evidence and that of the splits kept below it add up to over 0."""
    parent = link_nodes(grown.nodes.depth).parent
    splits = np.flatnonzero(grown.nodes.split_column != LEAF)
    split_costs = np.full(len(parent), np.inf)
    split_costs[splits] = -grown.net_evidence[splits + 1]  # the left child holds it
    pruned = np.empty(len(parent), bool)
    cheapest(parent, np.zeros(len(parent)), split_costs, 0.0, pruned)
    kept = np.empty(len(parent), bool)
    survivors(parent, pruned, kept)
    nodes = grown.nodes._replace(split_column=np.where(pruned, LEAF, grown.nodes.split_column))
    return take(grown._replace(nodes=nodes), kept)
