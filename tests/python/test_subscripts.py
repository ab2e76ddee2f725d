"""Seeded random indices read and write what they do in PyTorch, and fail where they do there."""

import json
import math
from collections import Counter
from random import Random

import torch

CASES = 1500
WAYS = ["read", "accumulate", "assign", "write", "fill", "multiply"]


def counting(shape, first):
    return torch.arange(math.prod(shape), dtype=torch.float64).reshape(shape) + first


def random_tensor(draw, shape, low, high):
    return (
        torch.tensor([draw.randint(low, high) for _ in range(math.prod(shape))]).long().view(shape)
    )


def random_index(draw, shape, kinds, slip):
    """`slip` is the chance that a part is made to fit another size than its dimension's."""
    common = [draw.randint(1, 3) for _ in range(draw.randint(1, 2))]
    left = list(shape)
    parts = []
    while draw.random() < (0.85 if left else 0.1 + slip):
        kind = draw.choice(kinds if left or draw.random() < slip else ["None"])
        if kind == "None":
            parts.append(None)
            continue
        span = draw.randint(0, min(2, len(left))) if kind == "mask" else 1
        sizes = [size + (draw.random() < slip) for size in left[:span] or [1] * span]
        del left[:span]
        if kind == "mask":
            parts.append(random_tensor(draw, sizes, 0, 1).bool())
        elif kind == "slice" or sizes == [0]:
            ends = [draw.choice([None, None, draw.randint(-5, 5)]) for _ in range(2)]
            parts.append(slice(*ends, draw.choice([None, 1, 2, 3])))
        elif kind == "int":
            parts.append(draw.randint(-sizes[0], sizes[0] - 1))
        else:
            own = [draw.choice([size, size, 1]) for size in common[draw.randint(0, 2) :]]
            parts.append(random_tensor(draw, own, -sizes[0], sizes[0] - 1))
    return parts


def random_subscript(draw, shape, kinds, slip):
    """With an Ellipsis, what follows it is made for the last dimensions."""
    if draw.random() < 0.7:
        return tuple(random_index(draw, shape, kinds, slip))
    cut = draw.randint(0, len(shape))
    front = random_index(draw, shape[:cut], kinds, slip)
    back = random_index(draw, shape[cut:][::-1], [k for k in kinds if k != "mask"], slip)
    return (*front, ..., *reversed(back))


def listed(numbers):
    return " ".join(map(str, [len(numbers), *numbers]))


def spelled(draw, part):
    if isinstance(part, slice):
        return f"slice {part.start} {part.stop} {part.step}"
    if isinstance(part, torch.Tensor):
        kind = "mask" if part.dtype == torch.bool else draw.choice(["tensor", "variable"])
        return f"{kind} {listed(part.shape)} {listed(part.long().flatten().tolist())}"
    return f"int {part}" if isinstance(part, int) else str(part)


def with_gradients(result, leaves):
    seed = counting(result.shape, 1)
    return [result, *torch.autograd.grad(result, leaves, seed, materialize_grads=True)]


def in_pytorch(way, shape, outer, inner, value_shape):
    x = counting(shape, 1).requires_grad_()
    value = counting(value_shape, 1000).requires_grad_()
    if way == "read":
        return with_gradients(x[outer][inner], [x])
    if way == "accumulate":
        view = x[outer]
        places = torch.arange(view.numel()).reshape(view.shape)[inner]
        terms = (value.new_zeros(1, *places.shape) + value).flatten()
        total = view.flatten().index_add(0, places.flatten(), terms).reshape(view.shape)
        return with_gradients(total, [x, value])
    h = x.clone()
    if way == "multiply":
        h[outer][inner] *= value
    else:
        h[outer][inner] = -1 if way == "fill" else value
    return with_gradients(h, [x, value]) if way == "assign" else [h]


def random_cases(draw):
    """Yields (way, shape, outer, inner, value shape), and whether PyTorch refuses the index."""
    shape = [
        draw.choice([0, 1, 1, 2, 2, 2, 3, 3, 3, 3, 4, 4, 4]) for _ in range(draw.randint(0, 4))
    ]
    basic = ["None", "int", "slice", "slice"]
    outer = random_subscript(draw, shape, basic, 0) if draw.random() < 0.3 else ()
    view = counting(shape, 1)[outer]
    inner = random_subscript(draw, view.shape, [*basic, "mask", "tensor", "tensor", "tensor"], 0.04)
    try:
        part = view[inner]
    except IndexError:
        yield ("read", shape, outer, inner, []), True
        return
    if max(part.dim(), view.dim() + len(inner)) > 7:
        return
    value_shape = [draw.choice([n, n, 1]) for n in part.shape[draw.choice([0, 0, 1, 2]) :]]
    # Where a position is named twice, PyTorch does not say which value wins.
    ways = WAYS if part.unique().numel() == part.numel() else ["read", "accumulate", "fill"]
    for way in ways:
        leading = [1] * (way != "multiply" and draw.random() < 0.1)
        yield (way, shape, outer, inner, leading + value_shape), False


def test_random_indices_agree(run_program, tmp_path):
    draw = Random(0)
    cases = [case for _ in range(CASES) for case in random_cases(draw)]
    lines = []
    for (way, shape, *subscripts, value_shape), _ in cases:
        words = [listed([spelled(draw, part) for part in parts]) for parts in subscripts]
        lines.append(" ".join([way, listed(shape), *words, listed(value_shape)]))
    (tmp_path / "cases.txt").write_text("\n".join(lines) + "\n")
    printed = run_program("subscripts", cwd=tmp_path).stdout.splitlines()
    seen = Counter()
    for (case, refused), ours in zip(cases, map(json.loads, printed), strict=True):
        way, shape, outer, inner, _ = case
        if refused:
            assert isinstance(ours, str), case
            seen["refused"] += 1
        elif isinstance(ours, str):
            # PyTorch looks at no position if the result is empty.
            assert "out of range" in ours and not counting(shape, 1)[outer][inner].numel(), case
        else:
            assert ours == [[list(t.shape), *t.flatten().tolist()] for t in in_pytorch(*case)], case
            tensors = sum(isinstance(part, torch.Tensor) and part.dim() > 0 for part in inner)
            seen[way, min(tensors, 2)] += 1
    assert len(seen) == 1 + 3 * len(WAYS) and min(seen.values()) >= 20, seen
