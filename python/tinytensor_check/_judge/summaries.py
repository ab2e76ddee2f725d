"""Judges a tensor of which an engine has printed only the norm and the first values."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from .._results import Comparison, Status
from .measures import channels_last, cosine, share


@dataclass(frozen=True)
class Summary:
    """A tensor's norm and first values, channels-last, and how much printing may have cost them."""

    size: int
    norm: float
    first: tuple[float, ...]
    code: str  # the engine's number for the kind of op
    norm_rounding: float = 0.0
    first_rounding: float = 0.0


class Digest:
    """As much of a model's tensor as a summary shows."""

    def __init__(self, tensor: Tensor, count: int) -> None:
        self.shape, self.size = tuple(tensor.shape), tensor.numel()
        self.norm = float(tensor.double().norm())
        self.first: list[float] = channels_last(tensor)[:count].double().tolist()

    def norm_gap(self, summary: Summary) -> float | None:
        """None if the line's shape is stale, as its norm then takes in other memory."""
        if summary.size != self.size:
            return None
        return share(_difference(summary.norm, self.norm, summary.norm_rounding), self.norm)

    def first_gap(self, summary: Summary) -> float:
        """The worst error of the first values, over the size of a typical value or of them."""
        sizes = (self.norm / math.sqrt(max(self.size, 1)), *map(abs, self.first))
        scale = max(filter(math.isfinite, sizes), default=0.0)
        pairs = zip(summary.first, self.first, strict=False)
        return max(
            (share(_difference(*x, summary.first_rounding), scale) for x in pairs), default=0
        )

    def gap(self, summary: Summary) -> float:
        return max(self.first_gap(summary), self.norm_gap(summary) or 0.0)

    def cosine(self, summary: Summary) -> float:
        pairs = list(zip(summary.first, self.first, strict=False))
        return cosine(*torch.tensor(pairs).reshape(-1, 2).T)

    def compare(self, summary: Summary, tolerance: float) -> Comparison:
        """A fault that starts small fails only where it has grown, so its start is suspect."""
        error = self.gap(summary)
        status: Status = "suspect" if error > tolerance / 4 else "pass"
        problem = (
            f"has norm {summary.norm:.6g} and starts {_listed(summary.first)}, but PyTorch gives "
            f"{self.norm:.6g} and {_listed(self.first)}"
        )
        status = "fail" if error > tolerance else status
        return Comparison(status, error / tolerance, len(summary.first), problem=problem)


def _difference(got: float, reference: float, rounding: float) -> float:
    same = got == reference or (math.isnan(got) and math.isnan(reference))
    return 0.0 if same or abs(got - reference) <= rounding else abs(got - reference) - rounding


def _listed(values: Sequence[float]) -> str:
    return " ".join(f"{each:.6g}" for each in values[:5])
