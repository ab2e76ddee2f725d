"""Declared formats, accumulators, quantisation and approximations: right passes, wrong fails."""

import math

import pytest
import torch
import torch.nn.functional as F
from test_bound import SOURCES, make_case
from tinytensor_check._judge.finding import Judge
from tinytensor_check._rounding.case import VALUE, Case, Target, run
from tinytensor_check._rounding.precision import Declaration, Quantisation, precision_of
from torch.utils._python_dispatch import TorchDispatchMode

FORMATS = {"bfloat16": torch.bfloat16, "half": torch.half}
attend = F.scaled_dot_product_attention


def draw(*shapes, seed=0, scale=1.0, offset=0.0):
    generator = torch.Generator().manual_seed(seed)
    return [torch.randn(shape, generator=generator) * scale + offset for shape in shapes]


def comparisons(function, kernel, inputs, declared, backward=False, probe=None):
    """Judges `kernel`, run on float32 tensors, as `function`."""
    inputs = tuple(inputs)
    upstream = draw(function(*inputs).shape, seed=99)[0] if backward else None
    wanted = (backward,) * len(inputs)
    precision = precision_of(torch.float32, declared)
    judge = Judge(Case(function, inputs, wanted, upstream, precision), probe)
    if not judge.is_in_domain:
        return {}
    results = run(Case(kernel, inputs, wanted, upstream, precision), torch.float32)
    return {key: judge.finding(key, got.detach()).comparison for key, got in results.items()}


def status(*arguments, **options):
    found = {each.status for each in comparisons(*arguments, **options).values()}
    return "fail" if "fail" in found else found.pop()


def eagerly(function, dtype):
    """PyTorch's own kernels in the narrow type: each op rounds its result."""
    return lambda *xs: function(*(x.to(dtype) if x.is_floating_point() else x for x in xs)).float()


def at_the_ends(function, dtype):
    """Loads and stores in the narrow type, and computes in float."""

    def narrow(x):
        return x.to(dtype).float() if x.is_floating_point() else x

    return lambda *xs: narrow(function(*map(narrow, xs)))


class CutCasts(TorchDispatchMode):
    """Makes casts to bfloat16 drop the low bits, in the backward pass too."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if (kwargs or {}).get("dtype") == torch.bfloat16:
            args = ((args[0].contiguous().view(torch.int32) & -65536).view(torch.float32),)
        return func(*args, **(kwargs or {}))


def rms_norm(x, gain):
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-5) * gain


def written_attention(q, k, v):
    return (q @ k.mT / math.sqrt(q.shape[-1])).softmax(-1) @ v


def fused_attention(q, k, v):
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.FLASH_ATTENTION):
        return attend(q, k, v)


def routing(x, router):
    top = (x @ router.T).softmax(-1).topk(2)
    return torch.zeros(len(x), len(router), dtype=x.dtype).scatter(1, top.indices, top.values)


HEADS = (1, 2, 24, 32), (1, 2, 200, 32), (1, 2, 200, 32)
KERNELS = {
    "product": (torch.matmul, [(16, 1024), (1024, 16)]),
    "dot": (torch.dot, [(512,), (512,)]),
    "rms norm": (rms_norm, [(200, 64), (64,)]),
    "layer norm": (lambda x, g, b: F.layer_norm(x, [64], g, b), [(50, 64), (64,), (64,)]),
    "swiglu": (lambda a, b: F.silu(a) * b, [(40, 96), (40, 96)]),
    "relu layers": (lambda x, a, b: (x @ a).relu() @ b / 64, [(60, 32), (32, 64), (64, 32)]),
    "attention": (attend, HEADS),
    "written attention": (written_attention, HEADS),
    "softmax": (lambda x: x.softmax(-1), [(30, 300)]),
    "loss": (lambda x: F.cross_entropy(x, torch.arange(12)), [(12, 100)]),
    "routing": (routing, [(200, 16), (8, 16)]),
}


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize(
    ("declared", "scale", "offset"),
    [
        *(("bfloat16", scale, offset) for scale, offset in [(1, 0), (1e-3, 0), (100, 0), (1, 30)]),
        *(("half", scale, offset) for scale, offset in [(1, 0), (1e-3, 0), (4, 0), (0, 0.7)]),
    ],
)
def test_pytorch_in_the_narrow_type_passes(name, declared, scale, offset):
    function, shapes = KERNELS[name]
    inputs = draw(*shapes, scale=scale, offset=offset)
    for style in (eagerly, at_the_ends):
        kernel = style(fused_attention if function is attend else function, FORMATS[declared])
        judged = comparisons(function, kernel, inputs, declared, backward=True, probe="random")
        assert judged or (declared, name, scale) == ("half", "rms norm", 1e-3)  # which overflows
        for target, found in judged.items():
            assert found.status == "pass", (style.__name__, target, found.describe())


@pytest.mark.parametrize("name", KERNELS)
def test_a_kernel_that_truncates_passes(name):
    function, shapes = KERNELS[name]
    inputs, precision = tuple(draw(*shapes)), precision_of(torch.float32, "bfloat16")
    wanted, (upstream,) = (True,) * len(inputs), draw(function(*inputs).shape, seed=1)
    with CutCasts():
        kernel = at_the_ends(function, torch.bfloat16)
        results = run(Case(kernel, inputs, wanted, upstream, precision), torch.float32)
    judge = Judge(Case(function, inputs, wanted, upstream, precision))
    for target, got in results.items():
        assert judge.finding(target, got.detach()).comparison.status == "pass", target


@pytest.mark.parametrize("source", SOURCES)
def test_every_kind_of_expression_can_be_declared(source):
    case = make_case(source, declared="bfloat16")
    kernel = at_the_ends(case.function, torch.bfloat16)
    if not case.function(*case.inputs).is_floating_point():
        kernel = case.function
    judge = Judge(case)
    for target, got in run(Case(kernel, *list(vars(case).values())[1:]), torch.float32).items():
        assert judge.finding(target, got.detach()).comparison.status == "pass", target


def summed_in(dtype, a, b, step=1):
    total = torch.zeros(len(a), b.shape[1], dtype=dtype)
    for k in range(0, len(b), step):
        total = (total.float() + a[:, k : k + step] @ b[k : k + step]).to(dtype)
    return total.float()


def without_rescale(q, k, v):
    top, total, out = torch.tensor(-math.inf), 0, 0
    for keys, values in zip(k.split(64, -2), v.split(64, -2), strict=True):
        scores = q @ keys.mT / 8
        new = torch.maximum(top, scores.amax(-1, keepdim=True))
        total = total * (top - new).exp() + (scores - new).exp().sum(-1, keepdim=True)
        out, top = out + (scores - new).exp() @ values, new
    return out / total


def one_wrong_element(a, b):
    product = a @ b
    product[3, 5] += 8
    return product


LONG_PRODUCT = torch.matmul, [(16, 4096), (4096, 16)]
DECODING = attend, [(1, 2, 1, 64), (1, 2, 8192, 64), (1, 2, 8192, 64)]
EIGHT_HEADS = attend, [(1, 8, 1, 32), (1, 8, 8192, 32), (1, 8, 8192, 32)]
FAULTS = {
    "30% too large": (LONG_PRODUCT, lambda a, b: 1.3 * (a @ b)),
    "3% too large": (LONG_PRODUCT, lambda a, b: 1.03 * (a @ b)),
    "3% too small": (LONG_PRODUCT, lambda a, b: 0.97 * (a @ b)),
    "four terms dropped": (LONG_PRODUCT, lambda a, b: a[:, :-4] @ b[:-4]),
    "one wrong element": (LONG_PRODUCT, one_wrong_element),
    "sums in bfloat16": (LONG_PRODUCT, lambda a, b: summed_in(torch.bfloat16, a, b, 32)),
    "zeros": (DECODING, lambda q, k, v: 0 * q),
    "no rescale": (DECODING, without_rescale),
    "scale 3% off": (DECODING, lambda q, k, v: attend(q, k, v, scale=1.03 / 8)),
    "15 keys dropped": (EIGHT_HEADS, lambda q, k, v: attend(q, k[:, :, :-15], v[:, :, :-15])),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_fails_in_bfloat16(name):
    (function, shapes), kernel = FAULTS[name]
    inputs = draw(*shapes)
    assert status(function, at_the_ends(function, torch.bfloat16), inputs, "bfloat16") == "pass"
    assert status(function, at_the_ends(kernel, torch.bfloat16), inputs, "bfloat16") == "fail"


def test_rotary_angles_stay_in_float_whether_made_inside_or_given():
    def rotary(x, positions, frequencies, hold=lambda angles: angles):
        angles = hold(positions[:, None] * frequencies)
        a, b = x.chunk(2, -1)
        return torch.cat(
            [a * angles.cos() - b * angles.sin(), b * angles.cos() + a * angles.sin()], 1
        )

    def kernel(shift=0, **options):
        return lambda x, p, f: (
            rotary(x.bfloat16().float(), p + shift, f, **options).bfloat16().float()
        )

    for positions in (torch.arange(8000, 8016), torch.arange(8000.0, 8016)):
        inputs = (*draw((16, 64)), positions, 10000 ** -(torch.arange(32) / 32))
        assert status(rotary, kernel(), inputs, "bfloat16") == "pass"
        assert status(rotary, kernel(shift=1), inputs, "bfloat16") == "fail"
        assert status(rotary, kernel(hold=lambda x: x.half().float()), inputs, "bfloat16") == "fail"


def test_tf32_rounds_only_the_operands_of_products():
    def kernel(a, b):
        return a.half().float() @ b.half().float()

    inputs = draw(*LONG_PRODUCT[1])
    assert status(torch.matmul, kernel, inputs, "tf32") == "pass"
    assert status(torch.matmul, lambda a, b: kernel(a, b) * 1.005, inputs, "tf32") == "fail"
    assert status(torch.matmul, at_the_ends(torch.matmul, torch.bfloat16), inputs, "tf32") == "fail"


def quantised(x, bits=8, block=32):
    blocks = x.unflatten(-1, (-1, block))
    step = blocks.abs().amax(-1, keepdim=True) / (2 ** (bits - 1) - 1)
    return ((blocks / step).round() * step.half().float()).flatten(-2)


def cubic_exp(x):
    whole = (x * math.log2(math.e)).round()
    rest = x - whole * math.log(2)
    return (1 + rest * (1 + rest * (0.5 + rest / 6))) * 2**whole


def short_rsqrt(x):
    return (x.rsqrt().view(torch.int32) & -2048).view(torch.float32)


SHORT_PRODUCT = [(16, 512), (512, 16)]
ON_PURPOSE = {
    "half sums": (
        (torch.matmul, SHORT_PRODUCT, lambda a, b: summed_in(torch.half, a, b)),
        Declaration(accumulator="half"),
    ),
    "8-bit input": (
        (torch.matmul, SHORT_PRODUCT, lambda a, b: quantised(a) @ b),
        Declaration(quantised=(Quantisation(0, 8, 32),)),
    ),
    "8-bit operands": (
        (torch.matmul, SHORT_PRODUCT, lambda a, b: quantised(a) @ quantised(b.T).T),
        Declaration(quantised=(Quantisation(None, 8, 32),)),
    ),
    "cubic exp in softmax": (
        (lambda x: x.softmax(-1), [(8, 200)], lambda x: F.normalize(cubic_exp(x), 1, -1)),
        Declaration(approximate=(("exp", 8e-4),)),
    ),
    "cubic exp in silu": (
        (F.silu, [(8, 200)], lambda x: x / (1 + cubic_exp(-x))),
        Declaration(approximate=(("exp", 8e-4),)),
    ),
    "12-bit rsqrt": (
        (
            lambda x: F.rms_norm(x, [64], eps=1e-5),
            [(50, 64)],
            lambda x: x * short_rsqrt(x.square().mean(-1, keepdim=True) + 1e-5),
        ),
        Declaration(approximate=(("rsqrt", 2**-12),)),
    ),
}


@pytest.mark.parametrize("name", ON_PURPOSE)
@pytest.mark.parametrize("offset", [0, 3])
def test_what_is_done_on_purpose_passes_once_declared_and_hides_no_fault(name, offset):
    (function, shapes, kernel), declared = ON_PURPOSE[name]
    inputs = draw(*shapes, offset=offset)
    assert status(function, kernel, inputs, None) == "fail"
    assert status(function, kernel, inputs, declared) == "pass"
    if not offset:
        assert status(function, lambda *xs: kernel(*xs) * 1.05, inputs, declared) == "fail"


def test_the_judge_knows_when_it_is_blind():
    def sees(inputs):
        precision = precision_of(torch.float32, "bfloat16")
        case = Case(lambda x: x - x.mean(), inputs, (True,), torch.ones(64), precision)
        return Judge(case).can_see(VALUE), Judge(case).can_see(Target("gradient", 0))

    assert sees(tuple(draw((64,)))) == (True, False)  # the mean takes a constant gradient away
    assert sees(tuple(draw((64,), offset=1000))) == (False, False)


def test_a_row_that_a_finite_mask_hides_leaves_the_other_rows_checked():
    mask = torch.zeros(8, 8).masked_fill(torch.ones(8, 8).triu(1).bool(), -1e9)
    mask[:, :2] = -1e9
    inputs = [*draw(*[(1, 2, 8, 16)] * 3), mask]
    right = at_the_ends(attend, torch.bfloat16)
    assert status(attend, right, inputs, "bfloat16") == "pass"
    assert status(attend, lambda *xs: right(*xs) * 1.1, inputs, "bfloat16") == "fail"
