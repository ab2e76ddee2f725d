"""The usual checks, for comparison: run the whole graph in PyTorch, and compare every tensor."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import torch
from tinytensor_check._sources.script.program import Program, load
from torch import Tensor


class Pair(NamedTuple):
    """A recorded tensor, PyTorch's, and who is to blame if this is the first pair to differ."""

    got: Tensor
    reference: Tensor
    ops: list[str]
    phase: str


def _allclose(got: Tensor, reference: Tensor) -> bool:
    return torch.allclose(got, reference, atol=1e-4)


def _cosine(got: Tensor, reference: Tensor) -> bool:
    a, b = got.double().flatten(), reference.double().flatten()
    return torch.equal(a, b) or bool(a @ b / (a.norm() * b.norm()) >= 0.999)


RULES: dict[str, Callable[[Tensor, Tensor], bool]] = {
    "end to end, allclose(atol=1e-4)": _allclose,
    "end to end, cosine below 0.999": _cosine,
}


def _pairs(program: Program) -> Iterator[Pair]:
    """Values in program order, then gradients from the loss back, then the stepped weights."""
    record = program.record
    values: dict[str, Tensor] = {}
    for name, node in record.nodes.items():
        if node.is_leaf:
            values[name] = record.leaf(name, node.requires_grad)
            continue
        expression = program.expression(name)
        values[name] = expression(*(values[each] for each in expression.names))
        if values[name].requires_grad:
            values[name].retain_grad()
        yield Pair(record.value(name), values[name].detach(), [node.op], "forward")
    torch.autograd.backward(values[record.root.identifier], record.grad(record.root.identifier))
    for name in reversed(record.nodes):
        got, reference = record.grad(name), values[name].grad
        if got is not None and reference is not None:
            users = [each.op for each in record.nodes.values() if name in each.recorded.inputs]
            yield Pair(got, reference, users, "backward")
    for name, line in program.optimizers.items():
        step, optimizer = record.nodes[name].steps[0], line.build([values[name]])
        if step.state:
            state = {each: record.tensor(key).clone() for each, key in step.state.items()}
            optimizer.state[values[name]] = state | {"step": torch.tensor(float(step.count))}
        optimizer.step()
        kind = type(optimizer).__name__
        yield Pair(record.stepped(name), values[name].detach(), [kind], "optimizer")


def first_differences(script: Path) -> dict[str, Pair | None]:
    """For each rule, the first pair that it finds to differ."""
    pairs = list(_pairs(load(script)))
    return {
        rule: next((pair for pair in pairs if not agree(pair.got, pair.reference)), None)
        for rule, agree in RULES.items()
    }
