"""A language model as a graph over a whole sequence, in which tensors are rows, one per token."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import count
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn

from ..._causes.decoding import Attend, Rotate
from ..._errors import CannotCheckError
from ..._graph import MASK, Op, Values
from ..models.calls import Call
from ..models.torch_model import TorchModel
from ..traces.trace import Entry
from .sequence import Rows

_MOVES = ("transpose", "permute", "expand", "t")
After = Callable[[Op, Sequence[Tensor]], Tensor]


def _attend(eager: Any, module: nn.Module, *given: Any, **options: Any) -> Any:
    if len(given) != 4:
        return eager(module, *given, **options)
    q, k, v, mask = given
    if mask is None:
        mask = torch.full((1, 1, q.shape[2], k.shape[2]), MASK).triu(1)
    options = {name: x for name, x in options.items() if not isinstance(x, Tensor)}
    return Attend(partial(eager, module), options)(q, k, v, mask), None


def _rotate(apply: Any, q: Tensor, k: Tensor, cos: Tensor, sin: Tensor, *a: Any, **b: Any) -> Any:
    def turn(x: Tensor, cos: Tensor, sin: Tensor) -> Any:
        return apply(x, x, cos, sin, *a, **b)[0]

    return Rotate(turn, "queries")(q, cos, sin), Rotate(turn, "keys")(k, cos, sin)


@contextmanager
def _with_whole_ops(model: nn.Module) -> Iterator[None]:
    """Makes one op of each attention and rotary embedding of transformers, and uses no cache."""
    with ExitStack() as stack:
        for code in {sys.modules.get(type(each).__module__) for each in model.modules()} - {None}:
            if eager := getattr(code, "eager_attention_forward", None):
                stack.enter_context(patch.object(code, eager.__name__, partial(_attend, eager)))
            apply = getattr(code, "apply_rotary_pos_emb", None)
            if apply and list(inspect.signature(apply).parameters)[:4] == ["q", "k", "cos", "sin"]:
                stack.enter_context(
                    patch.object(code, "apply_rotary_pos_emb", partial(_rotate, apply))
                )
        configs = {id(x): x for each in model.modules() if (x := getattr(each, "config", None))}
        for config in configs.values():
            for name, value in (("use_cache", False), ("_attn_implementation_internal", "eager")):
                if hasattr(config, name):
                    stack.callback(setattr, config, name, getattr(config, name))
                    setattr(config, name, value)
        yield


def _unmistakable_length(model: nn.Module, least: int) -> int:
    """A number of tokens that no other dimension has, so that a shape shows where they are."""
    sizes = {size for each in model.parameters() for size in each.shape}
    return next(x for x in count(max(least, 3)) if all(size % x for size in sizes if size))


def whole_op(op: Op) -> Any:
    """The `Attend` or `Rotate` that the op runs, if any."""
    return op.function.function if isinstance(op.function, Call) else None


def mixes_tokens(op: Op) -> bool:
    """Whether it is an attention, however that is spelled."""
    return "attention" in op.kind or "softmax" in op.kind


class Decoder:
    """With a cache or without, a causal model computes the same. So one pass stands for all."""

    def __init__(self, module: nn.Module, tokens: Sequence[int]) -> None:
        self.model, self.length = TorchModel(module), _unmistakable_length(module, len(tokens))
        names = self.model.input_names + self.model.optional_names
        if not names:
            raise CannotCheckError("the module takes no token ids, so it cannot decode")
        ids = torch.tensor([[*tokens, *[tokens[-1]] * (self.length - len(tokens))]])
        with _with_whole_ops(module):
            given = {names[0]: Entry(names[0], tuple(ids.shape), ids)}
            self.graph = graph = self.model.graph(given, {}, [], torch.float32)
        self.values = Values(graph)
        self.known: dict[str, Rows] = {}  # what the engine recorded
        live = [op for op in graph.downstream(names[0]) if op.output in graph.needed]
        self._fixed = graph.producers.keys() - {op.output for op in live}
        self.shapes = {op.output: self.values[op.output].shape for op in live}
        self.attentions = [op for op in live if isinstance(whole_op(op), Attend)]
        self.rotations = [op for op in live if isinstance(whole_op(op), Rotate)]
        self.head = self.shapes[self.attentions[0].inputs[0]][-1] if self.attentions else 0
        self.widths = {
            op.output: self.shapes[op.output].numel() // self.length
            for op in live
            if self.shapes[op.output].count(self.length) == 1
            and self.values[op.output].is_floating_point()
            and not (op.is_reshape or op.kind in _MOVES)
        }
        if not self.widths:
            raise CannotCheckError("the module gives no result for each token, so it cannot decode")
        self.output = next(reversed(self.widths))

    def matrix(self, op: Op) -> str | None:
        """The weights that the op multiplies by, or looks up."""
        if not (op.is_product or op.kind == "embedding"):
            return None
        parameters = self.model.parameters
        return next((x for x in op.inputs if x in parameters and parameters[x].dim() > 1), None)

    def rows(self, tensor: Tensor) -> Tensor:
        """[tokens, features]."""
        return tensor.movedim(tensor.shape.index(self.length), 0).reshape(self.length, -1)

    def merged(self, tensor: Tensor, rows: Rows) -> Tensor:
        """The tensor, with the engine's rows where it has them."""
        axis = tensor.shape.index(self.length)
        values = torch.where(rows.present[:, None], rows.values, self.rows(tensor))
        return values.view(tensor.movedim(axis, 0).shape).movedim(0, axis).contiguous()

    def record(self, name: str, rows: Rows) -> None:
        """From now on, later tensors are computed from the engine's."""
        self.known[name] = rows
        self.values.record(name, self.merged(self.values[name], rows), recompute=True)

    def span(self, name: str, tokens: int = 0) -> tuple[Op, ...]:
        """The ops since the last tensors that are recorded, at least for the first `tokens`."""
        stops = {x for x, rows in self.known.items() if rows.present[:tokens].all()}
        return self.graph.stretch([name], stops | self._fixed).ops

    def run(
        self, ops: Sequence[Op], how: After | None = None, made: dict[str, Tensor] | None = None
    ) -> Tensor:
        """The rows of the last op's result. `how` runs each op.

        What is in `made` takes the place of the model's tensors, and each result is added to it.
        """
        made = {} if made is None else made
        for op in ops:
            inputs = [made[x] if x in made else self.values[x] for x in op.inputs]
            made[op.output] = how(op, inputs) if how else op(*inputs)
            if op is not ops[-1] and op.output in self.known:
                made[op.output] = self.merged(made[op.output], self.known[op.output])
        return self.rows(made[ops[-1].output])
