"""The step of a user's optimizer as a function of tensors, from which the step's bound follows."""

from __future__ import annotations

import math
import re
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor


@dataclass(frozen=True)
class OwnUpdate:
    """One step as a function of (param, grad, *state). It changes the state in place."""

    kind: str  # the optimizer's name
    statements: str  # they change or assign to `param` and the state
    options: dict[str, Any]  # the statements read these by name
    step: int  # 1 for the first
    state_names: tuple[str, ...]

    @property
    def argument_names(self) -> tuple[str, ...]:
        return ("param", "grad", *self.state_names)

    @property
    def multiplies_matrices(self) -> bool:
        return re.search(r"@|matmul|mm\(", self.statements) is not None

    def body(self) -> list[str]:
        """The function's lines, which a repro script shows too."""
        return [
            f"param, grad, step = param.clone(), grad.clone(), {self.step}",
            *(f"{name} = {_literal(value)}" for name, value in self.options.items()),
            *(f"{name}__given = {name}" for name in self.state_names),
            *textwrap.dedent(self.statements).strip().splitlines(),
            *(f"{name}__given.copy_({name})" for name in self.state_names),
            "return param",
        ]

    @cached_property
    def _function(self) -> Callable[..., Tensor]:
        lines = [f"def one_step({', '.join(self.argument_names)}):", *self.body()]
        namespace: dict[str, Any] = {"torch": torch, "F": torch.nn.functional, "math": math}
        exec(compile("\n    ".join(lines), f"<step of {self.kind}>", "exec"), namespace)
        function: Callable[..., Tensor] = namespace["one_step"]
        return function

    def __call__(self, param: Tensor, grad: Tensor, *state: Tensor) -> Tensor:
        return self._function(param, grad, *state)


def _literal(value: Any) -> str:
    is_special = isinstance(value, float) and not math.isfinite(value)
    return f'float("{value}")' if is_special else repr(value)


def step_of_torch_class(
    kind: str, options: dict[str, Any], step: int, state_names: tuple[str, ...]
) -> OwnUpdate:
    """The step of any class of torch.optim. `options` are its keyword arguments."""
    keywords = ", ".join(f"{name}={_literal(value)}" for name, value in options.items())
    lines = ["param.grad = grad", f"optimizer = torch.optim.{kind}([param], {keywords})"]
    if step > 1:  # otherwise the optimizer makes its own
        state = ", ".join(f"{name}={name}" for name in state_names)
        lines.append(f"optimizer.state[param] = dict({state})")
    # As an integer the count is exact, so the bound can follow it into a number, as in Adagrad.
    lines.append("for kept in optimizer.state.values(): kept['step'] = torch.tensor(step - 1)")
    lines.append("optimizer.step()")
    lines += [f'{name} = optimizer.state[param]["{name}"]' for name in state_names]
    return OwnUpdate(kind, "\n".join(lines), {}, step, state_names)


class OwnOptimizer(torch.optim.Optimizer):
    """What `record.optimizer(...)` stands for in a script: a step given as statements."""

    def __init__(
        self,
        parameters: list[Tensor],
        options: dict[str, Any],
        *,
        name: str,
        state: list[str],
        step: str,
    ) -> None:
        super().__init__(parameters, options)
        self._update = name, step, tuple(options), tuple(state)

    def update(self, step: int) -> OwnUpdate:
        """Step number `step`, with the first group's options."""
        name, statements, option_names, state_names = self._update
        options = {option: self.param_groups[0][option] for option in option_names}
        return OwnUpdate(name, statements, options, step, state_names)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for param in self.param_groups[0]["params"]:
            if param.grad is None:
                continue
            state = self.state[param]
            state["step"] = state.get("step", torch.tensor(0.0)) + 1
            update = self.update(int(state["step"]))
            tensors = [state.setdefault(n, torch.zeros_like(param)) for n in update.state_names]
            param.copy_(update(param, param.grad, *tensors))
