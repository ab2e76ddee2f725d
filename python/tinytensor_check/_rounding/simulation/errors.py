"""The error that each kind of declaration adds to a tensor, in a given style."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from ..precision import Narrow, Quantisation
from .styles import Style

_EXPONENT_BITS = 0x7FF << 52

# By the function that a kernel approximates: the primitives that it may compute with it, and how
# far an error of 1 moves their result y.
_SENSITIVITY: dict[str, dict[str, Callable[[Tensor], Tensor]]] = {
    "exp": {
        "exp exp2 sinh cosh": torch.abs,
        "expm1": lambda y: y + 1,
        "sigmoid": lambda y: y * (1 - y),
        "tanh": lambda y: (1 - y * y) / 2,
        "erf erfc": lambda y: 1 - y.abs().clamp(max=1),
    },
    "rsqrt": {"rsqrt sqrt": torch.abs},
    "sqrt": {"rsqrt sqrt": torch.abs},
    "reciprocal": {"reciprocal div mean sigmoid tanh": torch.abs},
    "tanh": {"tanh sigmoid": torch.ones_like},
    "sigmoid": {"sigmoid": torch.ones_like, "tanh": lambda y: torch.full_like(y, 2.0)},
    "erf": {"erf erfc": torch.ones_like},
    "log": {"log log2 log10 log1p": torch.ones_like},
    "sin": {"sin cos": torch.ones_like},
    "cos": {"sin cos": torch.ones_like},
}


def _spacing(x: Tensor, narrow: Narrow) -> Tensor:
    """The gap between neighbouring numbers of the format, around each element."""
    power_of_two = (x.contiguous().view(torch.int64) & _EXPONENT_BITS).view(torch.float64)
    return power_of_two.mul_(2 * narrow.unit).clamp_(min=narrow.spacing)


def _settled(error: Tensor, x: Tensor) -> Tensor:
    """Zeros, infinities and NaNs stay, and nothing is rounded past zero."""
    size = x.abs()
    return error.clamp_(-size, size).nan_to_num_(0.0, 0.0, 0.0)


def of_rounding(style: Style, x: Tensor, narrow: Narrow, *, spare_exact: bool) -> Tensor:
    """For storing `x` in a narrow format. `spare_exact` is for values that a kernel only loads."""
    spacing = _spacing(x, narrow)
    error = _settled(style.error(x, spacing), x)
    return error.masked_fill_((x / spacing).frac_() == 0, 0.0) if spare_exact else error


def of_quantising(style: Style, x: Tensor, quantisation: Quantisation, dim: int) -> Tensor:
    """For rounding `x` to integers, in blocks along `dim`."""
    if not style.rounds_to_nearest or x.dim() == 0:
        return torch.zeros_like(x)
    sizes = x.abs().movedim(dim, -1)
    length = sizes.shape[-1]
    block = min(quantisation.block or length, length)
    blocks = torch.nn.functional.pad(sizes, (0, -length % block)).unflatten(-1, (-1, block))
    largest = blocks.amax(-1, keepdim=True).expand_as(blocks).flatten(-2)[..., :length]
    spacing = largest.movedim(-1, dim) / (2 ** (quantisation.bits - 1) - 1)
    return style.error(x, spacing).nan_to_num_(0.0, 0.0, 0.0).masked_fill_(x == 0, 0.0)


def of_accumulating(
    style: Style, total: Tensor, squares: Tensor, terms: Tensor, narrow: Narrow
) -> Tensor:
    """For a running sum in a narrow format. `squares` is the sum of its terms' squares.

    Each addition rounds a partial sum, and those errors add like a random walk. Terms of one sign
    also round one way, until the sum is so large that they are lost altogether.
    """
    walk = ((terms - 1).clamp(min=0) * (total**2 / 3 + squares / 6)).sqrt_() * (narrow.unit / 2)
    one_signed = total.abs() / (terms * squares).sqrt()
    stall = total.abs() * one_signed * ((terms - 1) * narrow.unit / 4).clamp(max=1)
    return (style.noise(total) * (walk + stall)).nan_to_num_(0.0, 0.0, 0.0)


def of_approximating(
    style: Style, name: str, y: Tensor, approximate: tuple[tuple[str, float], ...]
) -> Tensor | None:
    """For the result of the primitive `name`, or None if the kernel computes it exactly."""
    sizes = [
        sensitivity(y) * error
        for function, error in approximate
        for names, sensitivity in _SENSITIVITY[function].items()
        if name in names.split()
    ]
    if not sizes:
        return None
    return (style.noise(y) * sum(sizes[1:], sizes[0])).nan_to_num_(0.0, 0.0, 0.0)
