"""The ways in which a simulated run rounds."""

from __future__ import annotations

import random

import torch
from torch import Tensor

TYPICAL_RUNS = 12
EXAGGERATION = 8


class Style:
    """No rounding at all. The other styles derive from this one."""

    rounds_every_result = True  # or only inputs, the operands of products, and the last result
    rounds_to_nearest = True

    def error(self, x: Tensor, spacing: Tensor) -> Tensor:
        """What rounding `x` to a multiple of `spacing` adds to it."""
        return torch.zeros_like(x)

    def noise(self, like: Tensor) -> Tensor:
        """Errors of about size 1, for a step whose error is not a rounding's."""
        return torch.zeros_like(like)


class Typical(Style):
    """Rounds to nearest, on a grid that each step of each run shifts by its own amount.

    As in a real kernel, values that are nearly equal then round the same way, so their errors add
    up in a sum. But no value is spared for being exact: a kernel may have scaled it first.
    """

    def __init__(self, run: int) -> None:
        self._run = run
        self._shifts = random.Random(0)
        self._generator = torch.Generator().manual_seed(run)

    def _shift(self) -> float:
        """Over all runs, a step meets each of the evenly spaced shifts once."""
        order = self._shifts.sample(range(TYPICAL_RUNS), TYPICAL_RUNS)
        return (order[self._run] + 0.5) / TYPICAL_RUNS

    def error(self, x: Tensor, spacing: Tensor) -> Tensor:
        places = (x.abs() / spacing).add_(self._shift())
        return places.round().sub_(places).mul_(spacing).mul_(x.sign())

    def noise(self, like: Tensor) -> Tensor:
        """Part is common to all elements, since an approximation may always err one way."""
        own = torch.randn(like.shape, generator=self._generator, dtype=like.dtype)
        return own.mul_(0.5).add_(0.75 if self._shift() > 0.5 else -0.75)


class Truncating(Style):
    """Cuts the low bits off, which biases every value towards zero."""

    rounds_to_nearest = False

    def __init__(self, *, rounds_every_result: bool) -> None:
        self.rounds_every_result = rounds_every_result

    def error(self, x: Tensor, spacing: Tensor) -> Tensor:
        return (x / spacing).frac_().mul_(spacing).neg_()


class Exaggerated(Style):
    """Errors that are several times too large. Two runs with one seed have opposite errors."""

    def __init__(self, seed: int, sign: int) -> None:
        self._size = sign * EXAGGERATION
        self._generator = torch.Generator().manual_seed(TYPICAL_RUNS + seed)

    def error(self, x: Tensor, spacing: Tensor) -> Tensor:
        drawn = torch.rand(x.shape, generator=self._generator, dtype=x.dtype)
        return drawn.sub_(0.5).mul_(spacing).mul_(self._size)

    def noise(self, like: Tensor) -> Tensor:
        return torch.randn(like.shape, generator=self._generator, dtype=like.dtype) * self._size
