"""Hypotheses about a rotary embedding, which is recognised by what it does to a probing input."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .fitting import estimate, sizes_in
from .formats import rounded
from .guess import Guess, Rank, Variant
from .masks import compact
from .tape import MOVES, Edit, Step, Tape, is_float, once_per_tape
from .trial import Trial

PAIRING, DIRECTION, OFFSET = "another rotary pairing", "rotary direction", "position offset"
BASE, ROUNDED = "another rotary base", "rounded angles"
_LINEAR = (
    f"{MOVES} mul neg add sub index index_select index_put gather bmm mm conj "
    "empty_like zeros_like new_empty new_zeros"
)
_BASES = [1e2, 5e2, 1e3, 5e3, 1e4, 2e4, 2.5e4, 5e4, 1e5, 1.5e5, 5e5, 1e6, 5e6, 1e7, 1e8]


@dataclass(frozen=True)
class Turn:
    """Turns pairs among the first `width` places of the last dimension, and keeps the others."""

    neighbours: bool  # or else place i goes with place i + width / 2
    width: int
    # For each pair (a, b), which becomes (a cos + b minus_sin, a sin + b other_cos).
    cos: Tensor
    minus_sin: Tensor
    sin: Tensor
    other_cos: Tensor

    def split(self, x: Tensor) -> tuple[Tensor, Tensor]:
        if self.neighbours:
            return x[..., : self.width : 2], x[..., 1 : self.width : 2]
        return x[..., : self.width // 2], x[..., self.width // 2 : self.width]

    def joined(self, first: Tensor, second: Tensor) -> Tensor:
        return torch.stack([first, second], -1 if self.neighbours else -2).flatten(-2)

    def __call__(self, x: Tensor, *, in_place: bool = False) -> Tensor:
        a, b = self.split(x)
        first = a * self.cos + b * self.minus_sin
        second = (first if in_place else a) * self.sin + b * self.other_cos
        return torch.cat([self.joined(first, second), x[..., self.width :]], -1)

    def with_tables(self, cos: Tensor, sin: Tensor) -> Turn:
        return Turn(self.neighbours, 2 * cos.shape[-1], cos, -sin, sin, cos)

    def by(self, angles: Tensor) -> Turn:
        return self.with_tables(angles.cos(), angles.sin())


@dataclass(frozen=True)
class Rotation:
    """A turn that takes one step's result to another's."""

    source: int
    result: Step
    turn: Turn
    steps: int  # the set of those that make it, its tables' among them
    positions: Tensor | None = None  # known if the op computes its own angles
    frequencies: Tensor | None = None

    def edit(self, turn: Callable[[Tensor], Tensor]) -> Edit:
        shape = self.result.result.shape
        return lambda step: turn(step.values[self.source]).reshape(shape)


def _ends(tape: Tape, source: Step) -> Iterator[Step]:
    """The later steps through which alone `source` acts, as long as it acts linearly."""
    waiting, multiplied = {source.number: len(tape.readers[source.number])}, False
    for step in tape.of(tape.below[source.number] & ~(1 << source.number)):
        if step.number >= tape.backward_from or not step.among(_LINEAR):
            return
        for number in waiting.keys() & step.inputs:
            waiting[number] -= 1
        multiplied |= step.among("mul bmm mm")
        is_alone = not any(waiting.values())
        waiting[step.number] = len(tape.readers[step.number])
        is_alike = is_float(step.result) and step.result.numel() == source.result.numel()
        if is_alone and multiplied and is_alike:
            yield step


def _response(tape: Tape, source: Step, end: Step, edits: dict[int, Edit], row: Tensor) -> Tensor:
    shape = source.result.shape
    edits = edits | {source.number: lambda _: row.expand(shape).contiguous()}
    values = tape.replay(edits, tape.reached(edits) & tape.above[end.number], {})
    response: Tensor = values[end.number].reshape(shape)
    return response


def _turn(respond: Callable[[Tensor], Tensor], size: int) -> Turn | None:
    reached = respond(torch.eye(1, size)[0]).reshape(-1, size)[:, 1:].ne(0).any(0).nonzero()
    if len(reached) != 1 or 2 * (partner := int(reached) + 1) > size:
        return None
    width, none = size if partner == 1 else 2 * partner, torch.zeros(0)
    turn = Turn(partner == 1, width, none, none, none, none)
    ones = torch.ones(width // 2)
    rows = (turn.joined(*pair) for pair in ((ones, 0 * ones), (0 * ones, ones)))
    (cos, sin), (minus_sin, other_cos) = (
        turn.split(compact(respond(torch.nn.functional.pad(row, (0, size - width)))))
        for row in rows
    )
    pairs = (
        int(sin.reshape(-1, width // 2).ne(0).any(0).nonzero()[-1]) + 1
        if turn.neighbours
        else width // 2
    )
    tables = (each[..., :pairs] for each in (cos, minus_sin, sin, other_cos))
    return Turn(turn.neighbours, 2 * pairs, *tables)


def _angle_for_cosine(step: Step) -> Any:
    if step.among("sin cos"):
        return step.first * (step.name == "cos")
    angles = step.arguments["angle"] if step.name == "polar" else step.first.imag
    return torch.complex(angles, 0 * angles)


def _with_angles(tape: Tape, rotation: Rotation) -> Rotation:
    """Learns the angles by a run in which each cosine gives its angle, and each sine zero."""
    waves: dict[int, Edit] = {
        step.number: _angle_for_cosine
        for step in tape.of(rotation.steps)
        if step.among("sin cos polar") or (step.name == "exp" and step.result.is_complex())
    }
    source, turn = tape.steps[rotation.source], rotation.turn
    if not waves:
        return rotation
    ones = torch.ones(source.result.shape[-1])
    angles = turn.split(compact(_response(tape, source, rotation.result, waves, ones)))[0]
    rows = angles.reshape(-1, angles.shape[-1])
    farthest = rows[rows[:, 0].abs().argmax()]
    positions, frequencies = angles[..., :1], farthest / farthest[0]
    if (positions * frequencies).sin().allclose(turn.sin, atol=1e-6) and (frequencies > 0).all():
        return replace(rotation, positions=positions, frequencies=frequencies)
    return rotation


@once_per_tape
def rotations(tape: Tape) -> list[Rotation]:
    """Each in the shape nearest to its arithmetic, but with the places that it leaves alone."""
    found: list[Rotation] = []
    for source in reversed(tape.forward):
        x = source.result
        if not is_float(x) or not x.dim() or x.shape[-1] < 4 or x.shape[-1] % 2:
            continue
        inner = [each for each in found if tape.feeds(source.number, each.source)]
        for end in _ends(tape, source):
            turn = _turn(partial(_response, tape, source, end, {}), x.shape[-1])
            if turn is None or not turn(x).allclose(end.result.reshape(x.shape), equal_nan=True):
                continue
            is_wider = len(inner) == 1 and (
                turn.width
                == inner[0].turn.width
                == tape.values[inner[0].source].shape[-1]
                < x.shape[-1]
            )
            if is_wider or not inner:
                steps = tape.above[end.number] & ~tape.above[source.number]
                found = [each for each in found if not any(each is x for x in inner)]
                found.append(_with_angles(tape, Rotation(source.number, end, turn, steps)))
            break
    return found


# From a rotation to what a kernel does in its place.
_Other = Callable[[Rotation], Callable[[Tensor], Tensor]]


def _variant(chosen: list[Rotation], other: _Other) -> Variant:
    return Variant({each.result.number: each.edit(other(each)) for each in chosen})


def _repaired(rotation: Rotation) -> Turn:
    return replace(rotation.turn, neighbours=not rotation.turn.neighbours)


def _relaid(repaired: bool, rotation: Rotation) -> Turn:
    """The tables have a column for each place, laid out for the other pairing than is used."""
    turn, other = rotation.turn, _repaired(rotation)
    laid, used = (turn, other) if repaired else (other, turn)
    cos, other_cos = used.split(laid.joined(turn.cos, turn.other_cos))
    minus_sin, sin = used.split(laid.joined(-turn.minus_sin, turn.sin))
    return Turn(used.neighbours, turn.width, cos, -minus_sin, sin, other_cos)


def _signed(first: int, second: int, rotation: Rotation) -> Turn:
    turn = rotation.turn
    return replace(turn, minus_sin=turn.minus_sin * first, sin=turn.sin * second)


def _cut(width: int, keeps_pairs: bool, rotation: Rotation) -> Turn:
    turn = rotation.turn
    if not keeps_pairs:
        return turn.with_tables(turn.cos[..., : width // 2], turn.sin[..., : width // 2])
    turned = torch.arange(turn.width // 2) < width // 2
    return turn.with_tables(torch.where(turned, turn.cos, 1), turn.sin * turned)


def _at(
    rotation: Rotation, angles: Callable[[Tensor, Tensor], Tensor]
) -> Callable[[Tensor], Tensor]:
    """The angles are computed in each run, so that a bound sees their rounding."""
    positions, frequencies = rotation.positions, rotation.frequencies
    assert positions is not None and frequencies is not None
    return lambda x: rotation.turn.by(angles(positions, frequencies.log().exp()))(x)


def _base(rotation: Rotation) -> float:
    assert rotation.frequencies is not None
    return float(rotation.frequencies[1] ** (-rotation.turn.width / 2))


def _spread(width: int, over: int, rotation: Rotation) -> Callable[[Tensor], Tensor]:
    """Turns `width` places, with the frequencies that a width of `over` has."""
    base = _base(rotation)
    return _at(rotation, lambda p, _: p * base ** (torch.arange(0, width, 2) / -over))


def _rebased(base: float, rotation: Rotation) -> Callable[[Tensor], Tensor]:
    power = math.log(base) / math.log(_base(rotation))
    return _at(rotation, lambda positions, frequencies: positions * frequencies**power)


def _stretched(factor: float, rotation: Rotation) -> Callable[[Tensor], Tensor]:
    return _at(rotation, lambda positions, frequencies: positions * factor * frequencies)


def _placed(change: Callable[[Tensor], Tensor], rotation: Rotation) -> Callable[[Tensor], Tensor]:
    return _at(rotation, lambda positions, frequencies: change(positions) * frequencies)


def _narrowed(name: str, parts: str, rotation: Rotation) -> Callable[[Tensor], Tensor]:
    def kept(part: str, x: Tensor) -> Tensor:
        return rounded(x.float().double(), name) if part in parts else x

    return _at(rotation, lambda p, f: kept("angles", kept("positions", p) * kept("frequencies", f)))


def _narrow_tables(name: str, rotation: Rotation) -> Turn:
    turn = rotation.turn
    return turn.with_tables(rounded(turn.cos, name), rounded(turn.sin, name))


def _of_tables(rotation: Rotation, size: int) -> Iterator[tuple[str, str, _Other]]:
    width = rotation.turn.width
    pairing = "halves for neighbours" if rotation.turn.neighbours else "neighbours for halves"
    yield PAIRING, pairing, _repaired
    yield PAIRING, f"{pairing}, with the tables as they are", partial(_relaid, True)
    yield PAIRING, f"the tables are read as if for {pairing.split()[0]}", partial(_relaid, False)
    yield DIRECTION, "it turns the other way", partial(_signed, -1, -1)
    for signs in ((-1, 1), (1, -1)):
        yield DIRECTION, "one of the two sines has the wrong sign", partial(_signed, *signs)
    yield "missing step", "the rotation", lambda _: torch.clone
    said = "the second of each pair is computed from the first one's new value"
    yield "wrong operand", said, lambda each: partial(each.turn, in_place=True)
    for other in sorted({width // 8 * 2, width // 4 * 2, width * 3 // 8 * 2, width - 2} - {0}):
        for keeps_pairs in (False, True):
            said = f"{other} of {size} places are turned, for {width}"
            yield "rotary share", said, partial(_cut, other, keeps_pairs)


def _of_angles(trial: Trial, rotation: Rotation, size: int) -> Iterator[tuple[str, str, _Other]]:
    width, positions = rotation.turn.width, rotation.positions
    assert positions is not None
    for other in sorted({size, size // 4 * 2, size // 8 * 2, size * 3 // 8 * 2} - {0, width}):
        for over in dict.fromkeys((other, width, size)):
            said = f"{other} of {size} places are turned, for {width}"
            yield "rotary share", said, partial(_spread, other, over)
    if width < size:
        base = _base(rotation)
        said = f"{base ** (width / size):.6g} for {base:.6g}, as if all {size} places were turned"
        yield BASE, said, partial(_spread, width, size)
    gaps = positions.unique().diff()
    is_whole = bool(positions.allclose(positions.round())) or not len(gaps)
    unit, start = 1.0 if is_whole else float(gaps.min()), float(positions.min())
    counts = (*range(1, 9), *sizes_in(trial))
    for by in dict.fromkeys([*(sign * n for n in counts for sign in (1, -1)), -start / unit]):
        yield OFFSET, f"{by:+g}", partial(_placed, partial(torch.add, other=by * unit))
    yield OFFSET, "-1, but not below 0", partial(_placed, lambda p: (p - unit).clamp(min=0))
    shape = trial.tape.values[rotation.source].shape[:-1]
    for first in range(len(shape)):
        for last in range(first, len(shape)):
            sizes = [n if first <= dim <= last else 1 for dim, n in enumerate(shape)]
            counted = torch.arange(math.prod(sizes)).view(*sizes, 1) * unit
            dims = f"dimension {first}" if first == last else f"dimensions {first} to {last}"
            for begin in {0.0, start}:
                said = f"positions are counted from {begin:g} along {dims}"
                yield OFFSET, said, partial(_placed, partial(_instead, counted + begin))
    yield OFFSET, "the first position stands for all", partial(_placed, lambda p: p * 0 + start)


def _instead(values: Tensor, _: Tensor) -> Tensor:
    return values


def _fitted(trial: Trial, chosen: list[Rotation]) -> Iterator[Guess]:
    right = _base(chosen[0])

    def rebased(base: float) -> Variant:
        return _variant(chosen, partial(_rebased, base))

    likely = [*_BASES, right**0.5, right**2, 1 / right]
    if base := estimate(trial, rebased, [right, *likely], likely):
        said = f"about {base:.6g} for {right:.6g}"
        yield Guess(BASE, said, rebased(base), Rank.ONE_NUMBER)

    def stretched(factor: float) -> Variant:
        return _variant(chosen, partial(_stretched, factor))

    likely = [2.0**power for power in range(-5, 6)]
    if factor := estimate(trial, stretched, likely, likely):
        said = f"the rotary angles are {factor:.6g} times as large"
        yield Guess("another constant", said, stretched(factor), Rank.ONE_NUMBER)


def rotary(trial: Trial) -> Iterator[Guess]:
    """The pairing, direction, share, positions, base or precision of every rotation, or of one."""
    found = rotations(trial.tape)
    if trial.backward and not trial.anew and not trial.tape.named("softmax safe_softmax"):
        return
    for chosen in [found, *([each] for each in found)] if len(found) > 1 else [found] * len(found):
        rotation = chosen[0]
        size = trial.tape.values[rotation.source].shape[-1]
        others = list(_of_tables(rotation, size))
        has_angles = all(each.positions is not None for each in chosen)
        others += _of_angles(trial, rotation, size) if has_angles else ()
        for kind, said, other in others:
            yield Guess(kind, said, _variant(chosen, other))
        for name in ("bfloat16", "half") if has_angles else ():
            for parts in (
                "angles",
                "positions",
                "frequencies",
                "frequencies and angles",
                "positions, frequencies and angles",
                "positions and angles",
                "positions and frequencies",
            ):
                variant = _variant(chosen, partial(_narrowed, name, parts))
                yield Guess(ROUNDED, f"the {parts} are kept in {name}", variant, tips=True)
            variant = _variant(chosen, partial(_narrow_tables, name))
            yield Guess(ROUNDED, f"sines and cosines are kept in {name}", variant, tips=True)
        yield from _fitted(trial, chosen) if has_angles else ()
