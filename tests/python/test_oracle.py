"""The ops agree with PyTorch on its own op samples, and on cases that those leave out."""

import functools
import importlib.util

import pytest
import torch

if importlib.util.find_spec("tinytensor_oracle"):
    import op_list
    import op_oracle
    import op_sweep
else:
    op_list = op_oracle = op_sweep = None

NAMES = op_oracle.oracle.names() if op_oracle else ["none"]
TAKE_NO_TENSOR = {"arange", "eye", "full", "ones", "zeros"}


@pytest.fixture(autouse=True)
def built(missing):
    if op_oracle is None:
        missing("the oracle module is not built; ./run build makes it")


@pytest.mark.parametrize("name", NAMES)
def test_samples_agree_and_error_inputs_throw(name):
    tally = op_oracle.check(name)
    assert tally.samples > tally.refused.total()
    assert not tally.problems, "\n".join(tally.problems[:10])


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.filterwarnings("ignore")
def test_some_reference_inputs_and_extreme_elements_agree(name):
    """tests/python/op_sweep.py runs them all."""
    if op_oracle.ON_GPU:
        pytest.skip("the sweep is of the CPU's kernels; tests/cuda has a scenario of its own")
    references = op_sweep.check_reference_inputs(name, 6)
    extremes = op_sweep.check_extremes(name, 6)
    has_floats = op_oracle.takes_floats(op_oracle.infos_of(name)[0]) and name not in TAKE_NO_TENSOR
    assert extremes.ran > 0 or not has_floats
    problems = references.problems + extremes.problems
    assert not problems, "\n".join(problems[:10])


@pytest.mark.parametrize(
    ("ours", "theirs", "extreme"),
    [
        ("amin", "amax", 1e20),
        ("amax", "sum", 1e20),
        ("tanh", "relu", torch.inf),
        ("relu", "neg", torch.nan),
    ],
)
def test_the_sweep_notices_a_wrong_op(ours, theirs, extreme):
    call = (torch.linspace(-3, 3, 6, requires_grad=True),), {}
    plant = functools.partial(op_sweep.planted, call, 0, 2)
    assert op_sweep.compare_extreme(ours, op_oracle.infos_of(theirs)[0], plant, extreme)


def test_nearly_every_sample_runs():
    if op_oracle.SUBSET:
        pytest.skip("the share is of all the samples, not of a subset")
    tallies = [op_oracle.check(name) for name in NAMES]
    refused = sum(tally.refused.total() for tally in tallies)
    assert refused <= 0.02 * sum(tally.samples for tally in tallies)


def test_the_list_in_the_docs_and_the_figure_in_the_readme_are_current(source_dir):
    page = op_list.PAGE.read_text()
    if op_oracle.SUBSET or op_list.VERSION not in page:
        pytest.skip("the list counts every sample, of another PyTorch version")
    assert page == op_list.text(), "run tests/python/op_list.py"
    assert op_list.figure() in (source_dir / "README.md").read_text()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_comparison_notices_a_wrong_op(dtype):
    call = (torch.linspace(-3, 3, 20, dtype=dtype, requires_grad=True),), {}
    (gelu,) = op_oracle.infos_of("gelu")
    found = op_oracle.compare("silu", gelu, call, dtype, 2, op_oracle.as_given)
    assert {problem[:12] for problem in found} == {"output 0 has", "derivative 1", "derivative 2"}


def further_calls():
    """(op, arguments, keywords, highest derivative), with tensors in float64."""
    generator = torch.Generator().manual_seed(0)

    def fixed(*shape):
        return torch.randn(shape, generator=generator, dtype=torch.float64)

    def x(*shape):
        return fixed(*shape).requires_grad_()

    def exactly(*values):
        return torch.tensor(values, dtype=torch.float64, requires_grad=True)

    attend = "scaled_dot_product_attention"
    binary = "binary_cross_entropy_with_logits"
    seen = torch.tensor([[1, 0, 1, 1], [0, 0, 0, 0], [0, 1, 0, 0]]).bool()
    hidden = fixed(3, 4).masked_fill(~seen, -torch.inf).requires_grad_()
    inf, nan = torch.inf, torch.nan
    twice = [
        (attend, (x(2, 3, 5), x(2, 4, 5), x(2, 4, 6)), {"attn_mask": seen}),
        (attend, (x(2, 3, 5), x(2, 4, 5), x(2, 4, 6)), {"attn_mask": hidden, "scale": -0.3}),
        (attend, (x(2, 6, 3, 5), x(2, 2, 4, 5), x(2, 3, 4, 7)), {"enable_gqa": True}),
        (attend, (x(3, 1, 9, 5), x(2, 4, 5), x(4, 1, 1, 4, 2)), {"is_causal": True}),
        (attend, (x(2, 3, 5), x(2, 0, 5), x(2, 0, 6)), {}),
        ("cross_entropy", (x(4, 3, 2), x(4, 3, 2)), {"weight": fixed(3), "label_smoothing": 0.2}),
        ("cross_entropy", (x(3), x(3)), {"reduction": "none"}),
        (binary, (exactly(-200, -30, 0, 30, 200), exactly(0, 1, 0.5, 1, 0)), {"reduction": "none"}),
        (binary, (x(3, 4), x(3, 4)), {"weight": fixed(3, 1), "pos_weight": fixed(4)}),
        ("huber_loss", (x(9), x(9)), {"delta": 0.7}),
        ("l1_loss", (exactly(1, 2, 3), exactly(1, 0, 5)), {}),
        ("conv2d", (x(2, 3, 5, 6), x(2, 3, 2, 4), x(2)), {"padding": "same"}),
        ("conv2d", (x(3, 5, 6), x(2, 3, 4, 3)), {"padding": "same", "dilation": (3, 1)}),
        ("conv1d", (x(2, 3, 5), x(2, 3, 4), x(2)), {"padding": "same"}),
        ("embedding", (x(5, 3), torch.tensor([[1, 4], [1, 0]])), {"padding_idx": -1}),
        ("div", (fixed(1) * 0 + 1, fixed(1) * 0 + 0.1), {"rounding_mode": "floor"}),
        (
            "div",
            (exactly(-7, 7, 6, 1, inf, 3), exactly(2, -2, -2, 0, 2, -inf)),
            {"rounding_mode": "floor"},
        ),
        ("clamp", (exactly(0, 1, 2, 3, 0), exactly(1, 1, 1, 1, 2), exactly(2, 2, 2, 2, 1)), {}),
        ("logsumexp", (exactly([-inf, -inf], [inf, 0], [1000, 1000]), 1), {}),
        ("topk", (exactly(1, nan, inf, -inf, 2), 4), {}),
        ("cumprod", (exactly([0, 2, 3, 4, 5], [2, 3, 0, 4, 0], [0, 0, 2, 0, 3]), -1), {}),
        ("std", (exactly([2, 2, 2], [1, 2, 4]), 1), {}),
        ("var", (x(3, 1), 1), {}),
        ("batch_norm", (x(0, 3), fixed(3), fixed(3), x(3), x(3)), {"training": True}),
        ("group_norm", (x(2, 4, 3, 3), 2, x(4), None), {}),
        ("avg_pool2d", (x(2, 3, 7, 6), 3, 2, 1, True, False), {}),
        ("pad", (x(2, 3, 5), (2, -1), "circular"), {}),
        ("pad", (x(2, 3, 5), (-2, 3), "reflect"), {}),
        ("tril", (x(2, 3, 5), -7), {}),
        ("triu", (x(2, 5, 3), -7), {}),
        ("cat", ([x(0), x(2, 3), x(2, 0), x(2, 1)], -1), {}),
    ]
    # PyTorch's own second derivative leaves out the frequencies, and fails on a lone bias.
    once = [
        ("embedding", (x(5, 3), torch.tensor([1, 4, 1, 1])), {"scale_grad_by_freq": True}),
        ("batch_norm", (x(7, 3), None, None, None, x(3)), {"training": True}),
        ("layer_norm", (x(3, 5), (5,), None, x(5)), {}),
    ]
    return [(*call, 2) for call in twice] + [(*call, 1) for call in once]


@pytest.mark.parametrize(("name", "args", "kwargs", "degree"), further_calls())
@pytest.mark.filterwarnings("ignore")
def test_further_calls_agree(name, args, kwargs, degree):
    info = op_oracle.infos_of(name)[0]
    for dtype, order in [(torch.float32, 1), (torch.float64, degree)]:
        call = op_oracle.map_tensors(lambda x, to=dtype: op_oracle.copy_as(to, x), (args, kwargs))
        assert not op_oracle.compare(name, info, call, dtype, order, op_oracle.with_gaps)
