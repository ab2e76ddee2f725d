"""Hypotheses about indexing: a transpose, NHWC, a flipped kernel, the axis of a reduction."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import Any

from torch import Tensor

from .guess import Guess, Rank, Variant, edited
from .tape import PRODUCTS, Edit, Step, after, before
from .trial import Trial

Move = Callable[[Tensor], Tensor]
TRANSPOSED = "transposed operand"
RESULT = -1  # stands for the result among the positions of operands

_REDUCTIONS = (
    "sum mean var var_mean std std_mean amax amin max min cumsum logsumexp linalg_vector_norm "
    "softmax safe_softmax log_softmax"
)


def _stored_as(order: Sequence[int], x: Tensor) -> Tensor:
    """What a reader sees of `x` if it is stored with its dimensions in `order`."""
    return x.permute(*order).reshape(x.shape)


def _read_as(order: Sequence[int], x: Tensor) -> Tensor:
    """What a reader sees of `x` who takes it to be stored with its dimensions in `order`."""
    inverse = sorted(range(len(order)), key=order.__getitem__)
    return x.reshape([x.shape[dim] for dim in order]).permute(inverse).contiguous()


def _tensors(trial: Trial, least_rank: int) -> dict[int, Tensor]:
    result = {RESULT: trial.got} if trial.got.dim() >= least_rank else {}
    operands = {n: x for n, x in enumerate(trial.operands) if x.dim() >= least_rank}
    return operands | result


def _guess(trial: Trial, kind: str, moves: dict[int, Move], note: str = "") -> Guess:
    names = " and ".join("the result" if each == RESULT else trial.names[each] for each in moves)
    edits = {each: after(move) for each, move in moves.items() if each != RESULT}
    return Guess(kind, names + note, Variant(edits, finish=moves.get(RESULT)))


def transposed(trial: Trial) -> Iterator[Guess]:
    """One operand, or the result, with two dimensions swapped."""
    # To transpose what a reduction reads is to reduce along the other axis, which says it better.
    reduces = trial.sites(_REDUCTIONS) and not trial.tape.named(PRODUCTS + " convolution")
    rank = Rank.INDIRECT if reduces else Rank.FIXED
    tensors = _tensors(trial, 2)
    for position, tensor in tensors.items():
        for note, order in _swaps(tensor.dim()).items():
            for move in (_stored_as, _read_as):
                guess = _guess(trial, TRANSPOSED, {position: partial(move, order)}, note)
                yield replace(guess, rank=rank)
    # Such as [batch, token, head] for [batch, head, token], in all that the kernel touches.
    most = max((each.dim() for each in tensors.values()), default=0)
    alike = [position for position, each in tensors.items() if each.dim() == most]
    for note, order in _swaps(most).items() if len(alike) > 1 else ():
        for chosen in (alike, [each for each in alike if each != RESULT], alike[1:3]):
            moves: dict[int, Move] = {
                each: partial(_stored_as if each == RESULT else _read_as, order) for each in chosen
            }
            yield replace(_guess(trial, TRANSPOSED, moves, note), rank=Rank.INDIRECT)
    for step in trial.sites(PRODUCTS):
        for name, side in zip(step.factors, ("left", "right"), strict=True):
            shape = step.arguments[name].shape
            if len(shape) > 1 and shape[-1] == shape[-2]:
                edits = {step.number: before(name, lambda x: x.mT)}
                specifics = f"the {side} one of a matrix product inside the op"
                yield edited(TRANSPOSED, specifics, edits, Rank.INDIRECT)


def _swaps(rank: int) -> dict[str, list[int]]:
    """The orders in which two neighbouring dimensions have changed places."""
    orders = {}
    for dim in reversed(range(rank - 1)):
        note = "" if dim == rank - 2 else f", in dimensions {dim} and {dim + 1}"
        orders[note] = [*range(dim), dim + 1, dim, *range(dim + 2, rank)]
    return orders


def channels_last(trial: Trial) -> Iterator[Guess]:
    """Some of the images taken to be channels-last, or all of them."""
    images = _tensors(trial, 4)

    def move(how: Callable[[Sequence[int], Tensor], Tensor], x: Tensor) -> Tensor:
        return how([0, *range(2, x.dim()), 1], x)

    for size in range(1, min(len(images), 3) + 1):
        for chosen in combinations(images, size):
            for reading, writing in ((_read_as, _stored_as), (_stored_as, _read_as)):
                moves: dict[int, Move] = {
                    each: partial(move, writing if each == RESULT else reading) for each in chosen
                }
                yield _guess(trial, "NHWC for NCHW", moves)


def flipped_kernel(trial: Trial) -> Iterator[Guess]:
    """A true convolution where PyTorch's is a correlation, in the kernel or in its gradient."""

    def flip(x: Tensor) -> Tensor:
        return x.flip(list(range(2, x.dim())))

    if trial.tape.named("convolution im2col unfold"):
        kernels = [each for each, _ in trial.floats(3) if 0 < each < len(trial.case.inputs)]
        for kernel in kernels:
            position = RESULT if trial.backward and kernel == trial.target.position else kernel
            yield _guess(trial, "flipped kernel", {position: flip})


def reduction_axis(trial: Trial) -> Iterator[Guess]:
    """One reduction, or all that run along the same dimensions, along others."""
    alike: dict[tuple[int, tuple[int, ...]], list[int]] = {}
    for step in trial.sites(_REDUCTIONS):
        dim, rank = step.arguments.get("dim"), step.first.dim()
        if dim is not None and rank > 1:
            dims = sorted(each % rank for each in ([dim] if isinstance(dim, int) else dim))
            alike.setdefault((rank, tuple(dims)), []).append(step.number)

    def along(dims: tuple[int, ...]) -> Edit:
        def edit(step: Step) -> Any:
            if isinstance(step.arguments["dim"], list):
                return step.run(dim=list(dims))
            (dim,) = dims
            return step.run(dim=dim)

        return edit

    for (rank, right), numbers in alike.items():
        others = {(dim,) for dim in range(rank)} | set(combinations(range(rank), len(right)))
        others |= {tuple(range(first, rank)) for first in range(rank)}
        for other in sorted(others - {right, ()}):
            specifics = f"{list(other)} for {list(right)}"
            for group in dict.fromkeys([*((each,) for each in numbers), tuple(numbers)]):
                yield edited("wrong reduction axis", specifics, dict.fromkeys(group, along(other)))
