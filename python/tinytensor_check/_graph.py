"""A model as ops wired by tensor name, and any stretch of it as one function."""

from __future__ import annotations

import heapq
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

_SEVERAL_PRODUCTS = re.compile(r"multi_head|lstm|gru|rnn", re.I)
_PRODUCT = re.compile(
    r"conv(\d|_|olution|transpose|integer|$)|gemm|matmul|linear|mm$|einsum|attention|lstm|gru|rnn",
    re.I,
)
_RESHAPE = re.compile(
    r"flatten|reshape|view|(un)?squeeze|identity|dropout|contiguous|clone|unflatten", re.I
)

# What a model's "smallest number" becomes, which it adds to a score to switch that off. It swallows
# any score, as the original does, but every format with float32's range can compute with it.
MASK = -(2.0**100)


def masked(values: Tensor) -> Tensor:
    """Where a model's tensor holds its mask's value, or minus infinity."""
    return values <= MASK / 2


def valued(tensor: Tensor, values: Tensor) -> Tensor:
    """A tensor that holds `values`, and passes its gradient on to `tensor`."""
    if not tensor.is_floating_point():
        return values
    return tensor + (values - tensor).detach().nan_to_num(0.0).to(tensor)


@dataclass(frozen=True, eq=False)
class Op:
    """A node with one result. A node with several is an op for each."""

    name: str
    kind: str
    inputs: tuple[str, ...]
    output: str
    function: Callable[..., Tensor]
    spelled: bool = True  # whether PyTorch runs it, so that the bound can follow it
    module: str = ""  # the path of the innermost module that ran it
    inexact: bool = False  # whether it holds a number that the model computed and rounded
    # For attention: given the op's inputs, the rows of its result whose keys are all masked.
    empty_rows: Callable[..., Tensor] | None = None
    differentiates: tuple[
        str, ...
    ] = ()  # for `autograd.grad`: the tensors that it goes back through

    @cached_property
    def is_product(self) -> bool:
        return bool(_PRODUCT.search(self.kind))

    @cached_property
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

    @cached_property
    def is_deep(self) -> bool:
        """Whether a product reads another's result. An element-wise bound grows too much there."""
        after_product: set[str] = set()
        for op in self.ops:
            follows = not after_product.isdisjoint(op.inputs)
            if follows or op.is_product:
                after_product.add(op.output)
            several = (follows and op.is_product) or _SEVERAL_PRODUCTS.search(op.kind)
            if several or op.differentiates or op.inexact or not op.spelled:
                return True
        return False

    def __call__(self, *inputs: Tensor) -> Tensor:
        values = dict(zip(self.names, inputs, strict=True))
        for op in self.ops:
            values[op.output] = op(*(values[name] for name in op.inputs))
        return values[self.ops[-1].output]


@dataclass
class Graph:
    """A model, for one set of inputs. It keeps the ops that lead to an output or to an alias."""

    ops: list[Op]  # each after those that it reads
    inputs: dict[str, Tensor]
    constants: dict[str, Tensor]
    outputs: list[str]  # which a trace must reach
    aliases: dict[str, list[str]] = field(default_factory=dict)  # other names, for tensors in turn
    side_outputs: list[str] = field(default_factory=list)  # which a trace may lack
    loss: str | None = None  # the output at which a backward pass starts unless it is told where

    def __post_init__(self) -> None:
        self.producers = {op.output: op for op in self.ops}
        self.places = {op.output: place for place, op in enumerate(self.ops)}
        results = [*self.outputs, *self.side_outputs]
        self.needed = {op.output for op in self.stretch(results, ()).ops}
        results += [name for names in self.aliases.values() for name in names]
        self.ops = list(self.stretch(results, ()).ops)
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
        return Stretch(self.in_order(found))

    def in_order(self, names: Iterable[str]) -> tuple[Op, ...]:
        """The ops that make these tensors."""
        return tuple(self.producers[x] for x in sorted(names, key=self.places.__getitem__))

    def downstream(self, name: str, stops: Container[str] = ()) -> Iterator[Op]:
        """The ops that depend on a tensor, other than through `stops`, in order."""
        pending: list[tuple[int, str]] = []
        reached: set[str] = set()

        def reach_from(tensor: str) -> None:
            for user in self.consumers[tensor]:
                if user.output not in reached:
                    reached.add(user.output)
                    heapq.heappush(pending, (self.places[user.output], user.output))

        reach_from(name)
        while pending:
            _, tensor = heapq.heappop(pending)
            yield self.producers[tensor]
            if tensor not in stops:
                reach_from(tensor)

    def fused_after(self, name: str) -> Iterator[str]:
        """What an engine may have made in the same pass, as a convolution makes its batch norm."""
        while len(users := self.consumers[name]) == 1 and not users[0].is_product:
            name = users[0].output
            yield name

    def unreached(self, outputs: Iterable[str], known: Collection[str]) -> list[str]:
        """Those that neither lead to a known tensor, nor are one but for a reshape."""
        covered = {op.output for op in self.stretch(known, ()).ops}
        missing = (name for name in outputs if name not in covered)
        return [
            x for x in missing if not all(op.is_reshape for op in self.stretch([x], covered).ops)
        ]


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
