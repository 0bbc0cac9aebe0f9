"""C4.5: `search` picks a node's test, `growth` builds a `draft` of the tree, and `pruning` reshapes it."""
