"""Judges a trainer's gradients, each from the next that it recorded, and its optimizer's steps."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
from torch import Tensor

from ..._errors import CannotCheckError
from ..._judge.compare import compare, mismatch
from ..._judge.finding import Evidence
from ..._rounding.case import VALUE, Case, Target
from ..._rounding.evaluate import evaluate
from ..._rounding.precision import precision_of
from ..._rounding.update import Update, state_names
from .findings import Diff, Row, explain
from .forward import measured, together_with
from .graph import Op, Stretch, Values
from .measures import Limits
from .trace import Entry

MOST_REPLAYED_STEPS = 16
_GRADIENT = Target("gradient", 0)


@dataclass(frozen=True)
class _Fan:
    """The ops between a tensor and the next ones whose gradients are known, which are its `ends`.

    The result is all the ends in one vector. An op that reads an end takes it as an input, since
    that end's gradient has the op's share in it already.
    """

    source: str
    ops: tuple[Op, ...]
    ends: tuple[str, ...]
    recorded: Mapping[str, Tensor]

    @cached_property
    def names(self) -> tuple[str, ...]:
        inner = {op.output for op in self.ops}.difference(self.ends)
        read = (name for op in self.ops for name in op.inputs if name not in inner)
        return tuple(dict.fromkeys([self.source, *read]))

    def __call__(self, *inputs: Tensor) -> Tensor:
        values, ends = dict(zip(self.names, inputs, strict=True)), {}
        for op in self.ops:
            operands = [values[name] for name in op.inputs]
            result, recorded = op(*operands), self.recorded.get(op.output)
            # A value near zero must fall on the side that it did in the engine.
            if recorded is not None and op.kind.lower() == "relu":
                result = torch.where(recorded > 0, operands[0], 0.0)
            if op.output in self.ends:
                ends[op.output] = result
            elif recorded is not None and result.is_floating_point():
                values[op.output] = result + (recorded - result).detach().nan_to_num().to(result)
            else:
                values[op.output] = result
        return _joined(list(ends.values()))


def _joined(parts: Sequence[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat([each.flatten() for each in parts])


@dataclass
class BackwardCheck:
    """Adds a row for each gradient, from the output back."""

    diff: Diff
    limits: Limits
    values: Values
    gradients: dict[str, Tensor] = field(default_factory=dict)

    def check(self, entries: Mapping[str, tuple[Entry, int]]) -> None:
        """`entries` has each tensor's gradient, and which of the entry's readings holds."""
        graph = self.values.graph
        if len(graph.outputs) == 1 and self.values[graph.outputs[0]].numel() == 1:
            self.gradients[graph.outputs[0]] = torch.ones_like(self.values[graph.outputs[0]])
        for name, (entry, reading) in entries.items():
            if readings := entry.readings(self.values[name].shape):
                self.gradients[name] = readings[min(reading, len(readings) - 1)]

        # Those at the outputs are what the backward pass was given.
        used = [name for name in entries if graph.consumers[name] and name not in graph.outputs]
        for name in sorted(used, key=lambda each: -graph.places[graph.consumers[each][0].output]):
            self._check_one(name, entries[name][0])

    def _check_one(self, name: str, entry: Entry) -> None:
        diff, subject = self.diff, f"the gradient of {entry.label!r}"
        ops = tuple(self.values.graph.downstream(name, self.gradients))
        ends = tuple(op.output for op in ops if op.output in self.gradients)
        if not ends:
            raise CannotCheckError(
                f"{subject} follows from no other: record the gradient of the model's output, "
                "or have the module return the loss"
            )
        is_long = Stretch(ops).is_long
        first = next((op for op in ops if not op.is_reshape), ops[0])
        blamed = first if is_long or len(ends) > 1 else Stretch(ops).main
        row = Row(entry.label, entry.kind, entry.step, entry.shape, "fail", name)
        row.ops = [op.kind for op in ops]
        if name not in self.gradients:
            problem = f"has shape {list(entry.shape)}, not {list(self.values[name].shape)}"
            diff.add(blamed, "backward", subject, mismatch(problem))
            diff.rows.append(row)
            return
        if not all(op.spelled for op in ops):
            diff.warn("unchecked", entry.label, "its gradient passes an op that ONNX Runtime runs")
            return

        fan = _Fan(name, ops, ends, self.values.known)
        upstream = [self.gradients[end].double() for end in ends]
        evidence, explains = self._evidence(fan, upstream), diff.explains_more
        comparison = compare(evidence.got, evidence.expected)
        failure = diff.add(blamed, "backward", subject + together_with(ops, blamed), comparison)
        if failure and explains and not comparison.problem:
            if lost := self._lost_share(fan, upstream):
                producer = self.values.graph.producers.get(name)
                failure.node, failure.op = (
                    (producer.name, producer.kind) if producer else (name, "leaf")
                )
                failure.phase, failure.message = "accumulate", f"{subject} {comparison.describe()}"
                failure.cause = f"overwritten gradient: it lacks the share that comes from {lost!r}"
            elif not is_long:
                explain(failure, evidence)
        row = replace(row, status=comparison.status, ratio=comparison.ratio)
        diff.rows.append(measured(row, evidence.got, evidence.expected.reference))

    def _evidence(self, fan: _Fan, upstream: Sequence[Tensor]) -> Evidence:
        wanted = tuple(name == fan.source for name in fan.names)
        case = Case(
            fan, self.values.of(fan.names), wanted, _joined(upstream), self.limits.precision
        )
        # The products on different paths do not multiply each other's errors.
        paths = (self.values.graph.stretch([end], fan.names) for end in fan.ends)
        expected = self.limits.expect(case, _GRADIENT, is_long=any(x.is_long for x in paths))
        return Evidence(case, _GRADIENT, self.gradients[fan.source], expected)

    def _lost_share(self, fan: _Fan, upstream: Sequence[Tensor]) -> str | None:
        for lost in fan.ends if len(fan.ends) > 1 else ():
            rest = [each * (end != lost) for end, each in zip(fan.ends, upstream, strict=True)]
            evidence = self._evidence(fan, rest)
            if compare(evidence.got, evidence.expected).status != "fail":
                return lost
        return None


@dataclass(frozen=True)
class _Replay(Update):
    """A step whose state is rebuilt from the earlier ones, so that the bound follows its errors."""

    earlier: tuple[tuple[Tensor, Tensor], ...] = ()  # weights and gradients

    def __call__(self, weight: Tensor, gradient: Tensor, *_: Tensor) -> Tensor:
        state = [torch.zeros_like(weight) for _ in self.state_names]
        for step, (old_weight, old_gradient) in enumerate(self.earlier, start=1):
            Update.__call__(
                replace(self, step=step), old_weight.to(weight), old_gradient.to(weight), *state
            )
        return super().__call__(weight, gradient, *state)


class OptimizerCheck:
    """Follows each parameter from one step of the trace to the next."""

    def __init__(
        self, diff: Diff, module: torch.nn.Module, optimizer: torch.optim.Optimizer
    ) -> None:
        self._diff, self._kind = diff, type(optimizer).__name__
        if self._kind not in ("SGD", "Adam", "AdamW"):
            raise CannotCheckError(f"only SGD, Adam and AdamW can be checked, not {self._kind}")
        groups = {id(each): group for group in optimizer.param_groups for each in group["params"]}
        self._groups = {
            name: groups[id(x)] for name, x in module.named_parameters() if id(x) in groups
        }
        self._history: dict[str, dict[int, tuple[Tensor, Tensor]]] = {}
        self._checked: set[str] = set()

    def remember(
        self, step: int, weights: Mapping[str, Tensor], gradients: Mapping[str, Tensor]
    ) -> None:
        for name in self._groups.keys() & weights.keys() & gradients.keys():
            self._history.setdefault(name, {})[step] = weights[name], gradients[name]

    def check(self, step: int, weights: Mapping[str, Tensor]) -> None:
        """Judges the weights with which `step` starts."""
        for name in (each for each in self._groups if each in weights and each in self._history):
            history = self._history[name]
            options = {key: value for key, value in self._groups[name].items() if key != "params"}
            state = state_names(self._kind, options)
            unbroken = list(history) == list(range(step - len(history), step)) and min(history) <= 1
            if step - 1 not in history or (state and not unbroken):
                continue
            if state and len(history) > MOST_REPLAYED_STEPS:
                self._diff.note(
                    f"only the optimizer's first {MOST_REPLAYED_STEPS} steps are checked"
                )
                continue
            *earlier, last = history.values()
            update = _Replay(
                self._kind, options, len(history), state, tuple(earlier if state else ())
            )
            self._check_one(
                name,
                step,
                Case(
                    update,
                    last,
                    (False, False),
                    None,
                    precision_of(last[0].dtype, _stored(last[0])),
                ),
                weights[name],
            )

    def _check_one(self, name: str, step: int, case: Case, got: Tensor) -> None:
        self._checked.add(name)
        expected, explains = evaluate(case).value, self._diff.explains_more
        comparison = compare(got, expected)
        op = Op(name, self._kind, (name,), name, case.function)
        failure = self._diff.add(op, "optimizer", f"its value at step {step}", comparison)
        if failure and explains and not comparison.problem:
            evidence = Evidence(case, VALUE, got, expected)
            explain(failure, evidence)
        row = Row(name, "parameter", step, tuple(got.shape), comparison.status, name, [self._kind])
        self._diff.rows.append(
            measured(replace(row, ratio=comparison.ratio), got, expected.reference)
        )

    def require_a_step(self) -> None:
        """An optimizer that was given must not pass unchecked."""
        advice = "record each parameter and its gradient, in every step from the first"
        if not self._checked:
            raise CannotCheckError(f"the trace shows no step of the optimizer: {advice}")
        for name in (each for each in self._groups if each not in self._checked):
            self._diff.warn("unchecked", name, f"the trace shows no step of it: {advice}")


def _stored(weight: Tensor) -> str | None:
    return {torch.bfloat16: "bfloat16", torch.float16: "half"}.get(weight.dtype)
