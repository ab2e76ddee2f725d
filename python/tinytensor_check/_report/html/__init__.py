"""A verdict as one self-contained page. The page builds itself from JSON, as text nodes only."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from ..._results import Comparison, Failure, Verdict
from ..data import json_number
from ..files import write_whole
from ..words import printable

LARGEST_RATIO = 1e30  # JSON has no infinity


def _comparison(comparison: Comparison | None) -> list[Any] | None:
    if comparison is None:
        return None
    return [float(f"{min(comparison.ratio, LARGEST_RATIO):.6g}"), comparison.status]


def _failure(failure: Failure, place: dict[str, int]) -> dict[str, Any]:
    fields = ("node", "op", "phase", "message", "cause", "detail")
    entry: dict[str, Any] = {name: printable(getattr(failure, name)) for name in fields}
    entry["repro"] = failure.repro and printable(str(failure.repro))
    entry["place"] = place.get(failure.identifier)
    if failure.heat_map is not None:
        entry["map"] = failure.heat_map
    return entry


def _data(verdict: Verdict) -> dict[str, Any]:
    place = {node.identifier: index for index, node in enumerate(verdict.nodes)}
    nodes = [
        {
            "name": printable(node.name),
            "op": printable(node.op),
            "shape": node.shape,
            "source": node.source,
            "inputs": [place[each] for each in node.inputs if each in place],
            "forward": _comparison(node.forward),
            "backward": _comparison(node.backward),
        }
        for node in verdict.nodes
    ]
    return {
        "status": verdict.status,
        "script": printable(verdict.script.name),
        "error": verdict.error,
        "elements": verdict.counts.elements,
        "probes": verdict.counts.probes,
        "rebuilt": verdict.counts.rebuilt,
        "failures": [_failure(each, place) for each in verdict.failures],
        "warnings": [
            printable(f"{each.kind}, {each.node}: {each.message}") for each in verdict.warnings
        ],
        "nodes": nodes,
        "costs": [[printable(each.layer), *map(json_number, each[2:])] for each in verdict.costs],
    }


def write_html(verdict: Verdict, path: Path) -> None:
    """Writes the graph coloured by error over bound, the table, and each culprit's heat map."""
    folder = Path(__file__).parent
    page, code = ((folder / name).read_text("utf-8") for name in ("page.html", "page.js"))
    # Without "<", no text can end the script element or open a comment in it.
    data = json.dumps(_data(verdict), separators=(",", ":")).replace("<", "\\u003c")
    write_whole(Path(path), f"{page}<script>\nconst data = {data};\n{code}</script>\n")
