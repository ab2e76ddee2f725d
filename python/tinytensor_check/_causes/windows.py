"""Hypotheses about an image's edges and grid: another padding, another alignment of pixels."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .guess import Guess, edited
from .tape import Step, having
from .trial import Trial

PADDING, ALIGNMENT = "another padding", "another pixel alignment"
_PADS = (
    "constant_pad_nd reflection_pad1d reflection_pad2d reflection_pad3d "
    "replication_pad1d replication_pad2d replication_pad3d"
)
_WINDOWS = (
    "convolution avg_pool2d avg_pool3d max_pool2d_with_indices max_pool3d_with_indices im2col"
)
_Sides = Sequence[tuple[int, int]]  # the padding before and after each of the last dimensions

# From a place, which may lie outside an axis of length n, to the one that is read.
_EDGES: dict[str, Callable[[Tensor, int], Tensor]] = {
    "the edge is repeated": lambda i, n: i.clamp(0, n - 1),
    "the image is reflected": lambda i, n: n - 1 - (n - 1 - i.abs()).abs(),
    "the image is mirrored, edge and all": lambda i, n: torch.where(i < 0, -1 - i, i).minimum(
        2 * n - 1 - i
    ),
    "the image wraps around": lambda i, n: i % n,
}
_ZEROS, _ROWS = "zeros", "each row runs on into the next"


def _padded(x: Tensor, sides: _Sides, edge: str | float) -> Tensor:
    if edge == _ROWS:
        (front, back), length = sides[-1], x.shape[-1]
        flat = torch.nn.functional.pad(x.flatten(-2), (front, back))
        x = flat.unfold(-1, front + length + back, length)
        return _padded(x, [*sides[:-1], (0, 0)], 0.0)
    if not isinstance(edge, str) or edge == _ZEROS:
        widths = [each for pair in reversed(sides) for each in pair]
        return torch.nn.functional.pad(x, widths, value=0.0 if isinstance(edge, str) else edge)
    for dim, (front, back) in enumerate(sides, x.dim() - len(sides)):
        places = torch.arange(-front, x.shape[dim] + back)
        x = x.index_select(dim, _EDGES[edge](places, x.shape[dim]))
    return x


def _sides(step: Step) -> _Sides:
    if step.among(_PADS):
        widths = step.arguments.get("pad") or step.arguments["padding"]
        return list(zip(widths[::2], widths[1::2], strict=True))[::-1]
    widths = step.arguments["padding"]
    rank = step.first.dim() - 2 if step.name == "convolution" else 3 if "3d" in step.name else 2
    return [(each, each) for each in (widths * rank)[:rank]]


def _repadded(sides: _Sides, edge: str | float, step: Step) -> Any:
    padded = _padded(step.first, sides, edge)
    if step.among(_PADS):
        return padded
    return step.run(**{next(iter(step.template)): padded, "padding": [0] * len(sides)})


def _undilated(shape: torch.Size, step: Step) -> Any:
    result = step.run(dilation=[1] * len(step.arguments["dilation"]))
    return result[tuple(slice(size) for size in shape)]


def other_padding(trial: Trial) -> Iterator[Guess]:
    """Other values beyond the edge, or the same number of them on other sides."""
    for step in trial.tape.named(f"{_PADS} {_WINDOWS}"):
        if step.arguments.get("transposed"):
            continue
        sides, number = _sides(step), step.number
        if step.name == "convolution" and max(step.arguments["dilation"]) > 1:
            edit = partial(_undilated, step.result.shape)
            yield edited("another constant", "a dilation of 1", {number: edit})
        if not any(front or back for front, back in sides):
            continue
        for edge in (*_EDGES, _ZEROS, _ROWS):
            yield edited(PADDING, edge, {number: partial(_repadded, sides, edge)})
        filler = -torch.inf if "max" in step.name else step.arguments.get("value") or 0.0
        shares: dict[str, Callable[[int, int], int]] = {
            "all of it comes first": lambda front, total: total,
            "all of it comes last": lambda front, total: 0,
            "it is on both sides": lambda front, total: total // 2,
            "half as much comes first": lambda front, total: front // 2,
            "one more comes first": lambda front, total: front + 1 if total else 0,
            "one less comes first": lambda front, total: front - 1 if total else 0,
        }
        for words, share in shares.items():
            fronts = [share(front, front + back) for front, back in sides]
            moved = [(new, sum(old) - new) for new, old in zip(fronts, sides, strict=True)]
            if moved != sides:
                yield edited(PADDING, words, {number: partial(_repadded, moved, filler)})
        if (counts := step.arguments.get("count_include_pad")) is not None:
            words = f"it is {'not ' * counts}counted in the average"
            yield edited(PADDING, words, {number: having(count_include_pad=not counts)})
    for step in trial.tape.named("grid_sampler_2d grid_sampler_3d"):
        for mode, words in enumerate((_ZEROS, *list(_EDGES)[:2])):
            yield edited(PADDING, words, {step.number: having(padding_mode=mode)})


# From the index of an output pixel and the two lengths, to a place in the input.
_GRIDS: dict[str, Callable[[Tensor, int, int], Tensor]] = {
    "the corners' centres coincide": lambda i, old, new: i * (old - 1) / max(new - 1, 1),
    "pixels are centred on half steps": lambda i, old, new: (i + 0.5) * old / new - 0.5,
    "the first pixels coincide": lambda i, old, new: i * old / new,
}


def _resampled(grid: str, pick: str, step: Step) -> Any:
    x, sizes = step.first, step.arguments["output_size"]
    for dim, new in enumerate(sizes, x.dim() - len(sizes)):
        old = x.shape[dim]
        places = _GRIDS[grid](torch.arange(new).double(), old, new).clamp(0, old - 1)
        below = (places + 0.5 * (pick == "nearest") + 1e-9).floor().clamp(max=old - 1)
        near, far = (x.index_select(dim, (below.long() + n).clamp(max=old - 1)) for n in (0, 1))
        share = (places - below).view(-1, *[1] * (x.dim() - dim - 1))
        x = near * (1 - share) + far * share if pick == "between" else near
    return x


def other_alignment(trial: Trial) -> Iterator[Guess]:
    """An image is resized or sampled on another grid."""
    flipped = {}
    for step in trial.tape.forward:
        if (aligns := step.arguments.get("align_corners")) is not None:
            flipped[step.number] = having(align_corners=not aligns)
            yield edited(
                ALIGNMENT, f"align_corners={not aligns}", {step.number: flipped[step.number]}
            )
        if "upsample" in step.name and "cubic" not in step.name:
            for pick in ("below", "nearest") if "nearest" in step.name else ("between",):
                for grid in _GRIDS:
                    yield edited(ALIGNMENT, grid, {step.number: partial(_resampled, grid, pick)})
    if len(flipped) > 1:
        yield edited(ALIGNMENT, "the other align_corners", flipped)
