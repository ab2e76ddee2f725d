"""The mistakes that a decoder's engine makes with positions, masks, heads and its cache.

Each is a way to run the model's ops wrongly. Queries, keys and values are [1, heads, tokens, size].
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import handle_torch_function, has_torch_function

from .._graph import MASK, Op

_BASES = (1e2, 1e3, 5e3, 1e4, 2e4, 5e4, 1e5, 5e5, 1e6, 5e6, 1e7)
SHARED_CACHE = "cache shared by layers"
_MOST_OVERRUN = 8  # tokens by which a step may have run past the end of a ring
_OPERANDS = {"keys and values": (0, 1), "keys": (0,), "values": (1,)}


@dataclass(eq=False)
class Attend:
    """A model's attention, which a recorder sees as one call."""

    eager: Callable[..., Any]
    options: dict[str, Any]
    __name__ = "attention"

    def scale(self, size: int) -> float:
        """The factor on the scores, for heads of this size."""
        return float(self.options.get("scaling") or size**-0.5)

    def weights(self, *inputs: Tensor) -> Any:
        """The softmax's result, as [heads, tokens, tokens]."""
        return self.eager(*inputs, **self.options)[1][0]

    def __call__(self, *inputs: Tensor, **changes: Any) -> Any:
        if has_torch_function(inputs):
            return handle_torch_function(self, inputs, *inputs, **changes)
        return self.eager(*inputs, **self.options | changes)[0]


@dataclass(eq=False)
class Rotate:
    """The rotary embedding of a model's queries or keys, likewise."""

    turn: Callable[..., Tensor]
    operand: str
    __name__ = "rotary"

    def __call__(self, *inputs: Tensor) -> Any:
        if has_torch_function(inputs):
            return handle_torch_function(self, inputs, *inputs)
        return self.turn(*inputs)


def in_halves(x: Tensor, turned: int) -> Tensor:
    """From pairs of neighbours among the first `turned` features, to pairs half of those apart."""
    return torch.cat([x[..., :turned:2], x[..., 1:turned:2], x[..., turned:]], -1)


class Mistake(NamedTuple):
    """`wrong` takes the place of each of `ops`. It gets the op and its inputs."""

    cause: str
    ops: Sequence[Op]
    wrong: Callable[..., Tensor]
    rivals: Sequence[str] = ()  # other kinds of cause that fit the trace as well
    unexplained: float = 0.0  # the share of the error that it leaves

    def among(self, equals: Sequence[Mistake]) -> Mistake:
        """With the first cause of each other kind as its rivals."""
        kinds: dict[str, str] = {}
        for each in (self, *equals):
            kinds.setdefault(each.cause.partition(":")[0], each.cause)
        return self._replace(rivals=list(kinds.values())[1:3])

    def run(self, op: Op, inputs: Sequence[Tensor]) -> Tensor:
        """Any op, as the engine would run it."""
        return self.wrong(op, *inputs) if op in self.ops else op(*inputs)


Step = tuple[Op, Any, Sequence[Tensor]]  # an op, its function, and its inputs after the first


@dataclass
class Setting:
    """Where a wrong result was found."""

    passes: Sequence[tuple[int, int]]  # the range of tokens of each
    shown: Sequence[tuple[int, int]]  # those for which a mistake must give its result
    first: int  # the first wrong token
    caches: Mapping[str, Sequence[Tensor]]  # each layer's keys and values
    steps: Sequence[Step]  # that lead to the result
    rotations: Sequence[Step]  # of the whole model

    def onsets(self) -> Iterator[tuple[int, str]]:
        """A mistake may be made always, or only in the code for later steps."""
        starts = [start for start, _ in self.passes]
        singles = [start for start, end in self.passes if end == start + 1]
        own = max(each for each in starts if each <= self.first)
        for since in sorted({0, own, *starts[1:2], *singles[:1]}):
            yield since, f", from position {since} on" if since else ""


def mistakes(setting: Setting, misfit: Callable[[Mistake], float]) -> Iterator[Mistake]:
    """The simpler first. `misfit` tells how badly one fits, which serves to estimate numbers."""
    if attentions := {x[0]: x for x in setting.steps if isinstance(x[1], Attend)}:
        yield from _of_attention(setting, attentions, misfit)
    if rotations := {x[0]: x for x in setting.steps if isinstance(x[1], Rotate)}:
        yield from _of_rotation(setting, rotations, misfit)
    yield from _of_other_ops([op for op, *_ in setting.steps])
    if products := [op for op, *_ in setting.steps if op.kind == "linear"]:
        yield from _of_products(products, misfit)


def _estimated(
    make: Callable[[float], Mistake], misfit: Callable[[Mistake], float], grid: Sequence[float]
) -> Mistake:
    """The best of a sorted grid of positive numbers, or a clearly better one beside it."""
    fits = [misfit(make(each)) for each in grid]
    at = fits.index(min(fits))
    low, high = grid[max(at - 1, 0)], grid[min(at + 1, len(grid) - 1)]
    for _ in range(14):
        left, right = (low * (high / low) ** share for share in (0.45, 0.55))
        low, high = (low, right) if misfit(make(left)) < misfit(make(right)) else (left, high)
    refined = make(math.sqrt(low * high))
    return refined if misfit(refined) < 0.7 * fits[at] else make(grid[at])


def _rough(number: float) -> str:
    return f"{float(f'{number:.3g}'):,.0f}"


def _frequencies(cos: Tensor, sin: Tensor) -> Tensor:
    return torch.atan2(sin[..., 1, :], cos[..., 1, :]).flatten()


def _turned(
    step: Step,
    x: Tensor,
    positions: Tensor,
    speeds: Tensor | None = None,
    dtype: torch.dtype = torch.float32,
) -> Tensor:
    _, rotate, (cos, sin) = step
    angles = positions[:, None] * (_frequencies(cos, sin) if speeds is None else speeds)
    angles = angles.to(dtype).float()
    size = cos[..., :1, :1]  # YaRN and LongRoPE lengthen what they turn
    result: Tensor = rotate(
        x, (angles.cos() * size).view_as(cos), (angles.sin() * size).view_as(cos)
    )
    return result


def _positions(setting: Setting, tokens: Tensor, since: int) -> Iterator[tuple[str, Tensor]]:
    starts = torch.zeros_like(tokens)
    for start, _ in setting.passes:
        starts[start:] = start
    yield "no rotary embedding: {} are not rotated, as if every position were 0", 0 * tokens
    for shift in (1, -1, 2, -2):
        yield f"position offset: {{}} are rotated for their position {shift:+}", tokens + shift
    yield "position restarts: {} are rotated for their place in the step", tokens - starts
    yield "position stuck: {} are rotated for the first position of their step", starts
    if since:
        yield (
            "position restarts: {} are rotated for positions that count from 0 again",
            tokens - since,
        )
        for stuck in (since, since - 1):
            yield f"position stuck: {{}} are all rotated for position {stuck}", 0 * tokens + stuck
    if setting.first > 1 and not since:
        cause = f"position restarts: {{}} are rotated for their position modulo {setting.first}"
        yield cause, tokens % setting.first
    yield "rotary direction: {} are rotated backwards", -tokens
    yield "rotated twice: {} are rotated for twice their position", 2 * tokens


def _of_rotation(
    setting: Setting, steps: Mapping[Op, Step], misfit: Callable[[Mistake], float]
) -> Iterator[Mistake]:
    cos, sin = next(iter(steps.values()))[2]
    tokens, size = torch.arange(cos.shape[-2]), cos.shape[-1]
    groups = {
        name: [op for op, step in steps.items() if step[1].operand in name]
        for name in ("queries", "keys", "queries and keys")
    }
    if not (groups["queries"] and groups["keys"]):
        groups = {name: ops for name, ops in groups.items() if ops and " " not in name}

    def moved(positions: Tensor, speeds: Tensor | None = None) -> Callable[..., Tensor]:
        return lambda op, x, *_: _turned(steps[op], x, positions, speeds)

    def paired(order: Tensor) -> Callable[..., Tensor]:
        def wrong(op: Op, x: Tensor, *tables: Tensor) -> Tensor:
            places = torch.cat([order, torch.arange(size, x.shape[-1])])
            return op(x[..., places], *tables)[..., places.argsort()]

        return wrong

    def in_place(op: Op, x: Tensor, *tables: Tensor) -> Tensor:
        is_first = torch.arange(x.shape[-1]) < size // 2
        x = op(x, *tables).where(is_first, x)
        return x.where(is_first, op(x, *tables))

    def narrowly(dtype: torch.dtype, op: Op, x: Tensor, *_: Tensor) -> Tensor:
        return _turned(steps[op], x, tokens, dtype=dtype)

    for name, ops in reversed(groups.items()):
        for since, when in setting.onsets():
            for cause, positions in _positions(setting, tokens, since):
                wrong = moved(torch.where(tokens < since, tokens, positions))
                yield Mistake(cause.format(name) + when, ops, wrong)
    everything, order = list(steps), in_halves(torch.arange(size), size)
    for name, ops in reversed(groups.items()):
        cause = f"another rotary pairing: {name} are rotated in pairs of"
        advice = "the weights' rows are in the order for the other pairing"
        yield Mistake(f"{cause} neighbours, but {advice}", ops, paired(order))
        yield Mistake(f"{cause} a head's two halves, but {advice}", ops, paired(order.argsort()))
    cause = "rotation in place: a pair's second value is computed from the first one's new value"
    yield Mistake(cause, everything, in_place)
    for name in ("bfloat16", "float16"):
        cause = f"rounded angles: the rotary angles are {name}, and need float32"
        yield Mistake(cause, everything, partial(narrowly, getattr(torch, name)))
    speeds, shares = _frequencies(cos, sin), torch.arange(0, size, 2).repeat(2) / size
    if len(shares) != size or size < 4:
        return
    own = float(speeds[0] / speeds[1]) ** (size / 2)

    def with_base(base: float) -> Mistake:
        cause = f"another rotary base: the engine has {_rough(base)}, and the model {_rough(own)}"
        if math.isclose(base, own, rel_tol=0.01):
            cause = "another rotary scaling: the engine lacks the model's scaling of frequencies"
        return Mistake(cause, everything, moved(tokens, base**-shares))

    def with_factor(factor: float) -> Mistake:
        cause = f"another rotary scaling: the angles are {factor:.3g} times the model's"
        return Mistake(cause, everything, moved(tokens, speeds * factor))

    yield from map(with_factor, (0.125, 0.25, 0.5, 4, 8))
    for share in (0.5, 0.25):
        cause = f"rotary share: only {share:.0%} of each head is rotated"
        yield Mistake(cause, everything, moved(tokens, speeds * (shares < share)))
    yield _estimated(with_base, misfit, _BASES)


class _View(NamedTuple):
    """What one pass attends to. `seen` is [its tokens, all tokens]."""

    op: Op
    start: int
    end: int
    cache: tuple[Tensor, Tensor]
    seen: Tensor

    @property
    def places(self) -> tuple[Tensor, Tensor]:
        """The positions of the queries, as a column, and of the keys."""
        return torch.arange(self.start, self.end)[:, None], torch.arange(self.seen.shape[1])

    def changed(self, parts: Sequence[int], change: Callable[[Tensor], Tensor]) -> _View:
        k, v = (change(x) if at in parts else x for at, x in enumerate(self.cache))
        return self._replace(cache=(k, v))


Change = Callable[[_View], _View]


def _of_attention(
    setting: Setting, steps: Mapping[Op, Step], misfit: Callable[[Mistake], float]
) -> Iterator[Mistake]:
    ops, (_, attend, (keys, _, mask)) = list(steps), next(iter(steps.values()))

    def by_pass(change: Change, since: int, op: Op, q: Tensor, *rest: Tensor) -> Tensor:
        k, v, mask = rest
        result = op(q, k, v, mask).clone()
        for start, end in (each for each in setting.shown if each[0] >= since):
            view = change(_View(op, start, end, (k, v), mask[0, 0, start:end] > MASK / 2))
            own = op(q[:, :, start:end], *view.cache, (~view.seen * MASK)[None, None])
            result[:, start:end] = own * view.seen.any(1)[:, None, None]
        return result

    def with_scale(scale: float) -> Mistake:
        cause = f"another softmax scale: the engine has {scale:.3g}, and the model {own:.3g}"
        return Mistake(cause, ops, lambda op, q, *rest: op(q * (scale / own), *rest))

    def with_heads(cycled: bool, parts: Sequence[int], op: Op, q: Tensor, *rest: Tensor) -> Any:
        k, v, mask = rest
        heads, count = torch.arange(q.shape[1]), k.shape[1]
        right, wrong = heads // (len(heads) // count), heads % count * cycled
        of_keys, of_values = (wrong if at in parts else right for at in (0, 1))
        weights = [steps[op][1].weights(q, k[:, [x] * count], v, mask) for x in range(count)]
        return (torch.stack(weights)[of_keys, heads] @ v[0, of_values]).transpose(0, 1)[None]

    def with_sum(factor: Callable[[Tensor], Tensor], op: Op, *inputs: Tensor) -> Tensor:
        # The largest exponential is 1, so the largest weight is one over their sum.
        return op(*inputs) * factor(steps[op][1].weights(*inputs).amax(-1).T[..., None])

    for name, parts in _OPERANDS.items():
        cause = f"head grouping: query head h reads the {name} of head"
        yield Mistake(
            f"{cause} h % key_heads, not h / group", ops, partial(with_heads, True, parts)
        )
        yield Mistake(f"{cause} 0", ops, partial(with_heads, False, parts))
    cause = "softmax sum: the exponentials are"
    yield Mistake(f"{cause} not divided by their sum", ops, partial(with_sum, torch.reciprocal))
    yield Mistake(
        f"{cause} divided by 1 + their sum", ops, partial(with_sum, lambda x: 1 / (1 + x))
    )
    if attend.options.get("softcap"):
        cause = f"no soft cap: the model caps its scores at {attend.options['softcap']:g}"
        yield Mistake(cause, ops, lambda op, *inputs: steps[op][1](*inputs, softcap=None))
    for since, when in setting.onsets():
        changes = [*_of_mask(setting, mask, since), *_of_cache(setting, ops[0], since)]
        for cause, change in changes:
            yield Mistake(cause + when, ops, partial(by_pass, change, since))
    own = attend.scale(keys.shape[-1])
    grid = sorted({own * 2 ** (x / 2) for x in range(-6, 7)} | {1.0, keys.shape[-1] ** -0.5})
    yield _estimated(with_scale, misfit, grid)


def _of_mask(setting: Setting, mask: Tensor, since: int) -> Iterator[tuple[str, Change]]:
    def seeing(rule: Callable[[_View, Tensor, Tensor], Tensor]) -> Change:
        return lambda x: x._replace(seen=rule(x, *x.places).expand_as(x.seen))

    def window(size: int) -> Change:
        return seeing(lambda _, i, j: (j <= i) & (j > i - size))

    def one_more(view: _View) -> _View:
        i, j = view.places
        view = view.changed((0, 1), lambda x: x * (j < view.end)[:, None])
        return view._replace(seen=view.seen | (j == i + 1))

    yield (
        "newest key left out: a token does not attend to itself",
        seeing(lambda x, i, j: x.seen & ((j < i) | (i == 0))),
    )
    yield (
        "newest key left out: no token attends to itself",
        seeing(lambda x, i, j: x.seen & (j < i)),
    )
    yield (
        "first key left out: position 0 is not attended to",
        seeing(lambda x, i, j: x.seen & ((j > 0) | (i == 0))),
    )
    yield (
        "no causal mask: a token sees the later ones of its step",
        seeing(lambda x, i, j: x.seen | ((j > i) & (j < x.end))),
    )
    yield "another mask: a token sees one slot beyond its own", one_more
    yield (
        "another mask: a token sees the next one of its step",
        seeing(lambda x, i, j: x.seen | ((j == i + 1) & (j < x.end))),
    )
    yield (
        "another mask: it ignores how many tokens are cached, and starts at slot 0",
        seeing(lambda x, i, j: j <= i - x.start),
    )
    yield (
        "cache ignored: a token sees only those of its own step",
        seeing(lambda x, _, j: x.seen & (j >= x.start)),
    )
    if since:
        yield (
            "cache ignored: the earlier tokens are lost",
            seeing(lambda x, _, j: x.seen & (j >= since)),
        )
    if (slots := setting.first) > 1 and not since:
        cause = f"full cache: it has {slots} slots, and later tokens"
        yield f"{cause} are not stored", seeing(lambda x, _, j: x.seen & (j < slots))
        yield (
            f"{cause} overwrite the last",
            seeing(lambda x, i, j: x.seen & ((j < slots - 1) | (j == i))),
        )
    length, own = mask.shape[-1], int((mask[0, 0, -1] > MASK / 2).sum())
    model = f"the model has {own if own < length else 'none'}"
    if own < length:
        yield f"another sliding window: the engine has none; {model}", window(length)
    sizes = {setting.first, own - 1, own + 1} | {2**x for x in range(1, setting.first.bit_length())}
    for size in sorted(x for x in sizes if 0 < x < length and x != own):
        yield f"another sliding window: a token sees {size} keys; {model}", window(size)


def _stored(slots: Tensor, parts: Sequence[int], view: _View) -> _View:
    """Token t is written to `slots[t]`, or nowhere if that is negative. The rest holds zeros."""
    tokens = torch.arange(len(slots))
    hits = (slots == tokens[:, None]) & (tokens < view.end)
    latest = (hits * (tokens + 1)).amax(1)
    return view.changed(parts, lambda x: F.pad(x, (0, 0, 1, 0))[:, :, latest])


def _in_ring(size: int, view: _View) -> _View:
    """The step writes all its tokens, and then reads."""
    tokens = torch.arange(view.seen.shape[1])
    latest = tokens + (view.end - 1 - tokens).clamp(min=0) // size * size
    return view.changed((0, 1), lambda x: x[:, :, latest])


def _strided(written: int, read: int, parts: Sequence[int], view: _View) -> _View:
    def change(x: Tensor) -> Any:
        rows = x[0].transpose(0, 1).flatten(1)
        memory = torch.zeros(len(rows) * max(written, read) + rows.shape[1])
        for token, row in enumerate(rows[: view.end]):
            memory[token * written :][: len(row)] = row
        found = memory.as_strided(rows.shape, (read, 1))
        return found.unflatten(1, (x.shape[1], -1)).transpose(0, 1)[None]

    return view.changed(parts, change)


def _slots(setting: Setting, tokens: Tensor, since: int) -> Iterator[tuple[str, Tensor]]:
    starts = torch.zeros_like(tokens)
    for start, _ in setting.passes:
        starts[start:] = start
    yield "stale slot: {} are not written to the cache", 0 * tokens - 1
    for shift in (1, -1):
        yield (
            f"wrong slot: {{}} are written to the slot of their position {shift:+}",
            tokens + shift,
        )
    yield "overwritten slot: each step writes its {} from slot 0", tokens - starts
    if since:
        yield "overwritten slot: {} are written from slot 0 again", tokens - since
        for slot in (since, since - 1):
            yield f"overwritten slot: {{}} are all written to slot {slot}", 0 * tokens + slot


def _of_cache(setting: Setting, op: Op, since: int) -> Iterator[tuple[str, Change]]:
    _, heads, length, size = setting.caches[op.module][0].shape
    tokens, width = torch.arange(length), heads * size
    rotations = {x[0].module: x for x in setting.rotations if x[1].operand == "keys"}

    def turned(times: Callable[[_View], Tensor], view: _View) -> _View:
        step = rotations[view.op.module]
        factor = step[2][0].flatten()[0]
        return view.changed(
            (0,), lambda x: _turned(step, x, times(view) * (tokens >= since)) / factor
        )

    def per_step(with_its_own: bool, view: _View) -> Tensor:
        done = (each for each in setting.passes if max(since, 1) <= each[0] <= view.start)
        times = (tokens < (end if with_its_own else start) for start, end in done)
        return tokens * sum(each.long() for each in times)

    def replaced(parts: Sequence[int], other: Sequence[Tensor], wholly: bool, view: _View) -> _View:
        is_old = (tokens < (view.end if wholly else view.start))[:, None]
        k, v = (other[at].where(is_old, x) if at in parts else x for at, x in enumerate(view.cache))
        return view._replace(cache=(k, v))

    def unwritten(parts: Sequence[int], view: _View) -> _View:
        return view.changed(parts, lambda x: x * (tokens < view.start)[:, None])

    def lagging(parts: Sequence[int], view: _View) -> _View:
        return view.changed(
            parts, lambda x: x[:, :, (tokens - (tokens >= view.start).long()).clamp(min=0)]
        )

    if op.module in rotations:
        before = "keys cached before rotation: the cache holds keys that were not rotated"
        twice = "rotated twice: the cached keys are rotated again"
        yield before, partial(turned, lambda _: -tokens)
        yield before, partial(turned, lambda x: -tokens * (tokens < x.start))
        yield twice, partial(turned, lambda _: tokens)
        yield twice, partial(turned, lambda x: tokens * (tokens < x.start))
        for own in (False, True):
            yield f"{twice} at every step", partial(turned, partial(per_step, own))
    yield (
        "swapped operands: keys and values are exchanged",
        lambda x: x._replace(cache=x.cache[::-1]),
    )
    ends = [end for start, end in setting.passes if start <= setting.first < end]
    for count in () if since else range(max(ends[0] - _MOST_OVERRUN, 1), ends[0]):
        cause = f"overwritten slot: a ring of {count} slots loses tokens that are still attended to"
        yield cause, partial(_in_ring, count)
    layers = list(setting.caches)
    at = layers.index(op.module)
    others = dict.fromkeys([layers[-1], layers[at - 1], layers[(at + 1) % len(layers)], layers[0]])
    for name, parts in _OPERANDS.items():
        for cause, slots in _slots(setting, tokens, since):
            yield cause.format(name), partial(_stored, slots.where(tokens >= since, tokens), parts)
        yield (
            f"stale slot: the cache is read before the step's {name} are written",
            partial(unwritten, parts),
        )
        yield (
            f"stale slot: the newest slot holds the {name} of the token before",
            partial(lagging, parts),
        )
        for other in (x for x in others if x != op.module):
            if setting.caches[other][0].shape == (1, heads, length, size):
                cause = f"{SHARED_CACHE}: the cached {name} are those of {other}"
                yield cause, partial(replaced, parts, setting.caches[other], False)
                if layers.index(other) < at:  # so it has the step's own already
                    cause = f"{SHARED_CACHE}: the {name} are read from the cache of {other}"
                    yield cause, partial(replaced, parts, setting.caches[other], True)
        strides = {size, width // 2, 2 * width, 3 * width, 4 * width} - {width}
        for stride in () if since else sorted(strides):
            cause = f"cache stride: {name} are {{}} {stride} apart, but a token has {width}"
            yield cause.format("written"), partial(_strided, stride, width, parts)
            yield cause.format("read"), partial(_strided, width, stride, parts)
            if stride < width:
                yield cause.format("kept"), partial(_strided, stride, stride, parts)


def _instead(function: Callable[[Tensor], Tensor], _: Op, x: Tensor) -> Tensor:
    return function(x)


def _of_other_ops(ops: Sequence[Op]) -> Iterator[Mistake]:
    """Those that are small enough to pass for quantisation."""
    means = {op.output for op in ops if op.kind == "mean"}
    if sums := [op for op in ops if op.kind == "add" and means.issuperset(op.inputs)]:
        for epsilon in (1e-5, 1e-6, 0.0, 1e-4, 1e-3):
            cause = f"another epsilon: the engine's norm adds {epsilon:g}"
            yield Mistake(cause, sums, partial(_instead, partial(torch.add, other=epsilon)))
    if biased := [op for op in ops if op.kind == "linear" and len(op.inputs) == 3]:
        cause = "missing weights: the bias is never added"
        yield Mistake(cause, biased, lambda _, x, weight, _bias: F.linear(x, weight))
    if activations := [op for op in ops if op.kind in ("silu", "gelu", "relu")]:
        for name in (x for x in ("silu", "gelu", "relu") if x != activations[0].kind):
            cause = (
                f"another activation: the engine has {name}, and the model {activations[0].kind}"
            )
            yield Mistake(cause, activations, partial(_instead, getattr(F, name)))


def _of_products(ops: Sequence[Op], misfit: Callable[[Mistake], float]) -> Iterator[Mistake]:
    """Those of a kernel that all products share, which look most like quantisation."""

    def shortened(count: int, op: Op, x: Tensor, *rest: Tensor) -> Tensor:
        return op(x * (torch.arange(x.shape[-1]) < x.shape[-1] - count), *rest)

    def with_factor(factor: float) -> Mistake:
        cause = f"scaled products: each is {factor:.4g} times the model's"
        return Mistake(cause, ops, lambda op, x, *rest: op(x * factor, *rest))

    for count in (1, 2, 4, 8, 16, 32):
        cause = f"dropped terms: each product leaves out the last {count} of its sum"
        yield Mistake(cause, ops, partial(shortened, count))
    yield _estimated(with_factor, misfit, (0.9, 1.0, 1.1))
