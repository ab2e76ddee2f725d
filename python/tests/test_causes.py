"""Each hypothesis, against wrong kernels written in float32 PyTorch."""

# ruff: noqa: E501 (a case on each line)

import math

import pytest
import torch
import torch.nn.functional as F
from tinytensor_check._causes import diagnose
from tinytensor_check._judge.compare import compare
from tinytensor_check._judge.finding import Evidence
from tinytensor_check._rounding.case import VALUE, Case, Target
from tinytensor_check._rounding.evaluate import evaluate
from tinytensor_check._rounding.precision import precision_of
from tinytensor_check._rounding.update import Update

FLOAT = precision_of(torch.float32)
GENERATOR = torch.Generator().manual_seed(0)


def randn(*shape):
    return torch.randn(shape, generator=GENERATOR)


def diagnosis(right, wrong, inputs, target=VALUE, phase="forward"):
    """`wrong` takes the inputs, and for a gradient the upstream gradient too."""
    backward = target.kind == "gradient"
    shape = right(*(each.clone() for each in inputs)).shape
    upstream = torch.randn(shape, generator=torch.Generator().manual_seed(1)) if backward else None
    needed = tuple(backward and index == target.position for index in range(len(inputs)))
    updated = (target.position,) if target.kind == "state" else ()
    case = Case(right, tuple(inputs), needed, upstream, FLOAT, updated)
    got = wrong(*(each.clone() for each in inputs), *([upstream] if backward else []))
    expected = evaluate(case)[target]
    assert compare(got.detach(), expected).status == "fail"
    return diagnose(Evidence(case, target, got.detach(), expected), phase)


def gradient_of(function, position=0):
    def gradient(*operands):
        *inputs, upstream = operands
        inputs[position].requires_grad_()
        return torch.autograd.grad(function(*inputs), inputs[position], upstream)[0]

    return gradient


def norm(x, root=lambda v: (v + 1e-5).sqrt(), correction=0):
    return (x - x.mean(-1, keepdim=True)) / root(x.var(-1, keepdim=True, correction=correction))


def one_pass(x):
    mean = x.mean(-1, keepdim=True)
    return (x - mean) / ((x * x).mean(-1, keepdim=True) - mean * mean + 1e-5).sqrt()


def layer_norm(x):
    return F.layer_norm(x, x.shape[-1:])


def spelled_norm(x):
    centred = x - x.mean(-1, keepdim=True)
    return centred * torch.rsqrt(centred.pow(2).mean(-1, keepdim=True) + 1e-5)


def group_norm(x, eps=1e-5):
    return F.group_norm(x, 2, eps=eps)


def tanh_gelu(x):
    return F.gelu(x, approximate="tanh")


def erf_gelu(x):
    return 0.5 * x * (1 + torch.erf(x / math.sqrt(2)))


def conv(x, w):
    return F.conv2d(x, w, padding=1)


def pool(x):
    return F.max_pool2d(x, 2)


def with_part(y, index, value=0.0):
    y[index] = value
    return y


def nhwc(x):
    return x.reshape(x.shape[0], *x.shape[2:], x.shape[1]).permute(0, 3, 1, 2)


def cut_to_tf32(x):
    return (x.view(torch.int32) & -(1 << 13)).view(torch.float32)


def spread(x):
    return x.repeat_interleave(2, -1).repeat_interleave(2, -2)


ROWS, SQUARE, IMAGES, KERNEL = randn(6, 11), randn(11, 11), randn(2, 3, 6, 6), randn(4, 3, 3, 3)
UNEVEN = ROWS * torch.logspace(-3, -1, 6)[:, None]
TIED = IMAGES.round()
IDS = torch.tensor([1, 4, 1, 2, 4, 0])
SDPA = F.scaled_dot_product_attention

# The cause's start, the op, what the kernel does, and the inputs.
FORWARD = [
    ("tanh GELU for exact", F.gelu, tanh_gelu, [ROWS]),
    ("tanh GELU for exact", erf_gelu, tanh_gelu, [ROWS]),
    ("exact GELU for tanh", tanh_gelu, F.gelu, [ROWS]),
    ("another epsilon: about 0.001 for 1e-05", layer_norm, lambda x: F.layer_norm(x, [11], eps=1e-3), [ROWS]),
    ("another epsilon: about 2.5e-06", spelled_norm, lambda x: F.layer_norm(x, [11], eps=2.5e-6), [UNEVEN]),
    ("another epsilon: about 0.01", group_norm, lambda x: group_norm(x, 1e-2), [randn(3, 4, 5)]),
    ("another epsilon: none", lambda x: F.rms_norm(x, [11], eps=1e-5), lambda x: F.rms_norm(x, [11], eps=0), [UNEVEN]),
    ("epsilon outside the root", layer_norm, lambda x: norm(x, lambda v: v.sqrt() + 1e-5), [UNEVEN]),
    ("epsilon inside the root", lambda x: norm(x, lambda v: v.sqrt() + 1e-5), norm, [UNEVEN]),
    ("unbiased for biased variance", layer_norm, lambda x: norm(x, correction=1), [ROWS]),
    ("unbiased for biased variance", spelled_norm, lambda x: norm(x, correction=1), [ROWS]),
    ("biased for unbiased variance", lambda x: x.std(1), lambda x: x.std(1, correction=0), [ROWS]),
    ("one-pass variance", layer_norm, one_pass, [ROWS + 300]),
    ("one-pass variance", layer_norm, one_pass, [ROWS + 40000]),
    ("transposed operand: input 1", F.linear, torch.matmul, [ROWS, SQUARE]),
    ("transposed operand: input 1", F.linear, lambda x, w: x @ w.view(11, 6), [randn(4, 11), ROWS]),
    ("NHWC for NCHW: input 0", conv, lambda x, w: conv(nhwc(x), w), [IMAGES, KERNEL]),
    ("NHWC for NCHW: input 0 and the result", pool, lambda x: pool(nhwc(x)).permute(0, 2, 3, 1).reshape(2, 3, 3, 3), [IMAGES]),
    ("flipped kernel", conv, lambda x, w: conv(x, w.flip(2, 3)), [IMAGES, KERNEL]),
    ("constant factor: -1", torch.exp, lambda x: -x.exp(), [ROWS]),
    ("constant factor: 6, the batch size", lambda x: x.exp().sum(1).mean(), lambda x: x.exp().sum(), [ROWS]),
    ("constant factor: 1.37", torch.tanh, lambda x: 1.37 * x.tanh(), [ROWS]),
    ("another softmax scale: the scores are 3.31662 times as large", lambda x: SDPA(x, x, x), lambda x: SDPA(x, x, x, scale=1), [ROWS[None] / 2]),
    ("unwritten tail: the last 2 of 66", torch.exp, lambda x: with_part(x.exp(), (5, slice(9, None))), [ROWS]),
    ("unwritten tail: the last 3 of 11 along dimension 1", torch.exp, lambda x: with_part(x.exp(), (..., slice(8, None)), 7), [ROWS]),
    ("unwritten row: index 2 of dimension 0", torch.exp, lambda x: with_part(x.exp(), 2), [ROWS]),
    ("unwritten border", conv, lambda x, w: F.pad(F.conv2d(x, w), [1] * 4), [IMAGES, KERNEL]),
    ("unwritten result", torch.exp, torch.zeros_like, [ROWS]),
    ("wrong reduction axis: [0] for [1]", lambda x: x.softmax(1), lambda x: x.softmax(0), [ROWS]),
    ("wrong reduction axis: [0] for [1]", lambda x: x.sum(1), lambda x: x.sum(0), [SQUARE]),
    ("skipped terms: the last 3 of 11", F.linear, lambda x, w: x[:, :8] @ w[:, :8].T, [ROWS, SQUARE]),
    ("rounded inputs: to bfloat16", F.linear, lambda x, w: F.linear(x.bfloat16().float(), w.bfloat16().float()), [ROWS, SQUARE]),
    ("rounded inputs: to TF32, or to half", F.linear, lambda x, w: F.linear(x.half().float(), w.half().float()), [ROWS, SQUARE]),
    ("rounded inputs: to half", F.linear, lambda x, w: F.linear(x.half().float(), w), [ROWS * 1e-5, SQUARE]),
    ("rounded inputs: to TF32", F.linear, lambda x, w: F.linear(cut_to_tf32(x), cut_to_tf32(w)), [ROWS, SQUARE]),
    ("rounded inputs: to bfloat16", torch.tanh, lambda x: x.bfloat16().tanh().float(), [ROWS]),
    ("rounded result: to bfloat16", torch.exp, lambda x: x.exp().bfloat16().float(), [ROWS]),
]  # fmt: skip

# As above, with the position of the input whose gradient is wrong.
BACKWARD = [
    ("tanh GELU for exact", F.gelu, gradient_of(tanh_gelu), [ROWS], 0),
    ("another epsilon: about 0.001", layer_norm, gradient_of(lambda x: F.layer_norm(x, [11], eps=1e-3)), [ROWS], 0),
    ("one-pass variance", layer_norm, gradient_of(one_pass), [ROWS + 1000], 0),
    ("transposed operand: the result", F.linear, lambda x, w, g: x.T @ g, [ROWS, SQUARE], 1),
    ("flipped kernel", conv, gradient_of(lambda x, w: conv(x, w.flip(2, 3))), [IMAGES, KERNEL], 0),
    ("constant factor: 1/6, one over the batch size", F.linear, lambda x, w, g: g.T @ x / 6, [ROWS, SQUARE], 1),
    ("zero gradient", torch.exp, lambda x, g: 0 * g, [ROWS], 0),
    ("gradient overwritten", F.linear, lambda x, w, g: g[-1:].T @ x[-1:], [ROWS.relu(), SQUARE], 1),
    ("gradient overwritten", F.embedding, lambda i, w, g: with_part(0 * w, i, g), [IDS, ROWS], 1),
    ("gradient overwritten", torch.add, lambda x, b, g: g[-1], [ROWS, ROWS[0]], 1),
    ("wrong reduction axis", lambda x: x.softmax(1), lambda x, g: x.softmax(1) * (g - (g * x.softmax(1)).sum(0)), [ROWS], 0),
    ("another tie rule: at a kink, the slope from above", torch.relu, lambda x, g: g * (x >= 0), [TIED], 0),
    ("another tie rule: the last", pool, gradient_of(lambda x: pool(x.flip(2, 3)).flip(2, 3)), [TIED], 0),
    ("another tie rule: each", pool, lambda x, g: spread(g) * (x == spread(pool(x))), [TIED], 0),
    ("another tie rule: equal values share", lambda x: x.max(3)[0], gradient_of(lambda x: x.amax(3)), [TIED], 0),
    ("another tie rule: the first", lambda x: x.amax(3), gradient_of(lambda x: x.max(3)[0]), [TIED], 0),
]  # fmt: skip

# Wrong kernels that resemble a hypothesis, and what the description must say instead.
UNKNOWN = [
    ("only at 5 along dimension 0", torch.exp, lambda x: with_part(x.exp(), (5, slice(0, 9)), ROWS[0, :9]), [ROWS]),
    ("exactly in a border", conv, lambda x, w: F.conv2d(F.pad(x, [1] * 4, value=0.7), w), [IMAGES, KERNEL]),
    ("NaN or infinite", torch.exp, lambda x: with_part(x.exp(), 5, math.nan), [ROWS]),
    ("where input 0 is from", torch.relu, lambda x: x.clamp(0, 1), [ROWS]),
    ("all are too high", torch.exp, lambda x: x.exp() + 0.1, [ROWS]),
    ("throughout", torch.sum, lambda x: x.sum() * 1.37, [ROWS]),
    ("median error", F.gelu, lambda x: x * torch.sigmoid(1.6 * x), [ROWS]),
    ("median error", layer_norm, lambda x: layer_norm(x) * (1 + UNEVEN[:, :1].abs()), [ROWS + 10]),
    ("fit equally well", conv, lambda x, w: -conv(x, w), [IMAGES, KERNEL - KERNEL.flip(2, 3)]),
]  # fmt: skip


@pytest.mark.parametrize(("cause", "right", "wrong", "inputs"), FORWARD)
def test_forward_cause(cause, right, wrong, inputs):
    assert diagnosis(right, wrong, inputs).cause.startswith(cause)


@pytest.mark.parametrize(("cause", "right", "wrong", "inputs", "position"), BACKWARD)
def test_backward_cause(cause, right, wrong, inputs, position):
    found = diagnosis(right, wrong, inputs, Target("gradient", position), "backward")
    assert found.cause.startswith(cause)


@pytest.mark.parametrize(("detail", "right", "wrong", "inputs"), UNKNOWN)
def test_no_cause_is_named_without_proof(detail, right, wrong, inputs):
    found = diagnosis(right, wrong, inputs)
    assert found.cause == "unknown"
    assert detail in found.detail


def test_biased_running_variance():
    def right(x, mean, variance):
        return F.batch_norm(x, mean, variance, training=True)

    def wrong(x, mean, variance):
        return 0.9 * variance + 0.1 * x.var(0, correction=0)

    inputs = [ROWS, torch.zeros(11), torch.ones(11)]
    found = diagnosis(right, wrong, inputs, Target("state", 2), "state")
    assert found.cause == "biased for unbiased variance: over 6, not 5"


def test_share_that_replaces_the_others():
    found = diagnosis(torch.add, lambda a, b: b, [ROWS, UNEVEN], phase="accumulate")
    assert found.cause == "gradient overwritten instead of summed: only input 1 is left"


ADAM = {"lr": 0.1, "betas": (0.9, 0.999), "eps": 1e-8, "weight_decay": 0.1, "amsgrad": False}


def adamw(w, g, m, v, *, root=lambda v: v.sqrt() + 1e-8, step=3, decay=0.1, sign=1):
    m, v = (0.9 * m + 0.1 * g) / (1 - 0.9**step), (0.999 * v + 0.001 * g * g) / (1 - 0.999**step)
    return w - sign * 0.1 * (decay * w + m / root(v))


@pytest.mark.parametrize(
    ("cause", "change"),
    [
        ("epsilon inside the root", {"root": lambda v: (v + 1e-8).sqrt()}),
        ("another epsilon: about 1e-06", {"root": lambda v: v.sqrt() + 1e-6}),
        ("no bias correction", {"step": 10**6}),
        ("wrong step count: 4 for 3", {"step": 4}),
        ("no weight decay", {"decay": 0}),
        ("constant factor: -1", {"sign": -1}),
    ],
)
def test_optimizer_cause(cause, change):
    update = Update("AdamW", ADAM, 3, ("exp_avg", "exp_avg_sq"))
    inputs = [ROWS, UNEVEN / 100, UNEVEN.flip(1) / 500, (UNEVEN / 2000) ** 2]
    found = diagnosis(update, lambda *given: adamw(*given, **change), inputs, phase="optimizer")
    assert found.cause.startswith(cause)


def tail_evidence(filler):
    case = Case(torch.exp, (ROWS,), (False,), None, FLOAT)
    got = with_part(ROWS.exp(), (5, slice(8, None)), filler)
    return Evidence(case, VALUE, got, evaluate(case).value)


def test_probe_tells_stale_memory_from_a_wrong_formula():
    stale, all_bits = tail_evidence(ROWS[0, :3]), torch.full([3], -1).int().view(torch.float32)
    assert diagnose(stale, "forward", [tail_evidence(ROWS[1, :3])]).cause == "unknown"
    found = diagnose(stale, "forward", [tail_evidence(all_bits)])
    assert found.cause == "unwritten tail: the last 3 of 66 elements, with uninitialised memory"


def test_probe_decides_between_causes_that_fit_equally():
    def flipped(kernel):
        case = Case(conv, (IMAGES, kernel), (False, False), None, FLOAT)
        return Evidence(case, VALUE, conv(IMAGES, kernel.flip(2, 3)), evaluate(case).value)

    odd = flipped(KERNEL - KERNEL.flip(2, 3))
    assert diagnose(odd, "forward").cause == "unknown"
    assert diagnose(odd, "forward", [flipped(KERNEL)]).cause == "flipped kernel: input 1"


def test_overwritten_embedding_with_many_tokens():
    def wrong(ids, table, upstream):
        last = {int(token): place for place, token in enumerate(ids)}
        return with_part(0 * table, list(last), upstream[list(last.values())])

    ids = torch.randint(0, 6, [20000], generator=GENERATOR)
    found = diagnosis(F.embedding, wrong, [ids, ROWS], Target("gradient", 1), "backward")
    assert found.cause == "gradient overwritten instead of summed: at repeated indices"


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("function", "inputs"),
    [
        (layer_norm, [ROWS + 30]),
        (conv, [IMAGES, KERNEL]),
        (pool, [TIED]),
        (F.gelu, [ROWS[0, :2]]),
        (torch.exp, [ROWS[0, 0]]),
        (torch.log, [ROWS]),
        (lambda x: x.cumprod(1), [ROWS]),
        (lambda x: x.argmax(1), [ROWS]),
        (lambda x: x > 0, [ROWS]),
    ],
)
def test_noise_gets_no_cause(function, inputs, dtype):
    generator = torch.Generator().manual_seed(2)
    inputs = tuple(each.to(dtype) for each in inputs)
    upstream = torch.randn(function(*inputs).shape, generator=generator)
    case = Case(function, inputs, (True,) * len(inputs), upstream, precision_of(dtype))
    evaluation = evaluate(case)
    for target in (VALUE, *(Target("gradient", each) for each in evaluation.gradients)):
        expected = evaluation[target]
        for size in (1e-3, 1.0):
            noise = size * torch.randn(expected.reference.shape, generator=generator)
            if expected.reference.is_floating_point():
                got = (expected.reference + noise).to(dtype)
            else:
                got = torch.where(noise > 0, expected.reference == 0, expected.reference)
            assert compare(got, expected).status == "fail"
            assert diagnose(Evidence(case, target, got, expected), "forward").cause == "unknown"
