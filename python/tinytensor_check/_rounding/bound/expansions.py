"""Formulas that the bound follows where PyTorch's own decomposition would miss a rounding."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

aten = torch.ops.aten

# widen(x, extra) is a copy of x that is allowed abs(extra) more units of error.
Widen = Callable[[Tensor, Tensor], Tensor]
_Expansion = TypeVar("_Expansion", bound=Callable[..., Any])

# Each takes a Widen, then its primitive's arguments.
EXPANSIONS: dict[Any, Callable[..., Any]] = {}


def _expands(*primitives: Any) -> Callable[[_Expansion], _Expansion]:
    def register(expansion: _Expansion) -> _Expansion:
        EXPANSIONS.update(dict.fromkeys(primitives, expansion))
        return expansion

    return register


def _shifted(x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    top = x.amax(dim, keepdim=True)
    return x - top, top


# Kernels that subtract the log-sum-exp in one step round in proportion to the row's maximum.
@_expands(aten._softmax.default)
def _softmax(widen: Widen, x: Tensor, dim: int, *_: Any) -> Tensor:
    shifted, top = _shifted(x, dim)
    powers = shifted.exp()
    y = powers / powers.sum(dim, keepdim=True)
    return widen(y, y * top)


@_expands(aten._log_softmax.default)
def _log_softmax(widen: Widen, x: Tensor, dim: int, *_: Any) -> Tensor:
    shifted, top = _shifted(x, dim)
    return widen(shifted - shifted.exp().sum(dim, keepdim=True).log(), top)


@_expands(aten._safe_softmax.default)
def _safe_softmax(widen: Widen, x: Tensor, dim: int, *_: Any) -> Tensor:
    masked = x.amax(dim, keepdim=True).isneginf()
    # Multiplying by one allows each weight to be flushed to zero.
    return torch.where(masked, 0.0, _softmax(widen, x, dim)) * 1.0


@_expands(aten.silu_backward.default)
def _silu_backward(_: Widen, gradient: Tensor, x: Tensor) -> Tensor:
    gate = x.sigmoid()
    return gradient * gate * (1 + x * (1 - gate))


@_expands(aten.silu.default)
def _silu(_: Widen, x: Tensor) -> Tensor:
    return x * x.sigmoid()


@_expands(aten.threshold_backward.default)
def _threshold_backward(_: Widen, gradient: Tensor, x: Tensor, threshold: float) -> Tensor:
    return gradient.masked_fill(x <= threshold, 0.0)


# Two passes, so that one-pass code fails once it cancels.
@_expands(aten.var_mean.correction)
def _variance_and_mean(
    _: Widen | None,
    x: Tensor,
    dim: Sequence[int] | None = None,
    *,
    correction: float | None = None,
    keepdim: bool = False,
) -> tuple[Tensor, Tensor]:
    dims = list(dim or range(x.dim()))
    mean = x.mean(dims, keepdim=True)
    centred = x - mean
    squares = (centred * centred).sum(dims, keepdim=keepdim)
    degrees = x.numel() // mean.numel() - (1 if correction is None else correction)
    return squares / max(degrees, 0), mean.reshape(squares.shape)


@_expands(aten.var.correction)
def _variance(*args: Any, **kwargs: Any) -> Tensor:
    return _variance_and_mean(*args, **kwargs)[0]


@_expands(aten.std.correction)
def _deviation(*args: Any, **kwargs: Any) -> Tensor:
    return _variance_and_mean(*args, **kwargs)[0].sqrt()


@_expands(aten.native_batch_norm.default)
def _batch_norm(
    widen: Widen,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_variance: Tensor | None,
    training: bool,
    momentum: float,
    epsilon: float,
) -> tuple[Tensor, Tensor, Tensor]:
    if training:
        variance, mean = _variance_and_mean(None, x, [0, *range(2, x.dim())], correction=0)
        count = x.numel() // mean.numel()
        unbiased = variance * count / (count - 1)
        for running, batch in ((running_mean, mean), (running_variance, unbiased)):
            if running is not None:
                # Kernels also write this as running + momentum * (batch - running).
                running.copy_(widen((1 - momentum) * running + momentum * batch, running))
    else:
        assert running_mean is not None
        assert running_variance is not None
        # Kernels fold the mean into a shift, which rounds it.
        mean, variance = widen(running_mean, running_mean), running_variance
    channels = [-1, *[1] * (x.dim() - 2)]
    scale = (variance + epsilon).rsqrt()
    y = (x - mean.view(channels)) * scale.view(channels)
    y = y if weight is None else y * weight.view(channels)
    return y if bias is None else y + bias.view(channels), mean, scale


# Kernels write these as log(1 + exp(x)), which is accurate relative to 1, not to the result.
@_expands(aten.softplus.default)
def _softplus(widen: Widen, x: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    scaled = x * beta
    y = scaled.clamp(max=threshold).exp().log1p()
    return torch.where(scaled > threshold, x, widen(y, torch.ones_like(y)) / beta)


@_expands(aten.log_sigmoid_forward.default)
def _log_sigmoid(widen: Widen, x: Tensor) -> tuple[Tensor, Tensor]:
    power = (-x.abs()).exp()
    y = x.clamp(max=0) - power.log1p()
    return widen(y, torch.ones_like(y)), power
