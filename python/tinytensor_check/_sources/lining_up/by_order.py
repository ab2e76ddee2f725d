"""Pairs steps with tensors by order alone, as a diff of two texts pairs their lines."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ..._graph import Graph
from ..traces.trace import Entry

# The costs of an alignment. Only their ranking matters.
OTHER_VALUES = 0.05
OTHER_SHAPE = 0.5
OTHER_TYPE = 0.6
EXTRA_STEP = 2.0
_FOLDED, _FUSED, _UNREPORTED = 0.1, 0.3, 1.0
_STOPS_EARLY = 3.0


class _Pairs(NamedTuple):
    entry: Entry
    tensor: str
    rest: _Pairs | None


def _cost_of_no_step(graph: Graph, name: str) -> float:
    op, users = graph.producers[name], graph.consumers[name]
    if op.is_reshape:
        return 0.0
    if len(users) != 1 or users[0].is_product:
        return _UNREPORTED
    return _FOLDED if op.is_product and "batch" in users[0].kind.lower() else _FUSED


def by_order(
    graph: Graph,
    entries: Sequence[Entry],
    names: Sequence[str],
    cost: Callable[[Entry, str], float],
    cost_of_extra: Callable[[Entry], float] = lambda _: EXTRA_STEP,
) -> Iterator[tuple[Entry, str]]:
    """The cheapest pairs, in order."""
    skips = [_cost_of_no_step(graph, name) for name in names]
    # From the end: row[j] is the best that the remaining entries can do with names[j:].
    row: list[tuple[float, _Pairs | None]] = [(0.0, None)]
    for skip in reversed(skips):
        row.insert(0, (min(row[0][0] + skip, _STOPS_EARLY), None))
    for entry in reversed(entries):
        extra = cost_of_extra(entry)
        below, row = row, [(total + extra, pairs) for total, pairs in row]
        for j in reversed(range(len(names))):
            total, rest = below[j + 1]
            paired = cost(entry, names[j]) + total, _Pairs(entry, names[j], rest)
            skipped = skips[j] + row[j + 1][0], row[j + 1][1]
            row[j] = min(paired, skipped, row[j], key=lambda each: each[0])
    pairs = row[0][1]
    while pairs is not None:
        yield pairs.entry, pairs.tensor
        pairs = pairs.rest
