"""One call of an op, and how PyTorch runs it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from .dispatch import InFloat64
from .precision import Precision

Function = Callable[..., Any]


@dataclass(frozen=True)
class Case:
    """A function of tensors, what it was given, and the precision that it claims."""

    function: Function
    inputs: tuple[Tensor, ...]
    differentiable: tuple[bool, ...]
    upstream: Tensor | None
    precision: Precision
    updated: tuple[int, ...] = ()  # inputs that the function changes, as batch norm does
    deep: bool = False  # several layers in a row, through which a derived bound grows useless
    # The type of a recorded value. Each result is then rounded to its own type, if that is narrow.
    result_type: torch.dtype | None = None


class Target(NamedTuple):
    """One of a case's results. `position` is that of an input."""

    kind: Literal["value", "gradient", "state"]
    position: int = 0


VALUE = Target("value")


@contextmanager
def reference_settings(dtype: torch.dtype = torch.float64) -> Iterator[None]:
    """New tensors get `dtype`, gradients are on, and attention is made of plain ops."""
    before = torch.get_default_dtype()
    if before == dtype and torch.is_grad_enabled() and not torch.backends.cuda.flash_sdp_enabled():
        yield  # they are in force already, and switching costs more than a small op
        return
    torch.set_default_dtype(dtype)
    try:
        with sdpa_kernel(SDPBackend.MATH), torch.enable_grad():
            yield
    finally:
        torch.set_default_dtype(before)


def fresh_inputs(case: Case, dtype: torch.dtype) -> list[Tensor]:
    return [
        each.detach()
        .to(dtype if each.is_floating_point() else each.dtype, copy=True)
        .contiguous()
        .requires_grad_(wanted and each.is_floating_point())
        for each, wanted in zip(case.inputs, case.differentiable, strict=True)
    ]


def forward(case: Case, inputs: Sequence[Tensor]) -> dict[Target, Tensor]:
    value = case.function(*inputs)
    if not isinstance(value, Tensor):
        raise TypeError(f"the result is a {type(value).__name__}, not a tensor")
    return {VALUE: value} | {Target("state", index): inputs[index] for index in case.updated}


def backward(
    value: Tensor, inputs: Sequence[Tensor], upstream: Tensor | None, *, again: bool = False
) -> dict[Target, Tensor]:
    """With `again`, the value keeps its graph for another call."""
    if upstream is None or not value.requires_grad or upstream.shape != value.shape:
        return {}
    wanted = [index for index, each in enumerate(inputs) if each.requires_grad]
    learnt = [inputs[i] for i in wanted]
    found = torch.autograd.grad(value, learnt, upstream, retain_graph=again, allow_unused=True)
    return {
        Target("gradient", index): gradient
        for index, gradient in zip(wanted, found, strict=True)
        if gradient is not None
    }


def in_float64() -> AbstractContextManager[Any]:
    """While it lasts, a cast to float32 is no cast."""
    return InFloat64()


def run(case: Case, dtype: torch.dtype = torch.float64) -> dict[Target, Tensor]:
    """Plain PyTorch's results for a case in `dtype`, with no bound."""
    with reference_settings(dtype):
        inputs = fresh_inputs(case, dtype)
        with in_float64() if dtype == torch.float64 else nullcontext():
            results = forward(case, inputs)
            upstream = None if case.upstream is None else case.upstream.to(results[VALUE].dtype)
            return results | backward(results[VALUE], inputs, upstream)
