"""Judges the ops between an engine's recorded tensors, which may be one op or many layers."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from .._rounding.case import VALUE, Case, Function, Target, run
from .._rounding.expected import Expected, peak, within
from .._rounding.precision import NARROW_FORMATS, Declaration, Precision, precision_of
from .compare import compare
from .finding import Evidence, Finding, Judge, finding_for

TOLERANCE = 1e-3  # of a summary in float32
ROUNDINGS_IN_TOLERANCE = 64  # in a narrower format
NUDGES = (8, 16, 32, 64)  # in last places; more than an engine's values are off by
JUMP_FACTOR = 4

_NARROWEST_FIRST = {torch.bfloat16: "bfloat16", torch.float16: "half", torch.float32: "float32"}


@dataclass(frozen=True)
class Limits:
    """What the engine's arithmetic is allowed."""

    precision: Precision
    tolerance: float  # relative to a tensor's size, where no bound can be worked out
    is_asked_for: bool  # whether the user gave the tolerance, which then holds for deep spans too
    likeness: float  # the `gap` up to which two tensors are taken for the same one

    @property
    def usual_ratio(self) -> float:
        """The share of its bound that a correct result's error may well reach."""
        return 0.6 if self.precision.declared else 0.25

    @staticmethod
    def of(
        types: Collection[torch.dtype],
        name: str | None,
        accumulator: str | None,
        tolerance: float | None,
    ) -> Limits:
        """Unless it is named, the precision is the narrowest of the types that the trace stores."""
        stored = (its for dtype, its in _NARROWEST_FIRST.items() if dtype in types)
        name = name or next(stored, "float64" if torch.float64 in types else "float32")
        values, sums = (x if x in NARROW_FORMATS else None for x in (name, accumulator))
        declared = Declaration(values, sums)
        dtype = torch.float64 if name == "float64" else torch.float32
        precision = precision_of(dtype, declared if declared.unit else None)
        usual = max(TOLERANCE, ROUNDINGS_IN_TOLERANCE * declared.unit)
        likeness = max(TOLERANCE, 8 * declared.unit)
        return Limits(precision, tolerance or usual, bool(tolerance), likeness)


class SpanJudge(Judge):
    """Where the derived bound cannot follow the ops, the sampled one holds with full force."""

    def __init__(self, case: Case, tolerance: float | None, undecided: Function) -> None:
        """An error of `tolerance` times a result's largest element passes, beside the bound.

        `undecided` is the case's function with no decision held fixed, such as a ReLU's.
        """
        super().__init__(case)
        results = (self.evaluation.value, *self.evaluation.gradients.values())
        if any(each.fallback for each in results):
            super().__init__(replace(case, deep=True))
        self._tolerance, self._undecided = tolerance, undecided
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

    def finding(self, target: Target, got: Tensor, reference: Tensor | None = None) -> Finding:
        """Among millions of values a few lie so near a tie that rounding decides them."""
        finding = super().finding(target, got, reference)
        if not (finding.evidence and self.case.deep) or finding.evidence.expected.scatter:
            return finding
        expected, jumps = finding.evidence.expected, self._jumps.get(target)
        if jumps is None or peak(jumps) <= peak(expected.tight):
            return finding
        # Several jumps may cancel in an element, so each that moves gets at least the usual size.
        moves = jumps > expected.tight / JUMP_FACTOR**2
        usual = float(jumps.square().mean().sqrt())
        bound = expected.tight + JUMP_FACTOR * jumps.clamp(min=usual) * moves
        widened = replace(expected, tight=bound, worst=bound)
        excused = finding_for(replace(finding.evidence, expected=widened))
        return excused if excused.comparison.status == "pass" else finding

    @cached_property
    def _jumps(self) -> dict[Target, Tensor]:
        """How far each result moves if near ties fall the other way.

        The inputs are nudged one way and then the opposite way. What is smooth cancels in the sum.
        """
        generator = torch.Generator().manual_seed(0)
        jumps: dict[Target, Tensor] = {}
        for places in NUDGES:
            step = 2 * places * self.case.precision.unit
            noise = [torch.rand(x.shape, generator=generator) * 2 - 1 for x in self.case.inputs]
            up, down = (self._nudged([each * x for each in noise]) for x in (step, -step))
            for target in (each for each in up if up[each].is_floating_point()):
                jump = up[target] + down[target] - 2 * self.expected(target).reference
                jump = jump.detach().abs().nan_to_num(0.0, 0.0)
                jumps[target] = torch.maximum(jumps.get(target, jump), jump)
        return jumps

    def _nudged(self, shares: Sequence[Tensor]) -> dict[Target, Tensor]:
        pairs = zip(self.case.inputs, shares, strict=True)
        inputs = tuple(x.double() * (1 + by) if x.is_floating_point() else x for x, by in pairs)
        return run(replace(self.case, function=self._undecided, inputs=inputs))

    def would_fail_zeros(self, target: Target) -> bool:
        """Whether the check of a result proves anything."""
        expected = self.expected(target)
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
