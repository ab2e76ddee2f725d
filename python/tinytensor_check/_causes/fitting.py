"""Estimates a number that a variant of the op depends on, and says it in few digits."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache

import torch
from torch import Tensor

from .guess import Guess, Variant
from .trial import Trial

MOST_ROUNDS = 12


def shortest_first(number: float) -> Iterator[float]:
    """`number` with one significant digit, then two, and so on."""
    return (float(f"{number:.{digits}g}") for digits in (1, 2, 3, 4, 5, 6, 7, 9, 17))


def _distance(trial: Trial, variant: Variant) -> float:
    values = trial.predict(Guess("", "", variant))
    return math.inf if values is None else trial.distance(values)


def estimate(
    trial: Trial,
    variant: Callable[[float], Variant],
    starts: Sequence[float],
    likely: Iterable[float] = (),
    *,
    additive: bool = False,
) -> float | None:
    """The number that brings the variant nearest to the kernel's values, by Gauss-Newton.

    It moves by factors, and so keeps its sign, unless it is `additive`. A range of numbers fits
    about equally well: of those, a `likely` one is given, or else the roundest.
    """
    distance, best = min((_distance(trial, variant(each)), each) for each in starts)
    if not distance < 1e90:
        return None

    def moved(number: float, change: float) -> float:
        return number + change if additive else number * math.exp(min(max(change, -2), 2))

    nudge, values = 1e-5, trial.run(variant(best))
    for _ in range(MOST_ROUNDS):
        slope = (trial.run(variant(moved(best, nudge))) - values) * trial.weights / nudge
        slope = slope.nan_to_num(0.0, 0.0, 0.0)
        gap = ((trial.got - values) * trial.weights).nan_to_num(0.0, 0.0, 0.0)
        along, length = float((slope * gap).sum()), float(slope.norm())
        # Where a straight line explains next to nothing of the gap, the search is over.
        if not length or abs(along / length) < 0.03 * distance:
            break
        for share in (1, 0.3):
            number = moved(best, share * along / length**2)
            if (nearer := trial.distance(others := trial.run(variant(number)))) < distance:
                distance, best, values = nearer, number, others
                break
        else:
            break
    if distance > 0.9 * trial.error:
        return None
    is_sharp = distance < 0.02 * trial.error
    nearly = distance * (1.5 if is_sharp else 1.02 + 8 / trial.got.numel())
    nearly += trial.noise_share * min(trial.error, 1e30) / max(trial.witnesses, 1)
    # A number that may as well be far larger or smaller only imitates some other fault.
    if any(_distance(trial, variant(moved(best, by))) <= nearly for by in (-1.5, 1.5)):
        return None
    close = sorted(
        (x for x in likely if x and abs(best / x - 1) < 0.2), key=lambda x: abs(best - x)
    )
    candidates = (*close, *shortest_first(best))
    return next((each for each in candidates if _distance(trial, variant(each)) <= nearly), best)


def estimate_count(trial: Trial, variant: Callable[[int], Variant], limit: int) -> int | None:
    """The number from 1 to below `limit` that brings the variant nearest, such as of lost terms.

    Each term that is wrongly in or out adds to the distance, which so falls towards the answer.
    """

    @cache
    def distance(count: int) -> float:
        return _distance(trial, variant(count))

    powers = [4**power for power in range(limit.bit_length()) if 4**power < limit]
    grid = sorted({*powers, *(limit - each for each in powers), limit // 2} - {0})
    best: int = min(grid, key=distance, default=0)
    if not best or not distance(best) < 1.5 * trial.error:
        return None
    stride = max(min(best, limit - best), 2)
    while stride:
        near = [each for each in (best, best - stride, best + stride) if 0 < each < limit]
        if (nearest := min(near, key=distance)) == best:
            stride //= 2
        best = nearest
    return best


def estimate_scales(
    trial: Trial, variant: Callable[[Tensor], Variant], start: Tensor, shape: Sequence[int]
) -> Tensor:
    """Gauss-Newton for positive factors that each act on their own elements of the result.

    The factors broadcast to the result once that is given `shape`.
    """

    def total(terms: Tensor) -> Tensor:
        terms = (terms * trial.weights**2).nan_to_num(0.0, 0.0, 0.0)
        return terms.reshape(shape).sum_to_size(start.shape)

    scales, nudge = start.double(), 1e-4
    for _ in range(2 * MOST_ROUNDS):
        values = trial.run(variant(scales))
        slope = (trial.run(variant(scales * math.exp(nudge))) - values) / nudge
        change = (total(slope * (trial.got - values)) / total(slope * slope)).nan_to_num(0.0)
        scales = scales * torch.exp(change.clamp(-2, 2))
        if float(change.abs().max()) < 1e-9:
            break
    return scales


def sizes_in(trial: Trial) -> list[int]:
    """The lengths of the dimensions that the op's tensors have."""
    results = (step.result for step in trial.tape.forward)
    found = {size for each in results if isinstance(each, Tensor) for size in each.shape}
    return sorted(found - {0, 1})
