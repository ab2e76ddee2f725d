"""Checks a trainer's optimizer, by following each parameter from one step to the next."""

from __future__ import annotations

import copy
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from ..._causes import diagnose
from ..._errors import CannotCheckError, describe
from ..._judge.finding import Finding, Judge
from ..._judge.findings import Findings
from ..._results import Row, Site
from ..._rounding.case import VALUE, Case
from ..._rounding.expected import Expected
from ..._rounding.precision import precision_of
from ..._rounding.update import Update, state_names
from .blame import MOST_EXPLAINED
from .span import measured

MOST_REPLAYED_STEPS = 16
SAME_RATE = 1e-3  # the relative difference up to which two measured rates are one
# Faults that scale every update alike, as a schedule does.
_LIKE_A_SCHEDULE = ("no bias correction", "wrong step count")

Options = dict[str, Any]


class _Step(NamedTuple):
    weight: Tensor
    gradient: Tensor
    options: Options


@dataclass(frozen=True)
class _Replay(Update):
    """A step whose state is rebuilt from the earlier ones, so that the bound follows its errors."""

    earlier: tuple[_Step, ...] = ()

    def __call__(self, weight: Tensor, gradient: Tensor, *_: Tensor) -> Tensor:
        state = [torch.zeros_like(weight) for _ in self.state_names]
        for number, old in enumerate(self.earlier, start=1):
            update = Update(self.kind, old.options, number, self.state_names)
            update(old.weight.to(weight), old.gradient.to(weight), *state)
        return super().__call__(weight, gradient, *state)


class _Outcome(NamedTuple):
    finding: Finding
    expected: Expected


class _Change(NamedTuple):
    """One parameter's update, and the weight that the trace has after it."""

    name: str
    update: _Replay
    before: _Step
    got: Tensor

    def judged(self, factor: float) -> _Outcome:
        """With the learning rate multiplied by `factor`."""
        options, weight = self.update.options, self.before.weight
        update = replace(self.update, options=options | {"lr": float(options["lr"]) * factor})
        stored = {torch.bfloat16: "bfloat16", torch.float16: "half"}.get(weight.dtype)
        precision = precision_of(weight.dtype, stored)
        judge = Judge(Case(update, self.before[:2], (False, False), None, precision))
        return _Outcome(judge.finding(VALUE, self.got), judge.expected(VALUE))


def _failed(outcomes: Sequence[_Outcome]) -> int:
    return sum(each.finding.comparison.status == "fail" for each in outcomes)


def _fitting_factors(changes: Sequence[_Change], outcomes: Sequence[_Outcome]) -> list[float]:
    """The rate's factor by least squares: over all parameters, and the median of their own."""
    sums = []
    for change, (_, expected) in zip(changes, outcomes, strict=True):
        weight = change.before.weight.double()
        unit = expected.tight + expected.tight.mean() / 100
        meant, made = (weight - expected.reference) / unit, (weight - change.got) / unit
        if (square := float((meant * meant).sum())) > 0:
            sums.append((float((meant * made).sum()), square))
    if not sums:
        return []
    overall = sum(product for product, _ in sums) / sum(square for _, square in sums)
    median = statistics.median_low(product / square for product, square in sums)
    return [each for each in (overall, median) if 0 <= each < float("inf")]


class OptimizerCheck:
    """Without a scheduler, the rate may change from step to step, for all parameters alike."""

    def __init__(
        self,
        findings: Findings,
        module: torch.nn.Module,
        optimizer: torch.optim.Optimizer,
        scheduler: LRScheduler | None,
    ) -> None:
        self._findings, self._kind = findings, type(optimizer).__name__
        if self._kind not in ("SGD", "Adam", "AdamW"):
            raise CannotCheckError(f"only SGD, Adam and AdamW can be checked, not {self._kind}")
        groups = optimizer.param_groups
        places = {id(x): place for place, group in enumerate(groups) for x in group["params"]}
        self._places = {
            name: places[id(x)] for name, x in module.named_parameters() if id(x) in places
        }
        if isinstance(scheduler, ReduceLROnPlateau):  # it follows a measure that the trace lacks
            scheduler = None
        shared = {id(x): x for group in groups for x in group["params"]}
        self._optimizer, self._scheduler = copy.deepcopy((optimizer, scheduler), shared)
        self._scheduled_step: int | None = None
        self._history: dict[str, dict[int, _Step]] = {}
        self._checked: set[str] = set()
        self._factors: list[float] = []  # of the rate, in each update
        self._first_other_rate: tuple[str, int, Finding] | None = None

    def remember(
        self, step: int, weights: Mapping[str, Tensor], gradients: Mapping[str, Tensor]
    ) -> None:
        groups = self._options(step)
        for name in self._places.keys() & weights.keys() & gradients.keys():
            taken = _Step(weights[name], gradients[name], groups[self._places[name]])
            self._history.setdefault(name, {})[step] = taken

    def _options(self, step: int) -> list[Options]:
        """The scheduler is at the trace's first step, and moves once with each."""
        start = step if self._scheduled_step is None else self._scheduled_step
        self._scheduled_step = step
        try:
            for _ in range(start, step):
                if self._scheduler is not None:
                    self._scheduler.step()
        except Exception as error:
            message = f"the scheduler does not reach step {step} ({describe(error)})"
            raise CannotCheckError(message) from error
        return [
            {key: copy.deepcopy(value) for key, value in group.items() if key != "params"}
            for group in self._optimizer.param_groups
        ]

    def _change(self, name: str, step: int, got: Tensor) -> _Change | None:
        history = self._history.get(name, {})
        if step - 1 not in history:
            return None
        *earlier, last = history.values()
        state = state_names(self._kind, last.options)
        unbroken = list(history) == list(range(step - len(history), step)) and min(history) <= 1
        if state and not unbroken:
            return None
        if state and len(history) > MOST_REPLAYED_STEPS:
            self._findings.note(
                f"only the optimizer's first {MOST_REPLAYED_STEPS} steps are checked"
            )
            return None
        replayed = tuple(earlier if state else ())
        return _Change(
            name, _Replay(self._kind, last.options, len(history), state, replayed), last, got
        )

    def check(self, step: int, weights: Mapping[str, Tensor]) -> None:
        """Judges the weights with which `step` starts."""
        found = (
            self._change(name, step, weights[name]) for name in self._places if name in weights
        )
        changes = [each for each in found if each is not None]
        if not changes:
            return
        factor, outcomes = 1.0, [each.judged(1.0) for each in changes]
        if self._scheduler is None and _failed(outcomes):
            factor, outcomes = self._with_another_rate(step, changes, outcomes)
        self._factors.append(factor)
        for change, (finding, expected) in zip(changes, outcomes, strict=True):
            name, comparison = change.name, finding.comparison
            self._checked.add(name)
            self._file(name, step, finding)
            row = Row(name, "parameter", step, tuple(change.got.shape), comparison.status, name)
            row.ops, row.ratio = [self._kind], comparison.ratio
            self._findings.verdict.rows.append(measured(row, change.got, expected.reference))

    def _file(self, name: str, step: int, finding: Finding) -> None:
        if len(self._findings.verdict.failures) >= MOST_EXPLAINED:
            finding = Finding(finding.comparison)
        site = Site(name, name, self._kind)
        self._findings.add(site, "optimizer", f"its value at step {step}", finding, key=name)

    def _with_another_rate(
        self, step: int, changes: Sequence[_Change], outcomes: list[_Outcome]
    ) -> tuple[float, list[_Outcome]]:
        """The rate that most parameters agree on, and their outcomes with it."""
        for factor in _fitting_factors(changes, outcomes):
            others = [each.judged(factor) for each in changes]
            if 2 * _failed(others) < len(others) and _failed(others) < _failed(outcomes):
                break
        else:
            return 1.0, outcomes
        name, finding = next(
            (change.name, finding)
            for change, (finding, _) in zip(changes, outcomes, strict=True)
            if finding.comparison.status == "fail"
        )
        evidence = finding.evidence
        if evidence and diagnose(evidence, "optimizer").cause.startswith(_LIKE_A_SCHEDULE):
            return 1.0, outcomes
        self._first_other_rate = self._first_other_rate or (name, step, finding)
        return factor, others

    def finish(self) -> None:
        """Says what was found of the rate. An optimizer that was given must not pass unchecked."""
        findings = self._findings
        self._report_rates()
        if findings.verdict.failures:
            return
        advice = "record each parameter and its gradient, in every step from the first"
        if not self._checked:
            raise CannotCheckError(f"the trace shows no step of the optimizer: {advice}")
        for name in (each for each in self._places if each not in self._checked):
            findings.warn("unchecked", name, f"the trace shows no step of it: {advice}")

    def _report_rates(self) -> None:
        if self._first_other_rate is None:
            return
        findings, factors, (name, step, finding) = (
            self._findings,
            self._factors,
            self._first_other_rate,
        )
        given = float(self._optimizer.param_groups[self._places[name]]["lr"])
        rates = [f"{given * factor:.4g}" for factor in factors]
        findings.note(
            f"the optimizer has a learning rate of {given:.4g} and no scheduler; "
            f"the trace's updates have {', '.join(rates[:MOST_REPLAYED_STEPS])}"
        )
        steady = max(factors) - min(factors) <= SAME_RATE * max(factors)
        if findings.verdict.failures or not steady:
            return
        if len(factors) > 1 or factors[0] == 0:
            self._file(name, step, finding)
            findings.verdict.failures[
                -1
            ].cause = f"another learning rate: {rates[0]} for {given:.4g}"
        else:
            message = "one update cannot tell a schedule from a wrong learning rate"
            findings.warn("unchecked", name, message)
