"""Replays the graph from its leaves in float64, to see error that builds up across ops."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace

import torch
from torch import Tensor

from ..._judge.findings import Findings
from ..._progress import counted_off
from ..._rounding.case import VALUE, Case, Target, backward, forward, fresh_inputs, in_float64
from ..._rounding.expected import peak
from ..._rounding.storage import storage_unit
from .ops import OpCheck, case_of
from .program import Program
from .record import Node, Record

DRIFT_LIMIT = 1e-3
STRETCH_ELEMENTS = 2**25
_OVERHEAD_OF_AN_OP = 2**10  # in elements

# Takes the gradient of an op's value, and gives those of its inputs.
_Pullback = Callable[[Tensor], dict[Target, Tensor]]


def _stretches(record: Record, checks: dict[str, OpCheck], views: set[str]) -> list[list[str]]:
    """The ops with floating-point results, in runs that read and write about STRETCH_ELEMENTS."""
    stretches: list[list[str]] = []
    room = 0
    for name, check in checks.items():
        if "float" not in record.layout(name)[1]:
            continue
        if room <= 0:
            stretches.append([])
            room = STRETCH_ELEMENTS
        stretches[-1].append(name)
        held = (name,) if name in views else (name, *check.expression.names)
        room -= _OVERHEAD_OF_AN_OP + sum(math.prod(record.layout(each)[0]) for each in held)
    return stretches


def _run_forward(check: OpCheck, case: Case) -> tuple[Tensor, _Pullback]:
    casts_ignored = in_float64 if check.narrowed else nullcontext
    inputs = fresh_inputs(case, torch.float64)
    with casts_ignored():
        value = forward(case, inputs)[VALUE]

    def pullback(gradient: Tensor) -> dict[Target, Tensor]:
        with casts_ignored():
            return backward(value, inputs, gradient.to(value.dtype), again=True)

    return value.detach().double(), pullback


class Replay:
    """One pass forward and one back. Integer results and kinks keep their recorded decisions.

    All the values would take twice the memory of the graph's own. So the ops are cut into
    stretches, the pass forward keeps only what one stretch hands to another, and the pass back
    runs each stretch again when it gets there.
    """

    def __init__(
        self, program: Program, findings: Findings, checks: dict[str, OpCheck], views: set[str]
    ) -> None:
        """`views` names the nodes whose line only views their input."""
        self._program = program
        self._record = program.record
        self._findings = findings
        self._checks = checks
        self._views = views
        self._stretches = _stretches(program.record, checks, views)
        self._values: dict[str, Tensor] = {}
        self._pullbacks: dict[str, _Pullback] = {}
        self._gradients: dict[str, Tensor] = {}
        declared = {check.node.declared for check in checks.values()}
        types = {getattr(torch, self._record.layout(name)[1]) for name in checks}
        units = [*(each.unit for each in declared if each), *map(storage_unit, types)]
        self._limit = max([DRIFT_LIMIT, *(64 * unit for unit in units)])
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
        inputs = tuple(self._values.get(name, each) for name, each in pairs)
        # The bare line, in which a recurrence goes on from its own states and not the recorded.
        return replace(case, function=check.expression, inputs=inputs)

    def _compute(self, check: OpCheck) -> tuple[Tensor, _Pullback | None]:
        """An op's value from the replay's own. A view needs no pullback."""
        if check.node.identifier not in self._views:
            value, pullback = _run_forward(check, self._case(check, drifted=True))
            if math.isinf(check.value_bound):  # any value was right, so the recorded one holds
                value = self._record.tensor(check.node.identifier).double()
            return value, pullback
        (source,) = check.expression.names
        if source in self._values:
            return check.expression(self._values[source]), None
        return check.expression(self._record.strided(source)).to(torch.float64, copy=True), None

    def _forward(self) -> None:
        stretch_of = {name: i for i, names in enumerate(self._stretches) for name in names}
        handed_on = {
            source
            for name, stretch in stretch_of.items()
            for source in self._checks[name].expression.names
            if stretch_of.get(source, stretch) != stretch
        }
        noise: set[str] = set()
        for name, stretch in counted_off("replaying forward", stretch_of.items()):
            check = self._checks[name]
            self._values[name] = self._compute(check)[0]
            got, inherited = (
                self._record.strided(name),
                not noise.isdisjoint(check.expression.names),
            )
            bound = check.value_bound
            if self._is_noise(check.node, "value", got, self._values[name], bound, inherited):
                noise.add(name)
            if name == self._stretches[stretch][-1]:
                for finished in {*self._stretches[stretch]} - handed_on:
                    del self._values[finished]

    def _backward(self) -> None:
        root = self._record.root
        if root.recorded.grad is None:
            return
        seed = self._record.tensor(root.recorded.grad)
        self._gradients[root.identifier] = seed.to(torch.float64, copy=True)
        bounds: defaultdict[str, float] = defaultdict(float)
        from_noise: set[str] = set()
        for node in counted_off("replaying backward", [*reversed(self._record.nodes.values())]):
            name = node.identifier
            self._rerun_stretch_ending_at(name)
            gradient, check = self._gradients.pop(name, None), self._checks.get(name)
            self._values.pop(name, None)
            pullback = self._pullbacks.pop(name, None)
            if gradient is None or node.recorded.grad is None:
                continue
            got = self._record.tensor(node.recorded.grad)
            noise = self._is_noise(
                node, "gradient", got, gradient, bounds[name], name in from_noise
            )
            if check is None:
                continue
            for source, blur in self._pass_on(check, gradient, pullback, got.dtype):
                bounds[source] += check.share_bounds.get(source, 0.0) + blur
                if noise:
                    from_noise.add(source)

    def _rerun_stretch_ending_at(self, name: str) -> None:
        if not self._stretches or name != self._stretches[-1][-1]:
            return
        for member in self._stretches.pop():
            check = self._checks[member]
            self._values[member], pullback = self._compute(check)
            if pullback is not None and not check.kinked:
                self._pullbacks[member] = pullback

    def _pass_on(
        self, check: OpCheck, gradient: Tensor, pullback: _Pullback | None, stored: torch.dtype
    ) -> list[tuple[str, float]]:
        """Adds the op's shares to its inputs' gradients.

        Returns the names of those inputs, each with how far its share may move because `gradient`
        was rounded to 16 bits. Where the share is a sum that cancels, nothing else is left of it.
        """
        if check.node.identifier in self._views:
            (source,) = check.expression.names
            check.expression(self._gradient_so_far(source)).add_(gradient)
            return [(source, 0.0)]
        pullback = pullback or _run_forward(check, self._case(check, drifted=False))[1]
        results, receivers = pullback(gradient), []
        unit = storage_unit(stored)
        blurs = pullback(gradient.abs() * unit) if unit else {}
        for index, source in enumerate(check.expression.names):
            if (share := results.get(Target("gradient", index))) is not None:
                self._gradient_so_far(source).add_(share)
                blur = blurs.get(Target("gradient", index))
                receivers.append((source, 0.0 if blur is None else peak(blur)))
        return receivers

    def _gradient_so_far(self, name: str) -> Tensor:
        if name not in self._gradients:
            self._gradients[name] = torch.zeros(self._record.layout(name)[0], dtype=torch.float64)
        return self._gradients[name]

    def _is_noise(
        self, node: Node, what: str, got: Tensor, reference: Tensor, bound: float, inherited: bool
    ) -> bool:
        """Notes a tensor's drift, unless it is only what a cancellation left behind."""
        error, scale = peak(got.to(torch.float64, copy=True).sub_(reference)), peak(reference)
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
