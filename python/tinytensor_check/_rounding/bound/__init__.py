"""A running error bound for any PyTorch expression, forward and backward."""

from . import (  # noqa: F401  (register rules)
    ctc,
    decisions,
    elementwise,
    expansions,
    linalg,
    moves,
    reductions,
    resampling,
)
from .mode import BoundMode, RandomExpressionError

__all__ = ["BoundMode", "RandomExpressionError"]
