"""The constants of the arithmetic that an op claims to work in."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import torch


@dataclass(frozen=True)
class Narrow:
    """A format narrower than float32."""

    unit: float
    spacing: float  # between subnormal numbers, where that matters
    largest: float
    stored: bool  # whether results are kept in it, or only the operands of products


NARROW_FORMATS = {
    "tf32": Narrow(2.0**-11, 0.0, 2.0**127, stored=False),
    "half": Narrow(2.0**-11, 2.0**-24, 65504.0, stored=True),
    "bfloat16": Narrow(2.0**-8, 0.0, 2.0**127, stored=True),
}


# The functions that a kernel may approximate: those with a relative error, then an absolute one.
APPROXIMABLE = (
    *("exp", "rsqrt", "sqrt", "reciprocal"),
    *("tanh", "sigmoid", "erf", "log", "sin", "cos"),
)


class Quantisation(NamedTuple):
    """Values rounded to signed integers, with a scale for each block along the last dimension."""

    position: int | None  # of an input; None stands for the operands of every product
    bits: int
    block: int  # 0 for the whole row


@dataclass(frozen=True)
class Declaration:
    """What a kernel does on purpose. The formats are keys of NARROW_FORMATS."""

    format: str | None = None
    accumulator: str | None = None
    quantised: tuple[Quantisation, ...] = ()
    approximate: tuple[tuple[str, float], ...] = ()  # functions, and their largest errors

    def __post_init__(self) -> None:
        for name in (self.format, self.accumulator):
            if name not in (None, *NARROW_FORMATS):
                raise ValueError(f"{name!r} is not a precision")
        for name, _ in self.approximate:
            if name not in APPROXIMABLE:
                raise ValueError(f"{name!r} is not a function that may be approximated")

    @property
    def unit(self) -> float:
        """The largest relative error of one declared step."""
        units = [NARROW_FORMATS[name].unit for name in (self.format, self.accumulator) if name]
        units += [2.0**-each.bits for each in self.quantised]
        return max([*units, *(error for _, error in self.approximate)], default=0.0)

    def describe(self) -> str:
        """In words."""
        parts = [f"{self.format} arithmetic"] if self.format else []
        parts += [f"sums in {self.accumulator}"] if self.accumulator else []
        for position, bits, block in self.quantised:
            what = "the operands of its products" if position is None else f"input {position}"
            parts.append(f"{what} in {bits} bits, with a scale for each {block or 'row'}")
        parts += [f"{name} to within {error:.3g}" for name, error in self.approximate]
        return "; ".join(parts)


@dataclass(frozen=True)
class Precision:
    """Error estimates are counted in `unit`s; `factor` of them are allowed."""

    dtype: torch.dtype
    unit: float
    tiny: float
    factor: float
    largest: float  # above this, a rounding may overflow
    unknown: float  # the estimate of an element about which nothing can be said
    declared: Declaration | None = None

    @property
    def narrow(self) -> Narrow | None:
        """The declared format of operands and results."""
        return NARROW_FORMATS.get(self.declared.format or "") if self.declared else None

    @property
    def margin(self) -> float:
        """The absolute error allowed for an estimate of 1."""
        return self.factor * self.unit

    @property
    def underflow(self) -> float:
        """The estimate for flushing a result to zero."""
        return self.tiny / self.unit


@cache
def precision_of(dtype: torch.dtype, declared: Declaration | str | None = None) -> Precision:
    """The precision of an op on `dtype`. A string declares a format, and nothing else."""
    declared = Declaration(declared) if isinstance(declared, str) else declared
    if dtype == torch.float64 and declared is None:
        return Precision(torch.float64, 2.0**-53, 2.0**-1022, 8, 2.0**1023, 2.0**1023)
    return Precision(torch.float32, 2.0**-24, 2.0**-126, 4, 2.0**127, 1e150, declared)
