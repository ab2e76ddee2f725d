"""One call of an op and its recorded values in, a finding for each value out."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from .._results import Comparison
from .._rounding.case import Case, Target
from .._rounding.evaluate import as_stored, evaluate_unrounded
from .._rounding.expected import Expected, exactly, peak
from .compare import compare, compared
from .probes import for_probe, is_in_domain


@dataclass(frozen=True)
class Evidence:
    """What a failure leaves for the search for its cause, and for its heat map."""

    case: Case
    target: Target
    got: Tensor
    expected: Expected
    probe: str | None = None  # the kind of probe, if the inputs are not the recorded ones


class Finding(NamedTuple):
    """A comparison. It has evidence if it failed on the values, and not on a shape or a type."""

    comparison: Comparison
    evidence: Evidence | None = None


class Judge:
    """Runs a case in PyTorch once, and then judges any of its results."""

    def __init__(self, case: Case, probe: str | None = None) -> None:
        """Raises whatever the case's function does."""
        self.case, self.probe = case, probe
        self.evaluation = evaluate_unrounded(case)
        self.is_in_domain = probe is None or is_in_domain(case, self.evaluation, probe)
        if probe is not None:
            self.evaluation = for_probe(case, self.evaluation, probe)
        self.evaluation = as_stored(case, self.evaluation)

    def expected(self, target: Target) -> Expected:
        """Where PyTorch has no gradient, zeros are right."""
        found = self.evaluation[target]
        return found or exactly(torch.zeros_like(self.case.inputs[target.position]))

    def finding(self, target: Target, got: Tensor, reference: Tensor | None = None) -> Finding:
        """`reference` replaces the case's own values, and keeps their bound."""
        expected = self.expected(target)
        if reference is not None:
            expected = replace(expected, reference=reference)
        return finding_for(Evidence(self.case, target, got, expected, self.probe))

    def can_see(self, target: Target) -> bool:
        """Whether a result of zeros would fail, and so would one that is 10% too large."""
        expected = self.evaluation[target]
        if expected is None or not expected.reference.is_floating_point():
            return True
        reference = expected.reference
        if self.probe is not None and not reference.any():
            return peak(expected.worst) < 1e-30  # zeros are right, as for a step's gradient
        wrong = (torch.where(reference.isfinite(), reference * x, reference) for x in (1.1, 0))
        return all(compare(each, expected).status == "fail" for each in wrong)


def finding_for(claim: Evidence) -> Finding:
    """Judges values whose expectation is known already."""
    comparison, shown = compared(claim.got, claim.expected)
    failed = comparison.status == "fail" and comparison.problem is None
    return Finding(comparison, replace(claim, expected=shown) if failed else None)
