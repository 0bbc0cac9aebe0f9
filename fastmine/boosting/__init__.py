"""Histogram gradient boosting.

`summary.py` takes one pass over the table, from which `binning.py` lays out the bins and `losses.py` finds the start.
`training.py` then adds tree after tree, which a `TreeLearner` grows: that of `memory.py`, or one for rows that lie
elsewhere. `trees.py` hands the nodes to the engine's builder.

Every sum over rows is one of whole numbers, and every random choice depends only on a row's or a node's number. So
neither threads nor batches nor partitions can change the model.
"""
