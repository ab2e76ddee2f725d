"""A `torch.autograd.grad` in a forward pass, as an op that runs the differentiated ops again."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from ..._graph import Op, Stretch


def leading_to(ops: Sequence[Op], results: Collection[str]) -> tuple[Op, ...]:
    """Those of `ops` that the results are computed from."""
    wanted, found = set(results), []
    for op in reversed(ops):
        if op.output in wanted:
            wanted.update(op.inputs)
            found.append(op)
    return tuple(reversed(found))


def between(ops: Sequence[Op], source: str, results: Collection[str]) -> tuple[Op, ...]:
    """Those that also depend on `source`."""
    reached, found = {source}, []
    for op in leading_to(ops, results):
        if not reached.isdisjoint(op.inputs):
            reached.add(op.output)
            found.append(op)
    return tuple(found)


@dataclass(frozen=True)
class Derivative:
    """The gradient of `outputs` for `source`, as a function of the tensors in `names`."""

    ops: tuple[Op, ...]  # from the source to the outputs
    source: str
    outputs: tuple[str, ...]
    upstream: tuple[str | None, ...]  # each output's own gradient
    create_graph: bool
    is_batched: bool

    @cached_property
    def inner(self) -> tuple[str, ...]:
        return tuple(op.output for op in self.ops)

    @cached_property
    def names(self) -> tuple[str, ...]:
        given = (name for name in self.upstream if name is not None)
        return tuple(dict.fromkeys((self.source, *Stretch(self.ops).names, *given)))

    def __call__(self, *inputs: Tensor) -> Tensor:
        values = dict(zip(self.names, inputs, strict=True))
        upstream = [None if name is None else values[name] for name in self.upstream]
        is_recorded = torch.is_grad_enabled() and any(x.requires_grad for x in inputs)
        with torch.enable_grad():
            # A copy, so that no other input counts as depending on it.
            source = values[self.source] = values[self.source].clone().requires_grad_()
            for op in self.ops:
                values[op.output] = op(*(values[name] for name in op.inputs))
            (gradient,) = torch.autograd.grad(
                [values[name] for name in self.outputs],
                source,
                upstream,
                create_graph=self.create_graph and is_recorded,
                is_grads_batched=self.is_batched,
            )
        return gradient
