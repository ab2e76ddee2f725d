"""Folds a tensor's errors over their bounds into a small two-dimensional picture."""

from __future__ import annotations

import math
from typing import Any

import torch
import torch.nn.functional as functional

from ..._judge.compare import errors
from ..._judge.finding import Evidence

MOST_CELLS = (96, 192)
LINE_LENGTH = 64  # a vector is wrapped into lines


def heat_map(evidence: Evidence) -> dict[str, Any]:
    """Each cell is the base-10 logarithm of the worst ratio in it, or None for no element."""
    ratios = (errors(evidence.got, evidence.expected) / evidence.expected.tight).nan_to_num(0.0)
    shape, tile = list(ratios.shape), None
    if len(shape) >= 4:  # images side by side, so that a wrong border looks like one
        *outer, across, height, width = shape
        ratios = ratios.reshape(-1, across, height, width).transpose(1, 2).flatten(2).flatten(0, 1)
        axes = f"tiles of the last two dimensions, with dimension {len(outer)} across"
        tile = [height, width]
    elif len(shape) >= 2:
        ratios, axes = ratios.reshape(-1, shape[-1]), "the last dimension runs across"
        tile = shape[-2:] if len(shape) == 3 else None
    else:
        width = min(ratios.numel(), max(LINE_LENGTH, math.isqrt(2 * ratios.numel())))
        ratios = functional.pad(ratios.flatten(), (0, -ratios.numel() % width), value=-1.0)
        ratios, axes = ratios.view(-1, width), f"in lines of {width}"
    block = [-(-size // most) for size, most in zip(ratios.shape, MOST_CELLS, strict=True)]
    if block != [1, 1]:
        ratios = functional.max_pool2d(ratios[None], block, ceil_mode=True)[0]
        axes, tile = f"{axes}; each cell is the worst of {block[0]} \u00d7 {block[1]}", None
    # Rounding up keeps an element that only just fails on the failing side.
    powers = torch.where(ratios < 0, torch.nan, (ratios.clamp(1e-3, 1e9).log10() * 10).ceil() / 10)
    cells = [[None if math.isnan(each) else each for each in row] for row in powers.tolist()]
    return {"cells": cells, "tile": tile, "caption": f"{shape}: {axes}"}
