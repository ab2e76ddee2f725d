"""The bound accepts PyTorch's own float32 and float64 results, and is tight enough to matter."""

import math

import pytest
import torch
import torch.nn.functional as F
from tinytensor_check._judge.compare import compare
from tinytensor_check._rounding.bound.ledger import Estimate, Ledger
from tinytensor_check._rounding.case import VALUE, Case, Target, run
from tinytensor_check._rounding.evaluate import evaluate
from tinytensor_check._rounding.precision import precision_of

# One expression for each way in which the library spells an op, over the operands below.
EXPRESSIONS = """
x + y; x - row; 2 - x; 0.1 / positive; x * y; x / positive; -x; x * 0.1; torch.add(x, y, alpha=0.3)
x ** 2; x ** 3.0; positive ** 2.5; positive ** -0.5; positive ** unit; 2 ** unit; x ** 0
unit.exp(); positive.log(); positive.log1p(); positive.sqrt(); positive.rsqrt(); x.abs()
unit.sin(); unit.cos(); x.erf(); x.tanh(); x.sigmoid(); x.reciprocal()
x.div(y, rounding_mode='floor'); x.div(0.3, rounding_mode='trunc'); index // 3
x.clamp(-0.2, 0.7); x.clamp(min=y); x.clamp(max=0.1); torch.maximum(x, y); torch.minimum(x, row)
torch.where(mask, x, y); torch.where(mask, x, 0.1); x.masked_fill(mask, 0.1)
x == y; x != y; x < 0.1; x <= y; x > y; x >= 0; ~mask; mask & (x > 0); index + 1; index / 3
x.sum(); x.sum(1); x.mean(); image.mean((2, 3), True); x.var(1); x.var(); x.std(0, correction=0)
x.max(); x.min(); x.max(1).values; x.min(1).indices; x.amax(1); x.amin((0, 1)); x.argmax(1)
x.argmin(); x.logsumexp(1); x.cumsum(1); x.topk(2).values; x.topk(2, largest=False).indices
x.cumprod(1); (x * y).relu().cumprod(0); x[0, 0].cumprod(0); index.cumprod(1); x.prod(1); row.prod()
x @ y.T; x @ row; row @ row; row @ x.T; image @ image; image @ y.T; mask.sum(); index.cumsum(0)
x.T.reshape(-1); image.flatten(1); image.permute(3, 1, 0, 2); x[None].squeeze(0); x.repeat(2, 2)
row.expand(3, 6); x.narrow(1, 1, 2); x.select(0, 1); x[::2, 1:]; x.split(3)[1]; x.flip(0)
torch.cat([x, y]); torch.stack([x, y], 1); x.tril(); x.triu(1); x.gather(1, index); x[index]
x.index_select(1, labels); x.scatter_add(1, index, y); x.slice_scatter(y[:2], 0, 1, 3); x.clone()
x.diagonal(1); x.diagonal_scatter(channel, 1); x.unfold(1, 3, 2); x.nansum(1); x.median()
x.sort(stable=True).values; (x * y).sort(1, True).indices; x.cummax(1).indices; x.cummin(0).values
torch.searchsorted(row.sort().values, x * 0.1); torch.bucketize(x, row.sort().values, right=True)
x.scatter(1, index, y); x.scatter_reduce(1, index, y, 'amax'); y.scatter_reduce(1, index, y, 'prod')
x.scatter_reduce(1, index, y, 'mean'); x.scatter_reduce(1, index, y, 'amin', include_self=False)
x.softmax(1); x.log_softmax(0); x.masked_fill(mask & (index > 0), -math.inf).softmax(1)
F.relu(x); F.leaky_relu(x, 0.1); F.prelu(image, channel); F.gelu(x); F.gelu(x, approximate='tanh')
F.silu(x); F.softplus(x); F.softplus(x, 2.0, 1.0); F.linear(x, y); F.linear(image, y, channel)
F.linear(row, y, channel); F.conv1d(image[:, :, 0], kernel[:, :, 0], channel, 2)
F.conv2d(image, kernel, channel, 2, 1); F.conv2d(image[0], kernel[:, :2], None, 1, 2, 2, 2)
F.conv2d(image, kernel, padding='same'); F.conv_transpose2d(image, kernel, channel, 2, 1, 1)
F.max_pool2d(image, 3, 2, 1); F.avg_pool2d(image, 3, 2, 1, True, False); F.avg_pool2d(image, 2)
F.adaptive_avg_pool2d(image, 4); F.adaptive_avg_pool2d(image, 1); F.adaptive_avg_pool2d(image, 9)
F.interpolate(image, scale_factor=2); F.interpolate(image[None], (3, 7, 9), mode='nearest-exact')
F.interpolate(image[0], 11, mode='linear'); F.interpolate(image, (4, 11), mode='bilinear')
F.interpolate(image, 9, mode='bicubic', align_corners=True); F.unfold(image, 3, 1, 1, 2)
F.interpolate(image[None], scale_factor=1.7, mode='trilinear'); F.fold(x, (3, 4), 2)
F.interpolate(image, 2, mode='bilinear', antialias=True); F.interpolate(image[None], 5)
F.interpolate(image, (2, 9), mode='bicubic', antialias=True)
F.ctc_loss(unit.T[:, None].log_softmax(2), labels[None] % 3 + 1, [6], [2], reduction='none')
F.batch_norm(image, None, None, channel, channel, True); F.batch_norm(x, None, None, training=True)
F.batch_norm(image, channel.detach(), channel.detach().abs(), channel, channel)
F.layer_norm(x, [6], row, row); F.layer_norm(image, [6, 6]); F.rms_norm(x, [6], row, 1e-5)
F.group_norm(image, 2, channel, channel); F.group_norm(image, 1); F.rms_norm(x, [6], eps=1e-6)
F.embedding(index, x); F.embedding(index, x, 1); F.embedding(index, x, scale_grad_by_freq=True)
F.pad(image, (1, -1), value=0.1); F.pad(image, (1, 2, 1, 0), 'reflect')
F.pad(image, (1, 2, 1, 0), 'replicate'); F.pad(image, (1, 2, 1, 0), 'circular')
F.pad(image[0], (1, 2), 'reflect'); F.pad(image[None], (1, 2, 1, 0, 1, 1), 'replicate')
F.scaled_dot_product_attention(unit[None], unit[None], y[None], is_causal=True)
F.scaled_dot_product_attention(unit, unit, y, mask[:, :4], scale=0.3)
F.cross_entropy(x, labels); F.cross_entropy(x, labels, row.detach().abs(), label_smoothing=0.1)
F.cross_entropy(x, labels, ignore_index=1, reduction='none'); F.cross_entropy(x, unit.sigmoid())
F.cross_entropy(image, index[:2, None].expand(2, 6, 6)); F.nll_loss(x, labels, reduction='sum')
F.mse_loss(x, y); F.l1_loss(x, y); F.huber_loss(x, y, delta=0.7); F.huber_loss(x, y, 'none')
F.binary_cross_entropy_with_logits(x, unit.sigmoid())
F.binary_cross_entropy_with_logits(x, unit.detach().abs(), pos_weight=row.detach().abs())
(index * 16.0 + 3) % 16; x.remainder(0.7); x.fmod(y); x.detach() // 0.3; (index / 2).floor()
F.elu(y, 0.7); F.celu(y, 0.7); F.selu(y); F.hardtanh(y, -0.5, 2.0); F.hardsigmoid(x); F.mish(x)
F.hardswish(y); F.softplus(x, -1.0, 40.0); x.sign(); x.ceil(); x.round(); x.trunc(); unit.tan()
x.atan(); unit.sinh(); unit.cosh(); x.asinh(); (unit / 4).asin(); (unit / 4).acos(); unit.sinc()
(unit / 4).atanh(); (positive + 1.5).acosh(); unit.expm1(); positive.log2(); positive.log10()
x.erfc(); (unit / 4).erfinv(); unit.sigmoid().logit(); positive.lgamma(); positive.digamma()
positive.polygamma(2); x.atan2(y); x.hypot(y); x.copysign(y); x.copysign(-1.0); x.logaddexp(y)
x.xlogy(positive); F.binary_cross_entropy(unit.sigmoid(), unit.T.reshape(4, 6).sigmoid())
x.to(torch.int64); mask.to(x.dtype); x.lerp(y, 0.1); x * torch.arange(6); F.relu(x @ y.T).sum(0)
F.max_pool2d(F.conv2d(image, kernel).relu(), 2); (x * y).amax(1); (x + y).max(1).values
"""
SOURCES = [each.strip() for line in EXPRESSIONS.strip().splitlines() for each in line.split(";")]


def make_case(source, dtype=torch.float32, scale=1.0, declared=None, **given):
    generator = torch.Generator().manual_seed(1)

    def normal(*shape):
        return torch.randn(shape, generator=generator, dtype=dtype) * scale

    operands = {
        "x": normal(4, 6),
        "y": normal(4, 6),
        "row": normal(6),
        "channel": normal(4),
        "image": normal(2, 4, 6, 6),
        "kernel": normal(4, 4, 3, 3),
        "positive": normal(4, 6).abs(),
        "unit": normal(4, 6) / scale,
        "mask": normal(4, 6) > 0,
        "index": torch.randint(0, 4, (4, 6), generator=generator),
        "labels": torch.tensor([1, 5, 0, 5]),
    } | given
    names = [name for name in compile(source, "", "eval").co_names if name in operands]
    function = eval(f"lambda {', '.join(names)}: {source}", {"torch": torch, "F": F, "math": math})
    inputs = tuple(operands[name] for name in names)
    value = function(*(each.clone() for each in inputs))
    upstream = torch.randn(value.shape, generator=generator, dtype=dtype)
    return Case(function, inputs, (True,) * len(inputs), upstream, precision_of(dtype, declared))


def judge(case, kernel=None):
    """Compares `kernel`, or else the case's own function, run in the case's type."""
    evaluation = evaluate(case)
    other = Case(kernel or case.function, *list(vars(case).values())[1:])
    results = run(other, case.precision.dtype)
    return {key: compare(got.detach(), evaluation[key]) for key, got in results.items()}


@pytest.mark.parametrize("source", SOURCES)
def test_pytorch_passes_without_the_fallback(source):
    for dtype, scale in [(torch.float32, s) for s in (1e-3, 1.0, 100.0)] + [(torch.float64, 1.0)]:
        for target, comparison in judge(make_case(source, dtype, scale)).items():
            assert (comparison.status, comparison.fallback) == ("pass", None), (scale, target)
            assert scale != 1.0 or not comparison.coarse, target


@pytest.mark.parametrize("source", [s for s in SOURCES if "x" in compile(s, "", "eval").co_names])
def test_special_values_pass(source):
    if "cumprod" in source and torch.__version__ < "2.13":
        pytest.skip("under a dispatch mode, this PyTorch's cumprod has other gradients at inf")
    x = make_case("x").inputs[0]
    x[0, :4] = torch.tensor([0.0, -0.0, 1e-40, 1e30])
    x[1, 0], x[2, 1], x[3, 2] = math.inf, -math.inf, math.nan
    if "int64" in source:
        x = x.nan_to_num(0, 0, 0).clamp(-1e9, 1e9)  # other casts are undefined
    # With AVX-512, oneDNN's gelu(inf) is NaN, which is wrong. PyTorch's own kernel gives inf.
    with torch.backends.mkldnn.flags(enabled="gelu" not in source, allow_tf32=None):
        comparisons = judge(make_case(source, x=x))
    for target, comparison in comparisons.items():
        assert (comparison.status, comparison.fallback) == ("pass", None), (target, comparison)


def test_a_rotation_by_complex_numbers_takes_the_fallback():
    pairs = "torch.view_as_complex((x * 0.1).float().reshape(4, 3, 2))"
    case = make_case(f"torch.view_as_real({pairs} * torch.polar(torch.ones(3), torch.arange(3.0)))")
    assert {each.status for each in judge(case).values()} == {"pass"}
    for comparison in judge(case, lambda x: case.function(x) * 1.001).values():
        assert comparison.status == "fail"
        assert "complex numbers" in comparison.fallback


def one_pass_variance(x):
    return (x * x).mean(1) - x.mean(1) ** 2


@pytest.mark.parametrize(
    ("source", "kernel", "given"),
    [
        ("F.gelu(x)", lambda x: F.gelu(x, approximate="tanh"), {}),
        ("x.var(1)", lambda x: x.var(1, correction=0), {}),
        ("x.var(1, correction=0)", one_pass_variance, {"x": 40000 + torch.arange(4.0)[None]}),
        ("F.layer_norm(x, [6])", lambda x: F.layer_norm(x, [6], eps=1e-3), {}),
        ("x @ y.T", lambda x, y: x.half().float() @ y.T, {}),
        ("x.exp()", lambda x: x.exp() * (1 + 1e-5), {}),
        (
            "x.softmax(1)",
            lambda x: x.exp() / x.exp().sum(1, True),
            {"x": torch.tensor([[89.0, 0]])},
        ),
    ],
)
def test_small_faults_fail(source, kernel, given):
    assert judge(make_case(source, **given), kernel)[VALUE].status == "fail"


def test_a_large_mask_does_not_hide_the_rest_of_its_row():
    case = make_case("(x - 1e9 * (index == 0)).softmax(1)")
    assert not judge(case)[VALUE].coarse


def test_a_running_sum_of_a_million_equal_terms_passes_as_coarse():
    x = torch.full((10**6,), 0.1)
    running = torch.tensor(x.numpy().cumsum(dtype="float32")[-1])
    comparison = compare(running, evaluate(make_case("x.sum()", x=x)).value)
    assert abs(running.item() - 1e5) > 900
    assert (comparison.status, comparison.coarse) == ("pass", True)


@pytest.mark.parametrize("factors", [(1e-30, 1e-30, 1e30, 1e30), (1e30, 1e30, 1e-30, 1e-30)])
def test_a_running_product_may_leave_the_range_on_its_way(factors):
    x = torch.tensor(factors)
    running = torch.stack([x[0], x[0] * x[1], x[0] * x[1] * x[2], x[0] * x[1] * x[2] * x[3]])
    assert compare(running, evaluate(make_case("x.cumprod(0)", x=x)).value).status == "pass"


@pytest.mark.parametrize("source", ["x.cumprod(1)", "(x * y).relu().cumprod(1)", "x.prod(1)"])
def test_a_product_that_is_slightly_off_fails(source):
    case = make_case(source)
    comparisons = judge(case, lambda *inputs: case.function(*inputs) * 1.0001)
    assert {each.status for each in comparisons.values()} == {"fail"}


def test_a_float32_threshold_is_compared_as_float32():
    case = make_case("x > 0.1", x=torch.tensor([0.1]))
    assert evaluate(case).value.reference.tolist() == [False]


def test_either_side_of_a_near_tie_passes():
    x, y = torch.tensor([1 / 3, 2.0]), torch.tensor([3.0, 2.0])
    case = make_case("F.relu(x * y - 1)", x=x, y=y)
    assert run(case, torch.float32)[Target("gradient", 0)][0] == 0
    assert evaluate(case).gradients[0].reference[0] != 0
    assert {each.status for each in judge(case).values()} == {"pass"}


def test_a_primitive_with_no_rule_falls_back():
    case = make_case("torch.special.i1e(positive)")
    comparison = judge(case)[VALUE]
    assert comparison.status == "pass"
    assert "cannot follow special_i1e" in comparison.fallback
    assert judge(case, lambda x: torch.special.i1e(x) * 1.001)[VALUE].status == "fail"


@pytest.mark.parametrize(
    ("declared", "dtype"),
    [("tf32", torch.half), ("half", torch.half), ("bfloat16", torch.bfloat16)],
)
def test_a_declared_precision_is_allowed_for(declared, dtype):
    def kernel(x, y):
        return x.to(dtype).float() @ y.to(dtype).float().T

    case = make_case("x @ y.T", declared=declared)
    assert {each.status for each in judge(case, kernel).values()} == {"pass"}
    assert judge(case, lambda x, y: 1.2 * kernel(x, y))[VALUE].status == "fail"
    assert judge(make_case("x @ y.T"), kernel)[VALUE].status == "fail"


def test_nan_matches_only_nan_and_overflow_is_unchecked():
    expected = evaluate(make_case("x.exp()", x=torch.tensor([math.nan, 100.0, 0.0]))).value
    comparison = compare(torch.tensor([math.nan, math.inf, 1.0]), expected)
    assert (comparison.status, comparison.unchecked) == ("pass", 1)
    assert compare(torch.tensor([0.0, math.inf, 1.0]), expected).status == "fail"
    assert compare(torch.tensor([math.nan, math.inf, math.nan]), expected).status == "fail"


def winograd(x, kernel, points):
    """F(m x m, 3 x 3) in float32, for an image that whole tiles cover, from its sample points."""
    size = len(points) + 1

    def evaluation(count):
        rows = [[point**power for power in range(count)] for point in points]
        return torch.tensor([*rows, [0] * (count - 1) + [1]], dtype=torch.float64)

    out, taps = evaluation(size - 2).T.float(), evaluation(3).float()
    pixels = evaluation(size).inverse().T.float()
    tiles = x.unfold(2, size, size - 2).unfold(3, size, size - 2)
    mixed = torch.einsum("nchwij,ocij->nohwij", pixels @ tiles @ pixels.T, taps @ kernel @ taps.T)
    return (out @ mixed @ out.T).transpose(3, 4).flatten(4).flatten(2, 3)


@pytest.mark.parametrize("points", [(0, 1, -1), (0, 1, -1, 2, -2), (0, 1, -1, 2, -2, 0.5, -0.5)])
@pytest.mark.parametrize("channels", [1, 3, 32])
def test_winograd_passes_undeclared(points, channels):
    generator = torch.Generator().manual_seed(channels)
    image = torch.randn(4, channels, 26, 26, generator=generator)
    kernel = torch.randn(8, channels, 3, 3, generator=generator)
    for x, taps in [(image, kernel), (image + 50, kernel), (image.relu() ** 4, kernel.relu())]:
        case = make_case("F.conv2d(image, kernel)", image=x, kernel=taps)
        for comparison in judge(case, lambda x, w: winograd(x, w, points)).values():
            assert comparison.status == "pass", comparison.ratio
    if len(points) == 5:  # F(4 x 4, 3 x 3) also covers a 10 x 10 image
        small = make_case("F.conv2d(image, kernel)", image=image[..., :10, :10], kernel=kernel)
        assert judge(small, lambda x, w: winograd(x, w, points))[VALUE].status == "pass"
    case = make_case("F.conv2d(image, kernel)", image=image, kernel=kernel)
    assert judge(case, lambda x, w: F.conv2d(x.half().float(), w))[VALUE].status == "fail"


@pytest.mark.parametrize("lowest", ["torch.finfo(x.dtype).min", "torch.finfo(torch.float32).min"])
@pytest.mark.parametrize("form", ["x.masked_fill(index == 0, {})", "(x + (index == 0) * {})"])
def test_a_mask_of_the_lowest_number_leaves_its_row_checked(form, lowest):
    case = make_case(f"{form.format(lowest)}.softmax(1)")
    for comparison in judge(case).values():
        assert (comparison.status, comparison.unchecked, comparison.coarse) == ("pass", 0, False)


def test_at_its_bound_a_clamp_may_pass_the_gradient_on_or_not():
    case = make_case("x.clamp(0, 1)", x=torch.tensor([0.0, 1.0, 0.5, 2.0]))
    expected = evaluate(case).gradients[0]
    for passed_on, status in [([1, 1, 1, 0], "pass"), ([0, 0, 1, 0], "pass"), ([1] * 4, "fail")]:
        assert compare(case.upstream * torch.tensor(passed_on), expected).status == status


@pytest.mark.parametrize("source", ["x.norm(dim=1)", "F.normalize(x)", "x.std(1)"])
def test_nan_fails_where_the_bound_knows_nothing_and_pytorch_has_a_number(source):
    case = make_case(source, x=torch.tensor([[0.0, 0.0], [3.0, 4.0]]))
    right = run(case, torch.float32)[Target("gradient", 0)]
    assert right.isfinite().all()
    expected = evaluate(case).gradients[0]
    assert compare(right, expected).status == "pass"
    assert compare(right.index_fill(0, torch.tensor(0), math.nan), expected).status == "fail"


def test_a_cast_inside_an_expression_allows_for_one_step_of_that_format():
    case = make_case("(x * y).bfloat16().float()")
    assert judge(case)[VALUE].status == "pass"
    assert judge(case, lambda x, y: case.function(x, y) * 1.02)[VALUE].status == "fail"


@pytest.mark.parametrize(
    ("source", "kernel"),
    [
        ("F.softplus(x)", lambda x: torch.where(x > 20, x, (1 + x.clamp(max=20).exp()).log())),
        ("F.logsigmoid(x)", lambda x: x.clamp(max=0) - (1 + (-x.abs()).exp()).log()),
    ],
)
def test_a_logarithm_of_one_plus_a_power_passes(source, kernel):
    case = make_case(source, scale=10.0)
    assert judge(case, kernel)[VALUE].status == "pass"
    assert judge(case, lambda x: kernel(x) + 1e-5)[VALUE].status == "fail"


def test_an_estimate_that_is_a_slice_is_read_back_from_its_own_start():
    ledger, value = Ledger(), torch.zeros(3)
    errors = torch.arange(6.0, dtype=torch.float64)[3:]
    ledger.write(value, Estimate(errors, errors))
    assert ledger.read(value[1:]).tight.tolist() == [4.0, 5.0]
