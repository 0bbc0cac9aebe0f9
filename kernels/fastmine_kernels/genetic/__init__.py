"""Evolution. `selection` and `variation` are the operators, `loop` runs them, and the rest serve the learners.

Every random choice comes from a stream keyed by the seed, the generation and the child, so threads change nothing.
"""
