"""Hypotheses that the values themselves suggest: a factor, or elements that were not written."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .fitting import shortest_first
from .guess import Guess, Rank, Variant, edited
from .phrases import formula
from .tape import MOVES, PRODUCTS, WRITES, Step
from .trial import Trial

_OLD = "the values from before"


def zero_gradient(trial: Trial) -> Iterator[Guess]:
    """Nothing was written at all."""
    if not trial.got.any():
        kind = ("zero gradient", "") if trial.backward else ("unwritten result", "all zeros")
        yield Guess(*kind, trial.got)


def _sizes(trial: Trial) -> dict[int, str]:
    """The counts that a kernel might divide by, or forget to, each under its likeliest name."""
    sizes: dict[int, str] = {}
    for position, (name, tensor) in enumerate(zip(trial.names, trial.operands, strict=True)):
        shape = tensor.shape
        for first in range(len(shape)):
            for last in range(first, len(shape)):
                dims = f"dimension {first}" if first == last else f"dimensions {first} to {last}"
                label = (
                    "the batch size" if position == last == 0 else f"the size of {dims} of {name}"
                )
                count = math.prod(shape[first : last + 1])
                if count > 1 and (count not in sizes or (first == last and " to " in sizes[count])):
                    sizes[count] = label
    return sizes


def _likely_factors(trial: Trial) -> Iterator[tuple[float, str]]:
    yield -1, "-1, the wrong sign"
    sizes = {} if trial.phase == "optimizer" else _sizes(trial)
    for size, label in sizes.items():
        yield size, f"{size}, {label}"
        yield 1 / size, f"1/{size}, one over {label}"
    yield from ((2, "2"), (0.5, "1/2"))
    for size, label in sizes.items():
        yield size**0.5, f"{size**0.5:.6g}, the root of {label}"
        yield size**-0.5, f"{size**-0.5:.6g}, one over the root of {label}"


def constant_factor(trial: Trial) -> Iterator[Guess]:
    """The whole result scaled; for an optimizer, the whole step."""
    base = torch.zeros(())
    if trial.phase == "optimizer" and trial.target.kind == "value":
        base = trial.operands[0]
    right, got = trial.reference - base, trial.got - base
    telling = right.isfinite() & got.isfinite() & (right.abs() > 2 * trial.expected.tight)
    weighted = (right * trial.weights**2)[telling]
    fitted = float((weighted * got[telling]).sum() / (weighted * right[telling]).sum())
    if not 0 < abs(fitted) < math.inf or not trial.distance(base + right * fitted) < trial.error:
        return

    def guess(factor: float, specifics: str, rank: Rank) -> Guess:
        scaled = Variant(finish=lambda result: base + (result - base) * factor)
        return Guess("constant factor", specifics, scaled, rank, max(abs(factor), 1))

    def guesses() -> Iterator[Guess]:
        for factor, specifics in _likely_factors(trial):
            if math.isclose(factor, fitted, rel_tol=0.05):
                yield guess(factor, specifics, Rank.FIXED)
        nearly = 1.5 * trial.distance(base + right * fitted) + 1e-3
        for factor in shortest_first(fitted):
            if trial.distance(base + right * factor) <= nearly:
                yield guess(factor, f"{factor:.9g}", Rank.ONE_NUMBER)
                return

    yield from trial.first_fitting(guesses())


def _slices(mask: Tensor, dim: int) -> Tensor:
    """Which slices along `dim` are all true, in a shape that broadcasts."""
    shape = [size if each == dim else 1 for each, size in enumerate(mask.shape)]
    return (~mask).sum_to_size(shape) == 0


def _from_end(flags: Tensor) -> Tensor:
    return flags.flatten().flip(0).cummin(0).values.flip(0).reshape(flags.shape)


def _from_start(flags: Tensor) -> Tensor:
    return flags.flatten().cummin(0).values.reshape(flags.shape)


def regions(mask: Tensor, wrong: Tensor) -> Iterator[tuple[str, str]]:
    """Names the tails, rows and borders that lie within `mask` and hold all that is `wrong`."""

    def holds(region: Tensor) -> bool:
        return not region.all() and not (wrong & ~region).any()

    edges = []
    for dim, size in enumerate(mask.shape if mask.dim() > 1 else ()):
        whole, hit = _slices(mask, dim), (~_slices(~wrong, dim)).flatten().nonzero()
        first, last = int(hit[0]), int(hit[-1])
        edges.append(_from_start(whole) | _from_end(whole))
        if first == last and holds(whole):
            yield "row" if dim < mask.dim() - 1 else "column", f"index {first} of dimension {dim}"
        elif holds(_from_end(whole)):
            yield "tail", f"the last {size - first} of {size} along dimension {dim}"
        elif holds(edges[-1]):
            yield "border", f"the ends of dimension {dim}"
    if holds(_from_end(mask)):
        count = mask.numel() - int(wrong.flatten().nonzero()[0])
        yield "tail", f"the last {count} of {mask.numel()} elements"
    if edges and holds(edges[-1] | edges[-2]):
        yield "border", "the edges of the last two dimensions"


def _earlier_contents(trial: Trial) -> Iterator[Tensor]:
    """For each operand that the op updates, where the result still holds its values."""
    tape = trial.tape
    written = {
        tape.origin(step.number, f"{WRITES} {MOVES}").number for step in tape.named(WRITES + " cat")
    }
    for position, before in trial.floats():
        is_updated = trial.phase in ("optimizer", "state") or (
            position in written and not tape.named("mul")
        )
        if is_updated and before.shape == trial.got.shape:
            # A narrow kernel may have rounded what it only copied.
            unit = trial.case.precision.narrow.unit if trial.case.precision.narrow else 0
            yield (trial.got - before).abs() <= 2 * unit * before.abs()


def unwritten(trial: Trial) -> Iterator[Guess]:
    """A region that holds one filler, or what was there before, while the rest is right."""
    got = trial.got
    fillers = {"zeros": got == 0, "uninitialised memory": trial.untouched}
    first = float(got[trial.wrong][0])
    if first != 0 and math.isfinite(first) and int(trial.wrong.sum()) >= 4:
        fillers[f"{first:.9g} throughout"] = got == first
    for before in _earlier_contents(trial):
        if not (trial.wrong & ~before).any():
            fillers = {_OLD: before}
    for content, mask in fillers.items():
        if (trial.wrong & ~mask).any():
            continue
        values = torch.where(trial.wrong, got, trial.reference)
        for shape, where in regions(mask, trial.wrong):
            yield Guess(f"unwritten {shape}", f"{where}, with {content}", values)
            break
        else:
            if (
                mask.all()
                or mask is trial.untouched
                or (content == _OLD and trial.tape.named(WRITES))
            ):
                yield Guess("unwritten result", f"it holds {content}", values)


def uncleared(trial: Trial) -> Iterator[Guess]:
    """`+=` into a result or a total that was not cleared first, or a write that adds."""
    kind = "uncleared result"
    for position, operand in trial.floats():
        if operand.numel() == trial.got.numel() and trial.phase != "optimizer":
            added = Variant(finish=partial(_with, operand))
            if not trial.anew and (trial.backward or not trial.tape.live >> position & 1):
                yield Guess(kind, f"it is added to {trial.names[position]}", added, Rank.INDIRECT)
    for step in trial.sites("index_put"):
        if not step.arguments["accumulate"]:
            yield edited(kind, "a write adds to what was there", {step.number: _accumulating})
    for step in trial.sites(PRODUCTS + " sum mean amax"):
        rank = step.result.dim()
        for dim in (None, *range(rank)) if rank > 1 else (None,) * rank:
            where = "from one to the next" if dim is None else f"along dimension {dim}"
            said = f"{formula(trial, step.number)} is not reset {where}"
            yield edited(kind, said, {step.number: partial(_carried, dim)}, Rank.INDIRECT)


def _carried(dim: int | None, step: Step) -> Any:
    result = step.run()
    own, dim = (result.flatten(), 0) if dim is None else (result, dim)
    return (own.cummax(dim).values if step.name == "amax" else own.cumsum(dim)).view_as(result)


def _with(old: Tensor, result: Tensor) -> Tensor:
    return result + old.reshape(result.shape)


def _accumulating(step: Step) -> Any:
    return step.run(accumulate=True)
