"""Checks a trace against a model, step by step, up to the first step that fails."""

from __future__ import annotations

import os
import traceback
import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from ..._diff_command import PRECISIONS
from ..._errors import CannotCheckError
from ..._judge.compare import compare as compare_tensors
from ..._judge.compare import mismatch
from ..._results import Verdict
from ..._rounding.case import reference_settings
from ..._rounding.expected import within
from .findings import Diff
from .forward import ForwardCheck
from .graph import Graph, Op, Values
from .line_up import LineUp, by_name, line_up, plain, unnumbered
from .line_up_summaries import line_up_summaries
from .measures import Limits, gap
from .readers import read_trace
from .torch_model import TorchModel
from .trace import Entry, Trace
from .training import BackwardCheck, OptimizerCheck

if TYPE_CHECKING:
    from .onnx_model import OnnxModel

STORAGE_GAP = 0.01  # more than storing a parameter in any floating-point type costs


@dataclass
class Options:
    """What the user says about the engine."""

    inputs: Mapping[str, Tensor] = field(default_factory=dict)  # "" stands for the first
    precision: str | None = None
    tolerance: float | None = None
    step: int | None = None
    load_parameters: bool = False
    optimizer: torch.optim.Optimizer | None = None


def guarded(diff: Diff, action: Callable[[], None]) -> Diff:
    """Runs a check. What stops it becomes the verdict's error, unless a failure has been found."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            action()
    except CannotCheckError as error:
        if diff.failures:
            diff.note(str(error))
        else:
            diff.error = str(error)
    except Exception:  # exit status 1 would blame the user's engine
        diff.error = f"the checker itself failed; please report this\n{traceback.format_exc()}"
    return diff


def compare(
    record: str | os.PathLike[str],
    module: torch.nn.Module,
    *,
    inputs: Mapping[str, Tensor] | None = None,
    optimizer: torch.optim.Optimizer | None = None,
    load_parameters: bool = True,
    precision: str | None = None,
    tolerance: float | None = None,
    strict: bool = False,
) -> Verdict:
    """Compares a record of `generate_test`, or any engine's trace, with a PyTorch module.

    `Verdict.failures[0].node` is the first module that differs. A copy of the module runs, with the
    recorded parameters if `load_parameters`. `inputs` has those arguments of `forward` that the
    record lacks. docs/porting-a-model.md has the rest.
    """
    if precision not in (None, *PRECISIONS):
        raise ValueError(f"precision is {precision!r}, not one of {', '.join(PRECISIONS)}")
    diff = Diff(Path(record), strict)
    options = Options(inputs or {}, precision, tolerance, None, load_parameters, optimizer)
    return guarded(
        diff, lambda: Check(diff, read_trace(diff.script), TorchModel(module), options).run()
    )


class Check:
    """Fills in a verdict."""

    def __init__(
        self, diff: Diff, trace: Trace, model: OnnxModel | TorchModel, options: Options
    ) -> None:
        self._diff, self._trace, self._model, self._options = diff, trace, model, options
        self._loaded: dict[str, Tensor] = {}
        self._optimizer = None
        if options.optimizer is not None and isinstance(model, TorchModel):
            self._optimizer = OptimizerCheck(diff, model.module, options.optimizer)

    def run(self) -> None:
        steps: defaultdict[int, list[Entry]] = defaultdict(list)
        for entry in self._trace.entries:
            if self._options.step in (None, entry.step):
                steps[entry.step].append(entry)
        if not steps:
            raise CannotCheckError(f"the trace has no step {self._options.step}")
        try:
            with reference_settings():
                for step in sorted(steps):
                    self._check_step(step, steps[step])
                    if self._diff.failures:
                        break
        except CannotCheckError as error:
            raise CannotCheckError(
                "; ".join(filter(None, (str(error), self._trace.cut)))
            ) from error
        if len(steps) > 1:
            where = "the failures are at" if self._diff.failures else "the table ends with"
            self._diff.note(f"the trace has {len(steps)} steps; {where} step {step}")
        if self._trace.cut:
            raise CannotCheckError(f"the trace stops early: {self._trace.cut}")
        if not self._diff.steps:
            raise CannotCheckError("the trace holds no activation")
        if self._optimizer and self._options.step is None and not self._diff.failures:
            self._optimizer.require_a_step()

    def _check_step(self, step: int, entries: Sequence[Entry]) -> None:
        diff, options = self._diff, self._options
        weights = self._weights(entries)
        if self._optimizer:
            self._optimizer.check(step, weights)
        elif weights and diff.steps:
            diff.note("no optimizer was given, so the parameters' changes are not checked")
        entries = [entry for entry in entries if not self._is_parameter(entry)]
        if diff.failures or not entries:
            return
        activations = [entry for entry in entries if entry.kind == "activation"]
        recorded = self._recorded_inputs(activations)
        graph = self._model.graph(recorded | self._given_inputs())
        if options.load_parameters:
            self._loaded |= weights
            graph.constants |= self._loaded
        activations = [x for x in activations if x not in recorded.values() and not x.is_leaf]
        limits = Limits.of(activations, options.precision, options.tolerance)
        reference = Values(graph)
        diff.start(reference)
        self._compare_inputs(graph, recorded, limits)
        for name in (each for each in graph.outputs if reference[each].isnan().any()):
            diff.warn("non-finite", name, "the model itself gives NaN here, which proves little")

        if activations and activations[0].summary:
            lined = line_up_summaries(reference, activations, limits.tolerance)
        else:
            ordered = self._trace.ordered
            lined, activations = line_up(reference, activations, limits.likeness, ordered=ordered)
        ForwardCheck(diff, limits, reference, lined).check(activations)
        _require_outputs(graph, lined)

        gradients = self._gradients(entries, recorded, lined)
        backward = BackwardCheck(diff, limits, lined.values)
        backward.check(gradients)
        if self._optimizer:
            self._optimizer.remember(step, weights, backward.gradients)
        if gradients and isinstance(self._model, TorchModel):
            for name, each in self._model.module.named_parameters():
                if each.requires_grad and graph.consumers[name] and name not in gradients:
                    diff.warn("unchecked", name, "the trace has gradients, but none for it")

    def _is_parameter(self, entry: Entry) -> bool:
        """Files of names and arrays do not say, so the name decides."""
        named = entry.kind == "activation" and entry.name in self._model.parameters
        return named or entry.kind == "parameter"

    def _weights(self, entries: Sequence[Entry]) -> dict[str, Tensor]:
        diff, found = self._diff, {}
        for entry in filter(self._is_parameter, entries):
            name, own = entry.name, self._model.parameters.get(entry.name)
            if own is None:
                diff.warn("parameter", entry.label, "the model has no parameter of this name")
                continue
            readings = entry.readings(own.shape) if entry.may_have(own.shape) else []
            if readings:
                found[name] = readings[0]
            if self._options.load_parameters and not readings:
                problem = f"has shape {list(entry.shape)}, but the model's has {list(own.shape)}"
                diff.add(
                    Op(name, "parameter", (), name, torch.clone), "forward", "it", mismatch(problem)
                )
            is_reference = not (self._options.load_parameters or diff.steps)
            if is_reference and all(gap(each, own) > STORAGE_GAP for each in readings):
                diff.warn("parameter", name, "it is not the model's; is it folded, or mis-loaded?")
        return found

    def _given_inputs(self) -> dict[str, Entry]:
        names, given = self._model.input_names + self._model.optional_names, {}
        for key, values in self._options.inputs.items():
            name = key or next(iter(names), "")
            if name not in names:
                raise CannotCheckError(f"the model has no input {name!r}; it has {names}")
            given[name] = Entry(name, tuple(values.shape), values.detach().cpu(), name=name)
        return given

    def _recorded_inputs(self, activations: Sequence[Entry]) -> dict[str, Entry]:
        """By name, or else the entries that the trace starts with."""
        whole = [entry for entry in activations if entry.values is not None]
        found: dict[str, Entry] = {}
        for name in self._model.input_names + self._model.optional_names:
            for entry in whole:
                if plain(name) in (plain(entry.name), unnumbered(entry.name)):
                    found.setdefault(name, entry)
        leading = [entry for entry in whole if entry not in found.values()]
        if any(entry.is_leaf for entry in whole):
            leading = [entry for entry in leading if entry.is_leaf and not _is_filler(entry)]
        elif not self._trace.ordered:
            leading = [x for x in leading if x.name[:1].isdigit() or x.name == "input"]
        given = self._given_inputs()
        for name in (x for x in self._model.input_names if x not in found and x not in given):
            if not leading:
                raise CannotCheckError(
                    f"the trace lacks the model's input {name!r}; "
                    f"give it with --input {name}=FILE.npy"
                )
            found[name] = leading.pop(0)
            self._diff.note(f"{found[name].label!r} was taken for the model's input {name!r}")
        return found

    def _compare_inputs(self, graph: Graph, recorded: Mapping[str, Entry], limits: Limits) -> None:
        """An input that is both given and recorded tests the engine's preprocessing."""
        for name in recorded.keys() & self._given_inputs().keys():
            wanted, entry = graph.inputs[name].double(), recorded[name]
            readings = entry.readings(wanted.shape)
            comparison = mismatch(f"has shape {list(entry.shape)}, not {list(wanted.shape)}")
            if readings:
                got = min(readings, key=lambda each: gap(each, wanted)).double()
                bound = (
                    limits.tolerance * (wanted.abs() + wanted.abs().mean()) + limits.precision.tiny
                )
                comparison = compare_tensors(got, within(wanted, bound, bound, limits.precision))
            op = Op(name, "input", (), name, torch.clone)
            if self._diff.add(op, "forward", "the engine's input", comparison):
                raise CannotCheckError("the inputs differ, so the ops were not compared")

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
        named, found = by_name(lined.values.graph, gradients), {}
        for entry in gradients:
            # The backward pass meets a name's uses from the last to the first.
            owner = entry.owner or (owners[entry.name].pop() if owners[entry.name] else None)
            if entry.name in self._model.parameters:
                found[entry.name] = entry, 0
            elif owner in tensors:
                assert owner is not None
                found[tensors[owner]] = entry, lined.readings.get(owner, 0)
            elif owner is None and entry in named:
                found.setdefault(named[entry], (entry, 0))
            elif owner is None:
                self._diff.warn("unchecked", entry.label, "this gradient has no tensor's name")
        return found


def _is_filler(entry: Entry) -> bool:
    """Whether a record's leaf is a number or zeros, as a recurrent layer's first state is."""
    values = entry.values
    return values is None or not entry.shape or (values.is_floating_point() and not values.any())


def _require_outputs(graph: Graph, lined: LineUp) -> None:
    if not lined.tensors:
        raise CannotCheckError("the trace cannot be lined up: no step fits a tensor of the model")
    if unreached := graph.unreached(set(lined.tensors.values())):
        last = next(reversed(lined.tensors))
        raise CannotCheckError(
            f"the trace stops early or cannot be lined up: no step is the model's output "
            f"{unreached[0]!r}; the last that fits is {last.label!r}"
        )
