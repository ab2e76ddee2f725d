"""A running error bound for any PyTorch expression, forward and backward."""

from . import decisions, elementwise, expansions, moves, reductions  # noqa: F401  (register rules)
from .mode import BoundMode, RandomExpressionError

__all__ = ["BoundMode", "RandomExpressionError"]
