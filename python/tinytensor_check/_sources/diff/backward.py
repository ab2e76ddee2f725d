"""Checks a trainer's gradients, each from the next ones that it recorded."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..._errors import CannotCheckError
from ..._graph import Op, Stretch, Values
from ..._judge.compare import mismatch
from ..._judge.finding import Finding
from ..._judge.findings import Findings
from ..._judge.spans import Limits
from ..._progress import counted_off
from ..._results import Row, Site
from ..._rounding.case import Target
from ..traces.trace import Entry
from .blame import MOST_EXPLAINED, Blame
from .span import Span, is_searchable, joined, measured

# An op is not blamed if a comparison that depends on it has an error this many times smaller. A
# wrong value may show far better in a weight's gradient than in the next recorded activation.
CLEARER, CLEARER_VALUE = 4, 64
MOST_SHARES = 8  # of a gradient, each of which is tried as the missing one


@dataclass
class _Fan:
    """The way from a tensor to the next ones whose gradients are recorded, which are its `ends`."""

    source: str
    entry: Entry
    path: tuple[Op, ...]  # the ops that the gradient comes back through
    ends: tuple[str, ...]
    support: tuple[Op, ...]  # those that make what they read and the trace lacks
    row: Row
    finding: Finding | None = None

    def edges(self) -> list[tuple[Op, Hashable]]:
        """Each op's backward rule for each input that the gradient goes to."""
        inner = {self.source, *(op.output for op in self.path)}.difference(self.ends)
        return [(op, (op.output, x)) for op in self.path for x in op.inputs if x in inner]


class BackwardCheck:
    """Adds a row for each gradient, from the output back."""

    def __init__(self, findings: Findings, limits: Limits, blame: Blame, values: Values) -> None:
        self._findings, self._limits, self._blame = findings, limits, blame
        self._values, self._graph = values, values.graph
        self.gradients: dict[str, Tensor] = {}
        self._failures, self._proved = 0, False

    def check(self, entries: Mapping[str, tuple[Entry, int]]) -> None:
        """`entries` has each tensor's gradient, and which of the entry's readings holds."""
        graph, values = self._graph, self._values
        # A backward rule may read its op's input or its result, and a second pass then reaches
        # whichever it read. So between the ends of a derivative, correct engines differ.
        arbitrary = {name for op in graph.ops for name in op.differentiates}
        entries = {name: each for name, each in entries.items() if name not in arbitrary}
        if not entries:
            return
        if graph.loss is not None:
            self.gradients[graph.loss] = torch.ones_like(values[graph.loss])
        for name, (entry, reading) in entries.items():
            if readings := entry.readings(values[name].shape):
                self.gradients[name] = readings[min(reading, len(readings) - 1)]

        # Without a loss, those at the outputs are what the backward pass was given.
        given = graph.outputs if graph.loss is None else [graph.loss]
        used = [name for name in entries if graph.consumers[name] and name not in given]
        used.sort(key=lambda name: -graph.places[graph.consumers[name][0].output])
        self._stops = {x for x in graph.producers if x in self.gradients or _is_whole(values[x])}
        fans = [fan for name in used if (fan := self._fan(name, entries[name][0]))]

        # Gradients that follow from the same ones come out of one backward pass.
        passes: defaultdict[Hashable, list[_Fan]] = defaultdict(list)
        for fan in (each for each in fans if each.finding is None):
            passes[fan.ends, Stretch(self._ops([fan])).is_deep].append(fan)
        for together in counted_off("gradients", passes.values()):
            self._judge(together)
        # Only gradients nearer to the output clear an op. In farther ones its fault may have faded.
        for fan in fans:
            self._file(fan)
            self._findings.verdict.rows.append(fan.row)
        if fans and not (self._proved or self._findings.verdict.failures):
            raise CannotCheckError("the trace's gradients prove nothing: zeros would pass as well")

    def _fan(self, name: str, entry: Entry) -> _Fan | None:
        graph, known = self._graph, self._values.known
        reached = list(graph.downstream(name, self._stops))
        ends = tuple(op.output for op in reached if op.output in self.gradients)
        if not ends:
            is_output = name in graph.outputs or name in graph.side_outputs
            if is_output or (name in self.gradients and not self.gradients[name].any()):
                return None
            raise CannotCheckError(
                f"the gradient of {entry.label!r} follows from no other: record the gradient of "
                "the model's output, or have the module return the loss"
            )
        wanted, path = set(ends), []
        for op in reversed(reached):
            if op.output in ends or (op.output in wanted and op.output not in self._stops):
                wanted.update(op.inputs)
                path.append(op)
        path.reverse()
        if not all(op.spelled for op in path):
            message = "its gradient passes an op that ONNX Runtime runs"
            self._findings.warn("unchecked", entry.label, message)
            return None
        made = {op.output for op in path}
        support = graph.stretch(wanted - made - known.keys(), known.keys() | made).ops
        row = Row(entry.label, entry.kind, entry.step, entry.shape, "fail", name)
        row.ops = [op.kind for op in path]
        fan = _Fan(name, entry, tuple(path), ends, support, row)
        if name not in self.gradients:
            problem = f"has shape {list(entry.shape)}, not {list(self._values[name].shape)}"
            fan.finding = Finding(mismatch(problem))
        return fan

    def _ops(self, fans: Sequence[_Fan]) -> tuple[Op, ...]:
        return self._graph.in_order({op.output for x in fans for op in (*x.path, *x.support)})

    def _compare(self, fans: Sequence[_Fan], without: str = "") -> list[tuple[Finding, Tensor]]:
        """Each gradient's finding and reference. `without` is an end whose share is left out."""
        ends, sources = fans[0].ends, [fan.source for fan in fans]
        span = Span(self._values, self._ops(fans), ends, sources, self.gradients)
        upstream = joined([self.gradients[end].double() * (end != without) for end in ends])
        judge = span.judge(self._limits, upstream)
        targets = {name: Target("gradient", span.names.index(name)) for name in sources}
        self._proved = self._proved or any(map(judge.would_fail_zeros, targets.values()))
        return [
            (judge.finding(target, self.gradients[name]), judge.expected(target).reference)
            for name, target in targets.items()
        ]

    def _judge(self, fans: Sequence[_Fan]) -> None:
        searched = is_searchable(self._ops(fans))
        for fan, (finding, reference) in zip(fans, self._compare(fans), strict=True):
            comparison, got = finding.comparison, self.gradients[fan.source]
            self._failures += comparison.status == "fail"
            kept = searched and self._failures <= MOST_EXPLAINED
            fan.finding = finding if kept else Finding(comparison)
            row = replace(fan.row, status=comparison.status, ratio=comparison.ratio)
            fan.row = measured(row, got, reference)

    def _clear(self, fan: _Fan, ratio: float) -> None:
        """A weight's gradient also speaks for the values that the weight is multiplied with."""
        self._blame.clear((edge for _, edge in fan.edges()), ratio)
        if self._values[fan.source].dim() > 1:
            products = (op for op in fan.path if op.is_product and fan.source in op.inputs)
            others = {x for op in products for x in op.inputs if x != fan.source}
            known = self._values.known
            factors = self._graph.stretch(others - known.keys(), known).ops
            self._blame.clear((op.output for op in factors), ratio)

    def _file(self, fan: _Fan) -> None:
        assert fan.finding is not None
        blame, comparison = self._blame, fan.finding.comparison
        subject = f"the gradient of {fan.entry.label!r}"
        if comparison.status != "fail":
            blame.file(fan.path, "backward", subject, fan.finding)
            # Zeros speak for nothing, and nor does mere rounding, as in a bias before a norm.
            is_noise = comparison.coarse and not self._limits.precision.declared
            if self.gradients[fan.source].any() and not is_noise:
                self._clear(fan, comparison.ratio)
            return
        least = max(comparison.ratio / CLEARER, self._limits.usual_ratio)
        edges = [x for x in fan.edges() if not blame.is_cleared(x[1], least)]
        edges = edges or fan.edges()
        least = min(comparison.ratio / CLEARER_VALUE, self._limits.usual_ratio)
        unsure = [x for x in fan.support if not blame.is_cleared(x.output, least)]
        parts = [*(edge for _, edge in fan.edges()), *(x.output for x in (*fan.path, *fan.support))]
        if not blame.failed.isdisjoint(parts):
            fan.row.status = "after"
            return
        blame.failed.update([*(edge for _, edge in edges), *(op.output for op in unsure)])
        if lost := self._lost_share(fan):
            producer = self._graph.producers.get(fan.source)
            site = blame.site([producer]) if producer else Site(fan.source, fan.source, "leaf")
            if failure := blame.file(
                [producer] if producer else [], "accumulate", subject, fan.finding, site
            ):
                failure.cause = f"overwritten gradient: it lacks the share that comes from {lost!r}"
            return
        ops = self._graph.in_order({op.output for op in (*unsure, *(op for op, _ in edges))})
        # An addition only hands the gradient on, and its share has just been found present.
        site = blame.site([op for op in ops if op.kind.lower() != "add" or op in unsure] or ops)
        blame.file(ops, "backward", subject, fan.finding, site)

    def _lost_share(self, fan: _Fan) -> str | None:
        if fan.source not in self.gradients or not self._blame.explains_more:
            return None
        for lost in fan.ends if 1 < len(fan.ends) <= MOST_SHARES else ():
            if self._compare([fan], lost)[0][0].comparison.status != "fail":
                return lost
        return None


def _is_whole(values: Tensor) -> bool:
    """Whether it holds integers or truth values, through which no gradient flows."""
    return not (values.is_floating_point() or values.is_complex())
