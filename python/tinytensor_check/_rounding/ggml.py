"""What ggml may round: weights as it stores them, and activations as it multiplies them.

Which roundings happen depends on the build and on the sizes, so each is allowed and none demanded.
"""

from __future__ import annotations

import math
import platform
from typing import NamedTuple

import torch
from torch import Tensor

FLOAT = 2.0**-24
HALF = 2.0**-11
_FLOATS = {"F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}
_HAS_HALF_SUMS = platform.machine() in ("arm64", "aarch64")


class Format(NamedTuple):
    """A tensor's type: `block` values take `size` bytes."""

    name: str
    block: int
    size: int
    guided: bool = False  # an importance matrix let the quantiser neglect some columns

    @property
    def dtype(self) -> torch.dtype | None:
        """None for a quantised format."""
        return _FLOATS.get(self.name)

    @property
    def bits(self) -> int:
        """Of one value, without its share of the block's scales."""
        return 8 * self.size // self.block - (self.name in ("Q4_1", "Q5_1"))

    @property
    def typical_error(self) -> float:
        """Relative to the norm of normally distributed weights."""
        return torch.finfo(self.dtype).eps / 4 if self.dtype else 1.4 / 2.0**self.bits


def weight_steps(original: Tensor, kind: Format) -> Tensor:
    """The distance between the format's neighbouring values, as [rows, blocks, 1]."""
    largest: Tensor = original.unflatten(-1, (-1, kind.block)).abs().amax(-1, keepdim=True)
    if kind.dtype:
        limits = torch.finfo(kind.dtype)
        # A gain may have had 1 added in float32, and taken off again.
        least = 1.0 if kind.name == "F32" else limits.smallest_normal
        return largest.clamp_(min=least).mul_(limits.eps).clamp_(min=1e-37)
    # A block's scale is a half, and a small one is subnormal.
    multiples = 2**kind.bits * (64 if kind.block > 32 else 1)
    return largest.div_(2 ** (kind.bits - 1)).add_(2.0**-25 * multiples)


class Allowed(NamedTuple):
    """A result may be `tight` from the reference. Unforeseen roundings may add about `spread`."""

    reference: Tensor
    tight: Tensor
    spread: Tensor


def _rounded(x: Tensor, kind: Format) -> tuple[Tensor, Tensor, Tensor]:
    """Activations as a product with such weights takes them, their steps, and which are ties."""
    if kind.dtype:
        steps = x.abs() * torch.finfo(kind.dtype).eps
        sums = math.sqrt(1 + x.shape[-1] / 32) if _HAS_HALF_SUMS and kind.name == "F16" else 1
        return x.to(kind.dtype).float(), steps * sums, torch.zeros_like(x, dtype=torch.bool)
    blocks = x.unflatten(-1, (-1, 256 if kind.block == 256 else 32))
    scale = blocks.abs().amax(-1, keepdim=True) / 127
    codes = (blocks / scale).nan_to_num(0.0)
    kept = scale if kind.block == 256 else scale.half().float()
    ties = ((codes - codes.round()).abs() - 0.5).abs() < 1e-4
    return (codes.round() * kept).flatten(-2), scale.expand_as(blocks).flatten(-2), ties.flatten(-2)


def product(x: Tensor, weight: Tensor, kind: Format, got: Tensor) -> Allowed:
    """For `x @ weight.T`. Each row has its activations rounded or not, as fits `got`."""
    terms = x.shape[-1]
    rounded, steps, ties = _rounded(x, kind)
    plain, narrow = (torch.cat([x, rounded]) @ weight.T).chunk(2)
    is_narrow = (got - narrow).norm(dim=-1) < (got - plain).norm(dim=-1)
    reference = torch.where(is_narrow[:, None], narrow, plain)
    sizes = torch.outer(x.norm(dim=-1), weight.norm(dim=-1))
    share = 32 * FLOAT
    if kind.name in ("Q4_1", "Q5_1"):  # their offsets multiply a block's sum, which is a half
        share += 20 * HALF / math.sqrt(terms)
    tight = sizes * share + reference.abs() * (4 * FLOAT * math.sqrt(terms)) + 1e-37
    columns = ties.any(0)
    tight += 1.01 * (steps * ties)[:, columns] @ weight[:, columns].abs().T
    if bool(((got - reference).abs() <= tight).all()):
        return Allowed(reference, tight, tight)
    return Allowed(plain, tight, tight + (steps.square() @ weight.square().T / 12).sqrt())


def elementwise(reference: Tensor, share: float | Tensor = 1e-5) -> Allowed:
    """For a few float ops in a row. Terms may cancel, so the row's largest value counts too."""
    sizes = reference.abs().nan_to_num(0.0, 0.0)
    tight = (sizes + sizes.amax(-1, keepdim=True)) * share + 1e-37
    return Allowed(reference, tight, 2 * tight)


def rotated(reference: Tensor) -> Allowed:
    """For [heads, tokens, features]. An angle is a float, whose error grows with the position."""
    return elementwise(reference, 1e-5 + 1e-6 * torch.arange(reference.shape[-2])[:, None])


def attention(
    reference: Tensor, q: Tensor, k: Tensor, v: Tensor, weights: Tensor, is_flash: bool
) -> Allowed:
    """Queries and the softmax's `weights` become halves, and so does flash attention's running sum.

    All are [heads, tokens, features], and `q` includes the scale.
    """
    k, v = (each.repeat_interleave(len(q) // len(each), 0) for each in (k, v))
    moved = weights * (q.square() @ k.square().mT).sqrt() * (0.6 * HALF)
    keys = (weights > 0).sum(-1, keepdim=True).sqrt()
    summed = HALF * (0.6 + 0.3 * keys * (is_flash or _HAS_HALF_SUMS)) * (weights @ v.abs())
    subnormal = FLOAT * keys * (1 + v.abs().amax(-2, keepdim=True))
    spread = moved @ v.abs() + moved.sum(-1, keepdim=True) * reference.abs() + summed + subnormal
    return Allowed(reference, 8 * spread, spread)
