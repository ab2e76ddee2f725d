"""What a hypothesis proposes: a cause in words, and the op as it would then be."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from torch import Tensor

from .._rounding.case import Function
from .tape import Edit


class Rank(IntEnum):
    """Of guesses that fit equally well, the one with less freedom to fit anything is believed."""

    FIXED = 0
    INDIRECT = 1  # fixed too, but one of the very many that a general search tries
    ONE_NUMBER = 2
    MANY_NUMBERS = 3


@dataclass(frozen=True)
class Variant:
    """The op with something changed. Operand number n is step number n of its tape."""

    edits: Mapping[int, Edit] = field(default_factory=dict)
    function: Function | None = None  # in place of the op's; only operands can then be edited
    finish: Callable[[Tensor], Tensor] | None = None  # is applied to the result


@dataclass(frozen=True, eq=False)
class Guess:
    """A cause, and what it predicts: a variant to run, or values that have the op's own bound."""

    kind: str
    specifics: str
    prediction: Variant | Tensor
    rank: Rank = Rank.FIXED
    bound_scale: float = 1
    # Whether it rounds a value, so that the kernel's own small errors tip a few the other way.
    tips: bool = False

    @property
    def cause(self) -> str:
        """As the report prints it."""
        return f"{self.kind}: {self.specifics}".removesuffix(": ")


def edited(kind: str, specifics: str, edits: Mapping[int, Edit], rank: Rank = Rank.FIXED) -> Guess:
    """The guess that some steps are different."""
    return Guess(kind, specifics, Variant(edits), rank)


class Tweak(NamedTuple):
    """One edit that a general search tries, in plain words, with what is needed to reword it."""

    kind: str
    specifics: str
    variant: Variant
    subject: int  # the step whose result is moved, dropped or changed
    action: str = ""  # for a move, which sort it is
    axis: int | None = None  # of a move, counted from the end
