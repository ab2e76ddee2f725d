"""The graphs that capture.cpp recorded: one for the prompt, and one for each decoded token.

The lines of its file, where tensors are numbered from 0 in each step:

    step TOKENS
    node OP TYPE VIEWED_TENSOR | SIZES STRIDES | OP_PARAMETERS | SOURCES |NAME
    value TENSOR OFFSET
    logits OFFSET COUNT        also `unobserved`, for a run without the callback
    window SIZE
    end 1
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..._errors import CannotCheckError

VIEWS = ("VIEW", "RESHAPE", "PERMUTE", "TRANSPOSE")
PRODUCTS = ("MUL_MAT", "MUL_MAT_ID")
FLASH = "FLASH_ATTN_EXT"
NORMS = ("RMS_NORM", "NORM")
_TYPES = {"f32": np.float32, "f16": np.float16, "i32": np.int32, "i64": np.int64}


@dataclass(eq=False)
class Node:
    """A tensor of ggml's. Its four sizes are in PyTorch's order."""

    op: str
    type: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes
    words: tuple[int, ...]  # the op's parameters
    sources: list[Node | None] = field(repr=False)
    name: str
    base: Node | None = field(repr=False)  # the tensor whose memory it views
    weight: str | None  # the file's tensor that it is, or views
    file: Path = field(repr=False)
    offset: int | None = None
    users: list[Node] = field(default_factory=list, repr=False)

    def source(self, index: int) -> Node:
        """One that the op must have."""
        found = self.sources[index]
        assert found is not None
        return found

    def real(self, index: int) -> float:
        """A parameter that is a float."""
        return float(struct.unpack("f", struct.pack("i", self.words[index]))[0])

    @property
    def weights(self) -> list[str]:
        """The file's tensors that it reads."""
        return [each.weight for each in self.sources if each and each.weight]

    def value(self) -> Tensor:
        """What it held once it had run, in float32 or int64."""
        if self.offset is None or self.type not in _TYPES:
            raise CannotCheckError(f"llama.cpp's tensor {self.name!r} ({self.op}) was not captured")
        kind = np.dtype(_TYPES[self.type])
        strides = [each // kind.itemsize for each in self.strides]
        count = 1 + sum((size - 1) * step for size, step in zip(self.shape, strides, strict=True))
        flat = torch.from_numpy(np.fromfile(self.file, kind, count, offset=self.offset))
        found = flat.as_strided(self.shape, strides)
        return found.float() if found.is_floating_point() else found.long()


def is_core(node: Node) -> bool:
    """Whether this is a flash attention, or the softmax of one that is written out."""
    return node.op == FLASH or (node.op == "SOFT_MAX" and node.sources[1] is not None)


def upstream(node: Node, stop: Callable[[Node], bool]) -> list[Node]:
    """It and all that it was computed from, nearest first, as far as nodes that `stop` accepts."""
    found = [node]
    for each in found:
        if not stop(each):
            found += [x for x in dict.fromkeys(each.sources) if x and x not in found]
    return found


def by_token(nodes: Iterable[Node]) -> Tensor:
    """The rows of one tensor in every step, joined."""
    return torch.cat([each.value().flatten(0, 2) for each in nodes])


class Graph:
    """All steps. Most methods give a list with the same node of each step."""

    def __init__(self, folder: Path, weights: Collection[str]) -> None:
        self.steps: list[list[Node]] = []
        self.counts: list[int] = []  # of each step's tokens
        self._values, self._weights = folder / "values", weights
        self._facts: dict[str, list[list[int]]] = {}
        path = folder / "graph"
        for line in path.read_text("utf-8", "replace").splitlines() if path.exists() else []:
            self._parse(*line.split(" ", 1))
        self._readers: dict[str, list[list[Node]]] = {}
        for index, step in enumerate(self.steps):
            for node in step:
                for name in node.weights if node.op not in VIEWS else ():
                    self._readers.setdefault(name, [[] for _ in self.steps])[index].append(node)
        if "end" not in self._facts or not self._readers or not all(self.steps):
            raise CannotCheckError(
                "llama.cpp ran, but showed none of its graph; see that its headers and libraries "
                "are of one build, or give --llama-cpp another"
            )
        self.window = self._facts["window"][0][0]

    def _parse(self, kind: str, rest: str = "") -> None:
        if kind == "node":
            self._add(rest)
        elif kind == "step":
            self.steps.append([])
            self.counts.append(int(rest))
        elif kind == "value":
            index, offset = _numbers(rest)
            self.steps[-1][index].offset = offset
        else:
            self._facts.setdefault(kind, []).append(list(_numbers(rest)))

    def _add(self, line: str) -> None:
        step = self.steps[-1]
        head, layout, words, inputs, name = line.split("|", 4)
        op, kind, viewed = head.split()
        base = step[int(viewed)] if int(viewed) >= 0 else None
        weight = name if op == "NONE" and name in self._weights else base.weight if base else None
        sources = [step[each] if each >= 0 else None for each in _numbers(inputs)]
        sizes = _numbers(layout)
        shape, strides = sizes[3::-1], sizes[:3:-1]
        node = Node(
            op, kind, shape, strides, _numbers(words), sources, name, base, weight, self._values
        )
        step.append(node)
        for source in filter(None, sources):
            source.users.append(node)

    def reading(self, weight: str, ops: Collection[str]) -> list[Node]:
        """The first such op that reads a tensor of the file; empty if there is none."""
        steps = self._readers.get(weight, [])
        found = [next((node for node in step if node.op in ops), None) for step in steps]
        return [node for node in found if node] if all(found) else []

    def uses(self, weight: str) -> bool:
        """Whether any op reads this tensor of the file."""
        return weight in self._readers

    def logits(self, kind: str = "logits") -> Tensor | None:
        """[tokens, vocabulary], as llama.cpp gives them to its caller."""
        if kind not in self._facts:
            return None
        parts = [np.fromfile(self._values, np.float32, n, offset=at) for at, n in self._facts[kind]]
        return torch.from_numpy(np.concatenate(parts)).view(sum(self.counts), -1)


def _numbers(text: str) -> tuple[int, ...]:
    return tuple(map(int, text.split()))
