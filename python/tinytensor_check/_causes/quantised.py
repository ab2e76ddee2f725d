"""Hypotheses about small integers that stand for weights: their order, zero, sign and rounding."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .fitting import sizes_in
from .guess import Guess, Variant
from .moves import along_axes, reorderings
from .phrases import formula
from .tape import LOOKUPS, MOVES, PRODUCTS, Step, Tape, once_per_tape
from .trial import Trial, changing

NIBBLE_ORDER, ZERO_POINT = "nibble order", "another zero point"
_UNPACKING = "rshift bitwise_right_shift and bitwise_and remainder fmod floor_divide"
_PACKING = "lshift bitwise_left_shift or bitwise_or"
# Where each field of a word is taken from, by the fields' width.
_FIELD_ORDERS: dict[str, tuple[int, Sequence[int]]] = {
    "the high nibble is taken for the low one": (4, (1, 0)),
    "a word's nibbles are reversed": (4, range(7, -1, -1)),
    "a word's nibbles are in AWQ's order": (4, (0, 4, 1, 5, 2, 6, 3, 7)),
    "a word's even nibbles come before its odd ones": (4, (0, 2, 4, 6, 1, 3, 5, 7)),
    "the high nibble of each byte is taken for the low one": (4, (1, 0, 3, 2, 5, 4, 7, 6)),
    "a word's bytes are reversed": (8, (3, 2, 1, 0)),
    "a byte's pairs of bits are reversed": (2, (3, 2, 1, 0)),
    "the low nibble is taken for both": (4, (0, 0)),
    "the high nibble is taken for both": (4, (1, 1)),
}


def _is_whole(value: Any) -> bool:
    if not isinstance(value, Tensor) or value.dtype == torch.bool or value.is_complex():
        return False
    sample = value[(slice(64),) * value.dim()]
    return value.numel() > 0 and (not value.is_floating_point() or sample.equal(sample.round()))


@once_per_tape
def levels(tape: Tape) -> list[Step]:
    """The steps that give whole numbers of up to 8 bits, on their way to meet a scale."""
    reached = {tape.value} if tape.named("round floor trunc") else set()
    for step in tape.named(PRODUCTS + " mul div"):
        varying = [number for number in step.inputs if not tape.is_constant(number)]
        if len(varying) > 1 and not any(
            x.among("sin cos polar cat") for x in tape.users(step.number)
        ):
            reached.update(varying)
    found = []
    for step in reversed(tape.forward):
        if step.number in reached and _is_whole(step.result) and not tape.is_constant(step.number):
            reached.update(step.inputs[:1] if step.among(LOOKUPS) else step.inputs)
            low, high = (float(each) for each in step.result.aminmax())
            if -256 < low < high - 1 < 255:
                found.append(step)
    return found


def _packed(tape: Tape) -> list[Step]:
    """The operands, and the results, of which several numbers share an element."""
    splits = [
        s
        for s in tape.named(_UNPACKING + " div")
        if s.name != "div" or tape.constant(s, "other") == 16
    ]
    sources = {tape.origin(step.inputs[0], f"{MOVES} {LOOKUPS}") for step in splits}
    return [step for step in tape.forward if step in sources and step.name == "operand"]


def _refielded(bits: int, order: Sequence[int], words: Tensor) -> Tensor:
    whole, mask = words.long(), (1 << bits) - 1
    fields = (
        ((whole >> bits * source) & mask) << bits * place for place, source in enumerate(order)
    )
    return sum(fields, torch.zeros_like(whole)).to(words.dtype)


def nibble_order(trial: Trial) -> Iterator[Guess]:
    """The fields of a byte or a word are taken in another order, or go to other places."""
    tape = trial.tape
    packed = _packed(tape)
    packs = bool(tape.named(_PACKING)) or any(
        tape.constant(s, "other") == 16 for s in tape.named("mul")
    )
    for words, fields in _FIELD_ORDERS.items():
        change = partial(_refielded, *fields)
        yield from (Guess(NIBBLE_ORDER, words, changing({each.number: change})) for each in packed)
        if packs and _is_whole(tape.values[tape.result]):
            yield Guess(NIBBLE_ORDER, words, Variant(finish=change))
    orders = partial(reorderings, sizes=sizes_in(trial))
    shapes = set()
    for step in reversed(tape.forward):
        holds_more = any(
            tape.feeds(each.number, step.number)
            and _is_whole(step.result)
            and step.result.numel() > each.result.numel()
            for each in packed
        )
        if (holds_more or (packs and step.name == "clamp")) and step.result.shape not in shapes:
            shapes.add(step.result.shape)
            for tweak in along_axes(trial, [step.number], orders):
                said = tweak.specifics.replace(formula(trial, step.number), "the unpacked numbers")
                yield Guess(NIBBLE_ORDER, said, tweak.variant)


def _readings(half: int) -> dict[str, Callable[[Tensor], Tensor]]:
    size = 2 * half
    return {
        "unsigned for signed": lambda x: x % size,
        "signed for unsigned": lambda x: (x + half) % size - half,
        f"two's complement for an offset of {half}, or the reverse": lambda x: x % size - half,
    }


def other_levels(trial: Trial) -> Iterator[Guess]:
    """The numbers are counted from another zero, or their top bit is read another way."""
    tape = trial.tape
    steps = [s for s in levels(tape) if not s.among(MOVES) or s.among("cat stack write")]
    for step in steps:
        low, high = (float(each) for each in step.result.aminmax())
        half = 2 if high - low < 4 else 8 if high - low < 16 else 128
        zero = tape.constant(step, "other") if step.name == "sub" else None
        if step.name == "operand" and step in _packed(tape):
            continue
        for by in (1, -1, half, -half, 0.5, -0.5, *([zero] if zero else [])):
            said = (
                f"{zero - by:g} for {zero:g}"
                if zero
                else f"{formula(trial, step.number)} is {by:+g} off"
            )
            yield Guess(ZERO_POINT, said, changing({step.number: partial(torch.add, other=by)}))
        for words, reading in _readings(half).items():
            yield Guess("another signedness", words, changing({step.number: reading}))


_ROUNDINGS: dict[tuple[str, str], Callable[[Tensor], Tensor]] = {
    ("truncation for rounding", "towards zero"): torch.trunc,
    ("truncation for rounding", "downwards"): torch.floor,
    ("truncation for rounding", "upwards"): torch.ceil,
    ("truncation for rounding", "towards zero, after adding 0.5"): lambda x: (x + 0.5).trunc(),
    ("another tie rule", "halves are rounded away from zero"): lambda x: (x + x.sign() / 2).trunc(),
    ("another tie rule", "halves are rounded up"): lambda x: (x + 0.5).floor(),
}


def _rounding(function: Callable[[Tensor], Tensor], offset: float, step: Step) -> Any:
    return function(step.first - offset)


def other_rounding(trial: Trial) -> Iterator[Guess]:
    """A cast where rounding to the nearest whole number is meant."""
    tape, offsets = trial.tape, {}
    for step in trial.sites("round floor trunc"):
        source = tape.steps[step.inputs[0]]
        if step.name == "round":
            offsets[step.number] = 0.0
        elif source.name == "add" and (tape.constant(source, "other") or 0) % 1 == 0.5:
            offsets[step.number] = 0.5
    for (kind, words), function in _ROUNDINGS.items():
        for group in dict.fromkeys([tuple(offsets), *((each,) for each in offsets)]):
            edits = {number: partial(_rounding, function, offsets[number]) for number in group}
            if edits:
                yield Guess(kind, words, Variant(edits), tips=True)
