"""An optimizer's step as its documented formula, from which the step's bound follows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

# The classes of torch.optim whose formulas are here.
KNOWN_KINDS = ("SGD", "Adam", "AdamW")


@dataclass(frozen=True)
class Update:
    """One step as a function of (weight, gradient, *state). It changes the state in place."""

    kind: str  # "SGD", "Adam" or "AdamW"
    options: dict[str, Any]  # torch.optim's parameter group
    step: int  # 1 for the first
    state_names: tuple[str, ...]

    def __call__(self, weight: Tensor, gradient: Tensor, *state: Tensor) -> Tensor:
        # As tensors, the options carry their own rounding into `1 - beta ** step` and the like.
        lr, decay = (torch.tensor(float(self.options[name])) for name in ("lr", "weight_decay"))
        gradient = -gradient if self.options.get("maximize") else gradient
        if self.kind == "AdamW" or self.options.get("decoupled_weight_decay"):
            weight = weight * (1 - lr * decay)
        elif self.options["weight_decay"]:
            gradient = gradient + decay * weight
        direction = self._sgd if self.kind == "SGD" else self._adam
        return weight - lr * direction(gradient, dict(zip(self.state_names, state, strict=True)))

    def _sgd(self, gradient: Tensor, state: dict[str, Tensor]) -> Tensor:
        if not self.options["momentum"]:
            return gradient
        momentum, dampening = (
            torch.tensor(float(self.options[name])) for name in ("momentum", "dampening")
        )
        buffer = state["momentum_buffer"]
        buffer.copy_(gradient if self.step == 1 else momentum * buffer + (1 - dampening) * gradient)
        return gradient + momentum * buffer if self.options["nesterov"] else buffer

    def _adam(self, gradient: Tensor, state: dict[str, Tensor]) -> Tensor:
        first, second = (torch.tensor(float(beta)) for beta in self.options["betas"])
        mean, square = state["exp_avg"], state["exp_avg_sq"]
        mean.copy_(first * mean + (1 - first) * gradient)
        square.copy_(second * square + (1 - second) * gradient * gradient)
        if self.options["amsgrad"]:
            square = state["max_exp_avg_sq"].copy_(torch.maximum(state["max_exp_avg_sq"], square))
        root = square.sqrt() / (1 - second**self.step).sqrt()
        return mean / (1 - first**self.step) / (root + torch.tensor(float(self.options["eps"])))


def state_names(kind: str, options: dict[str, Any]) -> tuple[str, ...]:
    """The keys of what torch.optim keeps for each parameter."""
    if kind == "SGD":
        return ("momentum_buffer",) if options["momentum"] else ()
    if kind not in KNOWN_KINDS:
        raise ValueError("only SGD, Adam and AdamW can be checked")
    return ("exp_avg", "exp_avg_sq", *(["max_exp_avg_sq"] if options["amsgrad"] else []))
