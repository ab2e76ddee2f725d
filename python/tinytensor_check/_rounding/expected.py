"""What a tensor should hold, and how far off each element may be."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from .precision import Precision, precision_of

if TYPE_CHECKING:
    from .simulation import Scatter


@dataclass(frozen=True)
class Expected:
    """What a tensor should hold. Errors up to `tight` pass; errors above `worst` fail."""

    reference: Tensor
    tight: Tensor  # in the reference's shape
    worst: Tensor
    precision: Precision
    fallback: str | None = None  # why the bound was sampled rather than derived
    finite: Tensor | None = None  # elements that must be numbers even if they have no bound
    scatter: Scatter | None = None  # what a declaration allows; it overrules the two bounds

    def moved(self, values: Tensor, scale: float = 1) -> Expected:
        """The same bounds around other values, which are about `scale` times as large."""
        rounding = values.abs().nan_to_num(0.0, 0.0) * self.precision.margin + self.precision.tiny
        return replace(
            self,
            reference=values,
            tight=self.tight * scale + rounding,
            worst=self.worst * scale + rounding,
            scatter=self.scatter and self.scatter.scaled(scale),
        )


def within(reference: Tensor, tight: Tensor, worst: Tensor, precision: Precision) -> Expected:
    """An expectation whose bounds may be given in any shape that broadcasts."""
    return Expected(reference, tight.expand_as(reference), worst.expand_as(reference), precision)


def exactly(reference: Tensor) -> Expected:
    """Equality, but for numbers too small to be normal."""
    precision = precision_of(reference.dtype)
    tiny = torch.tensor(precision.tiny, dtype=torch.float64)
    return within(widened(reference), tiny, tiny, precision)


def widened(tensor: Tensor) -> Tensor:
    """Floating-point tensors in float64, and others as they are."""
    return tensor.double() if tensor.is_floating_point() else tensor


def peak(tensor: Tensor) -> float:
    """The largest finite magnitude, or 0."""
    if tensor.numel() == 0:
        return 0.0
    low, high = (float(each) for each in tensor.aminmax())
    if math.isfinite(low) and math.isfinite(high):
        return max(-low, high)
    return float(tensor.abs().nan_to_num_(0.0, 0.0).max())


def unchecked_elements(expected: Expected) -> Tensor:
    """Where a correct kernel may overflow, so that any value is accepted."""
    size, precision = expected.reference.double().abs(), expected.precision
    ceiling = min(torch.finfo(precision.dtype).max, precision.unknown * precision.unit**2)
    narrow = precision.narrow
    largest = narrow.largest * (1 - 8 * narrow.unit) if narrow else precision.largest
    return (expected.tight > ceiling) | (size.isfinite() & (size > largest))
