"""General searches over indexing: an axis is shifted, reordered or read with a wrong stride."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .fitting import sizes_in
from .guess import Tweak, Variant
from .phrases import formula
from .tape import LOOKUPS, MOVES, WRITES, Step, after, before
from .trial import Trial, changing

SHIFTED, PERMUTED = "shifted index", "permuted axis"
# The sorts of move.
SHIFT, ONE_FOR_ALL, STRIDE, REORDER, HALVES = "shift", "one for all", "stride", "reorder", "halves"


class Order(NamedTuple):
    """Place i of an axis takes what is at `source(i)`, or zero if that is outside."""

    action: str
    words: str
    source: Callable[[Tensor], Tensor]

    def apply(self, dim: int, x: Tensor) -> Tensor:
        index = self.source(torch.arange(x.shape[dim]))
        inside = index.clamp(0, x.shape[dim] - 1)
        moved = x.index_select(dim, inside)
        outside = (index != inside).nonzero().flatten()
        return moved.index_fill(dim, outside, 0) if len(outside) else moved


def _shifted(by: int, size: int, end: str, i: Tensor) -> Tensor:
    return {"wrap": (i + by) % size, "repeat": (i + by).clamp(0, size - 1), "zero": i + by}[end]


def _dealt(block: int, hands: int, i: Tensor) -> Tensor:
    return i.view(-1, block // hands, hands).transpose(1, 2).flatten()


def _reversed(block: int, i: Tensor) -> Tensor:
    return i.view(-1, block).flip(1).flatten()


def _halves_swapped(block: int, i: Tensor) -> Tensor:
    return i.view(-1, block).roll(block // 2, 1).flatten()


def shifts(size: int) -> Iterator[Order]:
    """A neighbour is read, one index stands for all, or the index advances at the wrong pace."""
    for by, word in ((1, "the next"), (-1, "the previous")):
        for end in ("repeat", "wrap", "zero"):
            yield Order(SHIFT, f"{word} is read", partial(_shifted, by, size, end))
    yield Order(ONE_FOR_ALL, "the first stands for all", torch.zeros_like)
    yield Order(ONE_FOR_ALL, "the last stands for all", lambda i: i * 0 + size - 1)
    if size > 2:
        yield Order(STRIDE, "i // 2 is read for i", lambda i: i // 2)
        yield Order(STRIDE, "2 i is read for i", lambda i: 2 * i % size)
        yield Order(STRIDE, "2 i is read for i", lambda i: (2 * i).clamp(max=size - 1))
        yield Order(STRIDE, "the first of each pair stands for both", lambda i: i // 2 * 2)
    for period in {size // 2, 4, 8, 16, 32, 64, 128, 256} - {0, 1}:
        if period < size and period * 16 >= size:
            yield Order(
                STRIDE, f"i % {period} is read for i", partial(torch.remainder, other=period)
            )


def reorderings(size: int, sizes: Sequence[int]) -> Iterator[Order]:
    """Permutations of an axis, as a whole and in blocks. `sizes` suggest the blocks."""
    parts = [each for each in sorted({2, 4, 8, 16, 32, 64, 128, *sizes}) if size % each == 0]
    for block in dict.fromkeys([size, *parts]):
        within = "" if block == size else f" in blocks of {block}"
        if block == size or block <= 8:
            yield Order(REORDER, f"it is reversed{within}", partial(_reversed, block))
        if block > 2 and block % 2 == 0:
            action = HALVES if block == size else REORDER
            yield Order(action, f"its halves are swapped{within}", partial(_halves_swapped, block))
        hands = {2, block // 2, *(parts if block == size else ())}
        for count in sorted(each for each in hands if 1 < each < block and block % each == 0):
            words = f"it is read as {block // count} x {count} for {count} x {block // count}"
            words = {2: "even places come before odd ones"}.get(count, words)
            words = "its halves are interleaved" if count * 2 == block > 4 else words
            yield Order(REORDER, words + within, partial(_dealt, block, count))


def along_axes(
    trial: Trial, numbers: Sequence[int], orders: Callable[[int], Iterator[Order]]
) -> Iterator[Tweak]:
    """Moves along each axis of some steps' results of one shape, or else of the op's result."""
    shape = trial.tape.values[numbers[0]].shape if numbers else trial.got.shape
    name = " and ".join(formula(trial, each) for each in numbers) or "the result"
    for dim, size in enumerate(shape):
        for order in orders(size) if size > 1 else ():
            move = partial(order.apply, dim)
            variant = changing(dict.fromkeys(numbers, move)) if numbers else Variant(finish=move)
            kind = PERMUTED if order.action in (REORDER, HALVES) else SHIFTED
            said = f"along dimension {dim} of {name}, {order.words}"
            subject = numbers[0] if numbers else trial.tape.result
            yield Tweak(kind, said, variant, subject, order.action, dim - len(shape))


def _all_orders(sizes: Sequence[int], size: int) -> Iterator[Order]:
    yield from shifts(size)
    yield from reorderings(size, sizes)


def moved_operands(trial: Trial) -> Iterator[Tweak]:
    """An operand, all those of one shape, or the result is indexed wrongly."""
    orders = partial(_all_orders, sizes_in(trial))
    alike: dict[torch.Size, list[int]] = {}
    for position in sorted(range(len(trial.operands)), key=lambda n: trial.operands[n].numel()):
        yield from along_axes(trial, [position], orders)
        yield from _strided(trial, position)
        if position < len(trial.case.inputs):
            alike.setdefault(trial.operands[position].shape, []).append(position)
    for positions in alike.values():
        for group in dict.fromkeys([tuple(positions), tuple(positions[-2:])]):
            yield from along_axes(trial, group, orders) if len(group) > 1 else ()
    yield from along_axes(trial, [], orders)


def moved_intermediates(trial: Trial) -> Iterator[Tweak]:
    """A value inside the op is indexed wrongly, or an operand in the shape that it is given."""
    orders = partial(_all_orders, sizes_in(trial))
    for step in trial.steps:
        is_new = not step.among(MOVES + " operand neg") or step.among("view item slice cat stack")
        if is_new and isinstance(step.result, Tensor) and step.number != trial.tape.result:
            yield from along_axes(trial, [step.number], orders)


def _restrided(dim: int, stride: int, offset: int, wraps: bool, x: Tensor) -> Tensor:
    places = torch.arange(x.numel()).view(x.shape)
    own = places.stride(dim)
    places = places + places // own % x.shape[dim] * (stride - own) + offset
    return x.reshape(-1)[places % x.numel() if wraps else places.clamp(0, x.numel() - 1)]


def _strided(trial: Trial, position: int) -> Iterator[Tweak]:
    x, name = trial.operands[position], trial.names[position]

    def tweak(kind: str, said: str, dim: int, stride: int, offset: int) -> Iterator[Tweak]:
        stays_inside = stride < x.stride(dim) and not offset
        for wraps in (True,) if stays_inside else (True, False):
            variant = changing({position: partial(_restrided, dim, stride, offset, wraps)})
            yield Tweak(kind, said, variant, position, SHIFT if offset else STRIDE, dim - x.dim())

    for by, word in ((1, "next"), (-1, "previous")) if x.dim() > 1 else ():
        yield from tweak(SHIFTED, f"in {name}, the {word} element is read", 0, x.stride(0), by)
    for dim in range(x.dim() - 1):
        own, inner = x.stride(dim), x.stride(dim + 1)
        lengths = {x.shape[dim + 1] + 1, x.shape[dim + 1] - 1, x.shape[dim + 1] // 2, 1}
        for stride in sorted({each * inner for each in (*lengths, *sizes_in(trial))} - {own, 0}):
            if x.shape[dim] > 1 and stride < x.numel():
                said = f"{stride} for {own}, along dimension {dim} of {name}"
                yield from tweak("wrong stride", said, dim, stride, 0)


def _indices(step: Step) -> Iterator[tuple[int, int]]:
    """The steps that give a lookup's or a write's indices, each with the length that it indexes."""
    table = step.first
    if step.name == "embedding":
        yield step.sources["indices"], len(table)
    elif "indices" in step.template:
        for dim, link in enumerate(step.template["indices"]):
            if link is not None and step.values[link.number].dtype != torch.bool:
                yield link.number, table.shape[dim]
    elif "index" in step.sources and "dim" in step.template:
        yield step.sources["index"], table.shape[step.arguments["dim"]]


def _with_index(number: int, change: Callable[[Tensor], Tensor], step: Step) -> Any:
    """Changes one index for this step alone."""
    values = list(step.values)
    values[number] = change(values[number])
    return Step(step.number, step.name, step.primitive, step.template, values).run()


def _counting(size: int, along_last: bool, index: Tensor) -> Tensor:
    places = torch.arange(index.numel()).view(index.shape)
    return (places % index.shape[-1] if along_last else places) % size


def shifted_indices(trial: Trial) -> Iterator[Tweak]:
    """A whole number is one off, as an operand, in a range, in a slice or where it is looked up."""
    for step in trial.sites(f"{LOOKUPS} {WRITES}"):
        for number, size in _indices(step):
            index = formula(trial, number)
            changes: list[tuple[str, Callable[[Tensor], Tensor]]] = [
                (f"{index} {by:+} is looked up", partial(_shifted, by, size, end))
                for by in (1, -1)
                for end in ("repeat", "wrap")
            ]
            said = f"places are taken in order, and not from {index}"
            changes += [(said, partial(_counting, size, each)) for each in (True, False)]
            changes.append((f"{index} is counted from 0", lambda i: i - i.min()))
            changes += [
                (f"{index} is kept in {bits} bits", partial(torch.remainder, other=2**bits))
                for bits in (8, 16)
                if size > 2**bits
            ]
            changes.append((f"0 is looked up for {index}", torch.zeros_like))
            for said, change in changes:
                variant = Variant({step.number: partial(_with_index, number, change)})
                yield Tweak(SHIFTED, said, variant, number, SHIFT)
                if len(readers := trial.tape.readers[number]) > 1 and step is readers[0]:
                    yield Tweak(SHIFTED, said, changing({number: change}), number, SHIFT)
    for step in trial.steps:
        dtype = getattr(step.result, "dtype", None)
        is_whole = dtype in (torch.int64, torch.int32) and not step.among(MOVES)
        for by in (1, -1):
            said = f"{formula(trial, step.number)} {by:+}"
            if is_whole or step.name == "arange" or (step.name == "operand" and _is_count(step)):
                variant = Variant({step.number: after(partial(torch.add, other=by))})
                yield Tweak(SHIFTED, said, variant, step.number, SHIFT)
            elif step.among("slice select"):
                move = partial(
                    Order(SHIFT, "", partial(torch.add, other=by)).apply, step.arguments["dim"]
                )
                said = f"a slice of {formula(trial, step.number)} starts {by:+} off"
                variant = Variant({step.number: before("self", move)})
                yield Tweak(SHIFTED, said, variant, step.number, SHIFT)
        if step.name == "cumsum":
            variant = Variant({step.number: lambda each: each.run() - each.first})
            yield Tweak(
                SHIFTED, "a running sum leaves out its own term", variant, step.number, SHIFT
            )


def _is_count(step: Step) -> bool:
    x = step.result
    return x.is_floating_point() and bool(((x == x.round()) & (x >= 0)).all())
