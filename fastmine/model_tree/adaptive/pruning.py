"""Pruning by Bayesian evidence."""

import numpy as np

from fastmine.engine.tree import LEAF, link_nodes
from fastmine.model_tree.adaptive.arrays import take
from fastmine.model_tree.adaptive.growth import GrownNodes
from fastmine_kernels.engine.structure import survivors


def prune_by_evidence(grown: GrownNodes) -> GrownNodes:
    """From the leaves up, keeps a split if its net evidence and that of the splits kept below it add up to over 0."""
    parent = link_nodes(grown.nodes.depth).parent
    subtree_evidence = np.zeros(len(parent))
    for child in range(len(parent) - 1, 0, -1):
        half_of_split = grown.net_evidence[child] / 2  # both siblings hold the whole
        subtree_evidence[parent[child]] += half_of_split + max(subtree_evidence[child], 0)
    pruned = subtree_evidence <= 0
    kept = np.empty(len(parent), bool)
    survivors(parent, pruned, kept)
    nodes = grown.nodes._replace(split_column=np.where(pruned, LEAF, grown.nodes.split_column))
    return take(grown._replace(nodes=nodes), kept)
