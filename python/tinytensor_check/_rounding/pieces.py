"""Cuts a huge call into small ones that give the same references and bounds between them.

A bound takes up to twenty float64 tensors of the op's size to work out. No piece ever holds only
some terms of a sum, since the bound of a sum is not the sum of its parts' bounds.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _get_current_dispatch_mode

from .case import VALUE, Case, Target, reference_settings
from .expected import Expected

PIECE_ELEMENTS = 2**17  # few enough for a piece's tensors to stay in the processor's cache
FEWEST_PIECES = 4
# With no input of this size, a call is taken to be small without a look at what it does.
LARGE_INPUT_ELEMENTS = 2**15
# Smaller or thinner blocks of a product would spend their time on copying the factors.
BLOCK_ELEMENTS = 2**19
BLOCK_SIDE = 128

# Functions that work on each index of their leading dimensions alone, and how many follow those.
_TRAILING_DIMS = {
    **dict.fromkeys(["add", "sub", "mul", "div", "exp", "tanh", "sigmoid"], 0),
    **dict.fromkeys(["relu", "gelu", "silu"], 0),
    **dict.fromkeys(["softmax", "log_softmax"], 1),
    "scaled_dot_product_attention": 2,
}


class Span(NamedTuple):
    """A piece's place in one dimension, which has `size` indices in all."""

    dim: int
    start: int
    length: int
    size: int

    def of(self, tensor: Tensor) -> Tensor:
        return tensor.narrow(self.dim, self.start, self.length)


class Piece(NamedTuple):
    """A small case, and where in the whole call's results its own belong."""

    case: Case
    spans: tuple[Span, ...]
    stands_for: Target | None = None  # if its value is another result of the whole call


@dataclass
class Plan:
    """The pieces of a call."""

    pieces: list[Piece]
    shapes: dict[Target, torch.Size] = field(default_factory=dict)  # of results that were flattened
    has_gradient: bool = False  # whether the call has one though its pieces may not
    is_summed: bool = False  # whether the call's value is the sum of the pieces' elements


class _Call(NamedTuple):
    name: str
    args: Sequence[Any]
    kwargs: dict[str, Any]


class _FirstCall(TorchFunctionMode):
    """Notes the first call into PyTorch without making it, and stops at anything more."""

    def __init__(self) -> None:
        super().__init__()
        self.result = torch.empty(())
        self.call: _Call | None = None

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        # A dispatch mode, such as a guess at a cause, changes what the call means.
        if self.call or _get_current_dispatch_mode() or not torch.is_grad_enabled():
            raise NotImplementedError
        self.call = _Call(func.__name__, args, kwargs or {})
        return self.result


def _only_call(case: Case, inputs: list[Tensor]) -> _Call | None:
    """The call, if the case's function is one call of PyTorch on its inputs."""
    mode = _FirstCall()
    try:
        with reference_settings(), mode:
            result = case.function(*inputs)
    except Exception:  # whatever is wrong with the function shows again when it really runs
        return None
    if result is not mode.result or mode.call is None:
        return None
    given = [x for x in (*mode.call.args, *mode.call.kwargs.values()) if isinstance(x, Tensor)]
    return mode.call if {*map(id, given)} == {*map(id, inputs)} else None


def plan_for(case: Case) -> Plan | None:
    """None if the call is small, or is not known to have independent pieces."""
    largest = max((each.numel() for each in case.inputs), default=0)
    if largest < LARGE_INPUT_ELEMENTS or case.updated or case.deep:
        return None
    inputs = [each.detach() for each in case.inputs]
    call = _only_call(case, inputs)
    if call is None or any(each.numel() == 0 for each in inputs):
        return None
    case = replace(case, inputs=tuple(inputs))
    try:
        if call.name in ("linear", "matmul"):
            return _of_product(case, call)
        if call.name == "cross_entropy":
            return _of_label_loss(case, call)
        if call.name == "embedding":
            return _of_embedding(case, call)
        return _of_leading_dims(case, call) if call.name in _TRAILING_DIMS else None
    except (RuntimeError, IndexError, TypeError, AttributeError):
        return None  # the arguments do not fit, and PyTorch will say so


def _spans(dim: int, size: int, elements: int) -> list[Span]:
    """Cuts a dimension, of something that has `elements` in all."""
    return _in_steps(dim, size, elements / PIECE_ELEMENTS, 1)


def _in_steps(dim: int, size: int, wanted: float, least: int) -> list[Span]:
    """About `wanted` spans, of at least `least` indices each, or else a single one."""
    step = max(least, int(size / wanted)) if wanted > FEWEST_PIECES else size
    return [Span(dim, start, min(step, size - start), size) for start in range(0, size, step)]


def _along(case: Case, spans: list[Span], cut: Sequence[bool]) -> Plan | None:
    """The same function on spans of the inputs that are `cut`, and on the whole of the others."""
    upstream, first = case.upstream, spans[0]
    if len(spans) == 1 or (upstream is not None and upstream.shape[first.dim] != first.size):
        return None
    shared = (wanted and not each for wanted, each in zip(case.differentiable, cut, strict=True))
    if upstream is not None and any(shared):
        return None  # that input's gradient would be a sum over the pieces

    def piece(span: Span) -> Piece:
        inputs = tuple(span.of(x) if each else x for x, each in zip(case.inputs, cut, strict=True))
        given = None if upstream is None else span.of(upstream)
        return Piece(replace(case, inputs=inputs, upstream=given), (span,))

    return Plan([piece(span) for span in spans])


def _of_leading_dims(case: Case, call: _Call) -> Plan | None:
    trailing, first = _TRAILING_DIMS[call.name], call.args[0]
    if trailing == 1:
        dim = call.args[1] if len(call.args) > 1 else call.kwargs.get("dim")
        if dim not in (-1, first.dim() - 1):
            return None
    leading = torch.broadcast_shapes(*(x.shape[: max(x.dim() - trailing, 0)] for x in case.inputs))
    inner = first.shape[first.dim() - trailing :]
    if trailing == 2:  # the scores may be far larger than any input
        inner = (max(inner), max(call.args[1].shape[-2:]))
    elements = math.prod(leading) * math.prod(inner)
    for dim, size in enumerate(leading, -len(leading) - trailing):
        cut = [x.dim() >= -dim and x.shape[dim] == size for x in case.inputs]
        if plan := _along(case, _spans(dim, size, elements), cut):
            return plan
    return None


def _of_embedding(case: Case, call: _Call) -> Plan | None:
    indices, table = call.args[:2]
    if call.kwargs.get("max_norm") is not None or table.dim() != 2:
        return None
    elements = max(len(table), indices.numel()) * table.shape[1]
    return _along(case, _spans(-1, table.shape[1], elements), [x is table for x in case.inputs])


def _of_label_loss(case: Case, call: _Call) -> Plan | None:
    """Each piece gives the losses of some rows, as their shares of the whole batch's loss."""
    options = inspect.signature(F.cross_entropy).bind(*call.args, **call.kwargs)
    options.apply_defaults()
    logits, labels, weight, size_average, ignored, reduce, reduction, smoothing = options.args
    if labels.is_floating_point() or (size_average, reduce) != (None, None):
        return None
    if labels.shape != logits.shape[:1] + logits.shape[2:] or logits.dim() < 2:
        return None
    spans, cut = _spans(0, len(logits), logits.numel()), [x is not weight for x in case.inputs]
    if reduction == "none":
        return _along(case, spans, cut)
    counted, upstream = labels[labels != ignored], case.upstream
    if reduction not in ("mean", "sum") or not len(counted):
        return None
    if upstream is not None and upstream.dim() > 0:
        return None
    places = [
        next((i for i, x in enumerate(case.inputs) if x is each), None)
        for each in (logits, labels, weight)
    ]

    def shares(*inputs: Tensor) -> Tensor:
        rows, row_labels, weights = (None if i is None else inputs[i] for i in places)
        assert rows is not None
        assert row_labels is not None
        losses = F.cross_entropy(
            rows, row_labels, weights, None, ignored, None, "none", label_smoothing=smoothing
        )
        if reduction == "sum":
            return losses
        return losses / (len(counted) if weights is None else weights[counted].sum())

    upstream = None if upstream is None else upstream.expand(labels.shape)
    plan = _along(replace(case, function=shares, upstream=upstream), spans, cut)
    return plan and replace(plan, is_summed=True)


def _of_product(case: Case, call: _Call) -> Plan | None:
    """A linear layer's value and gradients are each a product, whose blocks are independent."""
    given = [each for each in call.args if each is not None]
    if call.kwargs or len(given) != len(case.inputs) or given[1].dim() != 2:
        return None
    x, matrix, *bias = given
    turned = call.name == "linear"
    weight = matrix if turned else matrix.T  # [out, in]
    shape, rows = torch.Size((*x.shape[:-1], len(weight))), x.reshape(-1, x.shape[-1])
    if max(x.numel(), weight.numel(), shape.numel()) <= FEWEST_PIECES * BLOCK_ELEMENTS:
        return None
    if x.shape[-1] != weight.shape[1] or any(each.shape != shape[-1:] for each in bias):
        return None
    if len({each.dtype for each in given}) > 1 or not x.is_floating_point():
        return None
    plan = Plan(
        [*_blocks(case, VALUE, rows, weight, *bias)], {VALUE: shape}, any(case.differentiable)
    )
    if case.upstream is None or case.upstream.shape != shape:
        return plan
    gradient = case.upstream.reshape(-1, shape[-1])
    for index, each in enumerate(case.inputs):
        target = Target("gradient", index)
        if not case.differentiable[index]:
            continue
        plan.shapes[target] = each.shape
        if each is x:
            plan.pieces += _blocks(case, target, gradient, weight.T)
        elif each is matrix:
            factors = (gradient.T, rows.T) if turned else (rows.T, gradient.T)
            plan.pieces += _blocks(case, target, *factors)
        else:
            for span in _spans(-1, shape[-1], shape.numel()):
                column_sums = _plain(case, lambda block: block.sum(0), span.of(gradient))
                plan.pieces.append(Piece(column_sums, (span,), target))
    return plan


def _plain(case: Case, function: Any, *inputs: Tensor) -> Case:
    return Case(function, inputs, (False,) * len(inputs), None, case.precision)


def _linear(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """Being two calls of PyTorch, a block is not cut again."""
    return left @ right.T if bias is None else torch.addmm(bias, left, right.T)


def _blocks(
    case: Case, target: Target, left: Tensor, right: Tensor, *bias: Tensor
) -> Iterator[Piece]:
    """Blocks of `left @ right.T + bias`."""
    for rows in _in_steps(0, len(left), left.numel() / BLOCK_ELEMENTS, 2 * BLOCK_SIDE):
        elements = len(right) * max(right.shape[1], rows.length)
        for columns in _in_steps(0, len(right), elements / BLOCK_ELEMENTS, BLOCK_SIDE):
            block = _plain(case, _linear, rows.of(left), *map(columns.of, (right, *bias)))
            yield Piece(block, (rows, columns._replace(dim=1)), target)


class Assembly:
    """One result of a call, filled in piece by piece."""

    def __init__(self) -> None:
        self._whole: Expected | None = None

    def add(self, part: Expected, spans: Sequence[Span]) -> None:
        if self._whole is None:
            shape = list(part.reference.shape)
            for span in spans:
                shape[span.dim] = span.size
            tight = part.tight.new_empty(shape)
            reference = part.reference.new_empty(shape)
            self._whole = replace(part, reference=reference, tight=tight, worst=tight, finite=None)
        whole = self._whole
        if whole.worst is whole.tight and not part.worst.is_set_to(part.tight):
            whole = replace(whole, worst=whole.tight.clone())
        if whole.finite is None and part.finite is not None:
            whole = replace(whole, finite=torch.zeros_like(whole.tight, dtype=torch.bool))
        for name in ("reference", "tight", "worst", "finite"):
            place, values = getattr(whole, name), getattr(part, name)
            if values is not None:
                for span in spans:
                    place = span.of(place)
                place.copy_(values)
        self._whole = replace(whole, fallback=whole.fallback or part.fallback)

    def result(self, shape: torch.Size | None = None) -> Expected:
        whole = self._whole
        assert whole is not None
        if shape is None:
            return whole
        reference, tight, worst = (
            x.view(shape) for x in (whole.reference, whole.tight, whole.worst)
        )
        finite = None if whole.finite is None else whole.finite.view(shape)
        return replace(whole, reference=reference, tight=tight, worst=worst, finite=finite)
