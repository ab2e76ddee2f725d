"""Runs the model as it is, to learn what its parameters are for and what it should give."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from ..._errors import CannotCheckError, describe
from ..._results import NodeSummary
from ..hugging_face.reference import Reference
from .watching import Attention, Product, Watcher

LOGITS = "logits"


def owner(name: str) -> str:
    """The module of a parameter, or the parent of a module."""
    return name.rpartition(".")[0]


def layer_number(name: str) -> int | None:
    """Of `model.layers.3.mlp` or of `blk.3.ffn_up.weight`."""
    found = re.search(r"\.(\d+)(\.|$)", name)
    return int(found[1]) if found else None


class Survey(Watcher):
    """A part of the model that does not run, such as a vision tower, is left out."""

    def __init__(self, reference: Reference, tokens: Sequence[int]) -> None:
        super().__init__(reference)
        self.parameters: list[str] = []
        self.matrices: dict[str, bool] = {}  # those with rows, and whether they are transposed
        self.attentions: list[str] = []
        self.layer_results: dict[str, Tensor] = {}
        self.places: dict[str, tuple[int, ...]] = {}  # modules in order, with a shape to show
        try:
            self.logits = self.run(tokens, self._read)
        except Exception as error:
            raise CannotCheckError(
                f"transformers cannot run {reference.source} on these tokens ({describe(error)}); "
                "try fewer tokens, or another release of transformers"
            ) from error
        if not self.logits.isfinite().all():
            raise CannotCheckError(f"{reference.source} itself gives NaN; check its weights")
        for name in self.parameters:
            self.places.setdefault(owner(name), ())  # an expert that no token chose
            module = reference.model.get_submodule(owner(name))
            if isinstance(module, nn.Linear | nn.Embedding) and name.endswith(".weight"):
                self.matrices.setdefault(name, False)
        self.places[LOGITS] = tuple(self.logits.shape)
        position = {name: index for index, name in enumerate(self.places)}
        self.parameters.sort(key=lambda name: position[owner(name)])

    def _read(self, name: str) -> Tensor:
        if name not in self.parameters:
            self.parameters.append(name)
        return self.reference.read(name)

    def on_product(self, call: Product) -> None:
        self.matrices[call.parameter] = call.weight.stride(-1) != 1

    def on_attention(self, call: Attention) -> None:
        self.attentions.append(call.name)
        self.places[call.name] = tuple(call.q.shape)

    def on_entry(self, name: str, arguments: dict[str | int, Any]) -> None:
        pass

    def on_exit(self, name: str, arguments: dict[str | int, Any], result: Tensor) -> None:
        if any(True for _ in self.reference.model.get_submodule(name).parameters(recurse=False)):
            self.places.setdefault(name, tuple(result.shape))
        if name in self.reference.layers:
            self.layer_results[name] = result.clone()

    def op(self, place: str) -> str:
        """The class of a module."""
        return (
            place if place == LOGITS else type(self.reference.model.get_submodule(place)).__name__
        )

    def summaries(self) -> list[NodeSummary]:
        """The report's nodes, as a chain."""
        names = list(self.places)
        return [
            NodeSummary(
                name, name, self.op(name), self.places[name], "float32", tuple(names[:at][-1:])
            )
            for at, name in enumerate(names)
        ]

    def as_rows(self, name: str, value: Tensor) -> Tensor:
        """A view of a matrix as [experts, outputs, inputs]."""
        value = value.mT if self.matrices[name] else value
        return value if value.dim() == 3 else value[None]
