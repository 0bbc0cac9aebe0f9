"""Growing, walking and pruning trees."""
