"""Checks that a node's gradient is the sum of its consumers' shares, reading one at a time."""

from __future__ import annotations

from dataclasses import replace

import torch
from torch import Tensor

from ..._judge.compare import mismatch
from ..._judge.finding import Evidence, finding_for
from ..._judge.findings import Findings
from ..._rounding.case import VALUE, Case
from ..._rounding.expected import Expected, within
from ..._rounding.precision import precision_of
from ..._rounding.storage import storage_unit
from .record import Node, Record

# The search for a cause needs all the shares at once, each as large as the node.
_MOST_EXPLAINED_BYTES = 2**28


def _add_shares(*shares: Tensor) -> Tensor:
    return sum(shares[1:], shares[0])


def _expected_sum(record: Record, keys: list[str], dtype: torch.dtype) -> Expected:
    precision = precision_of(dtype)
    reference = torch.zeros(record.layout(keys[0])[0], dtype=torch.float64)
    absolute = torch.zeros_like(reference)
    # How many of the parts reach each element. Where one does not, it adds no rounding.
    parts = [record.parts[key] for key in keys if key in record.parts]
    terms = torch.zeros_like(reference) if parts else reference.new_zeros(())
    for key in keys:
        total, magnitudes = reference, absolute
        if part := record.parts.get(key):
            total, magnitudes = part.window.of(reference), part.window.of(absolute)
            part.window.of(terms).add_(1)
        share = record.tensor(part.key if part else key)
        total.add_(share)
        magnitudes.add_(share.abs().nan_to_num_(0.0, 0.0))
    overflows = absolute > min(precision.largest, torch.finfo(dtype).max)
    roundings = terms.add_(len(keys) - len(parts) - 1).clamp_(min=0)
    # In a 16-bit type, each partial sum is rounded to that type too.
    unit = storage_unit(dtype)
    margin = precision.margin + unit * (1 + unit) ** min(len(keys), 2**12)
    bound = absolute.mul_(roundings).mul_(margin).add_(precision.tiny)
    bound.masked_fill_(overflows, torch.inf)
    return within(reference, bound, bound, precision)


def check_sum(record: Record, findings: Findings, node: Node, keys: list[str]) -> float:
    """`keys` are those of the shares. Returns the widest bound that the sum was given."""
    subject = f"the sum of its {len(keys)} consumers' gradients"
    got = record.grad(node.identifier)
    if got is None:
        findings.add(node.site, "accumulate", subject, mismatch("is missing"))
        return 0.0
    if len({record.layout(key)[0] for key in keys}) > 1:
        return 0.0  # the consumer that gave the wrong shape has been blamed
    precision = precision_of(got.dtype)
    case = Case(_add_shares, (), (False,) * len(keys), None, precision)
    finding = finding_for(Evidence(case, VALUE, got, _expected_sum(record, keys, got.dtype)))
    evidence = None
    if finding.evidence is not None and len(keys) * got.nbytes <= _MOST_EXPLAINED_BYTES:
        case = replace(case, inputs=tuple(map(record.tensor, keys)))
        evidence = replace(finding.evidence, case=case)
    finding = finding._replace(evidence=evidence)
    findings.add(node.site, "accumulate", subject, finding, key=node.recorded.grad)
    return finding.comparison.widest_bound
