"""Judges a tensor that should be a copy of another."""

from __future__ import annotations

from torch import Tensor

from .._results import Comparison
from .._rounding.expected import exactly
from .compare import compare


def compare_copy(got: Tensor, original: Tensor) -> Comparison:
    """A true copy passes without being widened to float64."""
    if got.dtype == original.dtype and got.equal(original):
        return Comparison("pass", elements=got.numel())
    return compare(got, exactly(original))
