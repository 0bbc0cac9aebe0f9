"""The default model tree.

M5 chooses splits as if the leaves were constants, and only afterwards fits, prunes and smooths their equations. Here
one Bayesian model does all of that: a node's equation is its parent's plus a change, and the change has a normal prior
with mean zero. So each equation is a ridge regression on the residuals of its parent's, which takes the place of M5's
smoothing. The marginal likelihood of the change, against no change, is the evidence for a split.

The method, which `fitting` runs:

    terms         The numbers, and indicators of categories and missing values, that equations may use.
    growth        Grows the tree a level at a time. Each node is fitted, and then split.
      priors      The prior of a node's change, which comes from its parent.
      ridge       The posterior mean of the change and its evidence, averaged over the strength of the prior.
      splits      The split after which an equation on each side gains most.
      rows        The passes over the rows, which kernels make. The equations need only their sums of products.
    pruning       Keeps a subtree if its evidence outweighs the log of the number of splits there were to choose from.

Safeguards for raw tables, each of which can be read alone:

    winsorizing         One outlying row does not set the slopes of a small node.
    duplicates          Copies of a row add weight, but no evidence.
    category_effects    A column of many categories enters as random effects, or not at all.
    absent_categories   A leaf has a coefficient for a category that none of its rows has.
    extrapolation       Inputs and predictions are clipped.

Arrays have a first axis of nodes, so that NumPy solves many nodes' equations in one call. A row is laid out as
[1, terms..., target], with the terms and the target centred on the node's means. A node's `products` are the sums of
products of those entries over its rows: `[0, 0]` is the number of rows, `[1:-1, 1:-1]` is X'X, and `[1:-1, -1]` is X'y.
An equation is [intercept, slopes...] for such centred rows.
"""
