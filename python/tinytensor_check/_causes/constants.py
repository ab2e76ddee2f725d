"""General searches over the numbers in a formula: each is replaced by likely ones, or estimated."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .fitting import estimate, sizes_in
from .guess import Tweak, Variant
from .phrases import argument, formula, place
from .tape import MOVES, Step, before, is_float
from .terms import blends
from .trial import Trial, changing

ANOTHER_CONSTANT = "another constant"
_ARGUMENTS = (
    "self other exponent min max min_val max_val value diagonal beta threshold negative_slope "
    "ord weight delta alpha"
)


class _Constant(NamedTuple):
    value: float
    places: list[tuple[Step, str]]

    def variant(self, other: float) -> Variant:
        return Variant({s.number: before(name, partial(_set, other)) for s, name in self.places})

    def tweak(self, trial: Trial, other: float) -> Tweak:
        step = self.places[0][0]
        said = f"{other:.6g} for {self.value:.6g}, {place(trial, step)}"
        return Tweak(ANOTHER_CONSTANT, said, self.variant(other), step.number)


def _set(number: float, old: Any) -> Any:
    return old.new_full(old.shape, number) if isinstance(old, Tensor) else number


def _constants(trial: Trial) -> Iterator[_Constant]:
    """Each number in all the places that have it, and then in each place alone."""
    found: dict[float, list[tuple[Step, str]]] = {}
    for step in trial.steps:
        for name in step.template if not step.among(MOVES + " operand constant") else ():
            is_a_default = name in ("alpha", "beta") and step.among("add sub rsub addmm baddbmm")
            value = trial.tape.constant(step, name) if name in _ARGUMENTS.split() else None
            if value is not None and not (is_a_default and value == 1):
                size = abs(value) if step.among("clamp hardtanh") else value
                found.setdefault(size, []).append((step, name))
    for value, places in found.items():
        signed = [trial.tape.constant(step, name) for step, name in places]
        if len(places) > 1 and len(set(signed)) == 1:
            yield _Constant(value, places)
        for each, own in zip(places, signed, strict=True):
            yield _Constant(own or 0, [each])


def _likely(trial: Trial, value: float) -> list[float]:
    if not abs(value) < 1e30:
        return [0, math.copysign(1e4, value)]
    others = [value * 2, value / 2, -value, 0, 1]
    if value == round(value):
        others += [value + 1, value - 1, value * 2 + 1, (value + 1) // 2 - 1]
        others += sizes_in(trial) if value > 2 else []
    whole = [int(each) if each == int(each) else each for each in others]
    return [each for each in dict.fromkeys(whole) if each != value]


def likely_constants(trial: Trial) -> Iterator[Tweak]:
    """A number is one off, doubled, halved, negated, or another of the op's sizes."""
    for constant in _constants(trial):
        for other in _likely(trial, constant.value):
            yield constant.tweak(trial, other)
    # The two limits of a clamp are usually one number.
    for step in trial.sites("clamp"):
        low, high = (trial.tape.constant(step, name) for name in ("min", "max"))
        for other in _likely(trial, high) if high and low == -high else ():
            said = f"{other:.6g} for {high:.6g}, {place(trial, step)}"
            yield Tweak(ANOTHER_CONSTANT, said, _limited(step, other), step.number)


def _limited(step: Step, limit: float) -> Variant:
    return Variant({step.number: lambda each: each.first.clamp(-limit, limit)})


def fitted_constants(trial: Trial) -> Iterator[Tweak]:
    """A number is any other."""
    for constant in _constants(trial):
        value = constant.value
        is_smooth = all(is_float(step.result) for step, _ in constant.places)
        if is_smooth and abs(value) < 1e30 and trial.changes_anything(constant.variant(value)):
            starts = [value * each for each in (1, 0.1, 10)] if value else [0.0]
            other = estimate(trial, constant.variant, starts, additive=not value)
            if other is not None:
                yield constant.tweak(trial, other)
    for step in trial.sites("clamp"):
        low, high = (trial.tape.constant(step, name) for name in ("min", "max"))
        if high and low == -high and (other := estimate(trial, partial(_limited, step), [high])):
            said = f"{other:.6g} for {high:.6g}, {place(trial, step)}"
            yield Tweak(ANOTHER_CONSTANT, said, _limited(step, other), step.number)
    for step, main, share in blends(trial):
        variant = partial(_blended, step, main, share)
        if other := estimate(trial, variant, [share]):
            said = f"a share of {other:.6g} for {share:.6g} is blended into {formula(trial, main)}"
            yield Tweak(ANOTHER_CONSTANT, said, variant(other), step.number)


def _blended(step: Step, main: int, share: float, other: float) -> Variant:
    def edit(each: Step) -> Any:
        return torch.lerp(each.values[main], each.run(), other / share)

    return Variant({step.number: edit})


def _scaled(step: Step, name: str | None, factor: float) -> Variant:
    if name is None:
        return changing({step.number: lambda x: x * factor})
    return Variant({step.number: before(name, lambda x: x * factor)})


def fitted_weights(trial: Trial) -> Iterator[Tweak]:
    """An addend, a sum or an operand is multiplied by a number that the formula does not have."""
    sizes = sizes_in(trial)
    likely = [size**power for size in sizes for power in (1, -1, 0.5, -0.5)]
    for step in trial.steps:
        places: list[str | None] = []
        if step.among("add sub addmm") and is_float(step.result):
            places = [name for name in ("self", "other") if name in step.sources]
        elif step.among("sum mean operand") and is_float(step.result):
            places = [None]
        for name in places:
            variant = partial(_scaled, step, name)
            if trial.changes_anything(variant(1)) and (
                factor := estimate(trial, variant, [1], likely)
            ):
                what = argument(trial, step, name) if name else formula(trial, step.number)
                said = f"{what} is multiplied by {factor:.6g}"
                yield Tweak(ANOTHER_CONSTANT, said, variant(factor), step.number)
