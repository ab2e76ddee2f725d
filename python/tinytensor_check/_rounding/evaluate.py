"""Works out everything that one call of an op should produce, with its bounds."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from .case import VALUE, Case, Target, backward, forward, fresh_inputs, reference_settings, run
from .expected import Expected, within
from .fallback import sampled
from .precision import Precision

if TYPE_CHECKING:
    from .bound import BoundMode


@dataclass(frozen=True)
class Evaluation:
    """Everything that a case should produce."""

    value: Expected
    gradients: dict[int, Expected]  # by input; absent where PyTorch has none
    states: dict[int, Expected]
    has_gradient: bool  # whether PyTorch can differentiate the result at all
    kinked: bool  # whether the gradient jumps as the inputs move
    narrowed: bool  # whether the function names a type

    def __getitem__(self, target: Target) -> Expected | None:
        if target.kind == "value":
            return self.value
        return (self.gradients if target.kind == "gradient" else self.states).get(target.position)


def _new_mode(precision: Precision) -> BoundMode | None:
    try:
        from .bound import BoundMode
    except (ImportError, AttributeError):  # the hooks are semi-private, and may move
        return None
    return BoundMode(precision)


def evaluate(case: Case) -> Evaluation:
    """Runs the function and its gradient in float64, and bounds a correct kernel's error."""
    mode = None if case.deep else _new_mode(case.precision)
    if mode is None:
        results = run(case)
        lacking = "this PyTorch lacks the hooks that the bound needs"
        expected = sampled(case, results, None if case.deep else lacking)
        return _evaluation(expected, results[VALUE], kinked=True, narrowed=True)

    with reference_settings():
        inputs = fresh_inputs(case, torch.float64)
        upstream = None if case.upstream is None else case.upstream.to(torch.float64, copy=True)
        if case.precision.narrow:
            for each in (*inputs, upstream):
                if each is not None and each.is_floating_point():
                    mode.allow(each, case.precision.narrowing(each.detach()))
        with mode:
            results = forward(case, inputs)
        modelled = [] if mode.unmodelled else list(results)
        selections, decisions = mode.selections, mode.decisions
        with mode:
            results |= backward(results[VALUE], inputs, upstream)
    modelled = modelled if mode.unmodelled else list(results)
    expected = {target: _bounded(case, mode, results[target]) for target in modelled}
    if mode.unmodelled:
        reason = "the bound cannot follow " + ", ".join(dict.fromkeys(mode.unmodelled))
        expected = sampled(case, results, reason) | expected
    kinked = selections > 0 or mode.decisions > decisions
    return _evaluation(expected, results[VALUE], kinked=kinked, narrowed=mode.narrowed)


def _evaluation(
    expected: dict[Target, Expected], value: Tensor, *, kinked: bool, narrowed: bool
) -> Evaluation:
    def of_kind(kind: str) -> dict[int, Expected]:
        return {target.position: each for target, each in expected.items() if target.kind == kind}

    gradients, states = of_kind("gradient"), of_kind("state")
    return Evaluation(expected[VALUE], gradients, states, value.requires_grad, kinked, narrowed)


def _bounded(case: Case, mode: BoundMode, result: Tensor) -> Expected:
    precision, reference = case.precision, result.detach()
    tight, worst = estimate = mode.ledger.read(reference)
    tight = tight * precision.margin + precision.tiny
    if estimate.worst is estimate.tight:
        worst = tight
    else:
        worst = torch.maximum(tight, worst * precision.unit + precision.tiny)
    # A result in a narrower type than some of its sources is rounded once more.
    sources = {each.dtype for each in (*case.inputs, case.upstream) if each is not None}
    mixed = precision.dtype == torch.float32 and torch.float64 in sources
    if mixed and reference.is_floating_point():
        rounding = reference.abs().nan_to_num_(0.0, 0.0) * precision.unit
        tight, worst = tight + rounding, worst + rounding
    return within(reference, tight, worst, precision)
