"""Runs a case in several styles of rounding, and keeps how far each result lands from the exact."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from ..case import VALUE, Case, Target, backward, forward, fresh_inputs, reference_settings
from ..precision import Declaration
from .mode import SimulationMode
from .styles import Exaggerated, Style, Truncating, Typical

EXAGGERATED_PAIRS = 6
_UPSTREAM = -1  # stands for the incoming gradient among the positions of inputs

Deviations = dict[Target, Tensor]


class Simulation:
    """The runs of one case. Each is made when it is first needed: most kernels pass on a few."""

    def __init__(self, case: Case, references: dict[Target, Tensor]) -> None:
        assert case.precision.declared is not None
        self._case, self._declared, self._references = case, case.precision.declared, references
        self._typical: list[Deviations] = []
        self._overflowed = False

    def typical(self, count: int) -> list[Deviations]:
        """The errors of so many runs that round to nearest."""
        while len(self._typical) < count:
            self._typical.append(self._deviations(Typical(len(self._typical))))
        return self._typical[:count]

    @cached_property
    def truncated(self) -> list[Deviations]:
        """The errors of a kernel that truncates as seldom as it can, and as often."""
        narrow = self._case.precision.narrow
        choices = () if narrow is None else (False, True) if narrow.stored else (False,)
        return [self._deviations(Truncating(rounds_every_result=each)) for each in choices]

    @cached_property
    def exaggerated(self) -> tuple[Deviations, Deviations]:
        """The largest sum, and the largest difference, of two runs with opposite roundings.

        Where a result is smooth their errors cancel. So the sum shows how far it jumps if rounding
        tips a decision, as between two near-equal scores.
        """
        jumps: Deviations = {}
        swings: Deviations = {}
        for seed in range(EXAGGERATED_PAIRS):
            up, down = (self._deviations(Exaggerated(seed, sign)) for sign in (1, -1))
            for target in up:
                for largest, sign in ((jumps, 1), (swings, -1)):
                    size = up[target].add(down[target], alpha=sign).abs_()
                    largest[target] = torch.fmax(largest.get(target, size), size)
        return jumps, swings

    @property
    def overflows(self) -> bool:
        """Whether the declared format cannot hold some value on the way."""
        self.typical(1)
        return self._overflowed

    @cached_property
    def _data(self) -> list[int]:
        """The floating-point inputs, less those that only make angles, such as frequencies."""
        case = self._case
        floats = [index for index, each in enumerate(case.inputs) if each.is_floating_point()]
        if len(floats) < 2 or all(case.differentiable[index] for index in floats):
            return floats
        mode = SimulationMode(Declaration(), Style())
        mode.stops_at_angles = True
        with reference_settings():
            inputs = fresh_inputs(case, torch.float64)
            for index in floats:
                mode.load(inputs[index], index)
            with mode:
                value = forward(case, inputs)[VALUE]
        direct = mode.origin(value).inputs or floats
        return [index for index in floats if index in direct or case.differentiable[index]]

    def _deviations(self, style: Style) -> Deviations:
        case, mode = self._case, SimulationMode(self._declared, style)
        with reference_settings():
            inputs = fresh_inputs(case, torch.float64)
            for index in self._data:
                mode.load(inputs[index], index)
            upstream = None if case.upstream is None else case.upstream.to(torch.float64, copy=True)
            if upstream is not None:
                mode.load(upstream, _UPSTREAM)
            with mode:
                results = forward(case, inputs)
                results |= backward(results[VALUE], inputs, upstream)
        self._overflowed |= mode.overflowed and isinstance(style, Typical)
        deviations = {}
        for target, reference in self._references.items():
            result = results.get(target)
            if result is None or result.shape != reference.shape:  # rounding changed a selection
                deviations[target] = torch.full_like(reference, torch.nan)
            else:
                deviation = mode.store(result) - reference
                deviations[target] = deviation.masked_fill_(~reference.isfinite(), 0.0)
        return deviations


@dataclass(frozen=True)
class Scatter:
    """One result's part of a simulation. NaN stands for an error that may be anything."""

    simulation: Simulation
    target: Target
    floor: Tensor  # the bound that the result would have with nothing declared
    scale: float = 1

    def scaled(self, factor: float) -> Scatter:
        return replace(self, floor=self.floor * factor, scale=self.scale * factor)

    def typical(self, count: int) -> list[Tensor]:
        return [self._own(each) for each in self.simulation.typical(count)]

    def truncated(self) -> list[Tensor]:
        return [self._own(each) for each in self.simulation.truncated]

    def exaggerated(self) -> list[Tensor]:
        return [self._own(each) for each in self.simulation.exaggerated]

    def _own(self, deviations: Deviations) -> Tensor:
        return deviations[self.target] if self.scale == 1 else deviations[self.target] * self.scale
