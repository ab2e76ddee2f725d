"""Hypotheses about a norm: its epsilon, its kind of variance, its mean and its gain."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .fitting import estimate, estimate_scales
from .guess import Guess, Rank, Variant, edited
from .tape import Change, Edit, Step, Tape, after, before, having
from .trial import Trial, changing

ANOTHER_EPSILON = "another epsilon"
LARGEST_EPSILON = 0.1


def _is_root(tape: Tape, step: Step) -> bool:
    return step.among("sqrt rsqrt") or tape.constant(step, "exponent") in (0.5, -0.5)


def epsilon(trial: Trial) -> Iterator[Guess]:
    """An epsilon is a small constant that is added to a tensor, or that is its floor."""
    places: dict[float, dict[int, str]] = {}
    for step in trial.sites("add clamp_min clamp maximum"):
        for name in ("other", "self", "min"):
            value = trial.tape.constant(step, name)
            if value is not None and 0 < value <= LARGEST_EPSILON:
                places.setdefault(value, {})[step.number] = name
                break
    for value, where in places.items():
        yield from _misplaced(trial.tape, value, where)
        yield from _another(trial, value, where)


def _misplaced(tape: Tape, value: float, where: dict[int, str]) -> Iterator[Guess]:
    roots = [step for step in tape.forward if _is_root(tape, step)]
    sums = {number: name for number, name in where.items() if tape.steps[number].name == "add"}
    inside = any(root.inputs[0] in sums for root in roots)

    def moved(name: str, step: Step) -> Any:
        x = step.arguments["self" if name == "other" else "other"]
        # The sum that, put where it is, acts like an epsilon on the other side of the root.
        return (x.sqrt() + value) ** 2 if inside else (x * x + value).sqrt()

    if sums and (roots or tape.named("std std_mean linalg_vector_norm")):
        edits = {number: partial(moved, name) for number, name in sums.items()}
        yield edited(f"epsilon {'outside' if inside else 'inside'} the root", "", edits)


def _another(trial: Trial, value: float, where: dict[int, str]) -> Iterator[Guess]:
    def variant(other: float) -> Variant:
        return Variant({n: before(name, lambda old: old * 0 + other) for n, name in where.items()})

    if not trial.changes_anything(variant(0)):
        return
    none = Guess(ANOTHER_EPSILON, f"none, or next to none, for {value:g}", variant(0))
    starts = [value * 10.0**power for power in range(-6, 13) if value * 10.0**power < 2]
    usual = [10.0**power for power in range(-14, 0)]
    other = estimate(trial, variant, starts, usual)
    fit = trial.fit(none)
    if other is None or (fit and fit.distance <= 1.5 * trial.distance(trial.run(variant(other)))):
        yield none
    if other is not None and not (fit and fit.convincing and other < value / 100):
        specifics = f"about {other:g} for {value:g}"
        rank = Rank.FIXED if other in usual else Rank.ONE_NUMBER
        yield Guess(ANOTHER_EPSILON, specifics, variant(other), rank)


def _squared(tape: Tape, step: Step) -> Step | None:
    """For a sum or mean of squares, or a length, the step whose result is squared."""
    if step.name == "linalg_vector_norm":
        return tape.steps[step.inputs[0]]
    square = tape.steps[step.inputs[0]] if step.among("mean sum") else None
    if square and square.name == "mul" and square.inputs == square.inputs[:1] * 2:
        return tape.steps[square.inputs[0]]
    if square and square.name == "pow" and tape.constant(square, "exponent") == 2:
        return tape.steps[square.inputs[0]]
    return None


def _variances(trial: Trial) -> Iterator[tuple[int, Step, Tensor]]:
    """Each step that gives a variance or a deviation, and the values whose spread that is."""
    for step in trial.steps:
        if step.among("var var_mean std std_mean"):
            yield step.number, step, step.first
        elif step.among("mean sum") and (x := _squared(trial.tape, step)):
            yield step.number, step, x.first if x.name == "sub" else x.result


def _spread(result: Any) -> Tensor:
    spread: Tensor = result[0] if isinstance(result, tuple) else result
    return spread


def _scaled_variance(number: int, factor: Tensor | float) -> Variant:
    def edit(step: Step) -> Any:
        result = step.run()
        scale = factor**0.5 if "std" in step.name else factor
        scale = scale.reshape(_spread(result).shape) if isinstance(scale, Tensor) else scale
        return (result[0] * scale, result[1]) if isinstance(result, tuple) else result * scale

    return Variant({number: edit})


def variance_divisor(trial: Trial) -> Iterator[Guess]:
    """A sum of squares divided by n where n - 1 is meant, or the reverse."""
    for number, step, values in _variances(trial):
        count = values.numel() // max(_spread(step.result).numel(), 1)
        if count < 2:
            continue
        corrected = step.name != "mean" and step.arguments.get("correction") != 0
        # A norm's running variance is corrected after the step.
        if corrected or trial.target.kind == "state":
            variant = _scaled_variance(number, (count - 1) / count)
            yield Guess("biased for unbiased variance", f"over {count}, not {count - 1}", variant)
        if not corrected or step.name == "sum":
            variant = _scaled_variance(number, count / (count - 1))
            yield Guess("unbiased for biased variance", f"over {count - 1}, not {count}", variant)


def one_pass_variance(trial: Trial) -> Iterator[Guess]:
    """mean(x^2) - mean(x)^2: each variance is off, by no more than that difference can lose."""
    for number, step, x in _variances(trial):
        dims = list(step.arguments.get("dim") or range(x.dim()))
        variance = x.var(dims, correction=0, keepdim=True)
        squares, count = (x * x).mean(dims, keepdim=True), x.numel() // variance.numel()
        if not (squares > 4 * variance).any() or trial.got.numel() not in (
            x.numel(),
            squares.numel(),
        ):
            continue
        shape = x.shape if trial.got.numel() == x.numel() else variance.shape

        def variant(scales: Tensor, number: int = number) -> Variant:
            return _scaled_variance(number, scales)

        loss = trial.case.precision.margin * (count**0.5 + count / 8) * squares / variance
        scales = estimate_scales(trial, variant, torch.ones_like(variance), shape)
        # A variance that cancels to below zero has no root.
        broken = (~trial.got.isfinite()).reshape(shape).sum_to_size(variance.shape) > 0
        scales = torch.where(broken & (loss > 1), torch.nan, scales.clamp(1 - loss, 1 + loss))
        size = float((squares / variance).sqrt().nan_to_num(0.0, 0.0).max())
        specifics = f"it cancels, as the mean is up to {size:.3g} deviations"
        yield Guess("one-pass variance", specifics, variant(scales), Rank.MANY_NUMBERS)


def _centred(dims: list[int], x: Tensor) -> Tensor:
    return x - x.mean(dims, keepdim=True)


def _uncentred(in_variance: bool, in_result: bool, step: Step) -> Any:
    variance, mean = step.run() if "mean" in step.name else (step.run(), None)
    if in_variance:
        dims, keepdim = step.arguments["dim"], step.arguments["keepdim"]
        variance = step.first.square().mean(dims, keepdim=keepdim)
    return variance if mean is None else (variance, mean * (not in_result))


def centring(trial: Trial) -> Iterator[Guess]:
    """A layer norm where an RMS norm is meant, or the reverse, in the result or the variance."""
    tape, kept = trial.tape, "mean not subtracted"
    subtractions: dict[int, Edit] = {
        step.number: having(other=0)
        for step in tape.named("sub")
        if "other" in step.sources and tape.origin(step.sources["other"]).name == "mean"
    }
    yield from (edited(kept, "", {number: edit}) for number, edit in subtractions.items())
    if len(subtractions) > 1:
        yield edited(kept, "", subtractions)
    for step in tape.named("var var_mean"):
        parts = {"": (True, True), "in the variance": (True, False), "in the result": (False, True)}
        for where, choice in parts.items():
            edits = {step.number: partial(_uncentred, *choice)}
            yield edited(kept, where, {**edits, **subtractions} if choice[1] else edits)
    for step in tape.forward:
        if (x := _squared(tape, step)) is None or not step.arguments.get("dim"):
            continue
        centre = partial(_centred, step.arguments["dim"])
        if x.number in subtractions:
            square = {step.inputs[0]: partial(_square_of, x.inputs[0])}
            yield edited(kept, "in the variance", square)
        else:
            yield edited("mean subtracted", "", {x.number: after(centre)})
            square = {step.inputs[0]: partial(_square_of, x.number, change=centre)}
            yield edited("mean subtracted", "in the variance", square)


def _square_of(number: int, step: Step, change: Change = torch.clone) -> Any:
    return change(step.values[number]).square()


def gain_offset(trial: Trial) -> Iterator[Guess]:
    """A weight where 1 + weight is meant, as in Gemma's norms, or the reverse."""
    tape = trial.tape
    if not any(_is_root(tape, step) or "norm" in step.name for step in tape.forward):
        return
    for position, _ in trial.floats():
        name = trial.names[position]
        for user in tape.users(position) if position < len(trial.case.inputs) else ():
            if user.name == "add" and 1 in (tape.constant(user, x) for x in ("self", "other")):
                variant = changing({position: lambda gain: gain - 1})
                yield Guess("gain offset", f"{name} for 1 + {name}", variant)
            elif user.name == "mul":
                variant = changing({position: lambda gain: gain + 1})
                yield Guess("gain offset", f"1 + {name} for {name}", variant)
                break
