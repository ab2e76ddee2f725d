"""What a script's `recurrence` means: one direction of one recurrent layer, step by step.

A repro script includes this file's text, so it imports only PyTorch.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


class _Replaced(torch.autograd.Function):
    """`x`, but with another value or another gradient, if that is given."""

    @staticmethod
    def forward(context: Any, x: Tensor, value: Tensor | None, gradient: Tensor | None) -> Tensor:
        context.gradient = gradient
        return (x if value is None else value).clone()

    @staticmethod
    def backward(context: Any, *given: Tensor) -> tuple[Tensor, None, None]:
        return given[0] if context.gradient is None else context.gradient.clone(), None, None


def _replaced(x: Tensor, value: Tensor | None = None, gradient: Tensor | None = None) -> Tensor:
    if value is None and gradient is None:
        return x
    function: Any = _Replaced
    result: Tensor = function.apply(x, value, gradient)
    return result


def _step(
    cell: str, x: Tensor, recalled: Tensor, state: list[Tensor], share: Tensor | None
) -> list[Tensor]:
    """`x` and `recalled` project the input and the last output. `share` is the gradient of `x`."""
    if cell == "gru":
        first, last = (None, None) if share is None else (share[:, :2], share[:, 2])
        reset, keep = (x[:, :2] + _replaced(recalled[:, :2], gradient=first)).sigmoid().unbind(1)
        candidate = (x[:, 2] + _replaced(reset * recalled[:, 2], gradient=last)).tanh()
        return [candidate + keep * (state[0] - candidate)]
    gates = (x + _replaced(recalled, gradient=share)).unbind(1)
    if cell != "lstm":
        return [{"tanh": torch.tanh, "relu": torch.relu}[cell](gates[0])]
    memory = gates[1].sigmoid() * state[1] + gates[0].sigmoid() * gates[2].tanh()
    return [gates[3].sigmoid() * memory.tanh(), memory]


def recurrence(
    cell: str,
    inputs: Tensor,
    weight: Tensor,
    hidden: Tensor,
    memory: Tensor | None,
    bias: Tensor | None,
    dim: int = 0,
    batch_sizes: list[int] | None = None,
    reverse: bool = False,
    recorded_states: Tensor | None = None,
    recorded_share: Tensor | None = None,
) -> Tensor:
    """The output of every step, stacked with the memory of every step if the cell is "lstm".

    `inputs` is [..., gates, width] with time along `dim`, and `weight` is [gates, width, width].

    A bound on the rounding would grow with each step's product until it allowed anything. So the
    checker passes what the kernel gave as its result and as the gradient of `inputs`. Each step
    then starts from the kernel's own last state, and its product passes back the kernel's own
    gradient. All that is returned is still computed here, and so is compared with the kernel's.
    """
    gates, width = inputs.shape[-2:]
    state = [each.reshape(-1, width) for each in (hidden, memory) if each is not None]
    batch = len(state[0])
    sizes = batch_sizes or [batch] * inputs.shape[dim]
    rows = inputs.transpose(0, dim).shape[:-2]

    def by_time(x: Tensor) -> tuple[Tensor, ...]:
        flat = x.to(inputs.dtype).transpose(0, dim).flatten(0, len(rows) - 1)
        return torch.split(flat, sizes)

    steps = by_time(inputs)
    shares = None if recorded_share is None else by_time(recorded_share)
    known = None if recorded_states is None else [by_time(part) for part in recorded_states]
    weight, bias = weight.flatten(0, 1), None if bias is None else bias.flatten()
    found: dict[int, list[Tensor]] = {}
    for time in range(len(sizes))[:: -1 if reverse else 1]:
        size = sizes[time]
        active = state if size == batch else [each[:size] for each in state]
        recalled = F.linear(active[0], weight, bias).unflatten(1, (gates, width))
        share = None if shares is None else shares[time]
        found[time] = active = _step(cell, steps[time], recalled, active, share)
        if known is not None:
            active = [_replaced(x, part[time]) for x, part in zip(active, known, strict=True)]
        if size < batch:  # the sequences that lack this step keep their state
            active = [torch.cat([x, old[size:]]) for x, old in zip(active, state, strict=True)]
        state = active
    parts = zip(*(found[time] for time in range(len(sizes))), strict=True)
    joined = torch.cat([step for part in parts for step in part])
    return joined.reshape(len(state), *rows, width).transpose(1, 1 + dim)
