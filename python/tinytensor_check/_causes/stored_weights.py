"""Finds the converter's mistake that turns a model's weights into those of a file."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch.nn.functional import normalize

from .._judge.measures import cosine, gap
from .._rounding.ggml import Format

UNRELATED = "other values"
NOISY = "changed values"

Near = Callable[[Tensor, Tensor], bool]


def weight_cause(name: str, got: Tensor, original: Tensor, kind: Format) -> str:
    """`kind: specifics`, for a tensor that is known to be wrong."""

    def near(first: Tensor, second: Tensor) -> bool:
        return first.shape == second.shape and gap(first, second) < 2 * kind.typical_error + 1e-6

    guesses = _same_shape if got.shape == original.shape else _other_shape
    return next(guesses(name, got, original, near))


def _other_shape(name: str, got: Tensor, original: Tensor, near: Near) -> Iterator[str]:
    shapes = f"{name} is {list(got.shape)}, and the model's is {list(original.shape)}"
    if original.dim() > 1 and near(got, original.mT):
        yield f"transposed: {shapes}"
    if got.dim() == original.dim() and near(got, original[tuple(map(slice, got.shape))]):
        yield f"truncated: {shapes}"
    if near(got.flatten(), original.flatten()):
        yield f"reshaped: {shapes}"
    yield f"{UNRELATED}: {shapes}"


def _same_shape(name: str, got: Tensor, original: Tensor, near: Near) -> Iterator[str]:
    if broken := int((~got.isfinite()).sum()):
        yield f"not finite: {name} has NaN or infinity in {broken:,} elements"
    if not got.any():
        yield f"zeros: {name} is all zeros"
    if got.dim() > 1 and near(got, original.mT.reshape(got.shape)):
        yield f"transposed: {name} holds the transpose of the model's matrix"
    if near(got, original.bfloat16().view(torch.float16).float()):
        yield f"another type: {name} has the bits of bfloat16 numbers, read as halves"
    factor = float((got * original).sum() / original.square().sum())
    shift = float((got - original).mean())
    left = gap(got, original) / 3
    if got.dim() == 1 and gap(got - shift, original) < left and near(got, original + shift):
        yield f"offset: {name} is the model's plus {shift:.4g}"
    if got.dim() == 1 and near(
        got, (original + 1) * (gain := float(got.sum() / (original + 1).sum()))
    ):
        yield f"scaled: {name} is {gain:.4g} times one plus the model's"
    if near(got, original * factor) and gap(got, original * factor) < 0.99 * gap(got, original):
        yield from _in_part(name, got, original, near)
        yield f"scaled: {name} is {factor:.4g} times the model's"
    yield from _reordered(name, got, original, near)
    yield from _in_part(name, got, original, near)
    largest = float(got.abs().max())
    if largest < 0.9 * float(original.abs().max()) and near(got, original.clamp(-largest, largest)):
        yield f"clipped: {name} is cut off at {largest:.4g}"
    if cosine(got, original) > 0.8:
        yield (
            f"{NOISY}: {name} is near the model's; it may be from another checkpoint, "
            "or have been through a coarser format"
        )
    yield f"{UNRELATED}: {name} has nothing in common with the model's"


def _reordered(name: str, got: Tensor, original: Tensor, near: Near) -> Iterator[str]:
    if got.dim() == 1:
        if near(got.sort().values, original.sort().values) and not near(got, original):
            yield f"row order: the elements of {name} are not in the order of the rows they go with"
        return
    units = {-1: "column", -2: "row", -3: "expert"}
    for dim in range(-got.dim(), 0):
        ours, theirs = (each.movedim(dim, 0).flatten(1)[:, :512] for each in (original, got))
        some = torch.linspace(0, len(ours) - 1, min(len(ours), 256)).long()
        found = (normalize(theirs[some], dim=1) @ normalize(ours, dim=1).T).argmax(1)
        if near(theirs[some], ours[found]) and gap(theirs[some], ours[found]) < 0.7 * gap(
            theirs[some], ours[some]
        ):
            at, unit = int((found != some).int().argmax()), units[dim]
            yield f"{unit} order: {unit} {int(some[at])} of {name} is the model's {int(found[at])}"


def _in_part(name: str, got: Tensor, original: Tensor, near: Near) -> Iterator[str]:
    """Some rows, or some columns, are wrong and the others right."""
    if got.dim() > 1:
        got, original = got.flatten(0, -2), original.flatten(0, -2)
    for dim, unit in enumerate(["rows", "columns"] if got.dim() > 1 else ["elements"]):
        ours, theirs = (
            each.movedim(dim, 0).reshape(got.shape[dim], -1) for each in (original, got)
        )
        errors = (theirs - ours).norm(dim=1)
        wrong = errors > 3 * errors.quantile(0.1) + 0.05 * errors.max()
        if wrong.any() and near(theirs[~wrong], ours[~wrong]):
            (places,) = torch.where(wrong)
            where = f"{len(places):,} {unit} of {name}, from {int(places[0])} to {int(places[-1])},"
            if theirs[wrong].any():
                yield f"damaged: {where} are wrong"
            yield f"{'truncated' if wrong[-1] else 'zeros'}: {where} are zeros"
