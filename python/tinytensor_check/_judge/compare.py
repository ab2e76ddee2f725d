"""Judges one recorded tensor against its reference and bound."""

from __future__ import annotations

from dataclasses import replace

import torch
from torch import Tensor

from .._results import Comparison, Status
from .._rounding.expected import Expected, peak, unchecked_elements, widened, within
from .._rounding.precision import precision_of
from .scattered import ELEMENT_LIMIT, excess

COARSE_SHARE = 0.01


def errors(got: Tensor, expected: Expected) -> Tensor:
    """Absolute errors: 0 where NaNs or infinities match or nothing is checked, else never NaN."""
    reference = expected.reference
    unchecked = unchecked_elements(expected)
    if expected.finite is not None:
        unchecked &= got.isfinite() | ~expected.finite
    same = (got == reference) | (got.isnan() & reference.isnan()) | unchecked
    error = _difference(got, reference).nan_to_num_(torch.inf, torch.inf)
    return error.masked_fill_(same, 0.0)


def _difference(got: Tensor, reference: Tensor) -> Tensor:
    if reference.is_floating_point():
        return (reference - got).abs_()
    # Integers above 2^53 may differ and still convert to one float.
    return (reference.double() - got.double()).abs_().maximum((got != reference).double())


def compare(got: Tensor, expected: Expected) -> Comparison:
    """Compares a tensor with what is expected of it, and describes its worst element."""
    return compared(got, expected)[0]


def compared(got: Tensor, expected: Expected) -> tuple[Comparison, Expected]:
    """Also gives bounds for each element that agree with the comparison, to show where it fails."""
    if problem := _form_problem(got, expected.reference):
        return mismatch(problem), expected
    if got.numel() == 0:
        return Comparison("pass"), expected
    scatter = expected.scatter
    if scatter is None:
        return _by_element(got, expected), expected
    plain = _by_element(got, replace(expected, tight=scatter.floor, worst=scatter.floor))
    if plain.status == "pass":
        return plain, expected
    return _by_scatter(got, expected)


def _by_scatter(got: Tensor, expected: Expected) -> tuple[Comparison, Expected]:
    assert expected.scatter is not None
    sizes = errors(got, expected)
    found = excess(sizes.copysign_((got - expected.reference).nan_to_num_(1.0)), expected)
    # A group may fail though none of its elements is far off.
    limit = found.rms / found.ratio if found.group and found.ratio > 1 else ELEMENT_LIMIT
    bound = found.units * limit
    shown = replace(expected, tight=bound, worst=bound, finite=sizes.isinf())
    comparison = _by_element(got, shown)
    if found.ratio <= 1:
        return replace(comparison, status="pass", ratio=found.ratio, wrong=0), shown
    if found.group is None:
        return replace(comparison, status="fail"), shown
    pooled = (
        f"over {found.group}, the error is {found.ratio:.2g} times the most "
        "that the declared roundings can cause"
    )
    return replace(comparison, status="fail", ratio=found.ratio, pooled=pooled), shown


def _form_problem(got: Tensor, reference: Tensor) -> str | None:
    if got.shape != reference.shape:
        return f"has shape {list(got.shape)}, but PyTorch gives {list(reference.shape)}"
    if got.is_floating_point() != reference.is_floating_point() or (
        not got.is_floating_point() and got.dtype != reference.dtype
    ):
        kind = "floating point" if reference.is_floating_point() else type_name(reference.dtype)
        return f"has type {type_name(got.dtype)}, but PyTorch gives {kind}"
    return None


def _by_element(got: Tensor, expected: Expected) -> Comparison:
    reference = expected.reference
    error = _difference(got, reference)
    scale, widest, unchecked = peak(reference), float(expected.worst.max()), 0
    if expected.scatter or not float(error.max()) + widest + scale < 1e30:  # NaN comes this way too
        error, unchecked = errors(got, expected), int(unchecked_elements(expected).sum())
    ratios = (error / expected.tight).nan_to_num_(torch.inf, torch.inf)
    ratio, position = ratios.flatten().max(0)
    status: Status = "pass"
    wrong = 0
    if ratio > 1:
        failing = (error > expected.worst) | error.isinf()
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
        is_sharp=widest < COARSE_SHARE * scale and not unchecked and not expected.scatter,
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
