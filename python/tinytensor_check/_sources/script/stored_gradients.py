"""Checks the grad() that backward() really left on a leaf."""

from __future__ import annotations

import torch

from ..._judge.compare import compare
from ..._judge.findings import Findings
from ..._rounding.expected import peak, within
from ..._rounding.precision import precision_of
from .drift import DRIFT_LIMIT
from .record import Node, Record


def check_stored(record: Record, findings: Findings, node: Node, bound: float) -> None:
    """The record shares one tensor where grad() has the bits of the checked gradient."""
    if any(each.phase == "backward" for each in findings.verdict.failures):
        return  # a faulty kernel need not give the same twice, and it has been blamed
    got, checked = record.stored_grad(node.identifier), record.grad(node.identifier)
    assert got is not None
    reference = torch.zeros(got.shape).double() if checked is None else checked.double()
    # Kernels that add in no fixed order make two passes differ, by errors that travel.
    precision = precision_of(got.dtype)
    own = min(2 * bound, DRIFT_LIMIT * peak(reference))
    tight = torch.tensor(own + precision.tiny, dtype=torch.float64)
    worst = tight.clamp(min=DRIFT_LIMIT * peak(reference))
    comparison = compare(got, within(reference, tight, worst, precision))
    subject = "the grad() that backward() left"
    findings.add(node.site, "stored-grad", subject, comparison, key=node.stored_grad)
