"""Rules for linear and cubic interpolation."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from .call import Call, as_tensor, rule, total
from .ledger import EXACT

_PRIMITIVES = (
    "upsample_linear1d upsample_bilinear2d upsample_trilinear3d upsample_bicubic2d "
    "_upsample_bilinear2d_aa _upsample_bicubic2d_aa"
)


def _nearby_sums(tensor: Tensor, reach: int, widths: list[float]) -> Tensor:
    """Adds up the pixels under a filter that is `widths` times as wide, and as much lower."""
    for dim, width in enumerate(widths, 2):
        radius = math.ceil(reach * width)
        padded = torch.nn.functional.pad(tensor.movedim(dim, -1), (radius, radius))
        tensor = padded.unfold(-1, 2 * radius + 1, 1).sum(-1).movedim(-1, dim) / width
    return tensor


@rule(" ".join(f"{name} {name}_backward" for name in _PRIMITIVES.split()))
def _interpolation(call: Call) -> Tensor:
    """Kernels round an output's position, and each weight moves by about as much as that does.

    So a pixel with a tiny weight counts as much as its neighbours, and the error grows with the
    image's size.
    """
    name = call.primitive.overloadpacket.__name__
    x, backward = call.args[0], name.endswith("_backward")
    if x.numel() == 0:
        return EXACT
    sources = (call.result if backward else x).shape[2:]
    ratios = [
        size / outputs for size, outputs in zip(sources, call.get("output_size"), strict=True)
    ]
    widths = [max(ratio, 1.0) if "_aa" in name else 1.0 for ratio in ratios]
    reach = 2 if "bicubic" in name else 1
    # The linear filter has no negative weights.
    blend = getattr(torch.ops.aten, name.replace("bicubic", "bilinear"))

    def envelope(sizes: Tensor) -> Tensor:
        if backward:
            return _nearby_sums(blend(sizes, *call.args[1:], **call.kwargs), reach, widths)
        return as_tensor(blend(_nearby_sums(sizes, reach, widths), *call.args[1:], **call.kwargs))

    absolute = call.once("absolute", lambda: envelope(as_tensor(x).abs()))
    terms = math.prod(
        2 * reach * (max(1 / ratio, 1.0) if backward else width)
        for ratio, width in zip(ratios, widths, strict=True)
    )
    error = call.error(x)
    carried = EXACT if error is EXACT else envelope(error.expand(x.shape).contiguous())
    return total(carried, absolute * sum(sources), call.summation(terms, absolute, call.result))
