"""Works out everything that one call of an op should produce, with its bounds."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from .case import VALUE, Case, Target, backward, forward, fresh_inputs, reference_settings, run
from .expected import Expected, within
from .fallback import sampled
from .pieces import Assembly, Plan, plan_for
from .precision import Precision
from .storage import stored_in

if TYPE_CHECKING:
    from .bound import BoundMode
    from .simulation import Simulation


@dataclass(frozen=True)
class Evaluation:
    """Everything that a case should produce."""

    value: Expected
    gradients: dict[int, Expected]  # by input; absent where PyTorch has none
    states: dict[int, Expected]
    has_gradient: bool  # whether PyTorch can differentiate the result at all
    kinked: bool  # whether the gradient jumps as the inputs move
    narrowed: bool  # whether the function names a type
    multiplies_infinity: bool = False
    simulation: Simulation | None = None

    def __getitem__(self, target: Target) -> Expected | None:
        if target.kind == "value":
            return self.value
        return (self.gradients if target.kind == "gradient" else self.states).get(target.position)

    def changed(self, change: Callable[[Target, Expected], Expected]) -> Evaluation:
        """The same, with `change` applied to each result."""
        return replace(
            self,
            value=change(VALUE, self.value),
            gradients={i: change(Target("gradient", i), x) for i, x in self.gradients.items()},
            states={i: change(Target("state", i), x) for i, x in self.states.items()},
        )


def _new_mode(precision: Precision) -> BoundMode | None:
    try:
        from .bound import BoundMode
    except (ImportError, AttributeError):  # the hooks are semi-private, and may move
        return None
    return BoundMode(precision)


def evaluate(case: Case) -> Evaluation:
    """Runs the function and its gradient in float64, and bounds a correct kernel's error."""
    return as_stored(case, evaluate_unrounded(case))


def as_stored(case: Case, evaluation: Evaluation) -> Evaluation:
    """Allows for the rounding of each result to a 16-bit type. A gradient has its input's type."""
    if case.result_type is None:
        return evaluation

    def rounded(target: Target, expected: Expected) -> Expected:
        dtype = case.result_type if target == VALUE else case.inputs[target.position].dtype
        return stored_in(expected, dtype)

    return evaluation.changed(rounded)


def evaluate_unrounded(case: Case) -> Evaluation:
    """As `evaluate`, for the results before they are stored."""
    evaluation = _evaluate_plainly(case)
    if case.precision.declared is None:
        return evaluation
    from .simulation import Scatter, Simulation

    references: dict[Target, Tensor] = {}
    simulation = Simulation(case, references)

    def with_scatter(target: Target, expected: Expected) -> Expected:
        if not expected.reference.is_floating_point():
            return expected
        references[target] = expected.reference
        return replace(expected, scatter=Scatter(simulation, target, expected.tight))

    return replace(evaluation.changed(with_scatter), simulation=simulation)


def _evaluate_plainly(case: Case) -> Evaluation:
    """As if the kernel had declared nothing."""
    if plan := plan_for(case):
        return _evaluate_in_pieces(plan)
    mode = None if case.deep else _new_mode(case.precision)
    if mode is None:
        results = run(case)
        lacking = "this PyTorch lacks the hooks that the bound needs"
        expected = sampled(case, results, None if case.deep else lacking)
        return _evaluation(expected, results[VALUE], kinked=True, narrowed=True)

    with reference_settings():
        inputs = fresh_inputs(case, torch.float64)
        upstream = None if case.upstream is None else case.upstream.to(torch.float64, copy=True)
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
    if not mode.overflowed:
        expected = _kept_finite(case, expected)
    kinked = selections > 0 or mode.decisions > decisions
    evaluation = _evaluation(expected, results[VALUE], kinked=kinked, narrowed=mode.narrowed)
    return replace(evaluation, multiplies_infinity=mode.multiplied_infinity)


def _evaluate_in_pieces(plan: Plan) -> Evaluation:
    results: defaultdict[Target, Assembly] = defaultdict(Assembly)
    has_gradient = plan.has_gradient
    kinked = narrowed = multiplies_infinity = False
    for piece in plan.pieces:
        found = _evaluate_plainly(piece.case)
        results[piece.stands_for or VALUE].add(found.value, piece.spans)
        for index, expected in found.gradients.items():
            results[Target("gradient", index)].add(expected, piece.spans)
        has_gradient |= found.has_gradient
        kinked |= found.kinked
        narrowed |= found.narrowed
        multiplies_infinity |= found.multiplies_infinity
    wholes = {target: each.result(plan.shapes.get(target)) for target, each in results.items()}
    value = _sum_of(wholes.pop(VALUE)) if plan.is_summed else wholes.pop(VALUE)
    gradients = {target.position: each for target, each in wholes.items()}
    return Evaluation(value, gradients, {}, has_gradient, kinked, narrowed, multiplies_infinity)


def _sum_of(terms: Expected) -> Expected:
    """The terms' own errors add to that of summing them."""
    case = Case(torch.sum, (terms.reference,), (False,), None, terms.precision)
    own = _evaluate_plainly(case).value
    tight, worst = own.tight + terms.tight.sum(), own.worst + terms.worst.sum()
    finite = None if terms.finite is None else own.reference.isfinite()
    return replace(own, tight=tight, worst=worst, fallback=terms.fallback, finite=finite)


def _kept_finite(case: Case, expected: dict[Target, Expected]) -> dict[Target, Expected]:
    """At 0 / 0 the bound knows nothing, but NaN is still wrong where PyTorch has a number."""
    if not any(x.tight.numel() and x.tight.max() > 1e30 for x in expected.values()):
        return expected
    try:
        rough = run(case, case.precision.dtype)
    except RuntimeError:  # a preamble's float64 constants may not mix with float32
        rough = {}
    return {
        target: replace(
            each, finite=rough.get(target, each.reference).isfinite() & each.reference.isfinite()
        )
        for target, each in expected.items()
    }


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
