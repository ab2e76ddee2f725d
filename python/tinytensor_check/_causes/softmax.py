"""Finds each softmax of an op however it is spelled, and guesses at how a kernel normalises it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .fitting import estimate, sizes_in
from .guess import Guess, Rank, Variant, edited
from .sums import tiles
from .tape import MOVES, PRODUCTS, Edit, Step, Tape, after, is_float, once_per_tape
from .trial import Trial

# From scores, with the summed dimension last, to the logarithms of numerator and denominator.
Rule = Callable[[Tensor], tuple[Tensor, Tensor]]
ANOTHER_SCALE = "another softmax scale"
HIDDEN = -9e3  # a score that a mask has made this low gets no weight


def log_total(scores: Tensor) -> Tensor:
    """The logarithm of a row's denominator. It is 0 for a row in which nothing is seen."""
    empty = (scores == -math.inf).all(-1, keepdim=True)
    return scores.masked_fill(empty, 0).logsumexp(-1, keepdim=True).masked_fill(empty, 0)


@dataclass(frozen=True)
class Softmax:
    """One primitive, or an exponential with the sum that follows it."""

    step: Step
    scores: int
    dim: int
    total: Step | None = None
    maximum: int | None = None  # the step whose result is subtracted before the exponential

    @property
    def rows(self) -> Tensor:
        """The scores, with the summed dimension last."""
        scores: Tensor = self.step.values[self.scores]
        return scores.movedim(self.dim, -1)

    def following(self, rule: Rule) -> dict[int, Edit]:
        """The edits that make it follow another rule."""

        def edit(step: Step) -> Any:
            parts = rule(step.values[self.scores].movedim(self.dim, -1))
            above, below = (each.movedim(-1, self.dim) for each in parts)
            if self.maximum is not None:
                above, below = (each - step.values[self.maximum] for each in (above, below))
            if step.among("sum logsumexp"):
                below = below if step.arguments.get("keepdim") else below.squeeze(self.dim)
                return below.exp() if step.name == "sum" else below
            if step.name == "exp":
                return above.exp()
            return above - below if step.name == "log_softmax" else (above - below).exp()

        return {each.number: edit for each in (self.step, self.total) if each}

    def of_changed(self, change: Callable[[Tensor], Tensor]) -> dict[int, Edit]:
        """The edits that give it other scores."""

        def rule(scores: Tensor) -> tuple[Tensor, Tensor]:
            changed = change(scores)
            return changed, log_total(changed)

        return self.following(rule)

    def recomputed(self, change: Callable[[Tensor], Tensor]) -> dict[int, Edit]:
        """As a backward kernel has it that recomputes other scores, but has saved the right totals.

        The denominator, and the row's sum of gradient times weight, are the forward pass's.
        """
        total = log_total(self.rows)
        right = (self.rows - total).exp()

        def edit(step: Step) -> Any:
            if step.name == "sum":
                return torch.ones_like(step.run())
            scores = change(step.values[self.scores].movedim(self.dim, -1))
            weights = (scores - total).exp()
            moved = (weights - weights.detach()).sum(-1, keepdim=True)
            return (weights - right * moved).movedim(-1, self.dim)

        return {each.number: edit for each in (self.step, self.total) if each}


def _one_dim(step: Step) -> int | None:
    dim = step.arguments.get("dim")
    if dim is None and step.first.dim() == 1:
        return 0
    dims = [dim] if isinstance(dim, int) else dim or []
    return dims[0] if len(dims) == 1 else None


@once_per_tape
def softmaxes(tape: Tape) -> list[Softmax]:
    """Every softmax, log-softmax and log-sum-exp among the forward steps."""
    found = []
    for step in tape.named("softmax safe_softmax log_softmax logsumexp"):
        if (dim := _one_dim(step)) is not None and step.first.dim():
            found.append(Softmax(step, step.inputs[0], dim))
    for step in tape.named("exp"):
        total = next((each for each in tape.readers[step.number] if each.name == "sum"), None)
        if total is None or (dim := _one_dim(total)) is None or not is_float(step.result):
            continue
        source = tape.steps[step.inputs[0]]
        offset = source.sources.get("other", source.number)
        if source.name == "sub" and tape.origin(offset, MOVES + " clamp clamp_min").among(
            "amax max"
        ):
            found.append(Softmax(step, source.inputs[0], dim, total, offset))
        else:
            found.append(Softmax(step, source.number, dim, total))
    return found


def scoring_product(tape: Tape, softmax: Softmax) -> Step | None:
    """The product of queries and keys."""
    earlier = [
        step
        for step in tape.of(tape.above[softmax.scores])
        if step.among(PRODUCTS + " sum") and step.result.numel() == softmax.rows.numel()
    ]
    return earlier[-1] if earlier else None


def _scale_words(factor: float, width: int | None) -> str:
    if math.isclose(factor, math.log(2), rel_tol=1e-3):
        return "2 to the power of the scores, for e to that power"
    if width and math.isclose(factor, width**0.5, rel_tol=1e-3):
        return f"the scores are {factor:.6g} times as large, the root of {width}, as if not scaled"
    return f"the scores are {factor:.6g} times as large"


def softmax_scale(trial: Trial) -> Iterator[Guess]:
    """The scores are multiplied by another number, before a bias or a cap or after it."""
    sizes = sizes_in(trial)
    for softmax in softmaxes(trial.tape):
        product = scoring_product(trial.tape, softmax)
        width = product.arguments[product.factors[0]].shape[-1] if product else None
        likely = [math.log(2), 1 / math.log(2), *((width**0.5, width**-0.5) if width else ())]
        likely += [((width or 1) / size) ** 0.5 for size in sizes if size != width]
        places = dict.fromkeys([product.number, softmax.scores] if product else [softmax.scores])
        variants = [partial(_scaled, number) for number in places]
        if trial.anew and softmax.step.among("softmax safe_softmax exp") and product:
            variants += [
                partial(_rescaled, softmax, change) for change in (_times, _times_in_value)
            ]
        for variant in variants:
            if not trial.changes_anything(variant(1)):
                continue
            if factor := estimate(trial, variant, [1, *likely[:4], 0.3, 3], likely):
                rank = Rank.FIXED if factor in likely[:4] else Rank.ONE_NUMBER
                words = _scale_words(factor, width)
                guess = Guess(ANOTHER_SCALE, words, variant(factor), rank, max(factor, 1))
                yield guess
                if (fit := trial.fit(guess)) and fit.convincing:
                    break


def _times(factor: float, scores: Tensor) -> Tensor:
    hidden = scores == -math.inf
    return (scores.masked_fill(hidden, 0) * factor).masked_fill(hidden, -math.inf)


def _scaled(number: int, factor: float) -> Variant:
    return Variant({number: after(partial(_times, factor))})


def _times_in_value(factor: float, scores: Tensor) -> Tensor:
    """The scores are scaled, but their gradient is not."""
    return scores + (factor - 1) * scores.detach().nan_to_num(neginf=0.0)


def _rescaled(
    softmax: Softmax, change: Callable[[float, Tensor], Tensor], factor: float
) -> Variant:
    return Variant(softmax.recomputed(partial(change, factor)))


def in_tiles(rows: Tensor, tile: int, filler: float = -math.inf) -> Tensor:
    """The last dimension as two: the tiles, and the places in each."""
    padded = torch.nn.functional.pad(rows, (0, -rows.shape[-1] % tile), value=filler)
    return padded.reshape(*rows.shape[:-1], -1, tile)


def _stale(tile: int, offsets: str, parts: str, scores: Tensor) -> tuple[Tensor, Tensor]:
    """Each tile's terms stay relative to the offset that they were computed with."""
    tiled = in_tiles(scores, tile)
    peaks = tiled.detach().amax(-1, keepdim=True)
    if offsets == "running":
        peaks = peaks.cummax(-2).values
    elif offsets == "total":
        peaks = log_total(tiled)
    largest = peaks.amax(-2).nan_to_num(0.0, 0.0, 0.0)
    stale = (tiled - peaks.nan_to_num(0.0, 0.0, 0.0)).flatten(-2)[..., : scores.shape[-1]] + largest
    if parts == "none":
        return stale, largest
    above = scores if parts == "denominator" else stale
    return above, log_total(scores if parts == "numerator" else stale)


_WITHOUT_RESCALE = {
    ("running", "numerator"): "the weighted sum is not rescaled when the maximum grows",
    ("running", "denominator"): "the denominator is not rescaled when the maximum grows",
    ("running", "both"): "nothing is rescaled when the maximum grows",
    ("own", "both"): "parts are added though each has its own maximum",
    ("own", "numerator"): "weighted sums are added though each has its own maximum",
    ("own", "denominator"): "denominators are added though each has its own maximum",
    ("total", "both"): "parts are normalised each by itself, and averaged",
    ("total", "none"): "parts are normalised each by itself, and added",
}


def without_rescale(trial: Trial) -> Iterator[Guess]:
    """An online or split softmax that does not bring its partial sums to one maximum."""

    def guesses(softmax: Softmax) -> Iterator[Guess]:
        for (offsets, parts), words in _WITHOUT_RESCALE.items():
            for tile in tiles(softmax.rows.shape[-1]):
                if tile > 1 or offsets == "running":
                    edits = softmax.following(partial(_stale, tile, offsets, parts))
                    yield edited("softmax without rescale", f"{words}, in tiles of {tile}", edits)

    for softmax in softmaxes(trial.tape):
        yield from trial.first_fitting(guesses(softmax))


def _plus(term: float, scores: Tensor) -> tuple[Tensor, Tensor]:
    """A term is added to the denominator, once the maximum has been subtracted."""
    largest = scores.amax(-1, keepdim=True).detach()
    return scores, ((scores - largest).exp().sum(-1, keepdim=True) + term).log() + largest


def other_denominator(trial: Trial) -> Iterator[Guess]:
    """The division by the row's total is left out, or something is added to that total."""
    for softmax in softmaxes(trial.tape):

        def variant(term: float, softmax: Softmax = softmax) -> Variant:
            return Variant(softmax.following(partial(_plus, term)))

        edits = softmax.following(lambda scores: (scores, scores.amax(-1, keepdim=True)))
        yield edited("missing step", "the division by softmax's denominator", edits)
        if (
            trial.changes_anything(variant(0))
            and 0 < (term := estimate(trial, variant, [1e-4, 1]) or 0) <= 1
        ):
            said = f"about {term:g} is added to softmax's denominator"
            yield Guess("another epsilon", said, variant(term), Rank.ONE_NUMBER)
