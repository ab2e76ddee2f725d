"""Judges a kernel that has declared its roundings, against simulated runs of those roundings.

A bound for the worst case is useless here: over 4,096 terms in bfloat16 it is as large as the
result. So errors are counted in units of the simulated runs' own, and pooled. One element may be
many units off, a row fewer, and the whole tensor about two.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from .._rounding.expected import Expected, unchecked_elements
from .._rounding.simulation import Scatter
from .._rounding.simulation.styles import TYPICAL_RUNS

FIRST_RUNS = 3  # enough to pass most correct kernels; a failure needs all the runs
ELEMENT_LIMIT = 12
# A group's limit is a factor times the runs' mean error in it, plus SPREAD_FACTOR times the
# deviation between runs. The second counts in small groups, and where one rounding moves them all.
WHOLE_FACTOR = 2
PART_FACTOR = 3  # of thousands of rows, some are unlucky
SPREAD_FACTOR = 8
SHORTEST_ROW = 32


class Excess(NamedTuple):
    """How a tensor's errors compare with their limits."""

    ratio: float  # the largest error of an element or a group, over its limit
    units: Tensor  # of each element; infinite where nothing is checked
    sizes: Tensor  # of each element's error, in its units
    group: str | None  # in words, if it is a group that has the largest ratio
    rms: float = 0.0  # that group's error, in its units


def _row_shape(shape: torch.Size) -> tuple[int, int]:
    """A row takes in further dimensions until it is long enough to have a typical error."""
    length = 1
    for size in reversed(shape):
        length *= size
        if length >= SHORTEST_ROW:
            break
    return math.prod(shape) // length, length


class _Yardstick:
    """The unit of each element's error, and the limit of each group's."""

    def __init__(self, expected: Expected, runs: list[Tensor], exaggerated: list[Tensor]) -> None:
        assert expected.scatter is not None
        self._shape = expected.reference.shape
        rows = _row_shape(self._shape)
        squares = torch.stack(runs).square_().reshape(len(runs), *rows)
        own = squares.mean(0)
        sizes = expected.reference.reshape(rows).square().nan_to_num_(0.0, 0.0)
        # A few runs may all land close by chance, so no unit is below what is usual around it.
        in_row = own.nanmedian(1, keepdim=True).values
        relative = (own / sizes).nan_to_num_(torch.nan, torch.nan).nanmedian().nan_to_num_(0.0)
        usual = torch.fmax(in_row, relative * sizes)

        unchecked = unchecked_elements(expected).reshape(rows)
        slack = (expected.scatter.floor.reshape(rows) / expected.precision.factor).square()
        if exaggerated:
            jumps, swings = (
                x.reshape(rows).square().masked_fill_(unchecked, 0) for x in exaggerated
            )
            slack = slack + _allowance_for_jumps(jumps, swings, sizes)
        variance = (torch.maximum(own, usual) + slack).nan_to_num_(torch.inf, torch.inf)
        variance.masked_fill_(unchecked, torch.inf)
        self.units = variance.sqrt().reshape(self._shape)

        runs_in_units = ((squares + slack) / variance).nan_to_num_(0.0, 0.0)
        self._limits = {
            name: _limit(x, WHOLE_FACTOR if name == "whole" else PART_FACTOR)
            for name, x in self._pooled(runs_in_units)
        }

    def _pooled(self, squares: Tensor) -> Iterator[tuple[int | str, Tensor]]:
        """Root mean squares of the whole, each row, and each slice. The first dimension stays."""
        count, shape = len(squares), self._shape
        yield "whole", squares.reshape(count, 1, -1).mean(2).sqrt_()
        yield "row", squares.reshape(count, *_row_shape(shape)).mean(2).sqrt_()
        for dim, size in enumerate(shape):
            if size > 1 and math.prod(shape) // size >= SHORTEST_ROW:
                slices = squares.reshape(count, math.prod(shape[:dim]), size, -1)
                yield dim, slices.mean((1, 3)).sqrt_()

    def excess(self, errors: Tensor) -> Excess:
        sizes = (errors.abs() / self.units).masked_fill_(errors == 0, 0.0)
        sizes = sizes.nan_to_num_(torch.inf, torch.inf)
        sizes.masked_fill_(self.units.isinf() & errors.isfinite(), 0.0)
        worst = Excess(float(sizes.max()) / ELEMENT_LIMIT, self.units, sizes, None)
        if worst.ratio > 1:
            return worst
        for name, (pooled,) in self._pooled(sizes.square()[None]):
            ratio, index = (pooled / self._limits[name]).nan_to_num_(0.0).max(0)
            if ratio > worst.ratio and not (worst.ratio > 1 and worst.group):
                words = {"whole": "the whole tensor", "row": f"row {index}"}
                group = words.get(str(name), f"index {index} of dimension {name}")
                worst = Excess(float(ratio), self.units, sizes, group, float(pooled[index]))
        return worst


def _allowance_for_jumps(jumps: Tensor, swings: Tensor, sizes: Tensor) -> Tensor:
    """All in squares, by rows. Another tip of a decision may move other elements of the row."""
    jump, swing, size = (each.nanmean(1, keepdim=True) for each in (jumps, swings, sizes))
    # A small sum is only the curvature of a smooth function, which the exaggeration brought out.
    sudden = (1 - swing / (16 * jump)).clamp_(min=0).nan_to_num_(0.0)
    is_chaotic = sudden * jump > size  # a few runs say nothing of such a row
    return (torch.maximum(jumps, jump) * sudden).masked_fill_(is_chaotic, torch.inf)


def _limit(by_run: Tensor, factor: float) -> Tensor:
    """For groups of one kind. A group whose runs landed close gets the usual mean and spread."""
    mean, spread = by_run.mean(0), by_run.std(0)
    usual = mean > 0
    if usual.any():
        mean = mean.clamp(min=float(mean[usual].median()))
        spread = spread.clamp(min=float(spread[usual].square().mean().sqrt()))
    return (factor * mean + SPREAD_FACTOR * spread).clamp_(min=1)


def _attempts(errors: Tensor, expected: Expected, scatter: Scatter) -> Iterator[Excess]:
    """Ever more thorough, and more costly, measures of the same errors."""
    yield _Yardstick(expected, scatter.typical(FIRST_RUNS), []).excess(errors)
    if errors.isinf().any():
        return  # no run will excuse a NaN
    runs = scatter.typical(TYPICAL_RUNS)
    for find_jumps in (False, True):
        yardstick = _Yardstick(expected, runs, scatter.exaggerated() if find_jumps else [])
        plain = yardstick.excess(errors)
        if plain.ratio > 1:
            for bias in scatter.truncated():
                # A kernel may truncate at fewer steps than the run did.
                for share in (1, 0.5):
                    truncating = yardstick.excess(errors - bias.nan_to_num(0.0, 0.0, 0.0) * share)
                    if truncating.ratio <= 1:
                        yield truncating
        yield plain


def excess(errors: Tensor, expected: Expected) -> Excess:
    """The first measure that the signed `errors` pass, or else the most thorough one."""
    assert expected.scatter is not None
    for found in _attempts(errors, expected, expected.scatter):
        if found.ratio <= 1:
            break
    return found
