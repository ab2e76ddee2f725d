"""General searches over where an addend or a factor is applied: too early, too late, or across."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .guess import Tweak, Variant
from .phrases import argument, formula
from .tape import MOVES, Edit, Step, before, is_float, passing
from .trial import Trial

FARTHEST = 6  # of the steps, on either side, to which an addend or a factor is moved


def _applied(moved: Step, main: str, step: Step) -> Any:
    """Runs a step, and then `moved` on its result."""
    twin = Step(moved.number, moved.name, moved.primitive, moved.template, step.values)
    return twin.run(**{main: step.run()})


def wrong_order(trial: Trial) -> Iterator[Tweak]:
    """Such as a residual that is added after the norm, or a bias after the activation."""
    tape = trial.tape
    for step in trial.sites("add sub mul div masked_fill"):
        for main, number in step.sources.items() if step.number < tape.backward_from else ():
            if main != "self" and not step.among("add mul"):
                continue
            other = "other" if main == "self" and "other" in step.template else "self"
            what = "the mask" if step.name == "masked_fill" else argument(trial, step, other)
            sides = {
                "after": list(tape.of(tape.below[step.number] & tape.above[tape.value]))[1:],
                "to": list(tape.of(tape.above[number]))[-2::-1],
            }
            for word, steps in sides.items():
                alike = [
                    each
                    for each in steps
                    if is_float(each.result)
                    and each.result.shape == step.result.shape
                    and not each.among(MOVES)
                ]
                for each in alike[:FARTHEST]:
                    edits: dict[int, Edit] = {
                        step.number: passing(number),
                        each.number: partial(_applied, step, main),
                    }
                    said = f"{what} is applied {word} {formula(trial, each.number)}"
                    yield Tweak("wrong order", said, Variant(edits), step.number)


def _along(shape: torch.Size, dim: int, wraps: bool, vector: Tensor) -> Tensor:
    places, count = torch.arange(shape[dim]), vector.numel()
    chosen = vector.flatten()[places % count if wraps else places.clamp(max=count - 1)]
    return chosen.view(-1, *[1] * (len(shape) - dim - 1))


def wrong_broadcast(trial: Trial) -> Iterator[Tweak]:
    """A bias, a gain or a scale is indexed by the row where the column is meant, or the reverse."""
    for step in trial.sites("add sub mul div addmm"):
        shape = step.result.shape
        for name in ("self", "other"):
            vector = step.arguments.get(name)
            if not isinstance(vector, Tensor) or sum(size > 1 for size in vector.shape) != 1:
                continue
            for dim, size in enumerate(shape):
                for wraps in (True, False) if size > vector.numel() else (True,):
                    edit = before(name, partial(_along, shape, dim, wraps))
                    said = f"{argument(trial, step, name)} is indexed along dimension {dim}"
                    variant = Variant({step.number: edit})
                    yield Tweak("wrong broadcast axis", said, variant, step.number)
