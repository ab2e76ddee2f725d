"""Finds what the engine started from in a step of its trace: the inputs and the parameters."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Protocol

import torch
from torch import Tensor

from ..._errors import CannotCheckError
from ..._graph import Graph
from ..._judge.compare import mismatch
from ..._judge.findings import Findings
from ..._judge.measures import gap
from ..._judge.spans import Limits, input_finding
from ..._results import Site
from ..traces.trace import Entry, plain, unnumbered

STORAGE_GAP = 0.01  # more than storing a parameter in any floating-point type costs


class Model(Protocol):
    """An ONNX file or a PyTorch module."""

    parameters: dict[str, Tensor]
    tied: dict[str, str]  # the name in `parameters` of each other name for the same tensor
    input_names: list[str]
    optional_names: list[str]
    takes_any_name: bool

    def graph(
        self,
        given: Mapping[str, Entry],
        weights: Mapping[str, Tensor],
        activations: Sequence[Entry],
        dtype: torch.dtype,
    ) -> Graph:
        """The model for these inputs, with `weights` in place of its own."""


def parameter_name(model: Model, entry: Entry) -> str | None:
    name = model.tied.get(entry.name, entry.name)
    return name if name in model.parameters else None


def is_parameter(model: Model, entry: Entry) -> bool:
    """Files of names and arrays do not say, so the name decides."""
    named = entry.kind == "activation" and parameter_name(model, entry) is not None
    return named or entry.kind == "parameter"


def weights_in(
    findings: Findings, model: Model, entries: Sequence[Entry], *, loads: bool
) -> dict[str, Tensor]:
    """The recorded parameters. Unless the model `loads` them, they should be its own at first."""
    found: dict[str, Tensor] = {}
    for entry in (each for each in entries if is_parameter(model, each)):
        if (name := parameter_name(model, entry)) is None:
            findings.warn("parameter", entry.label, "the model has no parameter of this name")
            continue
        own = model.parameters[name]
        readings = entry.readings(own.shape) if entry.may_have(own.shape) else []
        site = Site(name, entry.name, "parameter")
        if readings and gap(readings[0], found.setdefault(name, readings[0])) > 0:
            problem = f"differs from {name!r}, but the model has one tensor for both"
            findings.add(site, "forward", "it", mismatch(problem))
        if loads and not readings:
            problem = f"has shape {list(entry.shape)}, but the model's has {list(own.shape)}"
            findings.add(site, "forward", "it", mismatch(problem))
        is_reference = not (loads or findings.verdict.steps)
        if is_reference and all(gap(each, own) > STORAGE_GAP for each in readings):
            findings.warn("parameter", name, "it is not the model's; is it folded, or mis-loaded?")
    return found


def named_inputs(model: Model, inputs: Mapping[str, Tensor]) -> dict[str, Entry]:
    """Those that the user gave. "" stands for the first."""
    names, given = model.input_names + model.optional_names, {}
    for key, values in inputs.items():
        name = key or next(iter(names), "")
        if name not in names and not (name and model.takes_any_name):
            raise CannotCheckError(f"the model has no input {name!r}; it has {names}")
        given[name] = Entry(name, tuple(values.shape), values.detach().cpu(), name=name)
    return given


def recorded_inputs(
    findings: Findings,
    model: Model,
    activations: Sequence[Entry],
    given: Mapping[str, Entry],
    *,
    ordered: bool,
) -> dict[str, Entry]:
    """By name, or else the entries that the trace starts with."""
    whole = [entry for entry in activations if entry.values is not None]
    spelled = {
        x: entry for entry in whole[::-1] for x in (unnumbered(entry.name), plain(entry.name))
    }
    names = model.input_names + model.optional_names
    found = {name: spelled[plain(name)] for name in names if plain(name) in spelled}
    leading = [entry for entry in whole if entry not in found.values()]
    if any(entry.is_leaf for entry in whole):
        leading = [entry for entry in leading if entry.is_leaf and not _is_filler(entry)]
    elif not ordered:
        leading = [x for x in leading if x.name[:1].isdigit() or x.name == "input"]
    # Where every argument has a default, the first is wanted unless another is there.
    wanted = model.input_names or ([] if found or given else names[:1])
    for name in (x for x in wanted if x not in found and x not in given):
        if not leading:
            raise CannotCheckError(
                f"the trace lacks the model's input {name!r}; give it with --input {name}=FILE.npy"
            )
        found[name] = leading.pop(0)
        findings.note(f"{found[name].label!r} was taken for the model's input {name!r}")
    return found


def _is_filler(entry: Entry) -> bool:
    """Whether a record's leaf is a number or zeros, as a recurrent layer's first state is."""
    values = entry.values
    return values is None or not entry.shape or (values.is_floating_point() and not values.any())


def compare_input(
    findings: Findings, name: str, entry: Entry, wanted: Tensor, limits: Limits
) -> None:
    """An input that is both given and recorded tests the engine's preprocessing."""
    comparison = mismatch(f"has shape {list(entry.shape)}, not {list(wanted.shape)}")
    if readings := entry.readings(wanted.shape):
        got = min(readings, key=lambda each: gap(each, wanted))
        comparison = input_finding(got, wanted, limits).comparison
    if findings.add(Site(name, name, "input"), "forward", "the engine's input", comparison):
        raise CannotCheckError("the inputs differ, so the ops were not compared")
