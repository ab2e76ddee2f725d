"""Keeps an expression in float64, whatever types it names."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

Arguments = Sequence[Any]
Keywords = dict[str, Any]

_FLOAT32_MAX = torch.finfo(torch.float32).max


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
