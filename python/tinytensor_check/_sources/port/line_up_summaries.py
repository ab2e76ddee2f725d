"""Decides which tensor of the model each summary is: by values, and then by order and shape."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor

from .by_order import EXTRA_STEP, OTHER_SHAPE, OTHER_TYPE, OTHER_VALUES, by_order
from .graph import Values
from .line_up import RESEMBLANCE, LineUp
from .measures import cosine, share
from .trace import Entry, Summary, channels_last, squeezed


class Digest:
    """As much of a tensor as a summary shows."""

    def __init__(self, tensor: Tensor, count: int) -> None:
        self.shape, self.size = tuple(tensor.shape), tensor.numel()
        self.norm = float(tensor.double().norm())
        self.first: list[float] = channels_last(tensor)[:count].double().tolist()

    def norm_gap(self, entry: Entry) -> float | None:
        """None if the line's shape is stale, as its norm then takes in other memory."""
        summary = summary_of(entry)
        if entry.size != self.size:
            return None
        return share(_difference(summary.norm, self.norm, summary.norm_rounding), self.norm)

    def first_gap(self, entry: Entry) -> float:
        """The worst error of the first values, over the size of a typical value or of them."""
        summary = summary_of(entry)
        sizes = (self.norm / math.sqrt(max(self.size, 1)), *map(abs, self.first))
        scale = max(filter(math.isfinite, sizes), default=0.0)
        pairs = zip(summary.first, self.first, strict=False)
        return max(
            (share(_difference(*x, summary.first_rounding), scale) for x in pairs), default=0
        )

    def gap(self, entry: Entry) -> float:
        return max(self.first_gap(entry), self.norm_gap(entry) or 0.0)

    def cosine(self, entry: Entry) -> float:
        pairs = list(zip(summary_of(entry).first, self.first, strict=False))
        return cosine(*torch.tensor(pairs).reshape(-1, 2).T)


def summary_of(entry: Entry) -> Summary:
    assert entry.summary is not None
    return entry.summary


def _difference(got: float, reference: float, rounding: float) -> float:
    same = got == reference or (math.isnan(got) and math.isnan(reference))
    return 0.0 if same or abs(got - reference) <= rounding else abs(got - reference) - rounding


class _Search:
    def __init__(self, reference: Values, entries: Sequence[Entry]) -> None:
        self.graph, self.result = reference.graph, LineUp(reference)
        count = max(len(summary_of(entry).first) for entry in entries)
        self.digests = {name: Digest(reference[name], count) for name in self.graph.producers}
        self.unchanged = {
            b for a, b in pairwise(entries) if a.shape == b.shape and len(b.shape) > 1
        }
        inputs = [Digest(each, count) for each in self.graph.inputs.values()]
        seen = set()
        for entry in entries:
            content = summary_of(entry).norm, summary_of(entry).first
            if content in seen or any(x.size == entry.size and x.gap(entry) < 1e-6 for x in inputs):
                self.result.repeats.add(entry)
            seen.add(content)
        # A step of a type that changes values elsewhere is an op that changed nothing here.
        repeats = self.result.repeats
        working = {
            summary_of(x).code
            for x in entries
            if x not in repeats and math.isfinite(summary_of(x).norm)
        }
        if len(working) > 1:
            repeats -= {entry for entry in repeats if summary_of(entry).code in working}

    def fits(self, entry: Entry, name: str) -> bool:
        """After a flatten, an engine may go on printing the last image's shape."""
        digest = self.digests[name]
        stale = entry in self.unchanged and len(squeezed(digest.shape)) <= 1
        return digest.size == entry.size or (stale and bool(summary_of(entry).first))

    def take_nearest(self, entry: Entry, names: Sequence[str], limit: float) -> None:
        gaps = [(self.digests[name].gap(entry), name) for name in names if self.fits(entry, name)]
        distance, name = min(gaps, key=lambda pair: pair[0], default=(math.inf, ""))
        if distance <= limit:
            self.result.add(entry, name)

    def take_by_order(self, entries: Sequence[Entry]) -> None:
        """Pairs them with the tensors not yet reached."""
        names = list(self.result.open_tensors())
        kinds: defaultdict[str, set[str]] = defaultdict(set)
        for entry, name in self.result.tensors.items():
            kinds[summary_of(entry).code].add(self.graph.producers[name].kind)
        copying = {summary_of(entry).code for entry in self.result.repeats} - kinds.keys()

        def cost(entry: Entry, name: str) -> float:
            if not self.fits(entry, name):
                return math.inf
            digest, usual = self.digests[name], kinds.get(summary_of(entry).code)
            return (
                OTHER_SHAPE * (squeezed(digest.shape) != squeezed(entry.shape))
                + OTHER_TYPE * bool(usual and self.graph.producers[name].kind not in usual)
                + OTHER_VALUES * min(digest.gap(entry), 1.0)
            )

        def cost_of_extra(entry: Entry) -> float:
            return 0.0 if summary_of(entry).code in copying else EXTRA_STEP

        # What most lines of a type are paired with settles the lines that could go either way.
        votes: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for entry, name in by_order(self.graph, entries, names, cost, cost_of_extra):
            votes[summary_of(entry).code][self.graph.producers[name].kind] += 1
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
    if entries[-1] in result.repeats:  # the last op may have changed nothing
        search.take_nearest(entries[-1], graph.unreached(set(result.tensors.values())), tolerance)
    return result
