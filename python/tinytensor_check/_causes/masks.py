"""Hypotheses about which keys a query sees, whichever way the op hides the others."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .fitting import estimate_count
from .guess import Guess, Variant, edited
from .softmax import HIDDEN, Softmax, log_total, scoring_product, softmaxes
from .sums import SKIPPED, estimated_losses, tiles, usual_losses
from .tape import Edit, Step, Tape, before, is_float, once_per_tape, passing
from .trial import Trial

ANOTHER_MASK = "another mask"


class Masking(NamedTuple):
    """How one softmax's scores are masked."""

    softmax: Softmax
    lifted: dict[int, Edit]  # the edits that take every mask away
    seen: Tensor  # with the keys last; of length 1 along the dimensions in which it does not vary
    makers: int  # the set of steps that serve the masks and nothing else


def _hides(value: Any) -> bool:
    return bool((torch.as_tensor(value) <= HIDDEN).any())


def _is_mask(value: Any) -> bool:
    """Whether a tensor only hides scores, where a bias would change the others too."""
    if is_float(value):
        return _hides(-value.abs()) and bool(((value == 0) | (value.abs() >= -HIDDEN)).all())
    return isinstance(value, Tensor) and value.dtype == torch.bool


def _cleared(bias: Tensor) -> Tensor:
    return bias.masked_fill(bias <= HIDDEN, 0)


def _lifting(tape: Tape, step: Step, data: int) -> Edit | None:
    """If a step masks what depends on step `data`: the edit that stops it."""
    for name, number in step.sources.items():
        if tape.feeds(data, number) and is_float(tape.values[number]):
            other = {"self": "other", "other": "self"}.get(name, "")
            if step.name == "masked_fill" and _hides(step.arguments["value"]):
                return passing(number)
            if step.name == "where" and _hides(step.arguments[other]):
                return passing(number)
            is_bias = other in step.sources and not tape.feeds(data, step.sources[other])
            if step.name == "add" and is_bias and _hides(step.arguments[other]):
                return before(other, _cleared)
            if step.name == "sub" and name == "self" and _hides(-step.arguments["other"]):
                return before("other", lambda bias: -_cleared(-bias))
    return None


def compact(x: Tensor) -> Tensor:
    """`x` with length 1 along each leading dimension in which it does not vary."""
    for dim in range(x.dim() - 1):
        if bool((x == x.narrow(dim, 0, 1)).all()):
            x = x.narrow(dim, 0, 1)
    return x


@once_per_tape
def maskings(tape: Tape) -> list[Masking]:
    """One for each softmax, masked or not."""
    found = []
    for softmax in softmaxes(tape):
        earlier = tape.above[softmax.scores]
        product = scoring_product(tape, softmax)
        data = product.number if product else 0
        lifted, makers = {}, 0
        for step in tape.of(earlier):
            if step.among("masked_fill where add sub") and (lifting := _lifting(tape, step, data)):
                lifted[step.number] = lifting
                makers |= 1 << step.number
        for step in tape.of(earlier & ~tape.below[data] | makers):
            for number in step.inputs:
                if _is_mask(tape.values[number]) and not tape.feeds(data, number):
                    makers |= tape.above[number]
        bare = tape.replay(lifted, tape.reached(lifted) & earlier, {})[softmax.scores]
        seen = ~(softmax.rows - bare.movedim(softmax.dim, -1) <= HIDDEN / 2)
        found.append(
            Masking(softmax, lifted, compact(seen), makers & ~tape.above[data] if lifted else 0)
        )
    return found


def _other_masks(
    trial: Trial, masking: Masking, is_attention: bool
) -> Iterator[tuple[str, str, Tensor]]:
    """Kinds, specifics, and the keys that would then be seen."""
    seen, shape = masking.seen, masking.softmax.rows.shape
    count = shape[-1]
    keys = torch.arange(count)
    first = torch.where(seen, keys, count).amin(-1, keepdim=True)
    last = torch.where(seen, keys, -1).amax(-1, keepdim=True)
    before_first, after_last = keys < first, keys > last

    def ending(end: Tensor) -> Tensor:
        return (seen | after_last) & (keys <= end) & ~before_first

    def starting(start: Tensor) -> Tensor:
        return (seen | before_first) & (keys >= start) & ~after_last

    is_causal = last.dim() > 1 and last.shape[-2] > 1
    if not seen.all():
        yield ANOTHER_MASK, "none", torch.ones_like(seen)
        yield ANOTHER_MASK, "each query sees one key too many", ending(last + 1)
        if is_causal:
            yield ANOTHER_MASK, "each query misses its last key", ending(last - 1)
        yield ANOTHER_MASK, "later keys are seen", ending(last * 0 + count)
    width = int((last - first).max()) + 1
    if (first > 0).any():
        yield ANOTHER_MASK, "no window: earlier keys are seen", starting(first * 0)
        for other in (width + 1, width - 1, width // 2, width * 2):
            yield ANOTHER_MASK, f"a window of {other} keys for {width}", starting(last - other + 1)
    if len(shape) > 1 and is_attention:
        yield from _other_alignments(seen, shape[-2], first, last)
    noun = " keys" if is_attention else ""
    yield from ((SKIPPED, which + noun, seen & ~lost) for which, lost in usual_losses(count))
    if not seen.all():
        yield SKIPPED, "the last key of each row", ending(last - 1)
        for tile in tiles(count)[1:]:
            whole = ending((last + 1) // tile * tile - 1)
            yield SKIPPED, f"the keys after each row's last whole tile of {tile}", whole
            words = f"keys are seen up to the end of their tile of {tile}"
            yield ANOTHER_MASK, words, ending(last // tile * tile + tile - 1)
            if (first > 0).any():
                words = f"the window starts at a whole tile of {tile}"
                yield ANOTHER_MASK, words, starting(first // tile * tile)
                yield ANOTHER_MASK, words, starting(-(-first // tile) * tile)

    def seeing(other: Tensor) -> Variant:
        change = partial(_masked, other, -math.inf)
        return Variant(masking.lifted | masking.softmax.of_changed(change))

    for which, lost in estimated_losses(trial, count, lambda lost: seeing(seen & ~lost)):
        yield SKIPPED, which + noun, seen & ~lost
    if is_attention and not seen.all():
        if window := estimate_count(trial, lambda n: seeing(starting(last - n + 1)), count):
            yield ANOTHER_MASK, f"a window of {window} keys", starting(last - window + 1)
        if more := estimate_count(trial, lambda n: seeing(ending(last + n)), count):
            yield ANOTHER_MASK, f"each query sees {more} keys too many", ending(last + more)
        if fewer := estimate_count(trial, lambda n: seeing(ending(last - n)), count):
            yield ANOTHER_MASK, f"each query misses its last {fewer} keys", ending(last - fewer)


def _other_alignments(
    seen: Tensor, queries: int, first: Tensor, last: Tensor
) -> Iterator[tuple[str, str, Tensor]]:
    count = seen.shape[-1]
    keys, rows = torch.arange(count), torch.arange(queries)[:, None]
    for words, offset in (("top left", 0), ("bottom right", count - queries)):
        said, causal = f"causal, aligned at the {words}", keys <= rows + offset
        yield ANOTHER_MASK, said, causal
        yield ANOTHER_MASK, said, causal & seen
        if (first > 0).any():
            yield ANOTHER_MASK, said, causal & (keys >= rows + offset - (last - first).max())
    if seen.shape[-2] == count:
        yield ANOTHER_MASK, "it is transposed", seen.mT
    if not seen.all():
        yield ANOTHER_MASK, "it is inverted", ~seen
    for dim in range(seen.dim() - 1):
        if seen.shape[dim] > 1:
            said = f"the first along dimension {dim} of the scores stands for all"
            yield ANOTHER_MASK, said, seen.narrow(dim, 0, 1)


def _masked(seen: Tensor, filler: float, scores: Tensor) -> Tensor:
    return torch.where(seen, scores, filler)


def _empty_rows(masking: Masking, seen: Tensor) -> Iterator[Callable[[Tensor], Tensor]]:
    """The ways to apply a mask, which differ only in what a row gets that sees nothing."""
    yield partial(_masked, seen, -math.inf)
    empty = ~seen.any(-1, keepdim=True)
    if empty.any():
        yield lambda scores: torch.where(empty, 0, _masked(seen, -math.inf, scores))
        yield lambda scores: torch.where(empty, math.nan, _masked(seen, -math.inf, scores))
        yield partial(_masked, torch.where(empty, masking.seen, seen), -math.inf)


def _with_padding(count: int, scores: Tensor) -> tuple[Tensor, Tensor]:
    return scores, log_total(torch.nn.functional.pad(scores, (0, count)))


def _guesses(trial: Trial, masking: Masking) -> Iterator[Guess]:
    softmax, lifted, right = masking.softmax, masking.lifted, masking.seen
    is_attention = scoring_product(trial.tape, softmax) is not None
    if not trial.changes_anything(Variant(softmax.of_changed(torch.clone))):
        return
    if not right.all():
        zeroed = softmax.of_changed(partial(_masked, right, 0.0))
        yield edited(ANOTHER_MASK, "hidden scores are 0, and not -inf", lifted | zeroed)
        late = softmax.following(lambda x: (_masked(right, -math.inf, x), log_total(x)))
        yield edited(ANOTHER_MASK, "it is applied after the softmax", lifted | late)
    for extra in sorted({-right.shape[-1] % 2**power for power in range(2, 11)} - {0}):
        words = f"{extra} places past the end count as scores of 0"
        yield edited(ANOTHER_MASK, words, softmax.following(partial(_with_padding, extra)))
    tried = [right]
    for kind, words, seen in _other_masks(trial, masking, is_attention):
        if not seen.any() or any(torch.equal(seen, each) for each in tried):
            continue
        tried.append(seen)
        for change in _empty_rows(masking, seen):
            yield edited(kind, words, lifted | softmax.of_changed(change))
        change = partial(_masked, seen, -math.inf)
        if trial.anew and is_attention:
            yield edited(kind, words, lifted | softmax.recomputed(change))
        elif kind == SKIPPED:
            yield edited(
                kind, f"{words}, in the denominator", softmax.following(partial(_in_total, change))
            )


def _in_total(change: Callable[[Tensor], Tensor], scores: Tensor) -> tuple[Tensor, Tensor]:
    return scores, log_total(change(scores))


def other_keys(trial: Trial) -> Iterator[Guess]:
    """A mask with another diagonal, alignment or window, or keys that are dropped."""
    for masking in maskings(trial.tape):
        yield from trial.until_decisive(_guesses(trial, masking))
