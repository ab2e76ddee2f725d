"""Judges a step's activations: whole ones by each op alone, and summaries end to end."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..._causes.trial import LARGEST_REMAINDER
from ..._judge.compare import compare, mismatch
from ..._judge.finding import Evidence
from ..._results import Comparison, Status
from ..._rounding.case import VALUE, Case
from ..._rounding.expected import Expected, peak
from .findings import Diff, Row, explain
from .graph import Op, Stretch, Values
from .line_up import LineUp
from .line_up_summaries import Digest, summary_of
from .measures import Limits, cosine, gap, norm, share
from .trace import Entry
from .wiring import Suspicion, Suspicions, best_fit

SUMMARY_LIMITS = (
    "summaries show a norm and a few values, here to {:.2g} of their size: a smaller error, or one "
    "elsewhere that hardly moves the norm, is missed or blamed on a later op; only whole tensors "
    "let each op be run alone"
)


def together_with(ops: Sequence[Op], blamed: Op) -> str:
    """Names the other ops that could be at fault."""
    others = [repr(op.name) for op in ops if op is not blamed and not op.is_reshape]
    if len(others) > 3:
        others = [f"{len(others)} more ops, from {others[0]} to {others[-1]}"]
    return f" (checked together with {', '.join(others)})" if others else ""


def measured(row: Row, got: Tensor, reference: Tensor) -> Row:
    """The row with its three measures."""
    norm_gap = share(abs(norm(got) - norm(reference)), norm(reference))
    return replace(row, error=gap(got, reference), cosine=cosine(got, reference), norm_gap=norm_gap)


@dataclass
class ForwardCheck:
    """Adds a row for each entry, and a failure for each culprit."""

    diff: Diff
    limits: Limits
    reference: Values
    line_up: LineUp

    def check(self, entries: Sequence[Entry]) -> None:
        graph, tensors = self.reference.graph, self.line_up.tensors
        recorded = set(tensors.values())
        self._wrong: set[str] = set()  # what follows from a wrong summary
        rows = {}
        for entry, name in sorted(tensors.items(), key=lambda pair: graph.places[pair[1]]):
            stretch = graph.stretch([name], recorded)
            kinds = [op.kind for op in stretch.ops]
            row = Row(entry.label, entry.kind, entry.step, entry.shape, "pass", name, kinds)
            judge = self._whole if entry.summary is None else self._summary
            rows[entry] = judge(entry, stretch, row)

        unclaimed = {self.reference[name].numel() for name in self.line_up.covered - recorded}
        last = max((place for place, entry in enumerate(entries) if entry in rows), default=0)
        for place, entry in enumerate(entries):
            status = "repeat" if entry in self.line_up.repeats else "extra"
            row = rows.get(entry) or Row(entry.label, entry.kind, entry.step, entry.shape, status)
            self.diff.rows.append(row)
            if row.status == "extra" and place < last and entry.size in unclaimed:
                message = "it agrees with no tensor of the model, and was taken for an extra step"
                self.diff.warn("unmatched", entry.label, message)
        if rows and all(row.status in ("fail", "after") for row in rows.values()):
            self.diff.note("no step agrees with the model: are the input and weights the same?")

    def _suspect(
        self, stretch: Stretch, distance: Callable[[Tensor], float], error: float, limit: float
    ) -> Suspicion | None:
        if not self.diff.explains_more:
            return None
        values, graph = self.line_up.values, self.reference.graph
        # A flatten that was recorded with its layout looks right, whatever the next op makes of it.
        stops = {x for x in self.line_up.tensors.values() if not graph.producers[x].is_reshape}
        stretch = graph.stretch([stretch.ops[-1].output], stops)
        labels = {name: entry.name for entry, name in self.line_up.tensors.items() if entry.name}
        found = best_fit(Suspicions(values, labels), values, stretch, distance)
        return found[1] if found and found[0] <= min(limit, LARGEST_REMAINDER * error) else None

    def _alone(self, stretch: Stretch, got: Tensor) -> Evidence:
        inputs = self.line_up.values.of(stretch.names)
        case = Case(stretch, inputs, (False,) * len(inputs), None, self.limits.precision)
        expected = self.limits.expect(case, VALUE, is_long=stretch.is_long)
        if stretch.main.is_product and stretch.main is not stretch.ops[-1] and not stretch.is_long:
            expected = self._allow_early_sums(stretch, inputs, expected)
        return Evidence(case, VALUE, got, expected)

    def _allow_early_sums(
        self, stretch: Stretch, inputs: Sequence[Tensor], expected: Expected
    ) -> Expected:
        """A fused kernel may start its sums from what the later ops add, such as a norm's shift.

        That term is then rounded with every other, however small they are.
        """
        product, precision = stretch.main, self.limits.precision
        operands = [self.line_up.values[name] for name in product.inputs]
        is_convolution = "conv" in product.kind.lower() and len(operands) > 1
        terms = operands[1][0].numel() if is_convolution else max(operands[0].shape[-1:], default=1)
        zeros = torch.zeros_like(self.reference[product.output])
        silent = replace(product, function=lambda *_: zeros.clone())
        added = Stretch(tuple(silent if op is product else op for op in stretch.ops))(*inputs)
        size = added.double().abs().nan_to_num(0.0, 0.0) * added.is_floating_point()
        tight = expected.tight + precision.margin * terms**0.5 * size
        worst = torch.maximum(tight, expected.worst + precision.unit * terms * size)
        return replace(expected, tight=tight, worst=worst)

    def _whole(self, entry: Entry, stretch: Stretch, row: Row) -> Row:
        name, diff = stretch.ops[-1].output, self.diff
        got, reference = self.line_up.values.known.get(name), self.reference[name]
        if got is None:
            problem = f"has shape {list(entry.shape)}, but PyTorch gives {list(reference.shape)}"
            diff.add(stretch.main, "forward", repr(entry.label), mismatch(problem))
            return replace(row, status="fail")
        evidence = self._alone(stretch, got)
        comparison, suspicion = compare(got, evidence.expected), None
        explains = diff.explains_more
        if comparison.status == "fail":
            error = gap(got, evidence.expected.reference)
            suspicion = self._suspect(stretch, lambda x: gap(got, x), error, self.limits.likeness)
            changed = suspicion and self._alone(suspicion.stretch, got)
            if changed and compare(got, changed.expected).status == "fail":
                suspicion = None
        else:
            diff.mark(stretch.ops, "forward", comparison)
            self._note_drift(stretch.main, got, reference)
        if stretch.is_long:
            diff.note(
                "where several layers, or an op that ONNX Runtime runs, lie between two recorded "
                f"tensors, an error up to {self.limits.tolerance:.2g} of the largest value passes"
            )

        blamed = suspicion.op if suspicion else stretch.main
        subject = repr(entry.label) + ("" if suspicion else together_with(stretch.ops, blamed))
        failure = diff.add(blamed, "forward", subject, comparison)
        if failure and explains:
            if suspicion:
                failure.cause = suspicion.cause
            elif not stretch.is_long and not comparison.problem:
                explain(failure, evidence)
        row = replace(row, status=comparison.status, ratio=comparison.ratio)
        return measured(row, got, reference)

    def _note_drift(self, op: Op, got: Tensor, reference: Tensor) -> None:
        if self.diff.failures:
            return
        drift = share(peak(got.double() - reference.double()), peak(reference))
        if (self.diff.drift or 0.0) <= self.limits.tolerance < drift:
            message = f"end to end, it is off by {drift:.1e} of its largest element"
            self.diff.warn("drift", op.name, f"{message}, though each op passes alone")
        self.diff.drift = max(self.diff.drift or 0.0, drift)

    def _summary(self, entry: Entry, stretch: Stretch, row: Row) -> Row:
        name, diff, summary = stretch.ops[-1].output, self.diff, summary_of(entry)
        count, tolerance = len(summary.first), self.limits.tolerance
        digest = Digest(self.reference[name], count)
        error, norm_gap = digest.gap(entry), digest.norm_gap(entry)
        row = replace(
            row, error=digest.first_gap(entry), cosine=digest.cosine(entry), norm_gap=norm_gap
        )
        diff.note(SUMMARY_LIMITS.format(tolerance))
        if norm_gap is None:
            diff.note(
                "after the flatten the trace's shape is stale, so those norms are not compared"
            )
        if not self._wrong.isdisjoint(stretch.names):
            self._wrong.add(name)
            return replace(row, status="after")

        # A fault that starts small is blamed where it has grown, so its start is pointed out.
        status: Status = "fail" if error > tolerance else "pass"
        status = "suspect" if tolerance / 4 < error <= tolerance else status
        problem = (
            f"has norm {summary.norm:.6g} and starts {_listed(summary.first)}, but PyTorch gives "
            f"{digest.norm:.6g} and {_listed(digest.first)}"
        )
        comparison = Comparison(status, error / tolerance, count, problem=problem)
        suspicion = None
        if status == "fail":
            self._wrong.add(name)
            suspicion = self._suspect(
                stretch, lambda x: Digest(x, count).gap(entry), error, tolerance
            )
        else:
            diff.mark(stretch.ops, "forward", comparison)
        blamed = suspicion.op if suspicion else stretch.main
        subject = entry.label + ("" if suspicion else together_with(stretch.ops, blamed))
        failure = diff.add(blamed, "forward", subject, comparison)
        if failure and suspicion:
            failure.cause = suspicion.cause
        return replace(row, status=status)


def _listed(values: Sequence[float]) -> str:
    return " ".join(f"{each:.6g}" for each in values[:5])
