"""Hypotheses about a port: a wrong buffer, wrong weights, a wrong flatten, an op left out."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations

import torch
from torch import Tensor

from .._graph import Op, Stretch, Values
from .._judge.measures import channels_last
from .trial import LARGEST_REMAINDER

MOST_OPS = 12  # in a stretch whose every connection is tried
MOST_OPS_FOR_WEIGHTS = 128  # in one whose weights are tried in other orders
LARGEST_HEAD = 512
MOST_ALIKE = 48  # tensors of one shape that are tried in place of another

# The usual other orders of a weight's dimensions, by rank.
_ORDERS: dict[int, dict[str, tuple[int, ...]]] = {
    2: {"": (1, 0)},
    3: {"": (0, 2, 1)},
    4: {"OHWI": (0, 2, 3, 1), "HWIO": (2, 3, 1, 0), "IOHW": (1, 0, 2, 3), "OIWH": (0, 1, 3, 2)},
}


@dataclass(frozen=True)
class Suspicion:
    """A cause, the op that it blames, and the stretch as the engine would then have it."""

    cause: str
    op: Op
    stretch: Stretch


def _with_input(op: Op, position: int, change: Callable[[Tensor], Tensor]) -> Op:
    def function(*inputs: Tensor) -> Tensor:
        return op.function(*(change(x) if i == position else x for i, x in enumerate(inputs)))

    return replace(op, function=function)


def _stored_as(order: tuple[int, ...], x: Tensor) -> Tensor:
    return x.permute(order).reshape(x.shape)


def _read_as(order: tuple[int, ...], x: Tensor) -> Tensor:
    return x.reshape([x.shape[dim] for dim in order]).movedim(tuple(range(x.dim())), order)


def _interleaved(shape: tuple[int, int], x: Tensor) -> Tensor:
    """Each group of rows, seen as a table of this shape, is read column by column."""
    return x.reshape(-1, *shape, *x.shape[1:]).transpose(1, 2).reshape(x.shape)


class _Suspicions:
    """Everything that may be wrong with the way in which an op is connected."""

    def __init__(self, values: Values, labels: Mapping[str, str]) -> None:
        """`labels` has the engine's own names for tensors."""
        self._values, self._graph, self._labels = values, values.graph, labels

    def about(self, stretch: Stretch) -> Iterator[Suspicion]:
        searches = [self._left_out, self._flatten, self._inputs, self._orders, self._weights]
        searches = searches if len(stretch.ops) <= MOST_OPS else [self._orders]
        for op in stretch.ops if len(stretch.ops) <= MOST_OPS_FOR_WEIGHTS else ():
            for guesses in searches:
                for cause, changed in guesses(op):
                    ops = tuple(changed if each is op else each for each in stretch.ops)
                    yield Suspicion(cause, op, Stretch(ops))

    def _said(self, name: str) -> str:
        return repr(self._labels.get(name, name))

    def _alike(self, op: Op, name: str, others: Iterable[str]) -> list[str]:
        """Other tensors of the same shape, those that are used nearest to the op first."""
        graph, like = self._graph, self._values[name]

        def distance(other: str) -> int:
            places = (graph.places[user.output] for user in graph.consumers[other])
            return min((abs(x - graph.places[op.output]) for x in places), default=len(graph.ops))

        found = [
            other
            for other in others
            if other != name
            and self._values[other].shape == like.shape
            and self._values[other].is_floating_point() == like.is_floating_point()
        ]
        return sorted(found, key=distance)[:MOST_ALIKE]

    def _left_out(self, op: Op) -> Iterator[tuple[str, Op]]:
        for name in [] if op.is_reshape else op.inputs:
            shape = self._values[name].shape
            if name not in self._graph.constants and shape == self._values[op.output].shape:
                cause = f"skipped op: this {op.kind} passed {self._said(name)} on unchanged"
                yield cause, replace(op, inputs=(name,), function=torch.clone)

    def _flatten(self, op: Op) -> Iterator[tuple[str, Op]]:
        source = self._values[op.inputs[0]]
        if op.is_reshape and source.dim() > max(2, self._values[op.output].dim()):
            cause = (
                f"wrong flatten order: this {op.kind} kept the channels last, "
                "but the model's weights expect them first"
            )
            yield cause, _with_input(op, 0, lambda x: channels_last(x).reshape(x.shape))

    def _inputs(self, op: Op) -> Iterator[tuple[str, Op]]:
        graph = self._graph
        later = {op.output, *(each.output for each in graph.downstream(op.output))}
        earlier = [name for name in (*graph.inputs, *graph.producers) if name not in later]
        for position, name in enumerate(op.inputs):
            for other in [] if name in graph.constants else self._alike(op, name, earlier):
                cause = f"this {op.kind} read {self._said(other)}, not {self._said(name)}"
                inputs = (*op.inputs[:position], other, *op.inputs[position + 1 :])
                yield f"wrong input: {cause}", replace(op, inputs=inputs)

    def _weights(self, op: Op) -> Iterator[tuple[str, Op]]:
        constants = self._graph.constants
        own = [x for x in op.inputs if x in constants and constants[x].is_floating_point()]

        def reading(others: dict[str, str]) -> tuple[str, Op]:
            used, meant = (", ".join(map(repr, names)) for names in (others.values(), others))
            changed = replace(op, inputs=tuple(others.get(name, name) for name in op.inputs))
            return f"swapped weights: this {op.kind} read {used}, not {meant}", changed

        for name in own:
            zeroed = _with_input(op, op.inputs.index(name), torch.zeros_like)
            yield f"missing weights: this {op.kind} read zeros for {name!r}", zeroed
            yield from (reading({name: other}) for other in self._alike(op, name, constants))
        for first, second in combinations(own, 2):
            if constants[first].shape == constants[second].shape:
                yield reading({first: second, second: first})
        for twin in self._graph.ops if len(own) > 1 else ():
            theirs = [x for x in twin.inputs if x in constants and constants[x].is_floating_point()]
            if twin is not op and [constants[x].shape for x in theirs] == [
                constants[x].shape for x in own
            ]:
                yield reading(dict(zip(own, theirs, strict=True)))

    def _orders(self, op: Op) -> Iterator[tuple[str, Op]]:
        constants = self._graph.constants
        own = [x for x in op.inputs if x in constants and constants[x].is_floating_point()]
        for name in own:
            for letters, order in _ORDERS.get(constants[name].dim(), {}).items():
                for move in (_read_as, _stored_as):
                    cause = f"transposed weights: {name!r}"
                    cause += letters and f", as {letters} for OIHW"
                    yield cause, _with_input(op, op.inputs.index(name), partial(move, order))
        if op.is_product and own and constants[own[0]].dim() == 2:
            yield from self._interleavings(op, own)

    def _interleavings(self, op: Op, own: list[str]) -> Iterator[tuple[str, Op]]:
        """Converters reorder each head's rows to suit the other pairing of a rotary embedding."""
        rows = len(self._values[own[0]])
        for head in (size for size in range(4, LARGEST_HEAD + 1, 2) if rows % size == 0):
            ways = {(head // 2, 2): "even ones first", (2, head // 2): "halves interleaved"}
            for shape, how in ways.items():
                changed = op
                for name in (x for x in own if self._values[x].shape[:1] == (rows,)):
                    move = partial(_interleaved, shape)
                    changed = _with_input(changed, op.inputs.index(name), move)
                yield f"permuted axis: the rows of {own[0]!r}, in groups of {head}, {how}", changed


def likeliest(
    values: Values,
    labels: Mapping[str, str],
    stretch: Stretch,
    distance: Callable[[Tensor], float],
    error: float,
    limit: float,
) -> Suspicion | None:
    """The suspicion whose result is nearest to the engine's; the first, of equals.

    It must come within `limit`, and remove most of the `error` that the unchanged stretch has.
    """
    found = []
    for suspicion in _Suspicions(values, labels).about(stretch):
        changed = suspicion.stretch
        try:
            found.append((distance(changed(*values.of(changed.names))), suspicion))
        except Exception:  # PyTorch or ONNX Runtime refuses these operands
            continue
    nearest = min(found, key=lambda pair: pair[0], default=None)
    return nearest[1] if nearest and nearest[0] <= min(limit, LARGEST_REMAINDER * error) else None
