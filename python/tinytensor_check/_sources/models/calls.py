"""A call of a PyTorch function, kept so that it can be made again on other tensors and types."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..._graph import MASK, masked, valued

Function = Callable[..., Any]

_NEARLY_SMALLEST = -(2.0**126)
_TENSOR = object()  # where a tensor stood among the arguments


def leaves(tree: Any) -> Iterator[Any]:
    """What lists, tuples, dictionaries and data classes hold, at any depth."""
    if isinstance(tree, list | tuple | Mapping):
        for each in tree.values() if isinstance(tree, Mapping) else tree:
            yield from leaves(each)
    elif dataclasses.is_dataclass(tree) and not isinstance(tree, type):
        yield from leaves([getattr(tree, each.name) for each in dataclasses.fields(tree)])
    else:
        yield tree


def tensors(tree: Any) -> list[Tensor]:
    return [each for each in leaves(tree) if isinstance(each, Tensor)]


def mapped(arguments: Any, change: Callable[[Any], Any]) -> Any:
    """A call's arguments with each leaf changed."""
    if isinstance(arguments, dict):
        return {key: mapped(each, change) for key, each in arguments.items()}
    if isinstance(arguments, list | tuple) and not isinstance(arguments, torch.Size):
        changed = [mapped(each, change) for each in arguments]
        return changed if isinstance(arguments, list) else tuple(changed)
    return change(arguments)


def with_usual_mask(value: Any) -> Any:
    """A number or a tensor, with MASK for a type's smallest number."""
    if isinstance(value, Tensor) and value.is_floating_point() and value.numel():
        if value.min() <= _NEARLY_SMALLEST:
            return value.masked_fill((value <= _NEARLY_SMALLEST) & value.isfinite(), MASK)
    elif isinstance(value, float) and -torch.inf < value <= _NEARLY_SMALLEST:
        return MASK
    return value


@dataclass(frozen=True)
class Call:
    """It changes none of its tensors. A float type that it names becomes the default one."""

    function: Function
    arguments: Any  # positional and by keyword, without their tensors
    result: int  # which of the returned tensors; or, counted from -1 down, which changed input
    copied: tuple[int, ...] = ()  # the inputs that the function writes to
    detaches: bool = False

    @staticmethod
    def without_tensors(arguments: Any) -> Any:
        return mapped(arguments, lambda each: _TENSOR if isinstance(each, Tensor) else each)

    def __call__(self, *inputs: Tensor) -> Tensor:
        own = [x.detach() for x in inputs] if self.detaches else inputs
        own = [x.clone() if place in self.copied else x for place, x in enumerate(own)]
        given = iter(own)

        def filled(each: Any) -> Any:
            if each is torch.float32 or each is torch.float64:
                return torch.get_default_dtype()
            return next(given) if each is _TENSOR else each

        args, kwargs = mapped(self.arguments, filled)
        returned = self.function(*args, **kwargs)
        if self.result >= 0:
            return tensors(returned)[self.result]
        old, new = inputs[-1 - self.result], own[-1 - self.result]
        return valued(old, new) if self.detaches else new  # autograd does not see that write


def _grouped_product(
    first: Tensor, second: Tensor, offs: Tensor | None = None, bias: Tensor | None = None, **_: Any
) -> Tensor:
    """PyTorch's own exists only for narrower types. `offs` has the end of each group."""
    if offs is None:
        return first @ second if bias is None else first @ second + bias.unsqueeze(1)
    groups = list(enumerate(slice(*ends) for ends in pairwise([0, *offs.tolist()])))
    if first.dim() == second.dim():
        return torch.stack([first[:, part] @ second[part] for _, part in groups])
    if first.dim() == 3:
        return torch.cat([first[index] @ second[:, part] for index, part in groups], 1)
    parts = [first[part] @ second[index] for index, part in groups]
    if bias is not None:
        parts = [each + row for each, row in zip(parts, bias, strict=True)]
    result = torch.cat(parts)
    return F.pad(result, (0, 0, 0, len(first) - len(result)))


def respelled(kind: str, arguments: Any, result: Tensor) -> tuple[Function, Any] | None:
    """Another function and its arguments, where the call depends on its tensors' type or layout."""
    args, kwargs = arguments
    if kind in ("view", "view_as", "reshape_as") and result.dtype == args[0].dtype:
        return torch.reshape, ((args[0], result.shape), {})
    if kind == "expand_as":
        return torch.broadcast_to, ((args[0], result.shape), {})
    if kind == "grouped_mm":
        return _grouped_product, (args[:4], kwargs)
    if kind == "rms_norm":
        named = (
            dict(zip(("input", "normalized_shape", "weight", "eps"), args, strict=False)) | kwargs
        )
        if named.get("eps") is None:
            return F.rms_norm, ((), named | {"eps": torch.finfo(result.dtype).eps})
    return None


def _empty_softmax_rows(input: Tensor, dim: int | None = None, *_: Any, **__: Any) -> Tensor:
    return masked(input).all(-1 if dim is None else dim, keepdim=True)


def _empty_attention_rows(
    query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor | None = None, *_: Any, **__: Any
) -> Tensor:
    if attn_mask is None:
        return torch.tensor(False)
    hidden = masked(attn_mask) if attn_mask.is_floating_point() else ~attn_mask
    return hidden.all(-1, keepdim=True)


# Each takes the arguments of the function of that name.
EMPTY_ROWS: dict[str, Function] = {
    "softmax": _empty_softmax_rows,
    "scaled_dot_product_attention": _empty_attention_rows,
}
