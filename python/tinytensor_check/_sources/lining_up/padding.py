"""Cuts off what an engine adds to a dimension to make it a round number, as for a vocabulary."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence

from ..._judge.findings import Findings
from ..traces.trace import Entry, squeezed

MULTIPLES = (64, 128, 256, 512, 1024)

Shape = tuple[int, ...]


def _cuts(own: Shape, shape: Shape) -> Iterator[tuple[int, int]]:
    """The first or last dimension of `own`, and the size that would give it `shape`'s elements."""
    for dim in (-1, 0) if own and shape else ():
        size, padded = shape[dim], own[dim]
        is_round = any(padded == -(-size // each) * each for each in MULTIPLES)
        if is_round and size < padded and math.prod(own) // padded * size == math.prod(shape):
            yield dim, size


def remove_padding(findings: Findings, shapes: Mapping[Entry, Sequence[Shape]]) -> bool:
    """Cuts each entry that has none of its possible shapes' sizes, if it is one of them padded.

    Padding that leaks into a result, as into a softmax, still makes that result fail.
    Returns whether it cut any.
    """
    found = False
    for entry, possible in shapes.items():
        if entry.values is None or any(math.prod(each) == entry.size for each in possible):
            continue
        own = squeezed(entry.shape)
        cuts = [cut for shape in possible for cut in _cuts(own, squeezed(shape))]
        if cuts:
            dim, size = max(cuts, key=lambda cut: cut[1])
            entry.values = entry.values.reshape(own).narrow(dim, 0, size)
            entry.shape = tuple(entry.values.shape)
            findings.note(f"the trace pads a size of {size} to {own[dim]}; the padding is left out")
            found = True
    return found
