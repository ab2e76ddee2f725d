"""A verdict on a trace, with its table."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from ..._causes import diagnose
from ..._judge.finding import Evidence
from ..._report.data import as_json, json_number
from ..._report.text import as_text, counted, printable
from ..._results import Comparison, Failure, NodeSummary, Notice, Phase, Verdict, worse
from .graph import Op, Values

MOST_ROWS = 400  # printed; the JSON has them all
WIDEST_CELL = 44
MOST_EXPLAINED = 4  # looking for a cause runs the op hundreds of times


def _cell(text: str) -> str:
    """Long names differ at their ends."""
    return printable(text if len(text) <= WIDEST_CELL else "..." + text[3 - WIDEST_CELL :])


@dataclass
class Row:
    """One entry of the trace. The three measures are end to end; `ratio` is of its ops alone."""

    entry: str
    kind: str
    step: int
    shape: tuple[int, ...]
    status: str  # "pass", "suspect", "fail", "after", "repeat" or "extra"
    tensor: str | None = None
    ops: list[str] = field(default_factory=list)
    error: float | None = None
    cosine: float | None = None
    norm_gap: float | None = None
    ratio: float | None = None

    def cells(self) -> list[str]:
        ops = self.ops if len(self.ops) <= 3 else [counted(len(self.ops), "op")]
        measures = zip((self.error, self.cosine, self.norm_gap), (".1e", ".6f", ".1e"), strict=True)
        ratio = self.ratio
        entry = self.entry + {"gradient": " (gradient)", "parameter": " (stepped)"}.get(
            self.kind, ""
        )
        return [
            *(_cell(text) for text in (entry, self.tensor or "-", "+".join(ops) or "-")),
            str(list(self.shape)),
            *("-" if value is None else format(value, form) for value, form in measures),
            "-" if ratio is None else format(ratio, ".2f" if ratio < 1000 else ".1e"),
            {"pass": "", "fail": "FAIL"}.get(self.status, self.status),
        ]


@dataclass
class Diff(Verdict):
    """The rows and nodes are those of the last step that was checked."""

    rows: list[Row] = field(default_factory=list, repr=False)
    steps: int = 0
    _nodes: dict[str, NodeSummary] = field(default_factory=dict, repr=False)

    def warn(self, kind: str, node: str, message: str) -> None:
        if Notice(kind, node, message) not in self.warnings:
            self.warnings.append(Notice(kind, node, message))

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def start(self, reference: Values) -> None:
        """Begins a step."""
        graph = reference.graph
        self.steps, self.rows, self.nodes = self.steps + 1, [], []
        for name in (*graph.inputs, *graph.producers):
            op, value = graph.producers.get(name), reference[name]
            kind = "floating point" if value.is_floating_point() else "integer"
            node = NodeSummary(name, name, "input", tuple(value.shape), kind, ())
            if op is not None:
                node.name, node.op, node.inputs = op.name, op.kind, op.inputs
                node.source = f"{op.kind}({', '.join(op.inputs)})"
            self.nodes.append(node)
        self._nodes = {node.identifier: node for node in self.nodes}

    def add(self, op: Op, phase: Phase, subject: str, comparison: Comparison) -> Failure | None:
        """Files a comparison under an op, and returns the failure if it makes a new one."""
        self.counts.tensors += 1
        self.counts.elements += comparison.elements
        self.counts.unchecked += comparison.unchecked
        self.counts.coarse += [op.output] * comparison.coarse
        self.mark([op], phase, comparison)
        message = f"{subject} {comparison.describe()}"
        if comparison.status == "suspect":
            self.warn("suspect", op.name, message)
        earlier = {(each.identifier, each.phase) for each in self.failures}
        if comparison.status != "fail" or (op.output, phase) in earlier:
            return None
        failure = Failure(op.name, op.kind, phase, message, identifier=op.output)
        failure.comparison = comparison
        self.failures.append(failure)
        return failure

    def mark(self, ops: Sequence[Op], phase: Phase, comparison: Comparison) -> None:
        """Colours nodes in the page."""
        for node in (self._nodes[op.output] for op in ops if op.output in self._nodes):
            if phase == "forward":
                node.forward = worse(node.forward, comparison)
            else:
                node.backward = worse(node.backward, comparison)

    @property
    def explains_more(self) -> bool:
        return len(self.failures) < MOST_EXPLAINED

    def _table(self) -> list[str]:
        first = next((place for place, row in enumerate(self.rows) if row.status == "fail"), 0)
        start = max(0, min(first - MOST_ROWS // 2, len(self.rows) - MOST_ROWS))
        shown = self.rows[start : start + MOST_ROWS]
        cells = [["trace", "model", "ops", "shape", "error", "cosine", "norm gap", "alone", ""]]
        cells += [row.cells() for row in shown]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
        if len(shown) < len(self.rows):
            lines.append(f"({len(shown)} of {len(self.rows)} rows; --json lists them all)")
        return [*lines, ""] if shown else []

    def __str__(self) -> str:
        head = self._table() + [f"note: {printable(note)}" for note in self.notes]
        if self.failures:
            first = self.failures[0]
            head.append(printable(f"first divergence: {first.node!r} ({first.op}, {first.phase})"))
        return "\n".join([*head, as_text(self, table=False)])

    def as_json(self) -> dict[str, Any]:
        """The fields of `check --json`, and the table."""
        rows = [
            {key: json_number(x) if isinstance(x, float) else x for key, x in asdict(row).items()}
            for row in self.rows
        ]
        return as_json(self) | {"rows": rows, "notes": self.notes, "steps": self.steps}


def explain(failure: Failure, evidence: Evidence) -> None:
    """Asks the checker's own hypotheses."""
    failure.cause, failure.detail = diagnose(evidence, failure.phase)
