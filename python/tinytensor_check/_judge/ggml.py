"""Judges a GGUF file's weights and llama.cpp's results against what ggml may round."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from .._results import Comparison
from .._rounding.expected import within
from .._rounding.ggml import Allowed, Format, weight_steps
from .._rounding.precision import precision_of
from .compare import compare, mismatch

ELEMENT_SPREADS = 8
POOLED_SPREADS = 2


def judge(got: Tensor, allowed: Allowed) -> Comparison:
    """Errors that only an unforeseen rounding explains are suspect, and larger ones fail."""
    reference, tight, spread = allowed
    expected = within(reference, tight, tight + ELEMENT_SPREADS * spread, precision_of(got.dtype))
    comparison = replace(compare(got, expected), coarse=False)
    if comparison.status == "fail" or got.numel() < 32:
        return comparison
    pooled = float(((got - reference) / spread).square().mean().sqrt()) / POOLED_SPREADS
    if not pooled > 1:
        return comparison
    remark = f"over the tensor, the error is {pooled:.2g} times the most that rounding can cause"
    wrong = int(((got - reference).abs() > POOLED_SPREADS * spread).sum())
    return replace(comparison, status="fail", ratio=pooled, wrong=wrong, pooled=remark)


def fits(got: Tensor, allowed: Allowed) -> bool:
    """Whether it does not fail."""
    return judge(got, allowed).status != "fail"


class WeightFinding(NamedTuple):
    """With the squared norms of the error and of the original."""

    comparison: Comparison
    error: float
    size: float


def _limits(kind: Format) -> tuple[float, float]:
    """In the format's steps: for one element, and for the root mean square of a row.

    Rounding to the nearest step gives 0.5 and 0.29. Quantisers clip a block's extremes to gain
    elsewhere, and a file may have been made from another in 16 bits.
    """
    if kind.dtype:
        return 1.0, 1.0
    if kind.guided or kind.bits < 4:
        return math.inf, 1.5
    is_uniform = kind.name.startswith("Q")
    return (1.25 if kind.bits == 8 else 2.0, 0.55) if is_uniform else (3.0, 1.0)


def _bias(kind: Format) -> float:
    """How much of a quantiser's error may be a factor on the whole tensor."""
    if kind.name.endswith("FP4"):
        return 0.8  # its scale is a power of two, so the largest values are often clipped
    return 0.3 if kind.guided or kind.bits < 4 else 0.04


def _has_lost_line(sums: Tensor, length: int, least: float) -> bool:
    """Whether a row or a column has kept next to nothing of values that are too large to vanish.

    Below 4 bits a step is so wide that zeros, or another row's values, lie within it. The sums
    are of stored times original values and of the originals' squares, in steps. A line counts if
    its root mean square exceeds `least`.
    """
    kept, squares = sums
    return length >= 64 and bool(((squares > least**2 * length) & (kept < 0.3 * squares)).any())


def judge_weights(
    pieces: Iterable[tuple[Tensor, Tensor]], kind: Format, through: Format | None = None
) -> WeightFinding:
    """Takes the stored rows and the original ones, a few at a time.

    `through` is another float format, to which they were rounded first.
    """
    worst = error = size = along = 0.0
    count = rows = 0
    columns = torch.zeros(2, 1)
    is_coarse = kind.bits < 4 and not kind.name.startswith("TQ")  # ternary ones do lose most values
    for_element, for_row = _limits(kind)
    for got, original in pieces:
        difference = got - original
        error += float(difference.square().sum())
        size += float(original.square().sum())
        along += float((difference * original).sum())
        count += got.numel()
        step = weight_steps(original, kind)
        step = step + weight_steps(original, through) if through else step
        steps = difference.unflatten(-1, (-1, kind.block)).div_(step)
        if is_coarse:
            values = original.unflatten(-1, (-1, kind.block)) / step
            sums = torch.stack([(values + steps) * values, values.square()]).flatten(2)
            if _has_lost_line(sums.sum(2), length=got.shape[-1], least=0.3):
                worst = math.inf
            columns, rows = columns + sums.sum(1), rows + len(got)
        by_row = float(steps.flatten(1).norm(dim=1).max()) / math.sqrt(got.shape[-1]) / for_row
        ratio = max(by_row, float(steps.abs_().max()) / for_element)
        worst = max(worst, ratio if math.isfinite(ratio) else math.inf)
    if not kind.guided and _has_lost_line(columns, length=rows, least=0.6):
        worst = math.inf
    share = math.sqrt(error / size) if size else math.inf if error else 0.0
    if not kind.dtype and size and worst <= 1:
        # A factor far below one step still shows over a whole tensor. Quantisers shrink a little.
        leeway = share * (_bias(kind) + 8 / math.sqrt(count))
        worst = max(worst, along / size / (leeway + 1e-9))
        worst = max(worst, -along / size / (leeway + 1.5 * min(share, 0.5) ** 2 + 1e-9))
    if worst <= 1:
        return WeightFinding(Comparison("pass", worst, count), error, size)
    problem = (
        f"differs from the model's by {share:.2g} of its norm, which {kind.name} does not explain"
    )
    return WeightFinding(replace(mismatch(problem), ratio=worst, elements=count), error, size)


def holds(got: Tensor, original: Tensor, kind: Format) -> bool:
    """Whether `got` is `original`, stored in this format."""
    if got.shape != original.shape or got.shape[-1] % kind.block:
        return False
    piece = got.reshape(-1, got.shape[-1]), original.reshape(-1, got.shape[-1])
    return judge_weights([piece], kind).comparison.status == "pass"


def narrower_format(got: Tensor, kind: Format) -> Format | None:
    """The 16-bit format through which a float tensor has evidently been, if any."""
    for other in (Format("BF16", 1, 2), Format("F16", 1, 2)):
        assert other.dtype is not None
        is_narrower = kind.dtype and other.typical_error > kind.typical_error
        if is_narrower and torch.equal(got.to(other.dtype).float(), got):
            return other
    return None
