"""Rules for primitives that compare or select.

A comparison within its operands' error is *unsure*: its estimate is one whole value, so whatever
depends on it is allowed either outcome.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .call import Call, as_tensor, rule, total
from .ledger import EXACT

COMPARISONS = "eq ne lt le gt ge"


def _reach(call: Call, *values: Any) -> Tensor:
    """How far tensors may be from their reference. Underflow alone does not undo an exact tie."""
    error = total(*(call.error(each) for each in values if isinstance(each, Tensor)))
    if error is EXACT:
        return EXACT
    reach = error * call.precision.margin
    return reach.masked_fill_(reach < 64 * call.precision.tiny, 0.0)


def _unsure(call: Call, where: Tensor) -> Tensor:
    return where.double() / call.precision.unit if where.any() else EXACT


@rule(COMPARISONS, rounds=False, decides=True)
def _comparison(call: Call) -> Tensor:
    a, b = call.args
    reach = _reach(call, a, b)
    if _in_gradient_of_clamp():
        # Exactly at a bound, PyTorch's releases disagree on the gradient, so either is right.
        return _unsure(call, (as_tensor(a) - as_tensor(b)).abs_() <= reach)
    if reach is EXACT:
        return EXACT
    gap = (as_tensor(a) - as_tensor(b)).abs_()
    unsure = gap < reach
    if call.primitive is torch.ops.aten.eq.Tensor:
        unsure &= gap > 0  # a maximum equals the element that it was copied from
    return _unsure(call, unsure)


def _in_gradient_of_clamp() -> bool:
    node = torch._C._current_autograd_node()
    return node is not None and node.name().startswith("Clamp")


@rule(
    "logical_and logical_or logical_xor logical_not bitwise_and bitwise_or bitwise_xor bitwise_not",
    rounds=False,
)
def _logic(call: Call) -> Tensor:
    return total(*(call.error(each) for each in call.args if isinstance(each, Tensor)))


@rule("any all", rounds=False)
def _quantifier(call: Call) -> Tensor:
    call.require_exact(call.args[0])
    return EXACT


def _choice(call: Call, condition: Tensor, a: Any, b: Any) -> Tensor:
    error_a, error_b, doubt = call.error(a), call.error(b), call.error(condition)
    exact = error_a is EXACT and error_b is EXACT
    error = EXACT if exact else torch.where(condition, error_a, error_b)
    if doubt is EXACT:
        return error
    either = error_a + error_b + (as_tensor(a) - as_tensor(b)).abs_() / call.precision.unit
    return torch.where(doubt > 0, either, error)


@rule("where", rounds=False)
def _where(call: Call) -> Tensor:
    return _choice(call, *call.args)


@rule("masked_fill", rounds=False)
def _masked_fill(call: Call) -> Tensor:
    values, mask, fill = call.args
    return _choice(call, mask, fill, values)


@rule("sign sgn floor ceil round trunc", rounds=False, decides=True)
def _step(call: Call) -> Tensor:
    reach = _reach(call, call.args[0])
    error = EXACT if reach is EXACT else reach / call.precision.margin
    return call.spread(call.with_first, as_tensor(call.args[0]), error, as_tensor(call.result))


@rule(
    "relu clamp clamp_min clamp_max hardtanh maximum minimum amax amin max min argmax argmin topk "
    "max_pool2d_with_indices",
    rounds=False,
    decides=True,
)
def _selection(call: Call) -> Tensor | tuple[Tensor, Tensor]:
    name = call.primitive.overloadpacket.__name__
    if name.startswith("arg"):
        return _index_error(call, name, call.result)
    if isinstance(call.result, tuple):
        return _monotone(call, call.result[0]), _index_error(call, name, call.result[1])
    return _monotone(call, call.result)


def _monotone(call: Call, result: Tensor) -> Tensor:
    """A selection rises with each argument, so it is farthest when all move the same way."""
    errors = [call.error(each) if isinstance(each, Tensor | float) else EXACT for each in call.args]
    if all(error is EXACT for error in errors):
        return EXACT

    def distance(step: float) -> Tensor:
        args = [
            value
            if error is EXACT
            else value + step * (error if isinstance(value, Tensor) else error.item())
            for value, error in zip(call.args, errors, strict=True)
        ]
        moved = call.primitive(*args, **call.kwargs)
        return (as_tensor(moved[0] if isinstance(moved, tuple) else moved) - result).abs_()

    margin = call.precision.margin
    return torch.maximum(distance(margin), distance(-margin)).div_(margin)


def _index_error(call: Call, name: str, indices: Tensor) -> Tensor:
    x = call.args[0]
    reach = _reach(call, x)
    if x.dim() == 0 or indices.numel() == 0 or (reach is EXACT and name != "topk"):
        return EXACT
    if name == "max_pool2d_with_indices":
        unsure = _pool_can_change(call, reach, indices)
    else:
        largest = call.get("largest", "max" in name)
        unsure = _ranks_can_change(x, reach, call.get("dim"), call.get("k", 1), largest=largest)
    return _unsure(call, unsure.reshape(indices.shape)) * x.numel() if unsure.any() else EXACT


def _pool_can_change(call: Call, reach: Tensor, indices: Tensor) -> Tensor:
    x = call.args[0]
    winners = torch.zeros(x.shape, dtype=torch.bool)
    winners.flatten(-2).scatter_(-1, indices.flatten(-2), True)
    changed: Tensor = call.with_first(torch.where(winners, x - reach, x + reach))[1] != indices
    return changed


def _ranks_can_change(
    x: Tensor, reach: Tensor, dim: int | None, count: int, *, largest: bool
) -> Tensor:
    """Which of the first `count` places has a neighbour within reach. topk leaves ties open."""
    reach = reach.expand(x.shape)
    if dim is None:
        x, reach, dim = x.flatten(), reach.flatten(), 0
    x, reach = as_tensor(x).movedim(dim, -1), reach.movedim(dim, -1)
    ranked, order = x.topk(min(count + 1, x.shape[-1]), largest=largest)
    reach = reach.gather(-1, order)
    gaps = ranked.nan_to_num(1e307, 1e306, -1e306).diff().abs_()
    near = gaps <= reach[..., 1:] + reach[..., :-1]
    before, after = (torch.nn.functional.pad(near, padding) for padding in ((1, 0), (0, 1)))
    return (before | after)[..., :count].movedim(-1, dim)


@rule("sort", rounds=False, decides=True)
def _sort(call: Call) -> tuple[Tensor, Tensor]:
    x, dim = call.args[0], call.get("dim")
    values, reach = _monotone(call, call.result[0]), _reach(call, x)
    # Only a stable sort says where equal elements go.
    if x.numel() <= 1 or (reach is EXACT and call.get("stable")):
        return values, EXACT
    unsure = _ranks_can_change(x, reach, dim, x.shape[dim], largest=call.get("descending"))
    return values, _unsure(call, unsure) * x.shape[dim] if unsure.any() else EXACT


@rule("median cummax cummin", rounds=False, decides=True)
def _by_rank(call: Call) -> Tensor | tuple[Tensor, Tensor]:
    if isinstance(call.result, Tensor):
        return _monotone(call, call.result)
    call.require_exact(call.args[0])
    return EXACT, EXACT


@rule("searchsorted bucketize", rounds=False)
def _search(call: Call) -> Tensor:
    """A position is farthest when the values and the sequence move apart."""
    call.require_exact(call.get("sorter"))
    if _reach(call, *call.args[:2]) is EXACT:
        return EXACT

    def shifted(value: Any, sign: int) -> Any:
        reach = _reach(call, value)
        return value if reach is EXACT else value + sign * reach

    def found(sign: int) -> Tensor:
        operands = shifted(call.args[0], sign), shifted(call.args[1], -sign)
        return as_tensor(call.primitive(*operands, *call.args[2:], **call.kwargs))

    return (found(1) - found(-1)).abs_() / call.precision.unit
