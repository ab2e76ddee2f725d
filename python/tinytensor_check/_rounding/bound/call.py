"""One call of a primitive as a rule sees it, and the tables of rules."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import torch
from torch import Tensor

from ..precision import Precision
from .ledger import EXACT, Ledger

_Value = TypeVar("_Value")


class UnmodelledError(Exception):
    """The bound cannot follow this call."""


@cache
def _parameters(primitive: Any) -> dict[str, tuple[int, Any]]:
    arguments = primitive._schema.arguments
    return {each.name: (index, each.default_value) for index, each in enumerate(arguments)}


def as_tensor(value: Any) -> Tensor:
    """A tensor or a Python number as a float64 tensor."""
    if isinstance(value, Tensor):
        return value if value.dtype == torch.float64 else value.double()
    return torch.tensor(value, dtype=torch.float64)


def to_float32(number: float) -> float:
    """`number` rounded to float32, or unchanged if it is too large for that."""
    try:
        rounded: float = struct.unpack("f", struct.pack("f", number))[0]
    except OverflowError:
        return number
    return rounded


def total(*estimates: Tensor) -> Tensor:
    """The sum of estimates, which is EXACT if they all are."""
    inexact = [each for each in estimates if each is not EXACT]
    return sum(inexact[1:], inexact[0]) if inexact else EXACT


class Call:
    """A primitive, its arguments and its result.

    A rule runs once for the tight estimate, and again for the worst if the two can differ.
    """

    def __init__(
        self,
        primitive: Any,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        ledger: Ledger,
        precision: Precision,
    ) -> None:
        self.primitive = primitive
        self.args = args
        self.kwargs = kwargs
        self.precision = precision
        self.result: Any = primitive(*args, **kwargs)
        self.worst_case = False
        self.estimates_differ = False
        self._ledger = ledger
        self._kept: dict[str, Any] = {}

    def get(self, name: str, missing: Any = None) -> Any:
        """The argument called `name`, or `missing` if this overload has none."""
        if name not in _parameters(self.primitive):
            return missing
        index, default = _parameters(self.primitive)[name]
        return self.args[index] if index < len(self.args) else self.kwargs.get(name, default)

    def rerun(self, replaced: dict[str, Any]) -> Any:
        """The same primitive with some arguments replaced."""
        args, kwargs = list(self.args), dict(self.kwargs)
        for name, value in replaced.items():
            index = _parameters(self.primitive)[name][0]
            if index < len(args):
                args[index] = value
            else:
                kwargs[name] = value
        return self.primitive(*args, **kwargs)

    def with_first(self, first: Tensor) -> Any:
        """The same primitive on another first argument."""
        return self.primitive(first, *self.args[1:], **self.kwargs)

    def once(self, key: str, compute: Callable[[], _Value]) -> _Value:
        """Keeps work that both runs of a rule need."""
        if key not in self._kept:
            self._kept[key] = compute()
        kept: _Value = self._kept[key]
        return kept

    def error(self, value: Any) -> Tensor:
        """The estimate of an argument: a tensor, a number or None."""
        if isinstance(value, Tensor):
            estimate = self._ledger.read(value)
            self.estimates_differ |= estimate.worst is not estimate.tight
            return estimate.worst if self.worst_case else estimate.tight
        if value is None or self.precision.dtype == torch.float64 or to_float32(value) == value:
            return EXACT
        return as_tensor(abs(value))

    def require_exact(self, *indices: Any) -> None:
        """Gives up if indices came from a choice that rounding could have changed."""
        if any(bool(self.error(each).any()) for each in indices):
            raise UnmodelledError

    def rounding(self, weight: float = 1) -> Tensor:
        """The estimate for rounding the result `weight` times."""
        rounded = as_tensor(self.result).abs()
        return (rounded if weight == 1 else rounded.mul_(weight)).add_(self.precision.underflow)

    def summation(self, terms: Tensor | float, absolute: Tensor, result: Tensor) -> Tensor:
        """The estimate for adding `terms` numbers whose magnitudes total `absolute`."""
        self.estimates_differ = True
        floor = terms * self.precision.underflow
        if self.worst_case:
            return (absolute * terms).add_(floor)
        # Roundings mostly cancel, but repeated terms, like an image's background, round one way.
        return (absolute * terms**0.5).add_(result.abs().mul_(terms / 8)).add_(floor)

    def spread(
        self, function: Callable[[Tensor], Tensor], x: Tensor, error: Tensor, y: Tensor
    ) -> Tensor:
        """How far `y = function(x)` can move while x stays within its error."""
        if error is EXACT:
            return EXACT
        reach = error * self.precision.margin
        above = (as_tensor(function(x + reach)) - y).abs_()
        below = (as_tensor(function(x - reach)) - y).abs_()
        return torch.maximum(above, below).div_(self.precision.margin)


# A rule returns one estimate for each result.
RuleFunction = Callable[[Call], Tensor | tuple[Tensor, ...]]
_Rule = TypeVar("_Rule", bound=RuleFunction)


@dataclass(frozen=True)
class Rule:
    """How a primitive's error follows from its arguments'."""

    estimate: RuleFunction
    rounds: bool  # whether the result is rounded, or only made of the arguments' elements
    decides: bool  # whether it compares or selects, so that the expression may have a kink


RULES: dict[str, Rule] = {}


def rule(names: str, *, rounds: bool = True, decides: bool = False) -> Callable[[_Rule], _Rule]:
    """Registers a rule for every overload of the primitives in `names`."""

    def register(estimate: _Rule) -> _Rule:
        RULES.update(dict.fromkeys(names.split(), Rule(estimate, rounds, decides)))
        return estimate

    return register
