"""Reads a record: a safetensors file with the graph as JSON metadata (docs/record-format.md)."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._errors import CannotCheckError, describe
from ..._results import Site
from ..._rounding.precision import Declaration, Quantisation
from .sweep_cases import read_sweep
from .tensor_file import TensorFile

FORMAT = "tinytensor-record"
VERSION = 3
_ADVICE = "run the program that calls generate_test again"


@dataclass(frozen=True)
class Run:
    """The keys of what one execution of an op read and wrote. Dictionaries go by input."""

    inputs: dict[str, str]
    value: str
    grad: str | None
    shares: dict[str, str]
    after: dict[str, str]
    probe: str | None = None

    def keys(self) -> Iterator[str | None]:
        yield from (self.value, self.grad)
        for by_input in (self.inputs, self.shares, self.after):
            yield from by_input.values()


@dataclass(frozen=True)
class Step:
    """The keys of one optimizer step on one parameter. Dictionaries go by state name."""

    count: int  # steps taken before this one
    grad: str
    value: str
    state: dict[str, str]
    new_state: dict[str, str]
    overrides: dict[str, float]  # options that a probe changed


@dataclass
class Node:
    """A node of the graph. Its value is stored under its identifier."""

    identifier: str
    name: str
    op: str
    requires_grad: bool
    recorded: Run
    stored_grad: str | None = None
    checksum: str | None = None
    declared: Declaration | None = None
    preamble: str | None = None
    probes: list[Run] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    ranges: list[dict[str, Any]] = field(default_factory=list)
    refused_probes: dict[str, str] = field(default_factory=dict)  # what the kernel threw, by kind
    unchecked_grad: str | None = None  # why its grad() cannot be checked
    result: int | None = None  # which of a custom op's results it is, if that has several
    rerun: bool = False  # whether its first probe stands in for a call whose state was not kept

    @property
    def site(self) -> Site:
        return Site(self.identifier, self.name, self.op)

    @property
    def is_leaf(self) -> bool:
        return self.checksum is not None


def _run(entry: dict[str, Any], inputs: dict[str, str], value: str) -> Run:
    shares, after = dict(entry.get("shares", {})), dict(entry.get("after", {}))
    return Run(inputs, value, entry.get("grad"), shares, after, entry.get("kind"))


def _step(entry: dict[str, Any]) -> Step:
    tables = (dict(entry.get(name, {})) for name in ("state", "new_state", "overrides"))
    return Step(int(entry["count"]), entry["grad"], entry["value"], *tables)


def _declaration(entry: dict[str, Any]) -> Declaration | None:
    quantised = tuple(
        Quantisation(
            entry["inputs"].index(each["input"]) if "input" in each else None,
            int(each["bits"]),
            int(each.get("block", 0)),
        )
        for each in entry.get("quantised", [])
    )
    approximate = tuple((name, float(x)) for name, x in entry.get("approximate", {}).items())
    declared = Declaration(entry.get("precision"), entry.get("accumulator"), quantised, approximate)
    return None if declared == Declaration() else declared


def _node(entry: dict[str, Any]) -> Node:
    identifier = entry["id"]
    inputs = {name: name for name in entry.get("inputs", [])}
    return Node(
        identifier,
        str(entry.get("name", identifier)),
        str(entry["op"]),
        bool(entry.get("requires_grad")),
        _run(entry, inputs, identifier),
        entry.get("stored_grad"),
        entry.get("checksum"),
        _declaration(entry),
        entry.get("preamble"),
        [
            _run(each, inputs | each.get("inputs", {}), each["value"])
            for each in entry.get("probes", [])
        ],
        [_step(each) for each in entry.get("steps", [])],
        [dict(each) for each in entry.get("ranges", [])],
        {str(each["kind"]): str(each.get("error", "")) for each in entry.get("refused_probes", [])},
        entry.get("unchecked_grad"),
        entry.get("result"),
        bool(entry.get("rerun")),
    )


def checksum(tensor: Tensor) -> str:
    """The sum of a tensor's elements' bits, modulo 2^64."""
    bits = tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor
    array = bits.numpy().reshape(-1)
    return f"{int(array.view(f'u{array.itemsize}').sum(dtype=np.uint64)):016x}"


class Record:
    """The graph, and its tensors read on demand. A script knows it as `record`."""

    def __init__(self, path: Path, expected_id: str) -> None:
        if not path.is_file():
            raise CannotCheckError(f"the record {path} is missing; {_ADVICE}")
        try:
            self._file = TensorFile(path)
            metadata = self._file.metadata
            _require_readable(path, metadata, expected_id)
            graph = json.loads(metadata.pop("graph"))
            self._file.define(graph.get("views", {}), graph.get("parts", {}))
            self.parts = self._file.parts  # the shares that are zero outside a window, by key
            self.nodes = {entry["id"]: _node(entry) for entry in graph["nodes"]}
            self.root = self.nodes[graph["root"]]
            self.unchecked_ops = {x["op"]: x["reason"] for x in graph.get("unchecked_ops", [])}
            self.rebuilt = int(graph.get("rebuilt", 0))
            self.sweep = read_sweep(graph["sweep"]) if "sweep" in graph else None
            self._validate()
        except (
            OSError,
            ValueError,
            KeyError,
            TypeError,
            AttributeError,
            OverflowError,
            RecursionError,
        ) as error:
            raise CannotCheckError(f"{path} is damaged ({describe(error)}); {_ADVICE}") from error

    def _validate(self) -> None:
        for key in self.sweep.stored() if self.sweep else ():
            if key not in self._file:
                raise ValueError(f"it has no tensor {key!r}")
        seen: set[str] = set()
        for node in self.nodes.values():
            keys = [node.stored_grad, *node.recorded.keys()]
            keys += [key for probe in node.probes for key in probe.keys()]  # noqa: SIM118
            for step in node.steps:
                keys += [step.grad, step.value, *step.state.values(), *step.new_state.values()]
            if missing := [key for key in keys if key is not None and key not in self._file]:
                raise ValueError(f"it has no tensor {missing[0]!r}")
            if node.rerun and not node.probes:
                raise ValueError(f"{node.identifier!r} lacks the run that stands in for it")
            if not seen.issuperset(node.recorded.inputs):
                raise ValueError(f"{node.identifier!r} comes before one of its inputs")
            seen.add(node.identifier)

    def tensor(self, key: str) -> Tensor:
        """A whole tensor, row-major, which must not be written to."""
        return self._file.strided(key).contiguous()

    def strided(self, key: str) -> Tensor:
        """The same in any order in memory. Taking a view of it reads no other elements."""
        return self._file.strided(key)

    def layout(self, key: str) -> tuple[tuple[int, ...], str]:
        """A tensor's shape and type, without reading it."""
        return self._file.layout(key)

    # What a script's lines may call once they have been edited out of their usual form.

    def leaf(self, name: str, requires_grad: bool = False) -> Tensor:
        return self.value(name).clone().requires_grad_(requires_grad)

    def value(self, name: str) -> Tensor:
        return self.tensor(self.nodes[name].identifier)

    def grad(self, name: str) -> Tensor | None:
        key = self.nodes[name].recorded.grad
        return None if key is None else self.tensor(key)

    def stored_grad(self, name: str) -> Tensor | None:
        key = self.nodes[name].stored_grad
        return None if key is None else self.tensor(key)

    def after(self, name: str, changed_input: str) -> Tensor:
        return self.tensor(self.nodes[name].recorded.after[changed_input])

    def stepped(self, name: str, state: str | None = None) -> Tensor:
        step = self.nodes[name].steps[0]
        return self.tensor(step.value if state is None else step.new_state[state])


def _require_readable(path: Path, metadata: dict[str, str], expected_id: str) -> None:
    if metadata.get("format") != FORMAT:
        raise CannotCheckError(f"{path} is not a record written by generate_test; {_ADVICE}")
    if not 1 <= int(metadata["version"]) <= VERSION:
        raise CannotCheckError(
            f"{path} has format version {metadata['version']}, and this checker reads up to "
            f"{VERSION}; use the checker that generate_test wrote beside it"
        )
    if metadata["id"] != expected_id:
        raise CannotCheckError(
            f"{path} belongs to another script (it has id {metadata['id']!r}, and the script "
            f"{expected_id!r}); {_ADVICE}"
        )
