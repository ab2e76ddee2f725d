"""Checks a step's activations: whole ones from the engine's own inputs, summaries end to end."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from ..._causes.wiring import Suspicion, likeliest
from ..._errors import CannotCheckError
from ..._graph import Op, Stretch, Values
from ..._judge.compare import mismatch
from ..._judge.finding import Finding
from ..._judge.findings import Findings
from ..._judge.measures import finite, gap, share, unmasked
from ..._judge.spans import Limits, SpanJudge
from ..._judge.summaries import Digest
from ..._progress import counted_off
from ..._results import Comparison, Row, Site
from ..._rounding.case import VALUE
from ..._rounding.expected import peak
from ..lining_up.tensors import LineUp
from ..traces.trace import Entry
from .blame import MOST_EXPLAINED, Blame
from .span import Span, is_searchable, measured

# An op is not blamed if another span that holds it has an error this many times smaller.
CLEARER = 4

SUMMARY_LIMITS = (
    "summaries show a norm and a few values, here to {:.2g} of their size: a smaller error, or one "
    "elsewhere that hardly moves the norm, is missed or blamed on a later op; only whole tensors "
    "let each op be run alone"
)
EMPTY_ROWS = (
    "some rows of attention have every key masked; engines differ on those, so any number passes"
)


@dataclass
class _Judged:
    entry: Entry
    stretch: Stretch
    finding: Finding
    row: Row
    suspicion: Suspicion | None = None


class ForwardCheck:
    """Adds a row for each entry, and a failure for each culprit."""

    def __init__(
        self, findings: Findings, limits: Limits, blame: Blame, reference: Values, lined: LineUp
    ) -> None:
        self._findings, self._limits, self._blame = findings, limits, blame
        self._reference, self._lined, self._graph = reference, lined, reference.graph
        self._wrong: set[str] = set()  # failed tensors, and what follows from a wrong summary
        self._proved = False

    def check(self, entries: Sequence[Entry]) -> None:
        graph, tensors = self._graph, self._lined.tensors
        recorded, judged = set(tensors.values()), []
        pairs = sorted(tensors.items(), key=lambda pair: graph.places[pair[1]])
        for entry, name in counted_off("activations", pairs):
            stretch = graph.stretch([name], recorded)
            kinds = [op.kind for op in stretch.ops]
            row = Row(entry.label, entry.kind, entry.step, entry.shape, "pass", name, kinds)
            judge = self._whole if entry.summary is None else self._summary
            judged.append(judge(entry, stretch, row))
        for each in judged:
            self._file(each)
        self._add_rows(entries, {each.entry: each.row for each in judged})
        if judged and all(each.row.status in ("fail", "after") for each in judged):
            self._findings.note(
                "no step agrees with the model: are the input and weights the same?"
            )

    def require_proof(self) -> None:
        """A trace does not pass if one of zeros would."""
        if not self._proved:
            raise CannotCheckError(
                "the trace proves nothing: results of zeros would pass as well; is the model's "
                "result all zeros or NaN, or the precision too narrow for so few recorded tensors?"
            )

    def _file(self, judged: _Judged) -> None:
        blame, comparison, ops = self._blame, judged.finding.comparison, judged.stretch.ops
        if judged.row.status == "after":
            return
        if comparison.status != "pass":
            least = max(comparison.ratio / CLEARER, self._limits.usual_ratio)
            ops = (*(op for op in ops[:-1] if not blame.is_cleared(op.output, least)), ops[-1])
        if comparison.status == "fail":
            if any(op.output in blame.failed for op in ops):
                judged.row.status = "after"
                return
            blame.failed.update(op.output for op in ops)
        suspicion, entry = judged.suspicion, judged.entry
        subject = entry.label if entry.summary else repr(entry.label)
        failure = blame.file(
            [suspicion.op] if suspicion else ops, "forward", subject, judged.finding
        )
        if failure and suspicion:
            failure.cause = suspicion.cause

    def _add_rows(self, entries: Sequence[Entry], rows: dict[Entry, Row]) -> None:
        lined, findings = self._lined, self._findings
        unclaimed = [self._reference[x] for x in lined.covered - {*lined.tensors.values()}]
        sizes = {x.numel() for x in unclaimed}
        real_sizes = {x.numel() for x in unclaimed if x.is_floating_point()}
        last = max((place for place, entry in enumerate(entries) if entry in rows), default=0)
        for place, entry in enumerate(entries):
            status = "repeat" if entry in lined.repeats else "extra"
            row = rows.get(entry) or Row(entry.label, entry.kind, entry.step, entry.shape, status)
            findings.verdict.rows.append(row)
            if entry not in rows and entry.has_nan and not self._wrong and self._is_free_of_nan():
                row.status = "fail"
                self._wrong.add(entry.label)
                problem = mismatch("holds NaN, which no tensor of the model does")
                findings.add(Site(entry.label, entry.label, "extra step"), "forward", "it", problem)
            elif row.status == "extra" and place < last and entry.size in sizes:
                if entry.size not in real_sizes and _has_fractions(entry):
                    continue  # it is no wrong version of an index or a mask
                message = "it agrees with no tensor of the model, and was taken for an extra step"
                findings.warn("unmatched", entry.label, message)

    def _is_free_of_nan(self) -> bool:
        names = (*self._graph.inputs, *self._graph.producers)
        return not any(self._reference[name].isnan().any() for name in names)

    def _note_outcome(self, stretch: Stretch, comparison: Comparison) -> None:
        name = stretch.ops[-1].output
        if comparison.status == "fail":
            self._wrong.add(name)
        elif self._reference[name].count_nonzero() > 1:  # a loss hides much, and so do zeros
            self._blame.clear((op.output for op in stretch.ops), comparison.ratio)

    def _suspect(
        self, stretch: Stretch, distance: Callable[[Tensor], float], error: float, limit: float
    ) -> Suspicion | None:
        lined, graph = self._lined, self._graph
        # A flatten that was recorded with its layout looks right, whatever the next op makes of it.
        stops = {x for x in lined.tensors.values() if not graph.producers[x].is_reshape}
        stretch = graph.stretch([stretch.ops[-1].output], stops)
        labels = {name: entry.name for entry, name in lined.tensors.items() if entry.name}
        return likeliest(lined.values, labels, stretch, distance, error, limit)

    def _alone(self, stretch: Stretch, got: Tensor) -> tuple[SpanJudge, Finding]:
        values = self._lined.values
        judge = Span(values, stretch.ops, [stretch.ops[-1].output]).judge(self._limits)
        product = next((op for op in stretch.ops[:-1] if op.is_product), None)
        if product and not judge.case.deep:
            zeros = torch.zeros_like(self._reference[product.output])
            silent = replace(product, function=lambda *_: zeros.clone())
            rest = Stretch(tuple(silent if op is product else op for op in stretch.ops))
            judge.allow_early_sums(_terms(product, values), finite(rest(*values.of(rest.names))))
        finding = judge.finding(VALUE, unmasked(got))
        if finding.evidence and finding.comparison.status == "fail":
            undefined = _from_empty_rows(stretch, values)
            if undefined is not None:
                finding = judge.finding_but_for(undefined, unmasked(got))
                if finding.comparison.status != "fail":
                    self._findings.note(EMPTY_ROWS)
        return judge, finding

    def _whole(self, entry: Entry, stretch: Stretch, row: Row) -> _Judged:
        name = stretch.ops[-1].output
        got, reference = self._lined.values.known.get(name), self._reference[name]
        if got is None:
            problem = f"has shape {list(entry.shape)}, but PyTorch gives {list(reference.shape)}"
            self._wrong.add(name)
            return _Judged(entry, stretch, Finding(mismatch(problem)), replace(row, status="fail"))
        explains = len(self._wrong) < MOST_EXPLAINED
        (judge, finding), suspicion = self._alone(stretch, got), None
        comparison = finding.comparison
        self._note_outcome(stretch, comparison)
        if comparison.status != "fail":
            self._note_strength(entry, stretch, judge, comparison)
            self._note_drift(stretch, got, reference)
        elif explains and finding.evidence:
            error = gap(got, finding.evidence.expected.reference)
            suspicion = self._suspect(stretch, partial(gap, got), error, self._limits.likeness)
            if suspicion and self._alone(suspicion.stretch, got)[1].comparison.status == "fail":
                suspicion = None
        if not explains or not is_searchable(stretch.ops):
            finding = Finding(comparison)
        row = replace(row, status=comparison.status, ratio=comparison.ratio)
        return _Judged(entry, stretch, finding, measured(row, got, reference), suspicion)

    def _note_strength(
        self, entry: Entry, stretch: Stretch, judge: SpanJudge, comparison: Comparison
    ) -> None:
        if comparison.is_sharp or judge.would_fail_zeros(VALUE):
            self._proved = True
        elif finite(judge.expected(VALUE).reference).any():
            message = "zeros would pass here as well; record more tensors before it"
            self._findings.warn("unchecked", entry.label, message)
        if judge.case.deep and (
            self._limits.is_asked_for or not all(x.spelled for x in stretch.ops)
        ):
            self._findings.note(
                "where several layers, or an op that ONNX Runtime runs, lie between two recorded "
                f"tensors, an error up to {self._limits.tolerance:.2g} of the largest value passes"
            )

    def _note_drift(self, stretch: Stretch, got: Tensor, reference: Tensor) -> None:
        verdict = self._findings.verdict
        if self._wrong or EMPTY_ROWS in verdict.notes or not reference.is_floating_point():
            return
        got, reference = finite(got), finite(reference)
        drift = share(peak(got - reference), peak(reference))
        if (verdict.drift or 0.0) <= self._limits.tolerance < drift:
            message = f"end to end, it is off by {drift:.1e} of its largest element"
            name = self._blame.site(stretch.ops).name
            self._findings.warn("drift", name, f"{message}, though each op passes alone")
        verdict.drift = max(verdict.drift or 0.0, drift)

    def _summary(self, entry: Entry, stretch: Stretch, row: Row) -> _Judged:
        name, summary, tolerance = stretch.ops[-1].output, entry.summary, self._limits.tolerance
        assert summary is not None
        count = len(summary.first)
        digest = Digest(self._reference[name], count)
        comparison, suspicion = digest.compare(summary, tolerance), None
        row.status, row.norm_gap = comparison.status, digest.norm_gap(summary)
        row.error, row.cosine = digest.first_gap(summary), digest.cosine(summary)
        self._proved |= 0 < digest.norm < math.inf
        self._findings.note(SUMMARY_LIMITS.format(tolerance))
        if row.norm_gap is None:
            self._findings.note(
                "after the flatten the trace's shape is stale, so those norms are not compared"
            )
        if not self._wrong.isdisjoint(stretch.names):
            self._wrong.add(name)
            row.status = "after"
        elif comparison.status == "fail":
            self._wrong.add(name)
            suspicion = self._suspect(
                stretch, lambda x: Digest(x, count).gap(summary), digest.gap(summary), tolerance
            )
        return _Judged(entry, stretch, Finding(comparison), row, suspicion)


def _has_fractions(entry: Entry) -> bool:
    values = entry.values
    return values is not None and values.is_floating_point() and bool(values.frac().any())


def _terms(product: Op, values: Values) -> int:
    """How many numbers are summed for each element of the result."""
    operands = values.of(product.inputs)
    is_convolution = "conv" in product.kind.lower() and len(operands) > 1
    return operands[1][0].numel() if is_convolution else max(operands[0].shape[-1:], default=1)


def _from_empty_rows(stretch: Stretch, values: Values) -> Tensor | None:
    """The elements of the result that depend on rows of attention with no key to attend to."""
    if not any(op.empty_rows for op in stretch.ops):
        return None

    def disturbed(op: Op, *inputs: Tensor) -> Tensor:
        assert op.empty_rows is not None
        result = op.function(*inputs)
        noise = torch.rand(result.shape, generator=torch.Generator().manual_seed(0))
        return torch.where(op.empty_rows(*inputs), noise, result)

    ops = (replace(x, function=partial(disturbed, x)) if x.empty_rows else x for x in stretch.ops)
    inputs = values.of(stretch.names)
    return Stretch(tuple(ops))(*inputs) != stretch(*inputs)
