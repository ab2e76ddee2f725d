"""Judges the ops between an engine's recorded tensors, which may be one op or many layers."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from .._rounding.case import VALUE, Case, Target
from .._rounding.expected import Expected, peak, within
from .._rounding.precision import Precision, precision_of
from .compare import compare
from .finding import Evidence, Finding, Judge, finding_for

TOLERANCE = 1e-3  # of a summary in float32
ROUNDINGS_IN_TOLERANCE = 64  # in a narrower format

_NARROWEST_FIRST = {torch.bfloat16: "bfloat16", torch.float16: "half", torch.float32: "float32"}


@dataclass(frozen=True)
class Limits:
    """What the engine's arithmetic is allowed."""

    precision: Precision
    tolerance: float  # relative to a tensor's size, where no bound can be worked out
    is_asked_for: bool  # whether the user gave the tolerance, which then holds for deep spans too
    likeness: float  # the `gap` up to which two tensors are taken for the same one

    @staticmethod
    def of(types: Collection[torch.dtype], name: str | None, tolerance: float | None) -> Limits:
        """Unless it is named, the precision is the narrowest of the types that the trace stores."""
        stored = (its for dtype, its in _NARROWEST_FIRST.items() if dtype in types)
        name = name or next(stored, "float64" if torch.float64 in types else "float32")
        if name in ("float32", "float64"):
            precision = precision_of(getattr(torch, name))
        else:
            precision = precision_of(torch.float32, name)
        unit = precision.narrow.unit if precision.narrow else 0.0
        usual = max(TOLERANCE, ROUNDINGS_IN_TOLERANCE * unit)
        return Limits(precision, tolerance or usual, bool(tolerance), max(TOLERANCE, 8 * unit))


class SpanJudge(Judge):
    """Where the derived bound cannot follow the ops, the sampled one holds with full force."""

    def __init__(self, case: Case, tolerance: float | None = None) -> None:
        """An error of `tolerance` times a result's largest element passes, beside the bound."""
        super().__init__(case)
        results = (self.evaluation.value, *self.evaluation.gradients.values())
        if any(each.fallback for each in results):
            super().__init__(replace(case, deep=True))
        self._tolerance = tolerance
        self._early_sums: tuple[int, Tensor] | None = None

    def allow_early_sums(self, terms: int, start: Tensor) -> None:
        """A fused kernel may start its sums from what later ops add, such as a norm's shift.

        That term is then rounded with every other, however small they are.
        """
        if start.is_floating_point():
            self._early_sums = terms, start.double().abs().nan_to_num(0.0, 0.0)

    def expected(self, target: Target) -> Expected:
        expected, precision = super().expected(target), self.case.precision
        reference = expected.reference
        if self._tolerance and reference.is_floating_point():
            tight = worst = expected.tight + self._tolerance * peak(reference)
        elif self._early_sums and target == VALUE:
            terms, size = self._early_sums
            tight = expected.tight + precision.margin * terms**0.5 * size
            worst = torch.maximum(tight, expected.worst + precision.unit * terms * size)
        else:
            return expected
        scatter = expected.scatter and replace(expected.scatter, floor=tight)
        return replace(expected, tight=tight, worst=worst, scatter=scatter)

    def would_fail_zeros(self) -> bool:
        """Whether the check of the value proves anything."""
        expected = self.expected(VALUE)
        reference = expected.reference
        zeros = reference.masked_fill(reference.isfinite(), 0)
        return compare(zeros, expected).status == "fail"

    def finding_but_for(self, undefined: Tensor, got: Tensor) -> Finding:
        """Any number is right at the `undefined` elements of the value, unless those are all."""
        if undefined.all():
            return self.finding(VALUE, got)
        reference = self.expected(VALUE).reference
        return self.finding(VALUE, torch.where(undefined & got.isfinite(), reference, got))


def input_finding(got: Tensor, wanted: Tensor, limits: Limits) -> Finding:
    """Judges an engine's preprocessing, whose ops are unknown."""
    precision, wanted = limits.precision, wanted.double()
    bound = limits.tolerance * (wanted.abs() + wanted.abs().mean()) + precision.tiny
    case = Case(torch.clone, (wanted,), (False,), None, precision)
    return finding_for(Evidence(case, VALUE, got.double(), within(wanted, bound, bound, precision)))
