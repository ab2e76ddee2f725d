"""What an engine recorded, whichever file it came from."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from torch import Tensor

from ..._judge.summaries import Summary

Kind = Literal["activation", "parameter", "gradient"]

# PyTorch's order of the dimensions of an image, and of a kernel.
_ORDERS = ("NCDHW", "OIDHW")


@dataclass(eq=False)
class Entry:
    """One tensor of a trace, whole or as a summary."""

    label: str  # how the report refers to it
    shape: tuple[int, ...]
    values: Tensor | None = None
    summary: Summary | None = None
    name: str = ""
    kind: Kind = "activation"
    step: int = 0
    has_layout: bool = False  # if so, the dimensions are in PyTorch's order
    owner: Entry | None = None  # of a gradient, where the file says so other than by name
    is_leaf: bool = False  # in a record: nothing computed it

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def has_nan(self) -> bool:
        if self.summary is not None:
            return any(map(math.isnan, (self.summary.norm, *self.summary.first)))
        return self.values is not None and bool(self.values.isnan().any())

    def may_have(self, shape: Sequence[int]) -> bool:
        """Whether its own shape is that one, flat, or channels-last."""
        allowed = [shape, [math.prod(shape)]]
        allowed += [[shape[0], *shape[2:], shape[1]]] if len(shape) > 2 else []
        return squeezed(self.shape) in map(squeezed, allowed)

    def readings(self, shape: Sequence[int]) -> list[Tensor]:
        """The values as a tensor of `shape`, in each layout that the trace leaves possible."""
        if self.values is None or self.size != math.prod(shape):
            return []
        plain = self.values.reshape(tuple(shape))
        if self.has_layout or len(shape) < 3:
            return [plain]
        stored = (shape[0], *shape[2:], shape[1])
        moved = self.values.reshape(stored).movedim(-1, 1)
        if len(squeezed(self.shape)) == 1:
            return [plain, moved]
        fitting = [(plain, shape), (moved, stored)]
        return [x for x, its in fitting if squeezed(its) == squeezed(self.shape)] or [plain]


@dataclass
class Trace:
    """Entries in the order in which they were written, if the file keeps one."""

    entries: list[Entry] = field(default_factory=list)
    ordered: bool = True
    cut: str | None = None  # why the file is known to be incomplete


def squeezed(shape: Sequence[int]) -> tuple[int, ...]:
    """`shape` without its ones: engines for one image often have no batch dimension."""
    return tuple(size for size in shape if size != 1)


def in_pytorch_order(values: Tensor, layout: str) -> Tensor:
    """NHWC as NCHW, HWIO as OIHW, and so on. Other letters are taken to be in order already."""
    layout = layout.upper()
    for order in _ORDERS:
        if layout and set(layout) <= set(order) and len(set(layout)) == len(layout):
            return values.permute([layout.index(letter) for letter in order if letter in layout])
    return values


def plain(name: str) -> str:
    """A name as it may be spelled in a file's name or a C identifier."""
    return re.sub(r"[\W_]+", "_", name).strip("_")


def unnumbered(name: str) -> str:
    """`conv1` for `003_conv1`."""
    return re.sub(r"^\d+_(?=.)", "", plain(name))
