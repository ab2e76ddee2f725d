"""What is particular to judging a probe: its domain, and sums that are exact."""

from __future__ import annotations

from dataclasses import replace

from torch import Tensor

from .._rounding.case import Case
from .._rounding.evaluate import Evaluation
from .._rounding.expected import Expected, peak

SIGNS = "signs"  # the kind of probe whose inputs and gradient are all 1 or -1


def outside_domain(case: Case, evaluation: Evaluation) -> bool:
    results = (evaluation.value, *evaluation.gradients.values(), *evaluation.states.values())
    if all(each.isfinite().all() for each in case.inputs):
        return not all(each.reference.isfinite().all() for each in results)
    return any(each.reference.isnan().any() for each in results)


def to_the_term(case: Case, evaluation: Evaluation) -> Evaluation:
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
    precision = expected.precision
    most = 1 / (64 * (precision.narrow or precision).unit)
    if term < 1:  # scaled terms do round, and only signs that cancel keep that small
        most = min(most, 8 * term**-0.5)
    if peak(terms) > most or peak(terms - terms.round()) > 1e-6:
        return None
    tight, worst = expected.tight.clamp(max=term / 4), expected.worst.clamp(max=term / 4)
    return replace(expected, tight=tight, worst=worst)
