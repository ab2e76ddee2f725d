"""Hypotheses about NaN and infinity: an overflow, -inf minus -inf, a division by zero.

Such values say nothing by themselves, so these hypotheses predict where they lie.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from functools import partial

import torch
from torch import Tensor

from .activations import activations
from .formats import LARGEST_HALF, NARROW_SUM
from .guess import Guess, Variant
from .masks import maskings
from .phrases import formula
from .softmax import in_tiles, softmaxes
from .sums import tiles
from .tape import MOVES, Edit, after, is_float
from .trial import Trial

UNGUARDED = "unguarded infinity"
# Of the elements that must be spoilt, the share that has to be so. Kernels differ in how far a
# NaN spreads, as some skip the terms that have no weight.
LEAST_AGREEMENT = 0.5
# The arguments for which exp overflows, and gives zero, in float32 and in half.
_EXP_LIMITS = {"float32": (88.73, -103.98), "half": (11.1, -17.4)}
_SPREAD = "sum mean var var_mean std linalg_vector_norm amax max item operand"


def _nan_where(where: Tensor, x: Tensor) -> Tensor:
    return x * torch.where(where, math.nan, 1.0)


def _explained(
    trial: Trial,
    kind: str,
    specifics: str,
    certain: Mapping[int, Edit],
    possible: Mapping[int, Edit] | None = None,
) -> Iterator[Guess]:
    """A guess, if the kernel breaks where `certain` does, and nowhere that `possible` does not."""
    values = trial.predict(Guess(kind, specifics, Variant(certain)))
    if values is None:
        return
    moved = (values - trial.reference).abs() > trial.expected.tight
    broken = trial.reference.isfinite() & (moved | ~values.isfinite())
    # NaN turns into any number when it is cast to an integer.
    is_cast = bool(trial.tape.named("round")) or not trial.expected.reference.is_floating_point()
    alike = torch.where(
        values.isfinite(),
        (trial.got - values).abs() <= trial.expected.tight,
        ~trial.got.isfinite() | is_cast,
    )
    if not broken.any() or (alike & trial.wrong)[broken].double().mean() < LEAST_AGREEMENT:
        return
    if possible and (reach := trial.predict(Guess(kind, specifics, Variant(possible)))) is not None:
        broken |= ~reach.isfinite()
    yield Guess(kind, specifics, torch.where(broken, trial.got, trial.reference))


def _limited(high: float, low: float, scores: Tensor) -> tuple[Tensor, Tensor]:
    terms = scores + torch.where(scores > high, math.inf, torch.where(scores < low, -math.inf, 0))
    total = terms.logsumexp(-1, keepdim=True)
    return terms, total + torch.where(total > high, math.inf, 0)


def _rows_spoilt(rows: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
    spoilt = _nan_where(rows, scores)
    return spoilt, spoilt.logsumexp(-1, keepdim=True)


def _is_broken(trial: Trial) -> bool:
    got = trial.got[trial.wrong]
    return bool((~got.isfinite() | (got == 0)).any()) or bool(trial.tape.named("round"))


def without_maximum(trial: Trial) -> Iterator[Guess]:
    """The exponentials overflow, or all vanish, because the row's maximum is not subtracted."""
    kind = "softmax without maximum"
    for softmax in softmaxes(trial.tape) if _is_broken(trial) else ():
        largest = softmax.rows.amax(-1, keepdim=True)
        for name, (high, low) in _EXP_LIMITS.items():
            near = (largest > 0.85 * high) | (largest < 0.7 * low)
            possible = softmax.following(partial(_rows_spoilt, near))
            for words, limits in (
                (f"exp leaves the range of {name}", (high, low)),
                ("the maximum starts at 0, so a row of low scores vanishes", (math.inf, low)),
            ):
                certain = softmax.following(partial(_limited, *limits))
                if found := list(_explained(trial, kind, words, certain, possible)):
                    yield from found
                    return


def unguarded_infinity(trial: Trial) -> Iterator[Guess]:
    """A maximum of -inf is subtracted from -inf, or an infinity is multiplied by zero."""
    kind = UNGUARDED

    def guesses() -> Iterator[Guess]:
        for masking in maskings(trial.tape):
            softmax = masking.softmax
            hidden = (softmax.rows == -math.inf) | ~masking.seen
            rows = {"a row is all -inf": hidden.all(-1)}
            for tile in tiles(hidden.shape[-1]) if hidden.any() else ():
                whole = in_tiles(hidden, tile, True).all(-1)
                rows[f"a row starts with {tile} of -inf"] = whole[..., 0]
                rows[f"a tile of {tile} is all -inf"] = whole.any(-1)
            for words, where in rows.items():
                if where.any():
                    edits = softmax.following(partial(_rows_spoilt, where[..., None]))
                    yield from _explained(trial, kind, f"NaN where {words}", edits)
        for position, x in trial.floats():
            if x.isinf().any():
                edits = {position: after(partial(_nan_where, x.isinf()))}
                yield from _explained(
                    trial, kind, f"NaN where {trial.names[position]} is infinite", edits
                )

    if trial.got.isnan().any():
        yield from trial.first_fitting(guesses())


def division_by_zero(trial: Trial) -> Iterator[Guess]:
    """A divisor is zero, and the kernel lacks the epsilon or the test that the expression has."""
    tape, divisors = trial.tape, 0
    for step in tape.of(tape.live):
        if step.name == "div" and "other" in step.sources:
            divisors |= tape.above[step.sources["other"]]
        elif step.among("rsqrt reciprocal sqrt linalg_vector_norm pow"):
            divisors |= tape.above[step.number]

    def zeros() -> Iterator[tuple[int, Tensor, str]]:
        for step in reversed(list(tape.of(divisors))):
            is_number = getattr(step.result, "dtype", torch.bool) != torch.bool
            if step.among(_SPREAD) and is_number:
                yield step.number, step.result.abs() < 1e-25, formula(trial, step.number)
        # A kernel that quantises an operand divides by each block's largest magnitude.
        declared = trial.case.precision.declared
        for quantisation in declared.quantised if declared else ():
            for position, x in trial.floats(1):
                size = quantisation.block or x.shape[-1]
                empty = in_tiles(x == 0, size, True).all(-1).repeat_interleave(size, -1)
                yield position, empty[..., : x.shape[-1]], f"a block of {trial.names[position]}"

    def guesses() -> Iterator[Guess]:
        for number, zero, what in zeros():
            if zero.any():
                edits = {number: after(partial(_nan_where, zero))}
                yield from _explained(trial, "division by zero", f"where {what} is 0", edits)

    if _is_broken(trial):
        yield from trial.first_fitting(guesses())


def _nan_beyond(limit: float, x: Tensor) -> Tensor:
    return _nan_where(x / limit > 1, x)


def overflow(trial: Trial) -> Iterator[Guess]:
    """An activation is computed from an exponential that overflows, or a value does in half."""
    tape, kind = trial.tape, UNGUARDED

    def guesses() -> Iterator[Guess]:
        for activation in activations(tape):
            # Sigmoid and softplus take exp of x, tanh of 2 x, and GELU of a cubic.
            for limit in (88.73, -88.73, 44.37, -44.37, 10.07, -10.07, 11.1, -11.1):
                certain, possible = (
                    {activation.source: after(partial(_nan_beyond, limit * x))} for x in (1, 0.98)
                )
                said = f"an exponential in {activation.name} overflows beyond {limit:.3g}"
                yield from _explained(trial, kind, said, certain, possible)
        for step in trial.steps:
            if is_float(step.result) and not step.among(MOVES):
                count = step.first.numel() // step.result.numel() if step.name == "mean" else 1
                if (step.result.nan_to_num(0.0, 0.0, 0.0).abs() * count > LARGEST_HALF).any():
                    infinite: Callable[[Tensor], Tensor] = partial(
                        _infinite_beyond, LARGEST_HALF / count
                    )
                    near = partial(_nan_beyond, 0.9 * LARGEST_HALF / count)
                    said = f"{formula(trial, step.number)} overflows, as it is kept in half"
                    own = NARROW_SUM if step.among("sum mean") else kind
                    yield from _explained(
                        trial, own, said, {step.number: after(infinite)}, {step.number: after(near)}
                    )

    if _is_broken(trial):
        yield from trial.first_fitting(guesses())


def _infinite_beyond(limit: float, x: Tensor) -> Tensor:
    return x * torch.where(x.abs() > limit, math.inf, 1.0)
