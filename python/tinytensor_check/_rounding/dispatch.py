"""What every mode that follows an expression's primitives needs: above all, to stay in float64."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

Arguments = Sequence[Any]
Keywords = dict[str, Any]

PRODUCTS = frozenset(
    {"mm", "bmm", "mv", "dot", "addmm", "baddbmm", "addmv", "convolution", "convolution_backward"}
)
_UNMARKED_VIEWS = frozenset({"_unsafe_view", "unsafe_split", "unsafe_split_with_sizes"})
_FLOAT32_MAX = torch.finfo(torch.float32).max


def tensors_in(values: Any) -> Iterator[Tensor]:
    """The tensors in a primitive's arguments or results."""
    if isinstance(values, Tensor):
        yield values
    elif isinstance(values, list | tuple):
        for each in values:
            yield from tensors_in(each)


@cache
def stand_in(primitive: Any) -> Callable[..., Any] | None:
    """For a primitive that is only a name for others, the function that calls those."""
    if primitive.namespace == "prims":
        return primitive.impl_aten  # type: ignore[no-any-return]
    is_composite = torch._C._dispatch_has_kernel_for_dispatch_key
    return (
        primitive.decompose if is_composite(primitive.name(), "CompositeImplicitAutograd") else None
    )


@cache
def is_view(primitive: Any) -> bool:
    """Whether the result shares the first argument's storage, and no value changes."""
    unmarked = primitive.overloadpacket.__name__ in _UNMARKED_VIEWS
    return bool(primitive.is_view or unmarked or torch.Tag.inplace_view in primitive.tags)


def with_float32_extremes(args: Arguments) -> Arguments:
    """`torch.finfo(x.dtype).min` means float32's, though the reference has `x` in float64."""
    return [
        _FLOAT32_MAX * (each / abs(each))
        if isinstance(each, float) and abs(each) == sys.float_info.max
        else each
        for each in args
    ]


def call_in_float64(
    run: Callable[[Arguments, Keywords], Any], primitive: Any, args: Arguments, kwargs: Keywords
) -> Any:
    """A cast to float32 changes nothing. One to a 16-bit type rounds, and then widens again."""
    dtype = kwargs.get("dtype")
    if dtype is None or not dtype.is_floating_point:
        return run(args, kwargs)
    if primitive is torch.ops.aten._to_copy.default and dtype.itemsize < 4:
        return run(args, kwargs).double()
    return run(args, {**kwargs, "dtype": torch.float64})


class Mode(TorchDispatchMode):
    """A dispatch mode that starts quickly."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call, unused-ignore]

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # guarding against torch.compile would import it, which takes a second


class InFloat64(Mode):
    """Lets an expression with `.float()` in it run on float64 inputs."""

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Arguments = (), kwargs: Keywords | None = None
    ) -> Any:
        return call_in_float64(lambda a, k: func(*a, **k), func, args, kwargs or {})
