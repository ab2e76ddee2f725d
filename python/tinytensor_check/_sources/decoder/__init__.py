"""A language model engine's trace, as one sequence that the model runs in a single pass."""
