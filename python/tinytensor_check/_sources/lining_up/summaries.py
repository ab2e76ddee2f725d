"""Decides which tensor of the model each summary is: by values, and then by order and shape."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise

from ..._graph import Values
from ..._judge.summaries import Digest, Summary
from ..traces.trace import Entry, squeezed
from .by_order import EXTRA_STEP, OTHER_SHAPE, OTHER_TYPE, OTHER_VALUES, by_order
from .tensors import RESEMBLANCE, LineUp


def _summary(entry: Entry) -> Summary:
    assert entry.summary is not None
    return entry.summary


class _Search:
    def __init__(self, reference: Values, entries: Sequence[Entry]) -> None:
        self.graph, self.result = reference.graph, LineUp(reference)
        count = max(len(_summary(entry).first) for entry in entries)
        self.digests = {name: Digest(reference[name], count) for name in self.graph.producers}
        self.unchanged = {
            b for a, b in pairwise(entries) if a.shape == b.shape and len(b.shape) > 1
        }
        inputs = [Digest(each, count) for each in self.graph.inputs.values()]
        seen = set()
        for entry in entries:
            content = _summary(entry).norm, _summary(entry).first
            if content in seen or any(
                x.size == entry.size and x.gap(_summary(entry)) < 1e-6 for x in inputs
            ):
                self.result.repeats.add(entry)
            seen.add(content)
        # A step of a type that changes values elsewhere is an op that changed nothing here.
        repeats = self.result.repeats
        working = {
            _summary(x).code
            for x in entries
            if x not in repeats and math.isfinite(_summary(x).norm)
        }
        if len(working) > 1:
            repeats -= {entry for entry in repeats if _summary(entry).code in working}

    def fits(self, entry: Entry, name: str) -> bool:
        """After a flatten, an engine may go on printing the last image's shape."""
        digest = self.digests[name]
        stale = entry in self.unchanged and len(squeezed(digest.shape)) <= 1
        return digest.size == entry.size or (stale and bool(_summary(entry).first))

    def take_nearest(self, entry: Entry, names: Sequence[str], limit: float) -> None:
        gaps = [
            (self.digests[name].gap(_summary(entry)), name)
            for name in names
            if self.fits(entry, name)
        ]
        distance, name = min(gaps, key=lambda pair: pair[0], default=(math.inf, ""))
        if distance <= limit:
            self.result.add(entry, name)

    def take_between_neighbours(self, entry: Entry, entries: Sequence[Entry]) -> None:
        """Pairs it with the last tensor of its size that the next lined-up line is made from."""
        tensors = self.result.tensors
        later = [tensors[x] for x in entries[entries.index(entry) :] if x in tensors][:1]
        passed = self.graph.stretch(later, set(tensors.values())).ops[:-1]
        for op in [op for op in passed if self.fits(entry, op.output)][-1:]:
            self.result.add(entry, op.output)

    def take_by_order(self, entries: Sequence[Entry]) -> None:
        """Pairs them with the tensors not yet reached."""
        names = list(self.result.open_tensors())
        kinds: defaultdict[str, set[str]] = defaultdict(set)
        for entry, name in self.result.tensors.items():
            kinds[_summary(entry).code].add(self.graph.producers[name].kind)
        copying = {_summary(entry).code for entry in self.result.repeats} - kinds.keys()

        def cost(entry: Entry, name: str) -> float:
            if not self.fits(entry, name):
                return math.inf
            digest, usual = self.digests[name], kinds.get(_summary(entry).code)
            return (
                OTHER_SHAPE * (squeezed(digest.shape) != squeezed(entry.shape))
                + OTHER_TYPE * bool(usual and self.graph.producers[name].kind not in usual)
                + OTHER_VALUES * min(digest.gap(_summary(entry)), 1.0)
            )

        def cost_of_extra(entry: Entry) -> float:
            return 0.0 if _summary(entry).code in copying else EXTRA_STEP

        # What most lines of a type are paired with settles the lines that could go either way.
        votes: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for entry, name in by_order(self.graph, entries, names, cost, cost_of_extra):
            votes[_summary(entry).code][self.graph.producers[name].kind] += 1
        for code, counts in votes.items():
            if code not in kinds and counts.total() > 2:
                kinds[code] = {
                    kind for kind, count in counts.items() if 4 * count >= counts.total()
                }
        for entry, name in by_order(self.graph, entries, names, cost, cost_of_extra):
            self.result.add(entry, name)


def line_up_summaries(reference: Values, entries: Sequence[Entry], tolerance: float) -> LineUp:
    """Lines up one run's summaries."""
    search = _Search(reference, entries)
    result, graph = search.result, reference.graph

    def unplaced() -> list[Entry]:
        return [x for x in entries if x not in result.tensors and x not in result.repeats]

    for entry in unplaced():
        search.take_nearest(entry, list(result.open_tensors()), tolerance)
    # A small fault may have faded by the next line that agrees.
    for entry in unplaced():
        passed = result.covered.difference(result.tensors.values())
        search.take_nearest(entry, sorted(passed, key=graph.places.__getitem__), RESEMBLANCE)
    search.take_by_order(unplaced())
    # NaN resembles nothing, so such a line is placed by its neighbours.
    for entry in (each for each in unplaced() if each.has_nan):
        search.take_between_neighbours(entry, entries)
    if entries[-1] in result.repeats:  # the last op may have changed nothing
        search.take_nearest(
            entries[-1], graph.unreached(graph.outputs, set(result.tensors.values())), tolerance
        )
    return result
