"""The reference model as ops wired by tensor name, and any stretch of it as one function."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

_SEVERAL_PRODUCTS = re.compile(r"multi_head|lstm|gru|rnn", re.I)
_PRODUCT = re.compile(r"conv|gemm|matmul|linear|mm$|einsum|attention|lstm|gru|rnn", re.I)
_RESHAPE = re.compile(
    r"flatten|reshape|view|(un)?squeeze|identity|dropout|contiguous|clone|unflatten", re.I
)


@dataclass(frozen=True, eq=False)
class Op:
    """A node with one result. A node with several is an op for each."""

    name: str
    kind: str
    inputs: tuple[str, ...]
    output: str
    function: Callable[..., Tensor]
    spelled: bool = True  # whether PyTorch runs it, so that the bound can follow it

    @property
    def is_product(self) -> bool:
        return bool(_PRODUCT.search(self.kind))

    @property
    def is_reshape(self) -> bool:
        return bool(_RESHAPE.fullmatch(self.kind))

    def __call__(self, *inputs: Tensor) -> Tensor:
        """Runs in PyTorch's default type."""
        dtype = torch.get_default_dtype()
        result = self.function(*(x.to(dtype) if x.is_floating_point() else x for x in inputs))
        return result.to(dtype) if result.is_floating_point() else result


@dataclass(frozen=True)
class Stretch:
    """Consecutive ops as a function of the tensors in `names`. The last op gives the result."""

    ops: tuple[Op, ...]

    @cached_property
    def names(self) -> tuple[str, ...]:
        made = {op.output for op in self.ops}
        return tuple(
            dict.fromkeys(name for op in self.ops for name in op.inputs if name not in made)
        )

    @property
    def is_long(self) -> bool:
        """An element-wise bound grows by a large factor with each product that it passes."""
        if any(_SEVERAL_PRODUCTS.search(op.kind) or not op.spelled for op in self.ops):
            return True
        return sum(op.is_product for op in self.ops) > 1

    @property
    def main(self) -> Op:
        """The op that stands for them all in a report."""
        working = [op for op in self.ops if not op.is_reshape] or self.ops
        products = [op for op in working if op.is_product]
        return products[0] if len(products) == 1 else working[-1]

    def __call__(self, *inputs: Tensor) -> Tensor:
        values = dict(zip(self.names, inputs, strict=True))
        for op in self.ops:
            values[op.output] = op(*(values[name] for name in op.inputs))
        return values[self.ops[-1].output]


@dataclass
class Graph:
    """A model, for one set of inputs."""

    ops: list[Op]  # each after those that it reads
    inputs: dict[str, Tensor]
    constants: dict[str, Tensor]
    outputs: list[str]
    aliases: dict[str, list[str]] = field(default_factory=dict)  # other names, for tensors in turn

    def __post_init__(self) -> None:
        self.producers = {op.output: op for op in self.ops}
        self.places = {op.output: place for place, op in enumerate(self.ops)}
        self.ops = list(self.stretch(self.outputs, ()).ops)
        self.producers = {op.output: op for op in self.ops}
        self.consumers: defaultdict[str, list[Op]] = defaultdict(list)
        for op in self.ops:
            for name in dict.fromkeys(op.inputs):
                self.consumers[name].append(op)

    def stretch(self, results: Iterable[str], known: Container[str]) -> Stretch:
        """The ops that make `results` from the known tensors, the inputs and the constants."""
        found = {name for name in results if name in self.producers}
        pending = list(found)
        while pending:
            for name in self.producers[pending.pop()].inputs:
                if name in self.producers and name not in known and name not in found:
                    found.add(name)
                    pending.append(name)
        return Stretch(tuple(self.producers[x] for x in sorted(found, key=self.places.__getitem__)))

    def downstream(self, name: str, stops: Container[str] = ()) -> Iterator[Op]:
        """The ops that depend on a tensor, other than through `stops`, in order."""
        reached = {name}
        for op in self.ops:
            if not reached.isdisjoint(op.inputs):
                yield op
                if op.output not in stops:
                    reached.add(op.output)

    def fused_after(self, name: str) -> Iterator[str]:
        """What an engine may have made in the same pass, as a convolution makes its batch norm."""
        while len(users := self.consumers[name]) == 1 and not users[0].is_product:
            name = users[0].output
            yield name

    def unreached(self, known: Collection[str]) -> list[str]:
        """The outputs that take more than a reshape to make from the known tensors."""
        missing = (name for name in self.outputs if name not in known)
        return [x for x in missing if not all(op.is_reshape for op in self.stretch([x], known).ops)]


class Values:
    """Every tensor of a graph, computed on demand from those that the engine has recorded."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.known: dict[str, Tensor] = {}
        self._all = graph.constants | graph.inputs

    def __getitem__(self, name: str) -> Tensor:
        if name not in self._all:
            for op in self.graph.stretch([name], self._all).ops:
                self._all[op.output] = op(*(self._all[each] for each in op.inputs))
        return self._all[name]

    def of(self, names: Sequence[str]) -> tuple[Tensor, ...]:
        return tuple(self[name] for name in names)

    def record(self, name: str, value: Tensor, *, recompute: bool) -> None:
        """Takes the engine's value. What came from the old one is kept, unless `recompute`."""
        self.known[name] = self._all[name] = value
        if recompute:
            for op in self.graph.downstream(name, self.known):
                if op.output not in self.known:
                    self._all.pop(op.output, None)

    def copy(self) -> Values:
        other = Values(self.graph)
        other.known, other._all = dict(self.known), dict(self._all)
        return other
