"""Decides which tensor of the model each entry of a trace is."""
