"""Rules for primitives that only make, copy or rearrange elements."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .call import Call, RuleFunction, as_tensor, rule, total
from .ledger import EXACT

# Each primitive, and the arguments that its result is made of.
_MOVES = {
    "clone flip roll repeat tril triu gather index_select index take masked_select im2col "
    "pixel_shuffle pixel_unshuffle diag_embed upsample_nearest1d upsample_nearest2d "
    "upsample_nearest3d _upsample_nearest_exact1d _upsample_nearest_exact2d "
    "_upsample_nearest_exact3d "
    "reflection_pad1d reflection_pad2d reflection_pad3d "
    "replication_pad1d replication_pad2d replication_pad3d": "self",
    "cat stack": "tensors",
    "embedding": "weight",
    "constant_pad_nd": "self value",
    "scatter slice_scatter select_scatter diagonal_scatter": "self src value",
    "index_copy": "self source",
    "select_backward slice_backward diagonal_backward": "grad_output",
}


def index_arguments(call: Call) -> list[Any]:
    """The integer and boolean tensors that steer a call."""
    indices = call.get("indices")
    listed = indices if isinstance(indices, list | tuple) else [indices]
    return [
        each for each in (call.get("index"), call.get("mask"), *listed) if torch.is_tensor(each)
    ]


def moved(call: Call, names: list[str]) -> Tensor:
    """The estimates of the arguments `names`, sent through the primitive in their place."""
    call.require_exact(*index_arguments(call))
    inexact = False

    def shadow(value: Any) -> Any:
        nonlocal inexact
        if isinstance(value, list | tuple):
            return [shadow(each) for each in value]
        error = call.error(value)
        inexact |= error is not EXACT
        return error.expand(value.shape) if isinstance(value, Tensor) else error.item()

    shadows = {name: shadow(call.get(name)) for name in names if call.get(name) is not None}
    return as_tensor(call.rerun(shadows)) if inexact else EXACT


def _move_rule(names: list[str]) -> RuleFunction:
    return lambda call: moved(call, names)


for _primitives, _arguments in _MOVES.items():
    rule(_primitives, rounds=False)(_move_rule(_arguments.split()))


@rule("neg abs", rounds=False)
def _same_magnitude(call: Call) -> Tensor:
    return call.error(call.args[0])


@rule("copy fill", rounds=False)
def _overwrite(call: Call) -> Tensor:
    return call.error(call.args[1])


@rule(
    "zero zeros zeros_like new_zeros ones ones_like new_ones eye isnan isinf isneginf isposinf "
    "empty empty_like empty_strided empty_permuted new_empty new_empty_strided",
    rounds=False,
)
def _exact(_: Call) -> Tensor:
    return EXACT


@rule("full full_like new_full scalar_tensor lift_fresh lift_fresh_copy", rounds=False)
def constant(call: Call) -> Tensor:
    """Constants are exact where the type can hold them."""
    values = call.result
    if not values.is_floating_point():
        return EXACT
    rounded = values.to(call.precision.dtype) != values
    return torch.where(rounded, values.abs(), 0.0) if rounded.any() else EXACT


@rule("arange linspace")
def _progression(call: Call) -> Tensor:
    # start + i * step rounds in proportion to the ends, even where it passes through zero.
    values = call.result
    if not values.is_floating_point() or bool((values == values.round()).all()):
        return constant(call)
    return as_tensor(2 * values.abs().max())


@rule("_to_copy", rounds=False)
def _convert(call: Call) -> Tensor:
    source, result = call.args[0], call.result
    error = call.error(source)
    if not source.is_floating_point():
        return total(error, constant(call))
    if not result.is_floating_point():
        return call.spread(call.with_first, source, error, as_tensor(result))
    if error is EXACT or result.dtype == torch.float64:
        return error
    # An inexact value may be rounded to the other neighbour.
    limits = torch.finfo(result.dtype)
    spacing = as_tensor(result).abs().clamp(min=limits.tiny) * limits.eps
    return error + spacing / (call.precision.unit if limits.bits == 32 else call.precision.margin)
