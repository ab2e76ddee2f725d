"""Hypotheses about an activation function, which is recognised by its values."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .guess import Guess, edited
from .tape import Step, Tape, is_float, once_per_tape
from .trial import Trial

_Function = Callable[[Tensor], Tensor]
EXACT_GELU, TANH_GELU = "exact GELU", "tanh GELU"

# Each of these is x times a gate, and an expression may hold the gate alone.
_GATES: dict[str, _Function] = {
    "SiLU": torch.sigmoid,
    EXACT_GELU: lambda x: 0.5 + 0.5 * torch.erf(x * 0.5**0.5),
    TANH_GELU: lambda x: 0.5 + 0.5 * torch.tanh((2 / torch.pi) ** 0.5 * (x + 0.044715 * x**3)),
    "quick GELU": lambda x: torch.sigmoid(1.702 * x),
    "ReLU": lambda x: (x > 0).double(),
    "squared ReLU": torch.relu,
    "leaky ReLU": lambda x: torch.where(x > 0, 1.0, 0.01),
    "hard swish": F.hardsigmoid,
    "Mish": lambda x: F.softplus(x).tanh(),
}
_OTHERS: dict[str, _Function] = {
    "sigmoid": torch.sigmoid,
    "hard sigmoid": F.hardsigmoid,
    "tanh": torch.tanh,
    "hard tanh": F.hardtanh,
    "softplus": F.softplus,
    "ELU": F.elu,
    "ReLU6": F.relu6,
}


def _gated(gate: _Function, x: Tensor) -> Tensor:
    return x * gate(x)


_WHOLE = {name: partial(_gated, gate) for name, gate in _GATES.items()} | _OTHERS
_POINTWISE = (
    "add sub rsub mul div neg exp log log1p pow reciprocal erf tanh sigmoid relu clamp clamp_min "
    "maximum where gt ge lt le silu gelu softplus elu mish hardswish hardsigmoid hardtanh "
    "leaky_relu"
)


class Activation(NamedTuple):
    """A step whose result is `factor` times a known function of an earlier one's."""

    name: str
    source: int
    result: int
    factor: float
    siblings: dict[str, _Function]


def _matches(step: Step, source: int, x: Tensor) -> Iterator[Activation]:
    x, y = x.flatten()[:256], step.result.flatten()[:256]
    for siblings in (_WHOLE, _GATES):
        for name, function in siblings.items():
            if "ReLU" in name and x.min() >= 0:
                continue  # on positive values, any square looks like a squared ReLU
            for factor in (1, 2) if siblings is _GATES else (1,):
                if y.allclose(factor * function(x), rtol=1e-6, atol=1e-7):
                    yield Activation(name, source, step.number, factor, siblings)


@once_per_tape
def activations(tape: Tape) -> list[Activation]:
    """Those that no larger one contains, as SiLU contains a sigmoid."""
    sources: dict[int, set[int]] = {}  # the steps of whose result alone each result is a function
    found: list[Activation] = []
    for step in tape.forward:
        varying = [number for number in step.inputs if not tape.is_constant(number)]
        sources[step.number] = {step.number}
        if not varying or not step.among(_POINTWISE):
            continue
        shared = set.intersection(*(sources.get(number, {number}) for number in varying))
        sources[step.number] |= shared
        for source in sorted(shared)[-8:] if is_float(step.result) else ():
            x = tape.values[source]
            if not is_float(x) or x.shape != step.result.shape or torch.equal(x, step.result):
                continue
            if own := list(_matches(step, source, x)):
                inner = tape.above[step.number] & tape.below[source] & ~(1 << source)
                found = [each for each in found if not inner >> each.result & 1] + own[:2]
                break
    return found


def _instead(activation: Activation, function: _Function, step: Step) -> Any:
    return activation.factor * function(step.values[activation.source])


def other_activation(trial: Trial) -> Iterator[Guess]:
    """One activation for another. The two forms of GELU have kinds of their own."""
    for activation in activations(trial.tape):
        x = trial.tape.values[activation.source]
        for name, function in activation.siblings.items():
            if function(x).equal(x):  # then the activation is simply missing
                continue
            # The slope of softplus is that of SiLU without its second term, which says it better.
            if name == activation.name or (trial.backward and name == "softplus"):
                continue
            kind, said = "another activation", f"{name} for {activation.name}"
            if {name, activation.name} == {EXACT_GELU, TANH_GELU}:
                kind, said = f"{name} for {activation.name.split()[0]}", ""
            yield edited(kind, said, {activation.result: partial(_instead, activation, function)})
