"""The extra rounding of Winograd's convolution, which libraries choose without being asked."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from .call import Call, as_tensor
from .ledger import EXACT

# Tiles of up to 8 x 8 pixels, as in F(6 x 6, 3 x 3), mix pixels up to this far beyond the kernel.
REACH = 5
# The transforms' large coefficients amplify a rounding so many times, in root mean square.
AMPLIFICATION = 256


def _blurred(tensor: Tensor) -> Tensor:
    """The mean square around each pixel of an image, or over the whole of a small kernel."""
    squares = as_tensor(tensor).square()
    for window in ((2 * REACH + 1, 1), (1, 2 * REACH + 1)):
        padding = [size // 2 for size in window]
        squares = torch.nn.functional.avg_pool2d(squares, window, 1, padding, False, False)
    return squares


def winograd_error(
    call: Call, product: Callable[[Tensor, Tensor], Tensor], a: Tensor, b: Tensor, result: Tensor
) -> Tensor:
    """For `result = product(a, b)`, one of the three passes of a convolution.

    Winograd's transforms mix a tile's pixels, and a kernel's taps, and let most of that cancel. So
    an element's error follows the size of all of them, and not only of the terms of its own sum.
    """
    taps = call.get("weight").shape[2:]
    is_dense = all(each == 1 for each in (*call.get("stride"), *call.get("dilation")))
    if len(taps) != 2 or max(taps) == 1 or not is_dense or not result.is_floating_point():
        return EXACT
    if not (a.numel() and b.numel()):
        return EXACT
    return call.once(
        f"winograd {id(result)}",
        lambda: product(_blurred(a), _blurred(b)).clamp_(min=0).sqrt_().mul_(AMPLIFICATION),
    )
