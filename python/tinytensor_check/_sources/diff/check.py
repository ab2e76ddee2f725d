"""Checks a trace against a model, step by step, up to the first step that fails."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.optim.lr_scheduler import LRScheduler

from ..._causes import explain
from ..._errors import CannotCheckError, describe
from ..._graph import Graph, Values
from ..._judge.findings import Findings
from ..._judge.spans import Limits
from ..._results import NodeSummary
from ..._rounding.case import reference_settings
from ..lining_up.padding import remove_padding
from ..lining_up.summaries import line_up_summaries
from ..lining_up.tensors import LineUp, by_name, line_up
from ..models.torch_model import TorchModel
from ..traces.trace import Entry, Trace
from . import given
from .backward import BackwardCheck
from .blame import Blame
from .forward import ForwardCheck
from .optimizer import OptimizerCheck

DECODING_HINT = (
    "each step was taken for an independent input; if the steps continue one sequence, as an "
    "engine with a cache does, add --decode (in Python, decode=True)"
)


@dataclass
class Options:
    """What the user says about the engine."""

    inputs: Mapping[str, Tensor] = field(default_factory=dict)  # "" stands for the first
    precision: str | None = None
    accumulator: str | None = None
    tolerance: float | None = None
    step: int | None = None
    load_parameters: bool = False
    optimizer: torch.optim.Optimizer | None = None
    scheduler: LRScheduler | None = None


def check_trace(findings: Findings, trace: Trace, model: given.Model, options: Options) -> None:
    """Fills in the verdict, or raises CannotCheckError. Failures found until then stand."""
    try:
        with reference_settings():
            _Check(findings, trace, model, options).run()
    finally:
        findings.finish()
    explain(findings)


class _Check:
    def __init__(
        self, findings: Findings, trace: Trace, model: given.Model, options: Options
    ) -> None:
        self._findings, self._verdict = findings, findings.verdict
        self._trace, self._model, self._options = trace, model, options
        self._loaded: dict[str, Tensor] = {}
        self._optimizer = None
        if options.optimizer is not None and isinstance(model, TorchModel):
            self._optimizer = OptimizerCheck(
                findings, model.module, options.optimizer, options.scheduler
            )

    def run(self) -> None:
        steps: defaultdict[int, list[Entry]] = defaultdict(list)
        for entry in self._trace.entries:
            if self._options.step in (None, entry.step):
                steps[entry.step].append(entry)
        if not steps:
            raise CannotCheckError(f"the trace has no step {self._options.step}")
        problems = []
        try:
            for step in sorted(steps):
                self._check_step(step, steps[step])
                if self._verdict.failures:
                    break
        except CannotCheckError as error:
            problems.append(str(error))
        if self._trace.cut:
            problems.append(f"the trace stops early: {self._trace.cut}")
        if not (problems or self._verdict.steps or self._verdict.failures):
            problems.append("the trace holds no activation")
        if len(steps) > 1:
            where = "the failures are at" if self._verdict.failures else "the table ends with"
            self._findings.note(f"the trace has {len(steps)} steps; {where} step {step}")
        if step > min(steps) and self._verdict.failures and _has_one_token(steps[max(steps)]):
            self._findings.note(DECODING_HINT)
        if problems and not self._verdict.failures:
            raise CannotCheckError("; ".join(problems))
        for problem in problems:
            self._findings.note(problem)
        if self._optimizer and self._options.step is None:
            self._optimizer.finish()

    def _check_step(self, step: int, entries: Sequence[Entry]) -> None:
        findings, model, options = self._findings, self._model, self._options
        pads_weights = remove_padding(findings, self._parameter_shapes(entries))
        # A record has every op's result. So unless its weights are padded, it has each tensor
        # unpadded too, and an extra step of a round size is only that.
        may_pad = pads_weights or not any(entry.is_leaf for entry in entries)
        weights = given.weights_in(findings, model, entries, loads=options.load_parameters)
        if self._optimizer:
            self._optimizer.check(step, weights)
        elif weights and self._verdict.steps:
            findings.note("no optimizer was given, so the parameters' changes are not checked")
        if options.load_parameters:
            self._loaded |= weights
        entries = [entry for entry in entries if not given.is_parameter(model, entry)]
        if entries and not self._verdict.failures:
            gradients = self._check_passes(entries, may_pad=may_pad)
            if self._optimizer:
                self._optimizer.remember(step, weights, gradients)

    def _parameter_shapes(self, entries: Sequence[Entry]) -> dict[Entry, list[tuple[int, ...]]]:
        names = {entry: given.parameter_name(self._model, entry) for entry in entries}
        return {x: [tuple(self._model.parameters[name].shape)] for x, name in names.items() if name}

    def _check_passes(self, entries: Sequence[Entry], *, may_pad: bool) -> dict[str, Tensor]:
        """Checks the forward and the backward pass, and returns the gradients by tensor."""
        findings, model, options = self._findings, self._model, self._options
        activations = [entry for entry in entries if entry.kind == "activation"]
        named, ordered = given.named_inputs(model, options.inputs), self._trace.ordered
        recorded = given.recorded_inputs(findings, model, activations, named, ordered=ordered)
        activations = [x for x in activations if x not in recorded.values() and not x.is_leaf]
        types = {each.values.dtype for each in activations if each.values is not None}
        limits = Limits.of(types, options.precision, options.accumulator, options.tolerance)
        graph = model.graph(recorded | named, self._loaded, activations, limits.precision.dtype)
        reference = self._start(graph)
        for name in recorded.keys() & named.keys():
            given.compare_input(findings, name, recorded[name], graph.inputs[name], limits)

        shapes = list({tuple(reference[name].shape) for name in graph.producers})
        inner = (x for x in entries if x.kind == "gradient" and not given.parameter_name(model, x))
        sizes = [tuple(each.shape) for each in graph.inputs.values()]
        if may_pad:
            remove_padding(findings, dict.fromkeys([*activations, *inner], shapes + sizes))
        if activations and activations[0].summary:
            lined = line_up_summaries(reference, activations, limits.tolerance)
        else:
            lined, activations = line_up(reference, activations, limits.likeness, ordered=ordered)
        blame = Blame(findings, graph)
        forward = ForwardCheck(findings, limits, blame, reference, lined)
        forward.check(activations)
        if self._verdict.failures and not (options.precision or limits.precision.declared):
            self._suggest_a_precision()
        self._require_outputs(graph, lined)
        if not self._verdict.failures:
            forward.require_proof()

        gradients = self._gradients(entries, recorded, lined)
        backward = BackwardCheck(findings, limits, blame, lined.values)
        backward.check(gradients)
        if gradients and isinstance(model, TorchModel):
            for name in (x for x in model.learning_names(graph) if x not in gradients):
                findings.warn("unchecked", name, "the trace has gradients, but none for it")
        return backward.gradients

    def _suggest_a_precision(self) -> None:
        for each in self._loaded.values():
            if name := {torch.bfloat16: "bfloat16", torch.float16: "half"}.get(each.dtype):
                advice = f"if the engine also computes in it, give --precision {name}"
                self._findings.note(f"the parameters are in {name}, but no activation is; {advice}")

    def _start(self, graph: Graph) -> Values:
        """Runs the model in float64, and begins the step's table."""
        reference = Values(graph)
        self._findings.start(_summaries(reference))
        self._verdict.steps, self._verdict.rows = self._verdict.steps + 1, []
        for name in (each for each in graph.outputs if reference[each].isnan().any()):
            message = "the model itself gives NaN here, which proves little"
            self._findings.warn("non-finite", name, message)
        return reference

    def _require_outputs(self, graph: Graph, lined: LineUp) -> None:
        if not lined.tensors:
            raise CannotCheckError(
                "the trace cannot be lined up: no step fits a tensor of the model"
            )
        known = set(lined.tensors.values())
        if unreached := graph.unreached(graph.outputs, known):
            last = next(reversed(lined.tensors))
            raise CannotCheckError(
                f"the trace stops early or cannot be lined up: no step is the model's output "
                f"{unreached[0]!r}; the last that fits is {last.label!r}"
            )
        for name in graph.unreached(graph.side_outputs, known):
            self._findings.warn("unchecked", name, "the model returns it, but the trace lacks it")

    def _gradients(
        self, entries: Sequence[Entry], inputs: Mapping[str, Entry], lined: LineUp
    ) -> dict[str, tuple[Entry, int]]:
        """By tensor, its gradient's entry and the reading that held for its value."""
        gradients = [entry for entry in entries if entry.kind == "gradient"]
        tensors = lined.tensors | {entry: name for name, entry in inputs.items()}
        owners: defaultdict[str, list[Entry]] = defaultdict(list)
        for entry in entries:
            if entry.kind == "activation" and entry.name:
                owners[entry.name].append(entry)
        named, found = by_name(lined.values.graph, gradients[::-1]), {}
        for entry in gradients:
            # The backward pass meets a name's uses from the last to the first.
            owner = entry.owner or (owners[entry.name].pop() if owners[entry.name] else None)
            if parameter := given.parameter_name(self._model, entry):
                found[parameter] = entry, 0
            elif owner in tensors:
                assert owner is not None
                found[tensors[owner]] = entry, lined.readings.get(owner, 0)
            elif owner in lined.twins:
                assert owner is not None
                found.setdefault(lined.twins[owner], (entry, 0))
            elif owner is None and entry in named:
                found.setdefault(named[entry], (entry, 0))
            elif owner is None:
                self._findings.warn("unchecked", entry.label, "this gradient has no tensor's name")
        return found


def _has_one_token(entries: Sequence[Entry]) -> bool:
    single = (x.values for x in entries if x.size == 1 and x.values is not None)
    return any(not each.is_floating_point() for each in single)


def _summaries(reference: Values) -> Iterator[NodeSummary]:
    graph = reference.graph
    for name in (*graph.inputs, *graph.producers):
        op = graph.producers.get(name)
        try:
            value = reference[name]
        except Exception as error:
            raise CannotCheckError(
                f"{name!r} does not run in float64 ({describe(error)})"
            ) from error
        kind = "floating point" if value.is_floating_point() else "integer"
        node = NodeSummary(name, name, "input", tuple(value.shape), kind, ())
        if op is not None:
            node.name, node.op, node.inputs = op.name, op.kind, op.inputs
            node.source = f"{op.kind}({', '.join(op.inputs)})"
        yield node
