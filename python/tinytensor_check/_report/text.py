"""A verdict as text for a terminal."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import reduce

from .._results import Comparison, Failure, NodeSummary, Verdict, worse
from .rows import costs_table, rows_table
from .words import counted, printable

MOST_ROWS = 24  # beyond this the table has a row for each op, not each node
MOST_FAILURES = 8
MOST_WARNINGS_OF_A_KIND = 3


def _cell(comparisons: Iterable[Comparison | None]) -> str:
    present = [each for each in comparisons if each is not None]
    if not present:
        return "-"
    worst = reduce(worse, present)
    mark = {"pass": "", "suspect": " suspect", "fail": " FAIL"}[worst.status]
    return (f"{worst.ratio:.2f}" if worst.ratio < 1000 else f"{worst.ratio:.1e}") + mark


def _table(nodes: list[NodeSummary]) -> list[str]:
    shown = [
        node
        for node in nodes
        if node.source or "fail" in (each and each.status for each in (node.forward, node.backward))
    ]
    groups: defaultdict[tuple[str, ...], list[NodeSummary]] = defaultdict(list)
    by_node = len(shown) <= MOST_ROWS
    for node in shown:
        groups[(node.identifier, node.op) if by_node else (node.op,)].append(node)
    rows = [["node", "op", "shape"] if by_node else ["op", "nodes"]]
    rows[0] += ["forward", "backward"]
    for members in groups.values():
        first = members[0]
        row = [first.name, first.op, str(list(first.shape))]
        row = row if by_node else [first.op, str(len(members))]
        cells = [_cell(each.forward for each in members), _cell(each.backward for each in members)]
        rows.append([printable(each)[:40] for each in row] + cells)
    widths = [max(len(row[column]) for row in rows) for column in range(len(rows[0]))]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return [*lines, "(the worst error, as a share of its bound)", ""] if shown else []


def _failure_lines(failure: Failure) -> list[str]:
    lines = [f"FAILED {failure.node!r} ({failure.op}, {failure.phase}): {failure.message}"]
    if failure.detail or failure.cause != "unknown":
        lines.append(f"  cause: {failure.cause}")
    lines += [f"  {each}" for each in failure.detail.splitlines()]
    lines += [f"  to reproduce: python {failure.repro}"] if failure.repro else []
    return [printable(line) for line in lines]


def _warning_lines(verdict: Verdict) -> list[str]:
    lines = []
    seen: Counter[str] = Counter()
    for notice in verdict.warnings:
        seen[notice.kind] += 1
        if seen[notice.kind] <= MOST_WARNINGS_OF_A_KIND:
            lines.append(printable(f"warning ({notice.kind}) {notice.node!r}: {notice.message}"))
    for kind, count in seen.items():
        if count > MOST_WARNINGS_OF_A_KIND:
            lines.append(f"warning ({kind}): and {count - MOST_WARNINGS_OF_A_KIND} more")
    return lines


def as_text(verdict: Verdict) -> str:
    """The table, the failures and warnings, the counts, and the verdict on the last line."""
    notes = [f"note: {printable(note)}" for note in verdict.notes]
    if verdict.error is not None:
        reason = "COULD NOT CHECK: " + "\n".join(map(printable, verdict.error.splitlines()))
        return "\n".join([*rows_table(verdict.rows), *notes, reason] if verdict.rows else [reason])
    lines = rows_table(verdict.rows) if verdict.steps else _table(verdict.nodes)
    lines += costs_table(verdict.costs) + notes
    if verdict.steps and verdict.failures:
        first = verdict.failures[0]
        lines.append(printable(f"first divergence: {first.node!r} ({first.op}, {first.phase})"))
    for failure in verdict.failures[:MOST_FAILURES]:
        lines += _failure_lines(failure)
    if len(verdict.failures) > MOST_FAILURES:
        lines.append(f"and {len(verdict.failures) - MOST_FAILURES} more; --json lists them all")
    lines += _warning_lines(verdict)
    counts = verdict.counts
    rebuilt = f" ({counts.rebuilt} rebuilt)" if counts.rebuilt else ""
    lines.append(
        f"{counted(len(verdict.nodes), 'node')}{rebuilt}, {counted(counts.tensors, 'tensor')} "
        f"({len(counts.coarse)} coarse), {counted(counts.elements, 'element')} "
        f"({counts.unchecked} unchecked), {counted(counts.probes, 'probe')}"
    )
    tally = [counted(len(verdict.failures), "failure"), counted(len(verdict.warnings), "warning")]
    if verdict.strict and verdict.warnings:
        tally[-1] += " (fatal under --strict)"
    if verdict.drift is not None:
        tally.append(f"end-to-end drift {verdict.drift:.1e}")
    return "\n".join([*lines, ", ".join(tally), "TEST PASSED" if verdict.passed else "TEST FAILED"])
