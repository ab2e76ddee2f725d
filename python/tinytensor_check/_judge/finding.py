"""One call of an op and its recorded values in, a finding for each value out."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from .._results import Comparison
from .._rounding.case import Case, Target
from .._rounding.evaluate import evaluate
from .._rounding.expected import Expected, exactly
from .compare import compare
from .probes import SIGNS, to_the_term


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
        self.evaluation = evaluate(case)
        if probe == SIGNS:
            self.evaluation = to_the_term(case, self.evaluation)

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


def finding_for(claim: Evidence) -> Finding:
    """Judges values whose expectation is known already."""
    comparison = compare(claim.got, claim.expected)
    failed = comparison.status == "fail" and comparison.problem is None
    return Finding(comparison, claim if failed else None)
