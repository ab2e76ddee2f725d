"""A verdict as plain data, for JSON."""

from __future__ import annotations

import math
from dataclasses import asdict
from typing import Any

from .._results import Failure, Verdict


def json_number(value: float | None) -> float | str | None:
    """JSON has no NaN or infinity, so those become strings."""
    return value if value is None or math.isfinite(value) else str(value)


def _failure_json(failure: Failure) -> dict[str, Any]:
    fields = ("node", "op", "phase", "cause", "message", "detail")
    entry: dict[str, Any] = {name: getattr(failure, name) for name in fields}
    entry["repro"] = failure.repro and str(failure.repro)
    if failure.span:
        entry["span"] = list(failure.span)
    if failure.sizes is not None:
        entry |= {"sizes": failure.sizes, "condition": failure.condition}
    worst = failure.comparison
    if worst is not None and worst.problem is None:
        entry["index"] = list(worst.index)
        entry |= {name: json_number(getattr(worst, name)) for name in ("got", "reference", "bound")}
    return entry


def as_json(verdict: Verdict) -> dict[str, Any]:
    """The verdict as plain data; docs/verdict.md lists the fields."""
    return {
        "verdict": verdict.status,
        "script": str(verdict.script),
        "error": verdict.error,
        "failures": [_failure_json(each) for each in verdict.failures],
        "warnings": [asdict(each) for each in verdict.warnings],
        "notes": verdict.notes,
        "counts": {"nodes": len(verdict.nodes), **asdict(verdict.counts)},
        "drift": json_number(verdict.drift),
    }


def diff_json(verdict: Verdict) -> dict[str, Any]:
    """The same, with the table of `diff`."""
    rows = [
        {key: json_number(x) if isinstance(x, float) else x for key, x in asdict(row).items()}
        for row in verdict.rows
    ]
    costs = [
        each._asdict() | {key: json_number(getattr(each, key)) for key in ("weights", "result")}
        for each in verdict.costs
    ]
    return as_json(verdict) | {"rows": rows, "steps": verdict.steps, "costs": costs}
