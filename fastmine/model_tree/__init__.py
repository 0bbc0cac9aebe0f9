"""Model trees: regression trees with a linear equation in each leaf.

There are two methods: `m5`, for M5 and M5P, and `adaptive`, the default. Both start from a `training.TrainingSet` and
yield `building.FittedNodes`, which become the engine's `Tree` and an `equations.Equations`.
"""
