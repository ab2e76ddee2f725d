"""Checks the grad() that backward(), and any clipping after it, really left on each leaf."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Mapping

import torch
from torch import Tensor

from ..._errors import CannotCheckError, describe
from ..._judge.compare import compare
from ..._judge.findings import Findings
from ..._rounding.expected import peak, within
from ..._rounding.precision import precision_of
from ..._rounding.storage import storage_unit
from .drift import DRIFT_LIMIT
from .program import Program, names_in
from .record import Node, Record

_MOST_NAMED = 3


def check_stored_gradients(
    program: Program, findings: Findings, bounds: Mapping[str, float]
) -> None:
    """`bounds` has, for each leaf, the widest bound of its checked gradient."""
    record = program.record
    _note_unchecked(program, findings)
    if any(each.phase == "backward" for each in findings.verdict.failures):
        return  # a faulty kernel need not give the same twice, and it has been blamed
    clipped = _clipped_gradients(program)
    terms = sum(each.numel() for each in clipped.values())
    apart = _drift_from_separate_results(record)
    for name, node in record.nodes.items():
        if node.stored_grad is None or ("stored_grad", name) not in program.asserted:
            continue
        # The record has one tensor for both where grad() has the bits of the checked gradient.
        bound = bounds.get(name, 0.0)
        if name in clipped:
            _judge(record, findings, node, clipped.pop(name), bound, apart, terms)
        elif node.stored_grad != node.recorded.grad:
            _judge(record, findings, node, _checked_gradient(record, name), bound, apart)


def _drift_from_separate_results(record: Record) -> float:
    """Training runs a backward kernel once for all its results, and the record once for each.

    The two round differently, and that error travels. This is its limit, as in the replay.
    """
    later = [node for node in record.nodes.values() if node.result and node.recorded.grad]
    limits = (max(DRIFT_LIMIT, 64 * node.declared.unit if node.declared else 0) for node in later)
    return max(limits, default=0.0)


def _checked_gradient(record: Record, name: str) -> Tensor:
    gradient = record.grad(name)
    if gradient is None:
        return torch.zeros(record.layout(name)[0], dtype=torch.float64)
    return gradient.to(torch.float64, copy=True)


def _clipped_gradients(program: Program) -> dict[str, Tensor]:
    """Runs the script's clipping on the checked gradients, and returns those that it names."""
    record = program.record
    names = {name for call in program.clippings for name in names_in(call) if name in record.nodes}
    gradients = {name: _checked_gradient(record, name) for name in names}
    # Only the gradient of a parameter matters here, so its value takes no memory.
    leaves = {name: each.new_zeros(()).expand(each.shape) for name, each in gradients.items()}
    for name, leaf in leaves.items():
        leaf.grad = gradients[name]
    for call in program.clippings:
        try:
            eval(program.compile(call), program.namespace | leaves)
        except Exception as error:
            message = f"line {call.lineno} does not run ({describe(error)})"
            raise CannotCheckError(message) from error
    return gradients


def _judge(
    record: Record,
    findings: Findings,
    node: Node,
    reference: Tensor,
    bound: float,
    apart: float,
    terms: int = 0,
) -> None:
    """`terms` is the number of elements in the norm that scaled the gradient, if one did."""
    got = record.stored_grad(node.identifier)
    assert got is not None
    precision = precision_of(got.dtype)
    # Kernels that add in no fixed order make two passes differ, by errors that travel.
    narrow = 8 * storage_unit(got.dtype)
    limit = max(DRIFT_LIMIT, narrow) * peak(reference)
    scaling = (precision.margin * (4 + terms**0.5) + narrow) * peak(reference) if terms else 0.0
    tight = torch.tensor(min(2 * bound + scaling, limit) + precision.tiny, dtype=torch.float64)
    if apart:
        tight = tight.clamp(min=2 * bound + apart * peak(reference))
    comparison = compare(got, within(reference, tight, tight.clamp(min=limit), precision))
    subject = f"the grad() that backward() {'and clipping ' if terms else ''}left"
    findings.add(node.site, "stored-grad", subject, comparison, key=node.stored_grad)


def _note_unchecked(program: Program, findings: Findings) -> None:
    """These are notes and not warnings, since accumulating gradients is ordinary training."""
    names: defaultdict[str, list[str]] = defaultdict(list)
    for node in program.record.nodes.values():
        if node.unchecked_grad is not None:
            names[node.unchecked_grad].append(repr(node.name))
    for reason, all_names in names.items():
        more = f" and {len(all_names) - _MOST_NAMED} more" if len(all_names) > _MOST_NAMED else ""
        listed = ", ".join(all_names[:_MOST_NAMED]) + more
        findings.note(f"the grad() of {listed} is not checked: it is {reason}")
    if any("clip_grads_with_norm_" in ast.unparse(call.func) for call in program.clippings):
        findings.note("the norm that clipping found is not checked, but the scaling by it is")
