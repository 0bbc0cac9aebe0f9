"""C4.5: `search` picks a node's test, `growth` builds a `mutable_tree`, and `pruning` reshapes it."""
