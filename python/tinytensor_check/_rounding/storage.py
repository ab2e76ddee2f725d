"""The one rounding that a result gets when it is stored in a 16-bit type."""

from __future__ import annotations

from dataclasses import replace

import torch
from torch import Tensor

from .expected import Expected


def storage_unit(dtype: torch.dtype | None) -> float:
    """The largest relative error of rounding to a 16-bit type; 0 for any other type."""
    return torch.finfo(dtype).eps / 2 if dtype in (torch.bfloat16, torch.float16) else 0.0


def _half_step(size: Tensor, dtype: torch.dtype) -> Tensor:
    """Half the distance between the numbers of `dtype` that lie around `size`."""
    limits = torch.finfo(dtype)
    exponent = torch.frexp(size.clamp(limits.tiny, limits.max)).exponent
    return torch.ldexp(torch.full_like(size, limits.eps / 4), exponent)


def stored_in(expected: Expected, dtype: torch.dtype | None) -> Expected:
    """What is expected once a result that met `expected` has been rounded to the nearest `dtype`.

    The bound grows by half a step and no more, so the other neighbour fails, but near a tie.
    """
    reference = expected.reference
    if dtype is None or not storage_unit(dtype) or not reference.is_floating_point():
        return expected
    size = reference.double().abs().nan_to_num(0.0, 0.0)
    largest = size.new_tensor(torch.finfo(dtype).max)
    overflow = largest + _half_step(largest, dtype)
    must_overflow = size - expected.worst >= overflow
    may_overflow = (size + expected.worst >= overflow) & ~must_overflow

    def grown(bound: Tensor) -> Tensor:
        return (bound + _half_step(size + bound, dtype)).masked_fill_(may_overflow, torch.inf)

    return replace(
        expected,
        reference=torch.where(must_overflow, reference * torch.inf, reference),
        tight=grown(expected.tight),
        worst=grown(expected.worst),
        finite=None if expected.finite is None else expected.finite & (size < largest),
    )
