"""What is particular to judging a probe: its domain, and sums that are exact."""

from __future__ import annotations

import math
from dataclasses import replace

from torch import Tensor

from .._rounding.case import Case, Target, run
from .._rounding.evaluate import Evaluation
from .._rounding.expected import Expected, peak

SIGNS = "signs"  # the kind of probe whose inputs and gradient are all 1 or -1
UNUSED = "NaN in unused elements"  # a sweep's guess at what a cache has not filled yet


def is_in_domain(case: Case, evaluation: Evaluation, kind: str) -> bool:
    """Whether a kernel that is right for real data can be expected to cope with these inputs."""
    narrow, value = case.precision.narrow, evaluation.value.reference
    if not all(each.isfinite().all() for each in case.inputs):
        # A mask's -inf is ordinary. One that turns into NaN, or enters a product, is not.
        spoiled = value.isnan().any() or value.isposinf().any()
        if spoiled or evaluation.multiplies_infinity:
            return False
    if kind == UNUSED and not _ignores_nan(case, evaluation):
        return False
    can_overflow = narrow is not None and narrow.largest < case.precision.largest
    return not (can_overflow and evaluation.simulation and evaluation.simulation.overflows)


def _ignores_nan(case: Case, evaluation: Evaluation) -> bool:
    """A NaN need not spread from where it is used: an index or a comparison hides it."""
    for number in (-1e4, 1e4):
        inputs = (
            x.masked_fill(x.isnan(), number) if x.is_floating_point() else x for x in case.inputs
        )
        for target, other in run(replace(case, inputs=tuple(inputs))).items():
            if (expected := evaluation[target]) is None:
                continue
            reference = expected.reference.double()
            if not (reference.isclose(other.double(), 1e-9, 0) | reference.isnan()).all():
                return False
    return True


def for_probe(case: Case, evaluation: Evaluation, kind: str) -> Evaluation:
    """A probe is judged only where PyTorch gives a number."""
    if kind == SIGNS and case.precision.declared is None:
        evaluation = _to_the_term(case, evaluation)
    has_value = bool(evaluation.value.reference.isfinite().all())

    def where_finite(target: Target, expected: Expected) -> Expected:
        judged = expected.reference.isfinite() & (has_value or target.kind != "gradient")
        if judged.all():
            return expected
        return replace(
            expected,
            tight=expected.tight.masked_fill(~judged, math.inf),
            worst=expected.worst.masked_fill(~judged, math.inf),
            finite=None if expected.finite is None else expected.finite & judged,
        )

    return evaluation.changed(where_finite)


def _to_the_term(case: Case, evaluation: Evaluation) -> Evaluation:
    """Sums of 1 and -1 are exact in any order, so one lost term shows however long they are."""
    value = evaluation.value
    count = case.inputs[0].numel() / max(value.reference.numel(), 1)
    return replace(
        evaluation,
        value=_tightened(value, 1.0) or _tightened(value, 1 / max(count, 1)) or value,
        gradients={
            index: _tightened(each, 1.0) or each for index, each in evaluation.gradients.items()
        },
    )


def _tightened(expected: Expected, term: float) -> Expected | None:
    """A bound of a quarter of `term`, if the reference is a modest whole number of them."""
    if expected.fallback:
        return None  # it may hang on a tie that PyTorch leaves open, as in topk and sort
    terms: Tensor = expected.reference / term
    most = 1 / (64 * expected.precision.unit)
    if term < 1:  # scaled terms do round, and only signs that cancel keep that small
        most = min(most, 8 * term**-0.5)
    if peak(terms) > most or peak(terms - terms.round()) > 1e-6:
        return None
    tight, worst = expected.tight.clamp(max=term / 4), expected.worst.clamp(max=term / 4)
    return replace(expected, tight=tight, worst=worst)
