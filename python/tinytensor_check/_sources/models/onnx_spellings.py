"""ONNX operators in PyTorch. Each use is confirmed against ONNX Runtime before it is believed."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


@dataclass(frozen=True)
class Site:
    """One node: its attributes, and the shapes that ONNX Runtime gave its results."""

    attributes: dict[str, Any]
    opset: int
    shapes: list[tuple[int, ...]]
    result: int  # the one that is wanted
    dtype: torch.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.shapes[self.result]

    def get(self, name: str, default: Any = None) -> Any:
        return self.attributes.get(name, default)

    def integers(self, name: str, given: Tensor | None) -> list[int]:
        """What older opsets have as an attribute, and newer ones as an input."""
        return list(self.get(name, [])) if given is None else given.flatten().tolist()


def _last_first(before: Sequence[int], after: Sequence[int]) -> list[int]:
    return [each for pair in reversed(list(zip(before, after, strict=True))) for each in pair]


def _window(site: Site, x: Tensor, kernel: Sequence[int]) -> tuple[Any, Any, list[int], list[int]]:
    """Strides, dilations, and the padding before and after."""
    rank = len(kernel)
    strides, dilations = site.get("strides", [1] * rank), site.get("dilations", [1] * rank)
    pads, automatic = site.get("pads", [0] * 2 * rank), site.get("auto_pad", "NOTSET")
    if not automatic.startswith("SAME"):
        return strides, dilations, pads[:rank], pads[rank:]
    sizes = zip(site.shape[2:], strides, kernel, dilations, x.shape[2:], strict=True)
    totals = [max((out - 1) * s + (k - 1) * d + 1 - size, 0) for out, s, k, d, size in sizes]
    less, more = [each // 2 for each in totals], [each - each // 2 for each in totals]
    return strides, dilations, *((less, more) if automatic == "SAME_UPPER" else (more, less))


def _conv(site: Site, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    strides, dilations, before, after = _window(site, x, weight.shape[2:])
    if before != after:
        x, before = F.pad(x, _last_first(before, after)), [0] * len(before)
    convolve = (F.conv1d, F.conv2d, F.conv3d)[x.dim() - 3]
    return convolve(x, weight, bias, strides, before, dilations, site.get("group", 1))


def _conv_transpose(site: Site, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    strides, dilations, before, _ = _window(site, x, weight.shape[2:])
    convolve = (F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d)[x.dim() - 3]
    extra = site.get("output_padding", 0)
    return convolve(x, weight, bias, strides, before, extra, site.get("group", 1), dilations)


def _max_pool(site: Site, x: Tensor) -> Any:
    kernel = site.get("kernel_shape")
    strides, dilations, before, after = _window(site, x, kernel)
    if before != after:
        x, before = F.pad(x, _last_first(before, after), value=-math.inf), [0] * len(before)
    pool = (F.max_pool1d, F.max_pool2d, F.max_pool3d)[x.dim() - 3]
    return pool(x, kernel, strides, before, dilations, bool(site.get("ceil_mode")))


def _average_pool(site: Site, x: Tensor) -> Tensor:
    kernel = site.get("kernel_shape")
    strides, _, before, _ = _window(site, x, kernel)
    pool = (F.avg_pool1d, F.avg_pool2d, F.avg_pool3d)[x.dim() - 3]
    flags = bool(site.get("ceil_mode")), bool(site.get("count_include_pad"))
    return pool(x, kernel, strides, before, *flags)


def _gemm(site: Site, a: Tensor, b: Tensor, c: Tensor | None = None) -> Tensor:
    a, b = (a.T if site.get("transA") else a), (b.T if site.get("transB") else b)
    c = a.new_zeros(()) if c is None else c
    return torch.addmm(c, a, b, alpha=site.get("alpha", 1), beta=site.get("beta", 1))


def _batch_norm(site: Site, x: Tensor, scale: Tensor, bias: Tensor, *statistics: Tensor) -> Tensor:
    mean, variance = statistics
    return F.batch_norm(x, mean, variance, scale, bias, eps=site.get("epsilon", 1e-5))


def _layer_norm(site: Site, x: Tensor, scale: Tensor, bias: Tensor | None = None) -> Tensor:
    return F.layer_norm(x, x.shape[site.get("axis", -1) :], scale, bias, site.get("epsilon", 1e-5))


def _along_axis(function: Callable[[Tensor, int], Tensor]) -> Callable[..., Tensor]:
    def spelling(site: Site, x: Tensor) -> Tensor:
        if site.opset >= 13:
            return function(x, site.get("axis", -1))
        return function(x.flatten(site.get("axis", 1)), -1).reshape(x.shape)

    return spelling


def _reduction(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def spelling(site: Site, x: Tensor, axes: Tensor | None = None) -> Tensor:
        dims = site.integers("axes", axes) or list(range(x.dim()))
        return function(x, dim=dims).reshape(site.shape)

    return spelling


def _clip(site: Site, x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    least = site.get("min", -math.inf) if low is None else low.item()
    return x.clamp(least, site.get("max", math.inf) if high is None else high.item())


def _slice(site: Site, x: Tensor, *given: Tensor | None) -> Tensor:
    names = ("starts", "ends", "axes", "steps")
    starts, ends, axes, steps = map(site.integers, names, (*given, None, None, None, None))
    index = [slice(None)] * x.dim()
    for place, (start, end) in enumerate(zip(starts, ends, strict=True)):
        index[axes[place] if axes else place] = slice(start, end, steps[place] if steps else 1)
    return x[tuple(index)]


def _split(site: Site, x: Tensor, *_: Tensor) -> Tensor:
    axis = site.get("axis", 0)
    return torch.split(x, [shape[axis] for shape in site.shapes], axis)[site.result]


def _gather(site: Site, x: Tensor, indices: Tensor) -> Tensor:
    axis = site.get("axis", 0)
    return x.index_select(axis, indices.flatten() % x.shape[axis]).reshape(site.shape)


def _pad(site: Site, x: Tensor, pads: Tensor | None = None, value: Tensor | None = None) -> Tensor:
    sizes = site.integers("pads", pads)
    fill = site.get("value", 0.0) if value is None else value.item()
    return F.pad(x, _last_first(sizes[: x.dim()], sizes[x.dim() :]), value=fill)


# ONNX defines these two by formulas that cancel, so engines may do without expm1 and log1p.
def _elu(site: Site, x: Tensor) -> Tensor:
    return x.clamp(min=0) + float(site.get("alpha", 1.0)) * (x.clamp(max=0).exp() - 1)


def _softplus(_: Site, x: Tensor) -> Tensor:
    return x.clamp(min=0) + torch.log(1 + torch.exp(-x.abs()))


def _divide(_: Site, a: Tensor, b: Tensor) -> Tensor:
    return torch.div(a, b, rounding_mode=None if a.is_floating_point() else "trunc")


def _cast(site: Site, x: Tensor) -> Tensor:
    wide = site.dtype in (torch.float32, torch.float64)
    return x.to(torch.get_default_dtype() if wide else site.dtype)


def _plain(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda _, *inputs: function(*inputs)


_SAME_NAME = (
    "Abs Add Ceil Cos Erf Exp Floor Greater Less Log MatMul Mul Neg Reciprocal Relu Sigmoid Sign "
    "Sin Sqrt Sub Tanh Where"
)

SPELLINGS: dict[str, Callable[..., Tensor]] = {
    **{name: _plain(getattr(torch, name.lower())) for name in _SAME_NAME.split()},
    **dict.fromkeys(
        ("Dropout", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"),
        lambda site, x, *_: x.reshape(site.shape),
    ),
    "AveragePool": _average_pool,
    "BatchNormalization": _batch_norm,
    "Cast": _cast,
    "Clip": _clip,
    "Concat": lambda site, *parts: torch.cat(parts, site.get("axis", 1)),
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "Div": _divide,
    "Elu": _elu,
    "Equal": _plain(torch.eq),
    "Expand": lambda site, x, _: x.expand(site.shape),
    "Gather": _gather,
    "Gelu": lambda site, x: F.gelu(x, approximate=site.get("approximate", "none")),
    "Gemm": _gemm,
    "GlobalAveragePool": lambda _, x: x.mean(list(range(2, x.dim())), keepdim=True),
    "GlobalMaxPool": lambda _, x: x.amax(list(range(2, x.dim())), keepdim=True),
    "HardSigmoid": lambda site, x: (site.get("alpha", 0.2) * x + site.get("beta", 0.5)).clamp(0, 1),
    "HardSwish": _plain(F.hardswish),
    "InstanceNormalization": lambda site, x, scale, bias: F.instance_norm(
        x, weight=scale, bias=bias, eps=site.get("epsilon", 1e-5)
    ),
    "IsNaN": _plain(torch.isnan),
    "LayerNormalization": _layer_norm,
    "LeakyRelu": lambda site, x: F.leaky_relu(x, site.get("alpha", 0.01)),
    "LogSoftmax": _along_axis(torch.log_softmax),
    "Max": lambda _, *inputs: reduce(torch.maximum, inputs),
    "MaxPool": _max_pool,
    "Min": lambda _, *inputs: reduce(torch.minimum, inputs),
    "Not": _plain(torch.logical_not),
    "PRelu": lambda _, x, slope: x.clamp(min=0) + slope * x.clamp(max=0),
    "Pad": _pad,
    "Pow": lambda _, x, power: x ** (power.item() if power.dim() == 0 else power),
    "ReduceL2": _reduction(torch.linalg.vector_norm),
    "ReduceMax": _reduction(torch.amax),
    "ReduceMean": _reduction(torch.mean),
    "ReduceMin": _reduction(torch.amin),
    "ReduceSum": _reduction(torch.sum),
    "Slice": _slice,
    "Softmax": _along_axis(torch.softmax),
    "Softplus": _softplus,
    "Split": _split,
    "Sum": lambda _, *inputs: reduce(torch.add, inputs),
    "Transpose": lambda site, x: x.permute(site.get("perm", list(reversed(range(x.dim()))))),
}
