"""Judges one recorded tensor against its reference and bound."""

from __future__ import annotations

import torch
from torch import Tensor

from .._results import Comparison, Status
from .._rounding.expected import Expected, peak, unchecked_elements, widened, within
from .._rounding.precision import precision_of

COARSE_SHARE = 0.01


def errors(got: Tensor, expected: Expected) -> Tensor:
    """Absolute errors: 0 where NaNs or infinities match or nothing is checked, else never NaN."""
    reference = expected.reference
    same = (got == reference) | (got.isnan() & reference.isnan()) | unchecked_elements(expected)
    error = _difference(got, reference).nan_to_num_(torch.inf, torch.inf)
    return error.masked_fill_(same, 0.0)


def _difference(got: Tensor, reference: Tensor) -> Tensor:
    if reference.is_floating_point():
        return (reference - got).abs_()
    # Integers above 2^53 may differ and still convert to one float.
    return (reference.double() - got.double()).abs_().maximum((got != reference).double())


def compare(got: Tensor, expected: Expected) -> Comparison:
    """Compares element by element, and describes the worst."""
    reference = expected.reference
    if got.shape != reference.shape:
        return mismatch(f"has shape {list(got.shape)}, but PyTorch gives {list(reference.shape)}")
    if got.is_floating_point() != reference.is_floating_point() or (
        not got.is_floating_point() and got.dtype != reference.dtype
    ):
        kind = "floating point" if reference.is_floating_point() else type_name(reference.dtype)
        return mismatch(f"has type {type_name(got.dtype)}, but PyTorch gives {kind}")
    if got.numel() == 0:
        return Comparison("pass")

    error = _difference(got, reference)
    scale, widest, unchecked = peak(reference), float(expected.worst.max()), 0
    if not float(error.max()) + widest + scale < 1e30:  # NaN comes this way too
        error, unchecked = errors(got, expected), int(unchecked_elements(expected).sum())
    ratios = (error / expected.tight).nan_to_num_(torch.inf, torch.inf)
    ratio, position = ratios.flatten().max(0)
    status: Status = "pass"
    wrong = 0
    if ratio > 1:
        failing = error > expected.worst
        status = "fail" if failing.any() else "suspect"
        wrong = int(failing.sum() if status == "fail" else (ratios > 1).sum())
        if status == "fail":
            ratio, position = ratios.masked_fill_(~failing, 0.0).flatten().max(0)
    index = _unravel(int(position), got.shape)
    return Comparison(
        status,
        ratio=float(ratio),
        elements=got.numel(),
        wrong=wrong,
        unchecked=unchecked,
        coarse=widest > COARSE_SHARE * scale and (scale > 0 or bool(got.any())),
        fallback=expected.fallback,
        index=index,
        got=got[index].item(),
        reference=reference[index].item(),
        bound=float((expected.worst if status == "fail" else expected.tight)[index]),
        widest_bound=float(expected.tight.max()),
    )


def _unravel(position: int, shape: torch.Size) -> tuple[int, ...]:
    index = []
    for size in reversed(shape):
        position, within_dimension = divmod(position, size)
        index.append(within_dimension)
    return tuple(reversed(index))


def mismatch(problem: str) -> Comparison:
    """A failure that is not about any one element."""
    return Comparison("fail", ratio=float("inf"), problem=problem)


def type_name(dtype: torch.dtype) -> str:
    """`float32` for torch.float32."""
    return str(dtype).removeprefix("torch.")


def agree(reference: object, recorded: object) -> bool:
    """Whether two tensors are equal but for a rounding of the second one's type."""
    got = torch.as_tensor(recorded).detach()
    wanted, precision = widened(torch.as_tensor(reference).detach()), precision_of(got.dtype)
    bound = wanted.double().abs().nan_to_num(0.0, 0.0) * precision.margin + precision.tiny
    return compare(got, within(wanted, bound, bound, precision)).status == "pass"
