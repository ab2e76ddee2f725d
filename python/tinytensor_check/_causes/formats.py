"""Hypotheses about a format with fewer bits: for operands, for a value inside, or for a sum."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .guess import Guess, Rank, edited
from .phrases import formula
from .sums import summed_along
from .tape import MOVES, PRODUCTS, STEP_WORK, Edit, Step, after, is_float
from .trial import Trial, changing

# A format's significant bits, and the exponent below which its numbers are evenly spaced.
_FORMATS = {"TF32": (11, -125), "half": (11, -13), "bfloat16": (8, -125), "FP8": (4, -5)}
_TYPES = {"bfloat16": torch.bfloat16, "half": torch.float16}
LARGEST_HALF = 65504
NARROW_SUM = "narrow accumulator"
_CHUNKS = (1, 32, 16, 64, 8, 4, 128, 256, 2)  # of terms that are summed in float, likeliest first


def _spacing(x: Tensor, name: str) -> Tensor:
    bits, lowest = _FORMATS[name]
    return torch.exp2(x.frexp().exponent.clamp(min=lowest).double() - bits)


def rounded(x: Tensor, name: str, how: str = "even") -> Tensor:
    """`x` in a narrow format. A gradient passes through unchanged."""
    plain = x.detach()
    spacing = _spacing(plain, name)
    units = plain / spacing
    if how == "away":
        units = (units + units.sign() / 2).trunc()
    near = (units.round() if how == "even" else units.trunc()) * spacing
    if name == "half":
        near = torch.where(near.abs() > LARGEST_HALF, near * torch.inf, near)
    return near + (x - plain).nan_to_num(0.0) if x.requires_grad else near


def _undeclared(trial: Trial) -> list[str]:
    """The formats that are coarser than the one which the kernel has declared."""
    narrow = trial.case.precision.narrow
    return [name for name, (bits, _) in _FORMATS.items() if not narrow or 2.0**-bits > narrow.unit]


def _is_beyond(trial: Trial, values: Tensor) -> bool:
    """Whether the kernel's error is far more than the rounding that gave `values` can make."""
    moved = float(((values - trial.reference) * trial.weights).nan_to_num(0.0).norm())
    return 30 * moved < trial.error < 1e100


def narrow_format(trial: Trial) -> Iterator[Guess]:
    """Operands, and perhaps the result, in a format with fewer bits."""
    floats = dict(trial.floats())
    inputs = tuple(each for each in floats if each < len(trial.case.inputs))
    choices = [tuple(floats), tuple(dict(trial.floats(2))), inputs, *((x,) for x in floats), ()]

    def guesses(name: str) -> Iterator[Guess]:
        stored = bool((rounded(trial.got, name) == trial.got).all())
        for how in {"TF32": ("even", "away", "cut"), "bfloat16": ("even", "cut")}.get(
            name, ["even"]
        ):
            for chosen in dict.fromkeys(choices):
                values = trial.run_with({n: rounded(floats[n], name, how) for n in chosen})
                if chosen == choices[0] and not stored and _is_beyond(trial, values):
                    return
                if chosen:
                    yield Guess("rounded inputs", f"to {name}", values)
                if stored:
                    kind = "rounded inputs" if chosen else "rounded result"
                    yield Guess(kind, f"to {name}", _stored(trial, values, name, how))

    for name in _undeclared(trial):
        yield from trial.first_fitting(guesses(name))


def _stored(trial: Trial, values: Tensor, name: str, how: str) -> Tensor:
    """`values` rounded. The kernel's own error may tip a rounding, but only by one place."""
    reach = trial.expected.tight.minimum(_spacing(values, name) / 4)
    how = "cut" if how == "cut" and (trial.got.abs() <= values.abs() + reach).all() else "even"
    return trial.got.clamp(*(rounded(values + step, name, how) for step in (-reach, reach)))


def _quantised(block: int, x: Tensor) -> Tensor:
    blocks = x.reshape(-1, block)
    scales = (blocks.abs().amax(1, keepdim=True) / 127).clamp(min=1e-300)
    return ((blocks / scales).round() * scales).view_as(x)


def quantised_inputs(trial: Trial) -> Iterator[Guess]:
    """An operand of a product is rounded to 8-bit integers, with a scale for each block."""
    for position, x in trial.floats(1) if trial.tape.named(PRODUCTS + " sum") else ():
        for block in dict.fromkeys((32, x.shape[-1], 64, 128, 256, 16, x.numel())):
            if block == x.numel() or x.shape[-1] % block == 0:
                variant = changing({position: partial(_quantised, block)})
                said = f"{trial.names[position]}, to 8-bit integers in blocks of {block}"
                yield Guess("rounded inputs", said, variant, Rank.INDIRECT, tips=True)


def rounded_intermediate(trial: Trial) -> Iterator[Guess]:
    """One value inside the op, such as a saved statistic, is kept in a narrow format."""
    names = [name for name in _undeclared(trial) if name in _TYPES]
    for step in trial.steps:
        if is_float(step.result) and not step.among(MOVES + " operand"):
            for name in names if step.number != trial.tape.result else ():
                variant = changing({step.number: partial(rounded, name=name)})
                said = f"{formula(trial, step.number)}, to {name}"
                yield Guess("rounded intermediate", said, variant, Rank.INDIRECT, tips=True)


class _Accumulator(NamedTuple):
    """A running total that is rounded to the format `name` after every `chunk` terms."""

    name: str
    chunk: int
    # Attention's weights may be summed before they are normalised: relative to the "largest" of
    # a row, or to the largest so far, "running".
    weights: str = ""
    in_lanes: bool = False  # if so, each place in a chunk has a total of its own

    def kept(self, total: Tensor) -> Tensor:
        return total.to(_TYPES[self.name]).double()

    def product(self, left: Tensor, right: Tensor) -> Tensor:
        total, unit = torch.zeros(()), torch.ones(())
        if self.in_lanes:
            pairs = zip(left.split(self.chunk, -1), right.split(self.chunk, -2), strict=True)
            for one, other in pairs:
                total = self.kept(total + one[..., None] * other[..., None, :, :])
            return total.sum(-2)
        if self.weights:
            unit = left.amax(-1, keepdim=True).clamp(min=1e-300) * (self.weights == "largest")
        for one, other in zip(left.split(self.chunk, -1), right.split(self.chunk, -2), strict=True):
            if self.weights == "running":
                old, unit = unit, unit.maximum(one.amax(-1, keepdim=True)).clamp(min=1e-300)
                total = self.kept(total * old / unit)
            total = self.kept(total + (one / unit if self.weights else one) @ other)
        return total * unit

    def edit(self, step: Step) -> Any:
        shape = step.run().shape
        if step.among(PRODUCTS):
            left, right = (step.arguments[each] for each in step.factors)
            total = self.product(left, right[:, None] if step.name == "mv" else right).view(shape)
            return total + step.first if "add" in step.name else total
        (_, dim), total = summed_along(step) or ("", 0), torch.zeros(())
        for part in step.first.split(self.chunk, dim):
            total = self.kept(total + (part if self.in_lanes else part.sum(dim)))
        total = total.sum(dim) if self.in_lanes else total
        return total.view(shape) * (
            shape.numel() / step.first.numel() if step.name == "mean" else 1
        )


def narrow_accumulator(trial: Trial) -> Iterator[Guess]:
    """A running sum is kept in bfloat16 or half, and rounded after each term or each tile."""
    declared, tape = trial.case.precision.declared, trial.tape
    scale = float((trial.reference * trial.weights).nan_to_num(0.0, 0.0, 0.0).norm())
    sums = [(step, summed_along(step)) for step in trial.sites(PRODUCTS + " sum mean")]
    counts = {step: step.arguments[place[0]].shape[place[1]] for step, place in sums if place}
    # To round as the kernel does, the sum must start from the very operands that it loads.
    loads: dict[int, Edit] = {}
    if declared and declared.format in _TYPES:
        loads = {n: after(partial(rounded, name=declared.format)) for n, _ in trial.floats()}

    def guesses() -> Iterator[Guess]:
        longest_first = sorted(counts, key=lambda step: -counts[step])
        for chunk, step, name in product(_CHUNKS, longest_first, _TYPES):
            count, rounds = counts[step], counts[step] // chunk
            reach = scale * 2.0 ** -_FORMATS[name][0]
            if count <= chunk or not reach * rounds**0.5 / 30 < trial.error < 10 * reach * rounds:
                continue
            weighs = step.among(PRODUCTS) and tape.origin(step.inputs[0]).among(
                "softmax safe_softmax div"
            )
            ways = ("running", "largest", "") if weighs else ("",)
            accumulators = [_Accumulator(name, chunk, weights) for weights in ways]
            if chunk > 1 and count % chunk == 0:
                accumulators.append(_Accumulator(name, chunk, in_lanes=True))
            for accumulator in accumulators:
                totals = step.result.numel() * (chunk if accumulator.in_lanes else 1)
                trial.meter.spend(rounds * 3 * (STEP_WORK + totals))
                edits = loads | {step.number: accumulator.edit}
                if (values := trial.predict(edited("", "", edits))) is not None:
                    when = "each term" if chunk == 1 else f"every {chunk} terms"
                    when = f"each term, in {chunk} lanes" if accumulator.in_lanes else when
                    said = f"a sum of {count} is rounded to {name} after {when}"
                    yield Guess(NARROW_SUM, said, values, Rank.INDIRECT, tips=True)

    if not (declared and declared.accumulator):
        yield from trial.first_fitting(guesses())
