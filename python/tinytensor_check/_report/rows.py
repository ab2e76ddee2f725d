"""The tables of `diff`: a row for each entry of a trace, or for each layer of a GGUF file."""

from __future__ import annotations

from collections.abc import Sequence

from .._results import Cost, Row
from .words import counted, printable

MOST_ROWS = 400  # printed; the JSON has them all
WIDEST_CELL = 44
_HEADINGS = ["trace", "model", "ops", "shape", "error", "cosine", "norm gap", "alone", ""]


def _cell(text: str) -> str:
    """Long names differ at their ends."""
    return printable(text if len(text) <= WIDEST_CELL else "..." + text[3 - WIDEST_CELL :])


def _cells(row: Row) -> list[str]:
    ops = row.ops if len(row.ops) <= 3 else [counted(len(row.ops), "op")]
    measures = zip((row.error, row.cosine, row.norm_gap), (".1e", ".6f", ".1e"), strict=True)
    entry = row.entry + {"gradient": " (gradient)", "parameter": " (stepped)"}.get(row.kind, "")
    return [
        *(_cell(text) for text in (entry, row.tensor or "-", "+".join(ops) or "-")),
        str(list(row.shape)),
        *("-" if value is None else format(value, form) for value, form in measures),
        "-" if row.ratio is None else format(row.ratio, ".2f" if row.ratio < 1000 else ".1e"),
        {"pass": "", "fail": "FAIL"}.get(row.status, row.status),
    ]


def _aligned(cells: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def costs_table(costs: Sequence[Cost]) -> list[str]:
    """The lines of the table."""
    cells = [["layer", "formats", "weights", "result"]]
    for layer, formats, *errors in costs:
        figures = ("-" if each is None else f"{each:.1e}" for each in errors)
        cells.append([_cell(layer), " ".join(formats), *figures])
    return (
        [*_aligned(cells), "(relative errors; that of a result is end to end)", ""] if costs else []
    )


def rows_table(rows: Sequence[Row]) -> list[str]:
    """The lines of the table. A long one is cut to the rows around the first that fails."""
    first = next((place for place, row in enumerate(rows) if row.status == "fail"), 0)
    start = max(0, min(first - MOST_ROWS // 2, len(rows) - MOST_ROWS))
    shown = rows[start : start + MOST_ROWS]
    lines = _aligned([_HEADINGS, *map(_cells, shown)])
    if len(shown) < len(rows):
        lines.append(f"({len(shown)} of {len(rows)} rows; --json lists them all)")
    return [*lines, ""] if shown else []
