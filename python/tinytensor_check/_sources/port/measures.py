"""How far apart two tensors are, and how far a stretch of ops may be from PyTorch."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from ..._rounding.case import Case, Target, run
from ..._rounding.evaluate import evaluate
from ..._rounding.expected import Expected, peak, within
from ..._rounding.fallback import FALLBACK_FACTOR
from ..._rounding.precision import Precision, precision_of
from ..script.drift import DRIFT_LIMIT
from .trace import Entry

_NARROWEST_FIRST = {torch.bfloat16: "bfloat16", torch.float16: "half", torch.float32: "float32"}


@dataclass(frozen=True)
class Limits:
    """What the engine's arithmetic is allowed."""

    precision: Precision
    tolerance: float  # relative to a tensor's size, where there is no bound for each element
    likeness: float  # the `gap` up to which two tensors are taken for the same one

    @staticmethod
    def of(entries: Iterable[Entry], name: str | None, tolerance: float | None) -> Limits:
        """Unless it is named, the precision is the narrowest that the trace stores."""
        types = {each.values.dtype for each in entries if each.values is not None}
        stored = (its for dtype, its in _NARROWEST_FIRST.items() if dtype in types)
        name = name or next(stored, "float64" if torch.float64 in types else "float32")
        if name in ("float32", "float64"):
            precision = precision_of(getattr(torch, name))
        else:
            precision = precision_of(torch.float32, name)
        unit = precision.narrow.unit if precision.narrow else 0.0
        tolerance = tolerance or max(DRIFT_LIMIT, FALLBACK_FACTOR * unit)
        return Limits(precision, tolerance, max(DRIFT_LIMIT, 8 * unit))

    def expect(self, case: Case, target: Target, *, is_long: bool) -> Expected:
        """The checker's bound, or for a long stretch the tolerance and PyTorch's own error."""
        if not is_long and (bounded := evaluate(case)[target]) and not bounded.fallback:
            return bounded
        zeros = torch.zeros_like(case.inputs[target.position], dtype=torch.float64)
        reference = run(case).get(target, zeros).detach()
        rough = run(case, self.precision.dtype).get(target, zeros).detach()
        # The second term is for what a cancellation leaves: a bias's gradient before a norm.
        own_error = peak(rough.double() - reference.double())
        bound = self.tolerance * peak(reference) + FALLBACK_FACTOR * own_error
        allowed = torch.tensor(bound * reference.is_floating_point() + self.precision.tiny)
        return within(reference, allowed, allowed, self.precision)


def share(part: float, whole: float) -> float:
    """`part / whole`, where 0 of anything is 0 and whatever is not a number is infinite."""
    ratio = 0.0 if part == 0 else part / whole if whole else math.inf
    return math.inf if math.isnan(ratio) else ratio


def norm(tensor: Tensor) -> float:
    """The Euclidean norm of the finite elements."""
    return float(tensor.double().nan_to_num(0.0, 0.0, 0.0).norm())


def gap(got: Tensor, reference: Tensor) -> float:
    """The norm of the error over that of the reference. NaNs and infinities must match."""
    got, reference = got.double(), reference.double()
    error = float((got - reference).norm())
    if math.isfinite(error):
        return share(error, float(reference.norm()))
    same = (got == reference) | (got.isnan() & reference.isnan())
    return share(float((got - reference).masked_fill(same, 0.0).norm()), norm(reference))


def cosine(got: Tensor, reference: Tensor) -> float:
    """Of the finite elements; 1 if both are zero."""
    first, second = (each.double().nan_to_num(0.0, 0.0, 0.0) for each in (got, reference))
    scale = norm(first) * norm(second)
    return float((first * second).sum()) / scale if scale else float(torch.equal(first, second))
