"""A bound that is sampled, for expressions that the derived one cannot follow."""

from __future__ import annotations

from dataclasses import replace

import torch
from torch import Tensor

from .case import Case, Target, run
from .expected import Expected, peak, within

FALLBACK_FACTOR = 64
FALLBACK_RUNS = 5


def sampled(
    case: Case, results: dict[Target, Tensor], reason: str | None
) -> dict[Target, Expected]:
    """Bounds from PyTorch's own error in the op's type, on inputs nudged by one place."""
    precision = case.precision
    generator = torch.Generator().manual_seed(0)

    def nudged(tensor: Tensor) -> Tensor:
        if not tensor.is_floating_point():
            return tensor
        tensor = tensor.to(precision.dtype)
        signs = torch.randint(0, 2, tensor.shape, generator=generator, dtype=tensor.dtype) * 2 - 1
        moved = tensor * (1 + signs * 2 * precision.unit)
        return torch.where(moved.isfinite(), moved, tensor)

    largest = dict.fromkeys(results, 0.0)
    for index in range(FALLBACK_RUNS):
        inputs = tuple(nudged(each) for each in case.inputs) if index else case.inputs
        for target, sample in run(replace(case, inputs=inputs), precision.dtype).items():
            error = sample.detach().double() - results[target].detach().double()
            largest[target] = max(largest[target], peak(error))

    def expected(target: Target) -> Expected:
        reference = results[target].detach()
        finite = reference.double().nan_to_num(0.0, 0.0, 0.0)
        rms = finite.norm() / max(finite.numel(), 1) ** 0.5 * reference.is_floating_point()
        bound = FALLBACK_FACTOR * (largest[target] + precision.unit * rms) + precision.tiny
        return replace(within(reference, bound, bound, precision), fallback=reason)

    return {target: expected(target) for target in results}
