"""Checks a line that picks a part of its input, such as `x.select(0, t)`, on that part alone.

A loop over a sequence has one for each step, so reading the whole input each time would take
quadratic time.
"""

from __future__ import annotations

from types import CodeType

import torch

from ..._judge.compare import compare
from ..._judge.findings import Findings
from ..._results import Phase
from ..._rounding.expected import exactly
from .program import Expression, Program
from .record import Node
from .tensor_file import Window

_OPS = ("select", "slice", "narrow")


def window_of(program: Program, node: Node, expression: Expression) -> Window | None:
    """What the node's line picks from its one input, or None if the line may do anything more."""
    code, names = expression.code, expression.names
    if node.op not in _OPS or len(names) != 1 or names[0] not in node.recorded.inputs:
        return None
    if not {*code.co_names} <= {*names, *_OPS}:
        return None
    if any(isinstance(each, CodeType) for each in code.co_consts):
        return None  # a lambda or a comprehension has names of its own
    whole = torch.empty(program.record.layout(names[0])[0], device="meta")
    try:
        picked = expression(whole)
    except Exception:  # the check of the whole op says what is wrong with the line
        return None
    is_view = isinstance(picked, torch.Tensor) and picked._base is whole
    return Window.covering(picked) if is_view else None


def passes_on_its_part(program: Program, findings: Findings, node: Node, window: Window) -> bool:
    """Files the node's value and share if both are right. If not, the whole op must be checked."""
    record, run, (name,) = program.record, node.recorded, node.recorded.inputs
    source = record.nodes[name]
    dtype = record.layout(name)[1]
    if node.requires_grad != source.requires_grad or run.after:
        return False
    # Each is a phase, its subject, the key of a tensor, and what that should be.
    claims: list[tuple[Phase, str, str, torch.Tensor]] = []
    if ("value", node.identifier) in program.asserted:
        picked = program.expression(node.identifier)(record.strided(name))
        claims.append(("forward", "its value", run.value, picked))
    if run.grad is not None and ("grad", name) in program.asserted:
        part = record.parts.get(run.shares.get(name, ""))
        if part is None or part.shape != record.layout(name)[0] or not part.window.same_as(window):
            return False
        subject = f"its gradient for {source.name!r}"
        claims.append(("backward", subject, part.key, record.tensor(run.grad)))
    comparisons = [compare(record.tensor(key), exactly(wanted)) for *_, key, wanted in claims]
    if any(each.status != "pass" for each in comparisons):
        return False
    if any(record.layout(key)[1] != dtype for *_, key, _ in claims):
        return False
    for (phase, subject, key, _), comparison in zip(claims, comparisons, strict=True):
        findings.add(node.site, phase, subject, comparison, key=key)
    return True
