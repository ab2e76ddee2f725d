"""The weights that an engine multiplies by: those that it recorded, or a quantiser's."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..._causes.decoding import in_halves
from ..._judge.findings import Findings
from ..._judge.measures import gap
from ..diff.given import parameter_name
from ..traces.trace import Entry
from .model import Decoder

COARSEST = 0.25  # the relative error of weights with 3 bits
_SAMPLE = 64  # rows that tell one matrix from another


class Quantiser(NamedTuple):
    """Rounds to the nearest step. A `block` of 0 is a whole row."""

    bits: int
    block: int
    scheme: str

    def __str__(self) -> str:
        if self.bits == 16:
            return self.scheme
        blocks = f"blocks of {self.block}" if self.block else "whole rows"
        return f"{self.bits} bits in {blocks} ({self.scheme})"

    def __call__(self, weight: Tensor) -> Tensor:
        weight = weight.float()
        if self.bits == 16:
            return weight.to(getattr(torch, self.scheme)).float()
        if weight.numel() % (self.block or 1):
            return weight
        x, half = weight.reshape(-1, self.block or weight.shape[-1]), 1 << (self.bits - 1)
        low, high = x.amin(1, keepdim=True), x.amax(1, keepdim=True)
        if self.scheme == "with an offset":
            step = ((high - low) / (2 * half - 1)).clamp(min=1e-30)
            return (((x - low) / step).round() * step + low).view_as(weight)
        extreme = torch.where(high > -low, high, low)
        step = extreme / -half if self.scheme == "signed scale" else extreme.abs() / (half - 1)
        return ((x / step).nan_to_num(0.0).round().clamp(-half, half - 1) * step).view_as(weight)


def quantisers(error: float) -> Iterator[Quantiser]:
    """The usual ones that cost about this relative error."""
    if error < 0.01:
        yield from (Quantiser(16, 0, each) for each in ("bfloat16", "float16"))
    for bits in (each for each in (8, 6, 5, 4) if 0.25 < error * 2**each / 1.5 < 3.5):
        for block in (32, 64, 128, 16, 0):
            for scheme in ("symmetric", "signed scale", "with an offset"):
                yield Quantiser(bits, block, scheme)


def _orders(values: Tensor, like: Tensor, head: int) -> Iterator[Tensor]:
    yield values.reshape(like.shape)
    if head and len(like) % head == 0:
        heads = values.reshape(-1, head, like[0].numel()).mT
        yield in_halves(heads, head).mT.reshape(like.shape)
    if like.dim() == 2:
        yield values.reshape(like.shape[::-1]).T


def _is_rounded(values: Tensor, own: Tensor) -> bool:
    """Rounding spreads its error, while a bad load leaves some rows or columns wholly wrong."""
    if not gap(values[:_SAMPLE], own[:_SAMPLE]) < COARSEST:
        return False
    error, own = (values - own).reshape(len(own), -1), own.reshape(len(own), -1)
    lines = ((error.norm(dim=x), own.norm(dim=x)) for x in (0, 1))
    return all((off <= 3 * COARSEST * size.clamp(min=size.mean())).all() for off, size in lines)


def take_recorded(
    findings: Findings, decoder: Decoder, entries: Sequence[Entry], *, loads: bool
) -> dict[str, float]:
    """Gives the model each recorded matrix that is a rounded form of its own, whatever its name.

    Returns their errors. If it `loads` them, it also takes other values under a parameter's name.
    """
    own, taken = decoder.model.parameters, {}
    matrices = {name for op in decoder.graph.ops if (name := decoder.matrix(op))}
    for entry in (x for x in entries if x.values is not None and x.values.is_floating_point()):
        assert entry.values is not None
        named, values = parameter_name(decoder.model, entry), entry.values.float()
        fitting = [x for x in matrices | {named} if x and own[x].numel() == entry.size]
        orders = {own[x].shape: own[x] for x in fitting if own[x].dim()}
        forms = {shape: list(_orders(values, x, decoder.head)) for shape, x in orders.items()}
        near = {
            name: each
            for name in fitting
            for each in forms.get(own[name].shape, [])[::-1]
            if _is_rounded(each, own[name])
            or (name not in matrices and gap(each - 1, own[name]) < COARSEST)
        }
        if named and not near:
            if loads and named in fitting:
                decoder.values.record(named, values.reshape(own[named].shape), recompute=True)
            else:
                findings.warn("parameter", named, "it is not the model's; is it mis-loaded?")
        for name in near.keys() & matrices:
            if name == named or name not in taken:
                decoder.values.record(name, near[name], recompute=True)
                taken[name] = gap(near[name], own[name])
    return taken
