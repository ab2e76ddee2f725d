"""Measures what a kernel's declared roundings do to its results, by running them in PyTorch."""

from .scatter import Scatter, Simulation

__all__ = ["Scatter", "Simulation"]
