"""Replays the graph from its leaves in float64, to see error that builds up across ops."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

import torch
from torch import Tensor

from ..._judge.findings import Findings
from ..._rounding.case import VALUE, Case, Target, run
from ..._rounding.evaluate import evaluate
from ..._rounding.expected import peak
from .ops import OpCheck, case_of
from .program import Program
from .record import Node

DRIFT_LIMIT = 1e-3


def _references(check: OpCheck, case: Case) -> dict[Target, Tensor]:
    """In a plain run, what a line casts with `.float()` would not mix with float64 inputs."""
    if not check.narrowed:
        return run(case)
    evaluation = evaluate(case)
    gradients = evaluation.gradients.items()
    return {VALUE: evaluation.value.reference} | {
        Target("gradient", index): each.reference for index, each in gradients
    }


class Replay:
    """One pass forward and one back. Integer results and kinks keep their recorded decisions."""

    def __init__(self, program: Program, findings: Findings, checks: dict[str, OpCheck]) -> None:
        self._program = program
        self._record = program.record
        self._findings = findings
        self._checks = checks
        self._values: dict[str, Tensor] = {}
        declared = {check.node.declared for check in checks.values()}
        self._limit = max([DRIFT_LIMIT, *(64 * each.unit for each in declared if each)])
        self._largest = 0.0
        self._first_past_limit: tuple[Node, str, float] | None = None

    def measure(self) -> None:
        """Sets the verdict's drift, and warns of the first tensor that passes the limit."""
        self._forward()
        self._backward()
        self._findings.verdict.drift = self._largest
        if self._first_past_limit is not None:
            node, what, drift = self._first_past_limit
            self._findings.warn(
                "drift",
                node.name,
                f"end to end, its {what} is off by {drift:.1e} of its largest element, though "
                "each op passes alone: look for an unstable formula at or before it",
            )

    def _case(self, check: OpCheck, *, drifted: bool) -> Case:
        case = case_of(self._program, check.node, check.expression, check.node.recorded)
        if not drifted:
            return case
        pairs = zip(check.expression.names, case.inputs, strict=True)
        return replace(case, inputs=tuple(self._values.get(name, each) for name, each in pairs))

    def _forward(self) -> None:
        noise: set[str] = set()
        for name, check in self._checks.items():
            got = self._record.tensor(name)
            if not got.is_floating_point():
                continue
            case = replace(self._case(check, drifted=True), upstream=None)
            value = self._values[name] = _references(check, case)[VALUE].detach().double()
            inherited = not noise.isdisjoint(check.expression.names)
            if self._is_noise(check.node, "value", got, value, check.value_bound, inherited):
                noise.add(name)

    def _backward(self) -> None:
        root = self._record.root
        if root.recorded.grad is None:
            return
        gradients = {root.identifier: self._record.tensor(root.recorded.grad).double()}
        bounds: defaultdict[str, float] = defaultdict(float)
        from_noise: set[str] = set()
        for name, node in reversed(self._record.nodes.items()):
            gradient, check = gradients.pop(name, None), self._checks.get(name)
            self._values.pop(name, None)
            if gradient is None or node.recorded.grad is None:
                continue
            got = self._record.tensor(node.recorded.grad)
            noise = self._is_noise(
                node, "gradient", got, gradient, bounds[name], name in from_noise
            )
            if check is None:
                continue
            case = replace(self._case(check, drifted=not check.kinked), upstream=gradient)
            results = _references(check, case)
            for index, source in enumerate(check.expression.names):
                if (share := results.get(Target("gradient", index))) is not None:
                    gradients[source] = gradients[source] + share if source in gradients else share
                    bounds[source] += check.share_bounds.get(source, 0.0)
                    if noise:
                        from_noise.add(source)

    def _is_noise(
        self, node: Node, what: str, got: Tensor, reference: Tensor, bound: float, inherited: bool
    ) -> bool:
        """Notes a tensor's drift, unless it is only what a cancellation left behind."""
        error, scale = peak(reference - got), peak(reference)
        smallest = torch.finfo(got.dtype).tiny
        if error <= smallest:
            return False
        if error > self._limit * scale and (inherited or error <= bound):
            return True
        drift = error / max(scale, smallest)
        self._largest = max(self._largest, drift)
        if drift > self._limit and self._first_past_limit is None:
            self._first_past_limit = (node, what, drift)
        return False
