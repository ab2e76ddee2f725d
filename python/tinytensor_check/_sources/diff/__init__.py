"""Cuts a model into spans between the tensors of a trace, and has each judged."""
