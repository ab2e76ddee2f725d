"""Hypotheses about which key and value head serves each query head."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .guess import Guess, edited
from .softmax import scoring_product, softmaxes
from .tape import Step, Tape
from .trial import Trial

ANOTHER_MAPPING = "another head mapping"
LARGEST_GROUP = 32

# From a query head h, the number of key heads and the size of a group, to a key head.
_MAPPINGS: dict[str, Callable[[Tensor, int, int], Tensor]] = {
    "h // {group}, repeated": lambda h, count, group: h // group,
    "h % {count}, cycled": lambda h, count, group: h % count,
    "the first": lambda h, count, group: h * 0,
    "h // {count}": lambda h, count, group: (h // count).clamp(max=count - 1),
    "h // {count}, wrapped": lambda h, count, group: h // count % count,
    "h % {group}": lambda h, count, group: h % group % count,
    "h, up to the last": lambda h, count, group: h.clamp(max=count - 1),
    "the next group's": lambda h, count, group: (h // group + 1) % count,
    "(h + 1) // {group}": lambda h, count, group: ((h + 1) // group).clamp(max=count - 1),
}


class _Grouping(NamedTuple):
    """How the batch of a product holds the heads."""

    key_heads: int
    group: int
    # "repeated" or "cycled" if the keys are copied for each query head. Otherwise a group's
    # queries are rows of one matrix, with the head as their "outer" or "inner" index.
    layout: str

    def product(self, mapping: Tensor, side: str, step: Step) -> Any:
        """A batched product in which query head h meets key head `mapping[h]`."""
        count, group, layout = self
        left, right = (step.arguments[name] for name in step.factors)
        queries, keys = (left, right) if side == "right" else (right.mT, left.mT)
        if layout in ("repeated", "cycled"):
            keys = keys.unflatten(0, (-1, count * group))
            keys = keys[:, mapping * group if layout == "repeated" else mapping].flatten(0, 1)
            return step.run(**{step.factors[side == "right"]: keys if side == "right" else keys.mT})
        keys = keys.unflatten(0, (-1, count))[:, mapping].flatten(0, 1).unflatten(0, (-1, group))
        if layout == "outer":
            result = (queries.unflatten(1, (group, -1)) @ keys).flatten(1, 2)
        else:
            result = queries.unflatten(1, (-1, group)).transpose(1, 2) @ keys
            result = result.transpose(1, 2).flatten(1, 2)
        return result if side == "right" else result.mT


def _divisors(number: int) -> list[int]:
    return [each for each in range(number, 0, -1) if number % each == 0]


def _groupings(tape: Tape, product: Step, side: str) -> Iterator[_Grouping]:
    """The ways in which the factor on one side may be keys that several query heads share."""
    left, right = (product.arguments[name] for name in product.factors)
    keys, queries = (right, left) if side == "right" else (left, right.mT)
    sample, batch = keys[:, :8, :8].flatten(1), len(keys)
    copies = batch // len(sample.unique(dim=0))
    earlier = (step.result for step in tape.of(tape.above[product.number]))
    shapes = {each.shape for each in earlier if isinstance(each, Tensor)}
    if copies > 1:
        layout = "repeated" if torch.equal(sample[0], sample[1]) else "cycled"
        for count in _divisors(batch // copies)[:-1]:
            if batch % (count * copies) == 0 and any(count in shape for shape in shapes):
                yield _Grouping(count, copies, layout)
        return
    split = (shape for shape in shapes if shape.numel() == queries.numel())
    pairs = {pair for shape in split for pair in pairwise(shape[:-1])}
    for count, group in sorted(pairs):
        fits = batch % count == 0 and queries.shape[1] % group == 0
        if fits and count > 1 and 1 < group <= LARGEST_GROUP:
            yield from (_Grouping(count, group, each) for each in ("outer", "inner"))


def _side(tape: Tape, product: Step, weights: int) -> str:
    """The side on which the values stand."""
    return "right" if tape.feeds(weights, product.sources[product.factors[0]]) else "left"


def _guesses(
    scoring: Step, weighing: Step, sides: tuple[str, str], grouping: _Grouping
) -> Iterator[Guess]:
    count, group, _ = grouping
    heads = torch.arange(count * group)
    mappings: dict[tuple[int, ...], str] = {}
    for words, function in _MAPPINGS.items():
        mappings.setdefault(tuple(function(heads, count, group).tolist()), words)
    del mappings[tuple((heads % count if grouping.layout == "cycled" else heads // group).tolist())]
    for part in ("key and value", "key", "value"):
        for mapping, words in mappings.items():
            edits = {
                step.number: partial(grouping.product, torch.tensor(mapping), side)
                for step, side, name in zip(
                    (scoring, weighing), sides, ("key", "value"), strict=True
                )
                if name in part
            }
            said = f"query head h reads {part} head {words.format(count=count, group=group)}"
            yield edited(ANOTHER_MAPPING, said, edits)


def head_mapping(trial: Trial) -> Iterator[Guess]:
    """Grouped-query attention whose heads are cycled for repeated, or mapped in another way."""
    tape = trial.tape
    for softmax in softmaxes(tape) if trial.is_gross else ():
        scoring = scoring_product(tape, softmax)
        later = (step for step in tape.named("bmm") if tape.feeds(softmax.step.number, step.number))
        weighing = next(later, None)
        if scoring is None or weighing is None or not scoring.among("bmm baddbmm"):
            continue
        value_side = _side(tape, weighing, softmax.step.number)
        key_side = "right" if scoring.result.shape[-1] == softmax.rows.shape[-1] else "left"
        for grouping in _groupings(tape, scoring, key_side):
            yield from _guesses(scoring, weighing, (key_side, value_side), grouping)
