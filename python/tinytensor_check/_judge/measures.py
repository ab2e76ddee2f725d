"""How far apart two whole tensors are."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from .._graph import MASK, masked


def share(part: float, whole: float) -> float:
    """`part / whole`, where 0 of anything is 0 and whatever is not a number is infinite."""
    ratio = 0.0 if part == 0 else part / whole if whole else math.inf
    return math.inf if math.isnan(ratio) else ratio


def unmasked(tensor: Tensor) -> Tensor:
    """With minus infinity for a mask's value, whose size would hide every other element."""
    return tensor.masked_fill(masked(tensor), -math.inf) if tensor.is_floating_point() else tensor


def finite(tensor: Tensor) -> Tensor:
    """In float64, with zeros for the elements that are masked or not finite."""
    tensor = tensor.double()
    return tensor if tensor.norm() < -MASK / 2 else unmasked(tensor).nan_to_num(0.0, 0.0, 0.0)


def norm(tensor: Tensor) -> float:
    """The Euclidean norm of the finite elements."""
    return float(finite(tensor).norm())


def gap(got: Tensor, reference: Tensor) -> float:
    """The norm of the error over that of the reference. NaNs and infinities must match."""
    got, reference = got.double(), reference.double()
    error, size = float((got - reference).norm()), float(reference.norm())
    if error + size < -MASK / 2:
        return share(error, size)
    got, reference = unmasked(got), unmasked(reference)
    same = (got == reference) | (got.isnan() & reference.isnan())
    return share(float((got - reference).masked_fill(same, 0.0).norm()), norm(reference))


def cosine(got: Tensor, reference: Tensor) -> float:
    """Of the finite elements; 1 if both are zero."""
    first, second = finite(got), finite(reference)
    scale = float(first.norm() * second.norm())
    return float((first * second).sum()) / scale if scale else float(torch.equal(first, second))


def channels_last(values: Tensor) -> Tensor:
    """The elements in the order in which a channels-last engine stores them."""
    return (values.movedim(1, -1) if values.dim() > 2 else values).flatten()
