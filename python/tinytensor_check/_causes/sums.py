"""Hypotheses about which terms reach a result: an overwritten sum, skipped terms, a tie rule."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .._rounding.case import in_float64
from .fitting import estimate_count
from .guess import Guess, Rank, Variant, edited
from .tape import PRODUCTS, Step, before, is_float
from .trial import Trial

OVERWRITTEN = "gradient overwritten instead of summed"
SKIPPED = "skipped terms"
_SCATTERS = "index_put unsafe_index_put scatter_add index_add"
# The search for overwritten sums runs the op once a slice: a limit on slices times elements.
MOST_WORK = 2**29
# A nudge, relative to a value, that parts ties in float64 and reorders no two float32 numbers.
NUDGE = 2.0**-28
# Elements take turns to win their ties. Two that lie a multiple of this apart share a turn.
TURNS = 37


def _last_writer(trial: Trial, labels: Tensor, inputs: dict[int, Tensor]) -> Tensor | None:
    """The gradient if, of the upstream gradient's labelled parts, the last to reach it stays.

    What a part reaches is judged at `inputs`.
    """
    position, upstream = len(trial.operands) - 1, trial.operands[-1]
    generic = torch.rand(upstream.shape, generator=torch.Generator().manual_seed(0)).double() + 1
    count = int(labels.max()) + 1

    def reach(part: Tensor) -> Tensor:
        return trial.run_with(inputs | {position: generic * part}) != 0

    def alone(label: int) -> Tensor:
        return trial.run_with({position: upstream * (labels == label)})

    def refutes(values: Tensor, where: Tensor) -> bool:
        return bool((where & ~((values - trial.got).abs() <= 2 * trial.expected.worst)).any())

    values, reached = alone(count - 1), reach(labels == count - 1)
    if refutes(values, reached):
        return None
    # Before every part is run, one wrong element's last writer is found by bisection and tried.
    witness = (trial.wrong.flatten().cumsum(0) == 1).view_as(reached) & trial.wrong
    first_unreached = bisect_left(range(count), True, key=lambda n: not reach(labels >= n)[witness])
    if refutes(alone(first_unreached - 1), witness):
        return None
    for label in reversed(range(count - 1)):
        if reached.all():
            break
        new = reach(labels == label) & ~reached
        values, reached = torch.where(new, alone(label), values), reached | new
        if refutes(values, new):
            return None
    return values


def overwritten(trial: Trial) -> Iterator[Guess]:
    """`=` where `+=` is meant, so that only the last contribution stays."""
    if trial.phase == "accumulate":
        for position, share in trial.floats():
            yield Guess(OVERWRITTEN, f"only {trial.names[position]} is left", share)
    if trial.backward:
        yield from trial.first_fitting(_overwritten_gradients(trial))


def _overwritten_gradients(trial: Trial) -> Iterator[Guess]:
    for step in trial.sites(_SCATTERS):
        yield edited(OVERWRITTEN, "at repeated indices", {step.number: _assign})
    shape = trial.operands[-1].shape
    elements = max(sum(each.numel() for each in trial.operands), 2**16)
    generator = torch.Generator().manual_seed(0)
    # A kernel also writes where a factor happens to be zero, unless the values choose the place.
    dense = {i: torch.rand(x.shape, generator=generator).double() + 1 for i, x in trial.floats()}
    spans = [(0, last) for last in range(len(shape))] + [(dim, dim) for dim in range(1, len(shape))]
    for first, last in spans:
        sizes = [size if first <= dim <= last else 1 for dim, size in enumerate(shape)]
        if not 1 < math.prod(sizes) <= MOST_WORK // elements:
            continue
        dims = f"dimension {first}" if first == last else f"dimensions {first} to {last}"
        for inputs in (dense, {}):
            values = _last_writer(trial, torch.arange(math.prod(sizes)).view(sizes), inputs)
            if values is not None:
                yield Guess(OVERWRITTEN, f"the last along {dims} of the result wins", values)


def _assign(step: Step) -> Any:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # so that the last of several writes is the one that stays
    try:
        if "put" in step.name:
            return step.run(accumulate=False)
        assign = torch.scatter if step.name == "scatter_add" else torch.index_copy
        return assign(*list(step.arguments.values())[:4])
    finally:
        torch.set_num_threads(threads)


def tiles(count: int) -> list[int]:
    """The sizes in which a kernel might walk through `count` terms."""
    powers = {2**power for power in range(14)} | {24, 48, 96}
    shares = {-(-count // parts) for parts in (2, 3, 4, 8)}
    return sorted(each for each in powers | shares if each < count)


def usual_losses(count: int) -> Iterator[tuple[str, Tensor]]:
    """Which of a sum's terms kernels tend to lose, in words and as flags."""
    places = torch.arange(count)
    for kept in sorted({count - 1, *(count // size * size for size in tiles(count))}, reverse=True):
        if 0 < kept < count:
            yield lost_end(count, True, count - kept)
    if count > 1:
        yield lost_end(count, False, 1)
    if count > 3:
        yield f"every second of {count}", places % 2 == 1


def lost_end(count: int, is_last: bool, lost: int) -> tuple[str, Tensor]:
    """The first or the last terms, in words and as flags."""
    flags = torch.arange(count) >= count - lost if is_last else torch.arange(count) < lost
    return f"the {'last' if is_last else 'first'} {lost} of {count}", flags


def estimated_losses(
    trial: Trial, count: int, variant: Callable[[Tensor], Variant]
) -> Iterator[tuple[str, Tensor]]:
    """Any number of terms at either end, and the last term of each tile."""

    def losing(is_last: bool, lost: int) -> Variant:
        return variant(lost_end(count, is_last, lost)[1])

    for is_last in (True, False):
        if lost := estimate_count(trial, partial(losing, is_last), count):
            yield lost_end(count, is_last, lost)
    for size in tiles(count)[2:8]:
        yield f"the last of each {size}", torch.arange(count) % size == size - 1


def summed_along(step: Step) -> tuple[str, int] | None:
    """The argument that holds a sum's terms, and the dimension along which they lie."""
    name = step.factors[0]
    terms, dims = step.arguments[name], step.arguments.get("dim")
    if not is_float(terms) or not terms.dim():
        return None
    if step.among(PRODUCTS + " dot"):
        return name, -1
    dims = [dims] if isinstance(dims, int) else dims or range(terms.dim())
    long = [dim for dim in dims if terms.shape[dim] > 1]
    return (name, long[0]) if long else None


def _without(dim: int, lost: Tensor, terms: Tensor) -> Tensor:
    return terms.index_fill(dim, lost.nonzero().flatten(), 0)


def _losing(places: dict[int, tuple[str, int]], lost: Tensor) -> Variant:
    return Variant(
        {n: before(name, partial(_without, dim, lost)) for n, (name, dim) in places.items()}
    )


def _sums(trial: Trial) -> Iterator[tuple[int, Callable[[Tensor], Variant]]]:
    """Each sum, and all those of one length together: their length, and how they lose terms."""
    sums: dict[int, dict[int, tuple[str, int]]] = {}
    for step in trial.sites(PRODUCTS + " sum mean dot linalg_vector_norm"):
        if place := summed_along(step):
            count = step.arguments[place[0]].shape[place[1]]
            sums.setdefault(count, {})[step.number] = place
    for count, places in sums.items():
        for group in dict.fromkeys([*((number,) for number in places), tuple(places)]):
            yield count, partial(_losing, {number: places[number] for number in group})


def skipped_terms(trial: Trial) -> Iterator[Guess]:
    """A sum that starts one late, or stops one short or at its last whole vector."""
    for count, variant in _sums(trial):
        for which, lost in usual_losses(count):
            yield Guess(SKIPPED, f"{which} in a sum", variant(lost), Rank.INDIRECT)
    for step in trial.sites(_SCATTERS) if not trial.backward else ():
        yield edited(SKIPPED, "only the last write to each place stays", {step.number: _assign})


def skipped_slices(trial: Trial) -> Iterator[Guess]:
    """A sum that loses any number of terms."""
    for count, variant in _sums(trial):
        for which, lost in estimated_losses(trial, count, variant):
            yield Guess(SKIPPED, f"{which} in a sum", variant(lost), Rank.INDIRECT)


def _restarted(tile: int, step: Step) -> Any:
    dim = step.arguments["dim"]
    return torch.cat([step.run(self=part) for part in step.first.split(tile, dim)], dim)


def lost_carry(trial: Trial) -> Iterator[Guess]:
    """A running sum or product that starts afresh in each tile."""
    for step in trial.sites("cumsum cumprod logcumsumexp"):
        for tile in tiles(step.first.shape[step.arguments["dim"]]):
            said = f"a running {step.name.removeprefix('cum')} starts afresh every {tile} terms"
            yield edited(SKIPPED, said, {step.number: partial(_restarted, tile)}, Rank.INDIRECT)


def tie_rule(trial: Trial) -> Iterator[Guess]:
    """Equal candidates, or a value exactly at a kink, treated otherwise than PyTorch does."""
    if trial.backward:
        yield from trial.first_fitting(_tie_rules(trial))
    elif trial.tape.named("argmax argmin max min topk sort max_pool2d_with_indices"):
        for position, x in trial.floats():
            for word, sign in (("last", 1), ("first", -1)):
                values = trial.run_with({position: x + sign * _nudge(x) * _ramp(x)})
                yield Guess("another tie rule", f"the {word} of equal values wins", values)


def _nudge(x: Tensor) -> Tensor:
    return x.abs().clamp(1e-30, 1e30) * NUDGE


def _ramp(x: Tensor) -> Tensor:
    return torch.arange(1, x.numel() + 1).view(x.shape).double() / x.numel()


def _tie_rules(trial: Trial) -> Iterator[Guess]:
    position, upstream = trial.target.position, len(trial.operands) - 1
    x = trial.operands[position]
    nudge, ramp, order = _nudge(x), _ramp(x), torch.arange(x.numel()).view(x.shape)

    def gradient(push: Tensor, divisor: Tensor | float = 1) -> Tensor:
        operands = {position: x + nudge * push, upstream: trial.operands[upstream] / divisor}
        return trial.run_with(operands)

    def guess(specifics: str, values: Tensor) -> Guess:
        return Guess("another tie rule", specifics, values)

    rising, falling = gradient(ramp), gradient(-ramp)
    if not ((rising - falling).abs() > trial.expected.tight).any():
        return
    above, below = gradient(torch.ones(())), gradient(-torch.ones(()))
    yield guess("at a kink, the slope from above", above)
    yield guess("at a kink, the slope from below", below)
    yield guess("at a kink, the mean of both slopes", (above + below) / 2)
    yield guess("the last of equal values wins", rising)
    yield guess("the first of equal values wins", falling)
    turns = [(order % TURNS == turn).double() for turn in range(min(TURNS, x.numel()))]

    def as_winners(divisor: Tensor | float) -> Tensor:
        return torch.stack([gradient(turn, divisor) * turn for turn in turns]).sum(0)

    yield guess("each of equal values gets the whole gradient", as_winners(1))

    def value(push: Tensor) -> Any:
        inputs = trial.operands[:upstream]
        with in_float64():
            return trial.case.function(
                *inputs[:position], x + nudge * push, *inputs[position + 1 :]
            )

    # A result moves in as many turns as it has equal candidates.
    level = value(torch.zeros(()))
    ties = torch.stack([value(turn) != level for turn in turns]).sum(0).clamp(min=1)
    yield guess("equal values share the gradient", as_winners(ties))
