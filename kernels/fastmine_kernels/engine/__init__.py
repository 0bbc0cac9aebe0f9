"""The tree engine: ranking, counting, split criteria and search, growth and prediction."""
