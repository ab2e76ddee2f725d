"""The causes of a language model's faults, against wrong kernels written in PyTorch.

Most ops are spelled in several ways, as the cause must not depend on that.
"""

# ruff: noqa: E501, B008 (a case on each line; tensors as defaults)

import math
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from tinytensor_check._causes import diagnose
from tinytensor_check._causes.catalogue import TIERS
from tinytensor_check._causes.search import MOST_WORK, Search
from tinytensor_check._causes.trial import Trial
from tinytensor_check._judge.finding import Judge
from tinytensor_check._rounding.case import VALUE, Case, Target, reference_settings
from tinytensor_check._rounding.precision import precision_of

GENERATOR = torch.Generator().manual_seed(0)
SDPA = F.scaled_dot_product_attention
TYPES = {None: torch.float32, "bfloat16": torch.bfloat16, "half": torch.float16}


def randn(*shape):
    return torch.randn(shape, generator=GENERATOR)


def randint(high, *shape):
    return torch.randint(high, shape, generator=GENERATOR)


def evidence_of(right, wrong, inputs, declared=None, position=None):
    """The kernel loads and stores the declared format. With a position, `wrong` is differentiated."""

    def narrow(x):
        return x.to(TYPES[declared]).float() if x.is_floating_point() else x

    loaded = [narrow(x).clone().requires_grad_(n == position) for n, x in enumerate(inputs)]
    got, upstream, target = wrong(*loaded), None, VALUE
    if position is not None:
        upstream = torch.randn(got.shape, generator=torch.Generator().manual_seed(1))
        (got,) = torch.autograd.grad(got, loaded[position], narrow(upstream))
        target = Target("gradient", position)
    needed = tuple(n == position for n in range(len(inputs)))
    case = Case(right, tuple(inputs), needed, upstream, precision_of(torch.float32, declared))
    evidence = Judge(case).finding(target, narrow(got.detach())).evidence
    assert evidence is not None, "the wrong kernel passes"
    return evidence


def cause_of(right, wrong, inputs, declared=None, position=None):
    evidence = evidence_of(right, wrong, inputs, declared, position)
    return diagnose(evidence, "forward" if position is None else "backward").cause


def with_gradient(value, differentiated):
    """A kernel whose backward pass belongs to another function than its forward pass."""
    return value.detach() + (differentiated - differentiated.detach())


# Rotary embedding.


def angles(count=6, width=16, base=1e4, offset=0):
    return torch.outer(
        torch.arange(count) + offset + 0.0, 1 / base ** (torch.arange(0, width, 2) / width)
    )


def turn_halves(x, cos, sin):
    a, b = x.chunk(2, -1)
    return x * torch.cat([cos, cos], -1) + torch.cat([-b, a], -1) * torch.cat([sin, sin], -1)


def turn_neighbours(x, cos, sin):
    out = torch.empty_like(x)
    out[..., 0::2] = x[..., 0::2] * cos - x[..., 1::2] * sin
    out[..., 1::2] = x[..., 0::2] * sin + x[..., 1::2] * cos
    return out


def rope(x, turn=turn_halves, width=16, sign=1, keep=torch.clone, **options):
    angle = keep(angles(x.shape[-2], width, **options))
    return torch.cat(
        [turn(x[..., :width].float(), angle.cos(), sign * angle.sin()), x[..., width:]], -1
    )


def complex_rope(x):
    turns = torch.polar(torch.ones(6, 8), angles())
    return torch.view_as_real(
        torch.view_as_complex(x.float().unflatten(-1, (8, 2))) * turns
    ).flatten(-2)


def looked_up(x, cos, sin, positions):
    return turn_halves(x, cos[positions], sin[positions])


def roped_attention(q, k, v, **options):
    return SDPA(rope(q, **options), rope(k, **options), v, is_causal=True)


neighbours = partial(rope, turn=turn_neighbours)
HEADS, TABLES = randn(2, 3, 6, 16), [angles().cos(), angles().sin()]
LOOKUP = [HEADS, angles(20).cos(), angles(20).sin(), torch.arange(6) + 5]

# Attention.


def causal(queries=12, keys=12, ahead=0, window=99):
    distance = torch.arange(queries)[:, None] + ahead - torch.arange(keys)
    return (distance >= 0) & (distance < window)


def eager(
    q,
    k,
    v,
    seen=causal(),
    scale=0.25,
    spread=lambda x: x.repeat_interleave(3, 1),
    softmax=partial(torch.softmax, dim=-1),
):
    scores = (q @ spread(k).mT * scale).masked_fill(~seen, -math.inf)
    return softmax(scores.float()) @ spread(v)


def fused(q, k, v):
    return SDPA(q, k, v, is_causal=True, enable_gqa=True)


def by_einsum(q, k, v):
    scores = torch.einsum("bkgtd,bksd->bkgts", q.unflatten(1, (2, 3)), k) / 4
    scores = scores + torch.full((12, 12), -1e9).triu(1)
    weights = (scores - scores.amax(-1, keepdim=True)).exp()
    return (torch.einsum("bkgts,bksd->bkgtd", weights, v) / weights.sum(-1, keepdim=True)).flatten(
        1, 2
    )


def online(scores, tile=4, guarded=True, rescales=True):
    largest, parts, total = torch.full_like(scores[..., :1], -math.inf), [], 0
    for part in scores.split(tile, -1):
        new = torch.maximum(largest, part.amax(-1, keepdim=True)).detach()
        offset = new.nan_to_num(neginf=0.0) if guarded else new
        shrink, largest = (largest - offset).exp(), new
        parts = [*(each * shrink if rescales else each for each in parts), (part - offset).exp()]
        total = total * shrink + parts[-1].sum(-1, keepdim=True)
    return torch.cat(parts, -1) / total


def naive(scores):
    return scores.exp() / scores.exp().sum(-1, keepdim=True)


def masked(q, k, v, seen):
    return SDPA(q, k, v, attn_mask=seen, enable_gqa=True)


def decode(q, k, v, keys=None):
    return SDPA(q, k[:, :, :keys], v[:, :, :keys], enable_gqa=True)


QKV = [randn(2, 6, 12, 16), randn(2, 2, 12, 16), randn(2, 2, 12, 16)]
CHUNK, DECODE = (
    [QKV[0][:, :, :4], *QKV[1:]],
    [randn(1, 4, 1, 16), randn(1, 2, 79, 16), randn(1, 2, 79, 16)],
)
WINDOW = causal(window=5)

# Norms and gated layers.


def rms(x, gain, eps=1e-5):
    return (x.float() * torch.rsqrt(x.float().pow(2).mean(-1, keepdim=True) + eps)).type_as(
        x
    ) * gain


def fused_rms(x, gain):
    return F.rms_norm(x, [32], gain, 1e-5)


def layer_norm(x, gain):
    return F.layer_norm(x, [32], gain)


def held_rms(x, gain):
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-5).detach() * gain


def swiglu(gate, up):
    return F.silu(gate) * up


def packed_glu(x):
    return x[:, :16] / (1 + torch.exp(-x[:, :16])) * x[:, 16:]


ROWS, OTHER, GAIN = randn(8, 32) + 0.5, randn(8, 32), 1.25 + randn(32).abs() / 2
ZERO_ROW = ROWS * (torch.arange(8) != 3)[:, None]

# Quantised blocks.


def q4(x, packed, scales, split=lambda b: torch.cat([b & 15, b >> 4], -1), level=lambda q: q - 8):
    return x @ (level(split(packed)) * scales[..., None]).flatten(1).T


def q4_by_division(x, packed, scales):
    codes = torch.stack([packed % 16, packed // 16], -2).flatten(-2).float()
    return torch.einsum("tbi,nbi,nb->tn", x.unflatten(1, (4, 32)), codes - 8, scales)


def quantise(x, to_whole=torch.round, top=127, floor=1e-12):
    scale = (x.abs().amax(-1, keepdim=True) / top).clamp(min=floor)
    return to_whole(x / scale).clamp(-127, 127) * scale


Q4 = [randn(5, 128), randint(256, 9, 4, 16), randn(9, 4).abs() + 0.1]
Q8 = [randn(5, 128), randint(255, 9, 128) - 127, randn(9, 1).abs() / 100]

# Losses, routing and caches.


def spelled_loss(logits, labels):
    kept = labels != -100
    losses = logits.logsumexp(-1) - logits.gather(1, labels.clamp(min=0)[:, None])[:, 0]
    return (losses * kept).sum() / kept.sum()


def over_all_rows(logits, labels):
    return F.cross_entropy(logits, labels, reduction="sum") / len(labels)


row_losses = partial(F.cross_entropy, reduction="none")


class FirstRowsGradient(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x.clone())
    backward = staticmethod(lambda context, gradient: gradient[:1].expand_as(gradient))


def route(logits, experts, weigh=lambda top: top / top.sum(-1, keepdim=True)):
    top, chosen = logits.softmax(-1).topk(2)
    return (weigh(top)[..., None] * experts[chosen]).sum(1)


def route_by_logits(logits, experts):
    top = logits.topk(2)
    return torch.zeros_like(logits).scatter(1, top.indices, top.values.softmax(-1)) @ experts


def write(cache, rows, slots):
    cache = cache.clone()
    cache[slots] = rows
    return cache


LABELS = torch.tensor([3, -100, 7, 30, -100, 1, 12, 9])
ROUTING, CACHE = [randn(8, 6), randn(6, 32)], [randn(20, 32), ROWS, torch.arange(8) * 2 + 1]
IMAGES, KERNEL = randn(2, 3, 6, 6), randn(4, 3, 3, 3)


def causal_conv(x, w):
    return F.conv1d(x, w, padding=3, groups=3)[..., :36]


def resized(x, **options):
    return F.interpolate(x, size=(9, 11), **options)


def scan(x, decay, squash=torch.tanh):
    states = [x[0]]
    for row, factor in zip(x[1:], decay[1:], strict=True):
        states.append(states[-1] * factor + squash(row))
    return torch.stack(states)


def accumulated(x, w, dtype):
    total = torch.zeros(len(x), len(w))
    for k in range(x.shape[1]):
        total = (total + torch.outer(x[:, k], w[:, k])).to(dtype).float()
    return total


# The cause's start, the op in one or more spellings, what the kernel does, and the inputs.
# These show in every format, in the value and in the gradient of the first input.
EVERYWHERE = [
    ("another rotary pairing: neighbours for halves", [rope], neighbours, [HEADS]),
    ("another rotary pairing: halves for neighbours", [neighbours, complex_rope], rope, [HEADS]),
    ("another rotary pairing", [turn_halves], turn_neighbours, [HEADS, *TABLES]),
    ("another rotary pairing", [roped_attention], partial(roped_attention, turn=turn_neighbours), [HEADS, HEADS.flip(0), HEADS.flip(1)]),
    ("another rotary base: about 500000 for 10000", [neighbours, complex_rope], partial(neighbours, base=5e5), [HEADS]),
    ("position offset: +1", [rope], partial(rope, offset=1), [HEADS]),
    ("position offset: -40", [partial(rope, offset=40)], rope, [HEADS]),
    ("position offset", [looked_up], lambda x, c, s, p: looked_up(x, c, s, p + 1), LOOKUP),
    ("position offset", [looked_up], lambda x, c, s, p: looked_up(x, c, s, p - 5), LOOKUP),
    ("rotary direction", [neighbours, complex_rope], partial(neighbours, sign=-1), [HEADS]),
    ("rotary share: 8 of 16", [rope], partial(rope, width=8), [HEADS]),
    ("rotary share: 16 of 16", [partial(neighbours, width=8)], neighbours, [HEADS]),
    ("another softmax scale", [eager, fused, by_einsum], partial(eager, scale=1), QKV),
    ("another softmax scale: the scores are 1.1 times", [fused], partial(eager, scale=0.275), QKV),
    ("another mask: each query sees one key too many", [eager, fused, by_einsum], partial(eager, seen=causal(ahead=1)), QKV),
    ("another mask: none", [fused], partial(eager, seen=causal(ahead=12)), QKV),
    ("another mask: a window of 6 keys for 5", [masked], lambda q, k, v, _: eager(q, k, v, causal(window=6)), [*QKV, WINDOW]),
    ("another mask: no window", [partial(eager, seen=WINDOW)], eager, QKV),
    ("another mask: causal, aligned at the top left", [partial(eager, seen=causal(4, ahead=8))], fused, CHUNK),
    ("another head mapping: query head h reads key and value head h % 2", [eager, fused, by_einsum], partial(eager, spread=lambda x: x.repeat(1, 3, 1, 1)), QKV),
    ("another head mapping", [fused], partial(eager, spread=lambda x: x[:, :1]), QKV),
    ("skipped terms: the last 15 of 79 keys", [decode], partial(decode, keys=64), DECODE),
    ("softmax without rescale", [fused, by_einsum], partial(eager, softmax=partial(online, rescales=False)), QKV),
    ("swapped operands", [swiglu, lambda g, u: u * g * torch.sigmoid(g)], lambda g, u: swiglu(u, g), [ROWS, OTHER]),
    ("swapped operands", [packed_glu, lambda x: swiglu(*x.chunk(2, -1))], lambda x: swiglu(x[:, 16:], x[:, :16]), [ROWS]),
    ("permuted axis", [packed_glu], lambda x: swiglu(x[:, ::2], x[:, 1::2]), [ROWS]),
    ("another activation: ReLU for SiLU", [swiglu, lambda g, u: u * g * torch.sigmoid(g)], lambda g, u: g.relu() * u, [ROWS, OTHER]),
    ("another activation", [packed_glu], lambda x: F.gelu(x[:, :16]) * x[:, 16:], [ROWS]),
    ("gain offset", [rms, fused_rms], lambda x, g: rms(x, 1 + g), [ROWS, GAIN]),
    ("gain offset", [lambda x, g: rms(x, 1 + g.float())], rms, [ROWS, GAIN]),
    ("mean subtracted", [rms, fused_rms], layer_norm, [ROWS, GAIN]),
    ("mean not subtracted", [layer_norm, lambda x, g: rms(x - x.mean(-1, keepdim=True), g)], rms, [ROWS, GAIN]),
    ("another epsilon: about 0.001 for 1e-05", [rms], partial(rms, eps=1e-3), [ROWS / 30, GAIN]),
    ("missing step", [rms, fused_rms], lambda x, g: rms(x, 1), [ROWS, GAIN]),
    ("missing step", [lambda x: 3 * torch.tanh(x / 3)], torch.clone, [ROWS]),
    ("missing term", [lambda x, r, g: rms(x + r, g)], lambda x, r, g: rms(x, g), [ROWS, OTHER, GAIN]),
    ("another constant: 5 for 3", [lambda x: 3 * torch.tanh(x / 3)], lambda x: 5 * torch.tanh(x / 5), [ROWS * 2]),
    ("nibble order: the high", [q4, q4_by_division], partial(q4, split=lambda b: torch.cat([b >> 4, b & 15], -1)), Q4),
    ("nibble order", [q4, q4_by_division], partial(q4, split=lambda b: torch.stack([b & 15, b >> 4], -1).flatten(-2)), Q4),
    ("another zero point: 7 for 8", [q4, q4_by_division], partial(q4, level=lambda q: q - 7), Q4),
    ("another signedness", [q4], partial(q4, level=lambda q: (q ^ 8) - 8), Q4),
    ("another signedness: unsigned for signed", [lambda x, q, s: x @ (q * s).T], lambda x, q, s: x @ ((q & 255) * s).T, Q8),
    ("shifted index", [q4, q4_by_division], lambda x, p, s: q4(x, p, s.roll(1, 1)), Q4),
    ("ignored rows counted: the mean", [F.cross_entropy, spelled_loss], over_all_rows, [ROWS, LABELS]),
    ("shifted index", [row_losses], lambda x, y: row_losses(x, y.roll(-1)), [ROWS, LABELS.abs() % 32]),
    ("missing term", [partial(row_losses, label_smoothing=0.3)], row_losses, [ROWS * 3, LABELS]),
    ("not renormalised", [route, route_by_logits], partial(route, weigh=torch.clone), ROUTING),
    ("another padding: the edge is repeated", [partial(F.conv2d, padding=1)], lambda x, w: F.conv2d(F.pad(x, [1] * 4, "replicate"), w), [IMAGES, KERNEL]),
    ("another padding", [causal_conv], lambda x, w: F.conv1d(F.pad(x, [1, 2]), w, groups=3), [IMAGES.flatten(2), randn(3, 1, 4)]),
    ("another padding: it is not counted", [lambda x: F.avg_pool2d(x, 3, 1, 1)], lambda x: F.avg_pool2d(x, 3, 1, 1, count_include_pad=False), [IMAGES]),
    ("another pixel alignment", [partial(resized, mode="bilinear")], partial(resized, mode="bilinear", align_corners=True), [IMAGES]),
    ("another pixel alignment", [resized], partial(resized, mode="nearest-exact"), [IMAGES]),
    ("permuted axis", [F.linear], lambda x, w: F.linear(x, w.view(2, 8, 2, 32).transpose(1, 2).reshape(32, 32)), [ROWS, randn(32, 32)]),
    ("wrong stride", [F.linear], lambda x, w: F.linear(x, w.as_strided((8, 32), (8, 1))), [ROWS, OTHER]),
]  # fmt: skip

# As above, with the declared format and the position of the input whose gradient is wrong.
PARTICULAR = [
    ("rounded angles", [partial(rope, offset=900)], partial(rope, offset=900, keep=lambda a: a.bfloat16().float()), [HEADS], "bfloat16", None),
    ("softmax without maximum", [fused, by_einsum], partial(eager, softmax=naive), [QKV[0] * 50, *QKV[1:]], None, None),
    ("unguarded infinity", [partial(eager, seen=WINDOW)], partial(eager, seen=WINDOW, softmax=partial(online, guarded=False)), QKV, "half", None),
    ("division by zero", [rms], partial(rms, eps=0), [ZERO_ROW * 100, GAIN], None, None),
    ("division by zero", [partial(torch.norm, dim=1)], lambda x: (x * x).sum(1).sqrt(), [ZERO_ROW], None, 0),
    ("division by zero", [quantise], partial(quantise, floor=0), [ZERO_ROW], None, None),
    ("unguarded infinity", [torch.tanh], lambda x: ((2 * x).exp() - 1) / ((2 * x).exp() + 1), [ROWS * 40], None, None),
    ("truncation for rounding", [quantise], partial(quantise, to_whole=torch.trunc), [ROWS], None, None),
    ("another constant: 128 for 127", [quantise], partial(quantise, top=128), [ROWS], None, None),
    ("narrow accumulator", [F.linear], partial(accumulated, dtype=torch.bfloat16), [randn(8, 4096), randn(8, 4096)], "bfloat16", None),
    ("narrow accumulator", [F.linear], partial(accumulated, dtype=torch.half), [ROWS, OTHER], None, None),
    ("shifted index", [write], lambda c, r, s: write(c, r, s + 1), CACHE, "bfloat16", None),
    ("uncleared result", [write], lambda c, r, s: c.index_add(0, s, r), CACHE, None, None),
    ("one row's gradient", [row_losses], lambda x, y: FirstRowsGradient.apply(row_losses(x, y)), [ROWS, LABELS], "bfloat16", 0),
    ("missing term", [rms, fused_rms], held_rms, [ROWS, GAIN], "bfloat16", 0),
    ("missing term", [swiglu], lambda g, u: g * g.sigmoid().detach() * u, [ROWS, OTHER], "half", 0),
    ("missing term", [eager, fused], partial(eager, softmax=lambda s: (s - s.logsumexp(-1, keepdim=True).detach()).exp()), QKV, None, 0),
    ("missing step", [lambda x: F.softmax(x.clamp(-1, 1), -1)], lambda x: with_gradient(x.clamp(-1, 1), x).softmax(-1), [ROWS], None, 0),
    ("another head mapping", [fused], partial(eager, spread=lambda x: x.repeat(1, 3, 1, 1)), QKV, "half", 2),
    ("another tie rule: the last", [lambda x: x.argmax(1)], lambda x: 31 - x.flip(1).argmax(1), [ROWS.round().clamp(max=1)], None, None),
    ("missing step", [scan], lambda x, decay: scan(x, 1 + 0 * decay), [ROWS, OTHER.sigmoid()], "half", None),
    ("missing step: tanh", [scan], partial(scan, squash=torch.clone), [ROWS, OTHER.sigmoid()], None, None),
    ("skipped terms: a running sum starts afresh every 8", [lambda x: x.cumsum(1)], lambda x: x.view(8, 4, 8).cumsum(2).flatten(1), [ROWS], None, None),
    ("uncleared result", [rms], lambda x, g: x * g * (x.square().mean(1, True).cumsum(0) + 1e-5).rsqrt(), [ROWS, GAIN], None, None),
    ("wrong order", [lambda x, r, g: rms(x + r, g)], lambda x, r, g: rms(x, g) + r, [ROWS, OTHER, GAIN], "bfloat16", None),
    ("wrong order", [swiglu], lambda g, u: F.silu(g * u), [ROWS, OTHER], None, None),
    ("wrong broadcast axis", [F.linear], lambda x, w, b: x @ w.T + b[:, None], [ROWS, OTHER, GAIN[:8]], None, None),
    ("skipped terms: the last of the top 2", [route, route_by_logits], lambda x, e: e[x.argmax(1)], ROUTING, None, None),
    ("missing term", [layer_norm], lambda x, g: x * g / (x.detach().var(1, False, True) + 1e-5).sqrt(), [ROWS, GAIN], None, 0),
    ("constant factor: 2", [fused], lambda *x: 2 * fused(*x), QKV, "bfloat16", None),
]  # fmt: skip

# Faults of no known kind, and pairs of faults.
UNKNOWN = [
    (fused, lambda *x: fused(*x) + randn(2, 6, 12, 16) / 20, QKV),
    (fused, partial(eager, scale=0.4, seen=causal(ahead=1)), QKV),
    (fused, lambda *x: fused(*x) * math.nan, QKV),
    (rope, partial(neighbours, offset=1), [HEADS]),
    (rms, lambda x, g: rms(x, g) * (1 + OTHER[:, :1] / 8), [ROWS, GAIN]),
    (swiglu, lambda g, u: torch.sin(g) * u, [ROWS, OTHER]),
    (F.cross_entropy, lambda x, y: F.cross_entropy(x, y) * 1.173, [ROWS, LABELS]),
    (q4, partial(q4, level=lambda q: (q - 8) * (q != 3)), Q4),
]


def _spelled(table):
    return [
        pytest.param(cause, right, *rest, id=f"{number}.{spelling} {cause}")
        for number, (cause, rights, *rest) in enumerate(table)
        for spelling, right in enumerate(rights)
    ]


@pytest.mark.parametrize(("declared", "position"), [(None, None), ("bfloat16", None), ("half", 0)])
@pytest.mark.parametrize(("cause", "right", "wrong", "inputs"), _spelled(EVERYWHERE))
def test_cause_in_every_format(cause, right, wrong, inputs, declared, position):
    if position is not None and cause == "missing step" and len(inputs) == 1:
        cause = "missing"  # of a cap's gradient, 1 - tanh^2, the second term
    assert cause_of(right, wrong, inputs, declared, position).startswith(cause)


@pytest.mark.parametrize(
    ("cause", "right", "wrong", "inputs", "declared", "position"), _spelled(PARTICULAR)
)
def test_particular_cause(cause, right, wrong, inputs, declared, position):
    assert cause_of(right, wrong, inputs, declared, position).startswith(cause)


@pytest.mark.parametrize("declared", [None, "bfloat16"])
@pytest.mark.parametrize(("right", "wrong", "inputs"), UNKNOWN)
def test_no_cause_is_named_that_does_not_reproduce_the_result(right, wrong, inputs, declared):
    assert cause_of(right, wrong, inputs, declared) == "unknown"


def test_probes_prove_together_what_one_loss_cannot():
    smoothed, halved = (partial(F.cross_entropy, label_smoothing=each) for each in (0.1, 0.05))
    first, second = (evidence_of(smoothed, halved, [x, LABELS]) for x in (ROWS, OTHER * 3))
    assert diagnose(first, "forward").cause == "unknown"
    assert diagnose(first, "forward", [second]).cause.startswith(
        "another constant: a share of 0.05"
    )


def test_search_over_a_long_context_is_bounded():
    inputs = [randn(1, 4, 1, 32), randn(1, 2, 8192, 32), randn(1, 2, 8192, 32)]
    evidence = evidence_of(decode, lambda *x: decode(*x) + randn(1, 4, 1, 32) / 100, inputs)
    with reference_settings():
        search = Search(Trial(evidence, "forward"), TIERS)
    assert search.kind is None
    assert 0 < search.trial.meter.spent < 1.1 * MOST_WORK


def test_the_square_of_positive_values_is_not_taken_for_an_activation():
    def with_penalty(x):
        return F.cross_entropy(x, LABELS) + 1e-2 * (x + 9).logsumexp(-1).square().mean()

    def without(x):
        return with_gradient(with_penalty(x), F.cross_entropy(x, LABELS))

    assert "activation" not in cause_of(with_penalty, without, [ROWS], position=0)
