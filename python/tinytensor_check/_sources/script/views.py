"""Checks a line that only views its input, such as `x.select(0, t)`, on what it views.

A loop over a sequence has one for each step, so reading the whole input each time would take
quadratic time. And nothing is rounded, so there is no bound to work out.
"""

from __future__ import annotations

import math
from types import CodeType

import torch
from torch import Tensor

from ..._judge.copies import compare_copy
from ..._judge.findings import Findings
from ..._results import Comparison, Phase
from .program import Expression, Program
from .record import Node, Record
from .tensor_file import Window

# None of these views an element twice, as `expand` does.
_OPS = {"select", "slice", "narrow", "reshape", "flatten"}
_OPS |= {"transpose", "permute", "squeeze", "unsqueeze"}


def window_of(program: Program, node: Node, expression: Expression) -> Window | None:
    """What the node's line views of its one input, or None if the line may do anything more."""
    code, names = expression.code, expression.names
    if node.op not in _OPS or len(names) != 1 or names[0] not in node.recorded.inputs:
        return None
    if node.identifier in program.custom or not {*code.co_names} <= {*names, "torch", *_OPS}:
        return None
    if any(isinstance(each, CodeType) for each in code.co_consts):
        return None  # a lambda or a comprehension has names of its own
    whole = torch.empty(program.record.layout(names[0])[0], device="meta")
    try:
        viewed = expression(whole)
    except Exception:  # the check of the whole op says what is wrong with the line
        return None
    is_view = viewed is whole or (isinstance(viewed, Tensor) and viewed._base is whole)
    return Window.covering(viewed) if is_view else None


def _share_in(record: Record, key: str, window: Window, shape: tuple[int, ...]) -> Tensor | None:
    """A share's elements in `window`, if the record says that it has no others."""
    if record.layout(key)[0] != shape:
        return None
    if part := record.parts.get(key):
        return record.strided(part.key) if part.window.same_as(window) else None
    return window.of(record.tensor(key)) if math.prod(window.shape) == math.prod(shape) else None


def passes_as_view(program: Program, findings: Findings, node: Node, window: Window) -> bool:
    """Files the node's value and share if both are right. If not, the whole op must be checked."""
    record, run, (name,) = program.record, node.recorded, node.recorded.inputs
    source = record.nodes[name]
    shape, dtype = record.layout(name)
    if node.requires_grad != source.requires_grad or run.after:
        return False
    found: list[tuple[Phase, str, str, Comparison]] = []
    if ("value", node.identifier) in program.asserted:
        viewed = program.expression(node.identifier)(record.strided(name))
        comparison = compare_copy(record.strided(run.value), viewed)
        found.append(("forward", "its value", run.value, comparison))
    if run.grad is not None and ("grad", name) in program.asserted:
        key = run.shares.get(name)
        if key is None or (share := _share_in(record, key, window, shape)) is None:
            return False
        comparison = compare_copy(share, record.strided(run.grad))
        found.append(("backward", f"its gradient for {source.name!r}", key, comparison))
    if any(each.status != "pass" or record.layout(key)[1] != dtype for *_, key, each in found):
        return False
    for phase, subject, key, comparison in found:
        findings.add(node.site, phase, subject, comparison, key=key)
    return True
