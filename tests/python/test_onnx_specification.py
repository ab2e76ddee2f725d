"""Corners where ONNX Runtime rounds or has no opinion, against the specification's own formulas."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
import tinytensor_check
import torch
from onnx_jobs import helper, job, model_of, onnx, run_jobs
from safetensors.numpy import load_file
from test_onnx_operators import integers, single

TYPES = onnx.TensorProto
node = helper.make_node


def floats(*values):
    return np.array(values, np.float32)


@pytest.fixture
def run(run_program, tmp_path):
    """The output "y" of each (model, inputs)."""

    def outputs(*cases, command="outputs"):
        folders = [job(tmp_path / str(i), *case) for i, case in enumerate(cases)]
        results = run_jobs(run_program, folders, command)
        return [one if isinstance(one, str) else one["y"] for one in results]

    return outputs


HALF = Fraction(1, 2)
ROUNDINGS = {
    "floor": math.floor,
    "ceil": math.ceil,
    "round_prefer_floor": lambda x: math.ceil(x - HALF),
    "round_prefer_ceil": lambda x: math.floor(x + HALF),
}
# From an output position, the scale, and the lengths of the input and the output.
MAPPINGS = {
    "asymmetric": lambda x, s, n, m: x / s,
    "half_pixel": lambda x, s, n, m: (x + HALF) / s - HALF,
    "pytorch_half_pixel": lambda x, s, n, m: (x + HALF) / s - HALF if m > 1 else 0,
    "half_pixel_symmetric": lambda x, s, n, m: n * HALF * (1 - m / (s * n)) + (x + HALF) / s - HALF,
    "tf_half_pixel_for_nn": lambda x, s, n, m: (x + HALF) / s,
    "align_corners": lambda x, s, n, m: Fraction(x * (n - 1), max(m - 1, 1)),
    "tf_crop_and_resize": lambda x, s, n, m: (
        (n - 1) * (HALF / 2 + HALF * (Fraction(x, m - 1) if m > 1 else HALF))
    ),
}


@pytest.mark.parametrize("mapping", MAPPINGS)
def test_nearest_resize_is_exact(mapping, run):
    cases, expected = [], []
    by_size = [
        (n, Fraction(m, n)) for n, m in [(14, 18), (14, 9), (7, 29), (26, 22), (49, 1), (6, 47)]
    ]
    by_scale = [(n, float(np.float32(s))) for n, s in [(11, 1.5), (23, 0.6), (13, 2.3)]]
    for (n, scale), rounding in itertools.product(by_size + by_scale, ROUNDINGS):
        m = int(n * scale)
        size = [floats(scale)] if isinstance(scale, float) else [None, integers(m)]
        operands = [np.arange(n, dtype=np.float32), floats(0.25, 0.75), *size]
        modes = {"coordinate_transformation_mode": mapping, "nearest_mode": rounding}
        cases.append(single("Resize", operands, **modes))
        places = [MAPPINGS[mapping](x, Fraction(scale), n, m) for x in range(m)]
        expected.append([min(max(ROUNDINGS[rounding](at), 0), n - 1) for at in places])
    assert [y.tolist() for y in run(*cases)] == expected


def test_integers_are_resized(run):
    large = integers(2**63 - 1, -(2**62) - 1)
    edge = np.array([0, 0, 255, 255], np.uint8)
    nearest, mask, linear, cubic = run(
        single("Resize", [large, None, floats(2)]),
        single("Resize", [np.array([True, False]), None, floats(2)]),
        single("Resize", [edge, None, floats(2)], mode="linear"),
        single("Resize", [edge, None, floats(2)], mode="cubic"),
    )
    assert nearest.tolist() == large.repeat(2).tolist()
    assert mask.tolist() == [True, True, False, False]
    assert linear.tolist() == [0, 0, 0, 64, 191, 255, 255, 255]
    # The cubic overshoots both ends of the type's range.
    assert cubic.tolist() == [0, 0, 0, 58, 197, 255, 255, 255]


def there_and_back(x, to):
    nodes = [node("Cast", ["x"], ["narrow"], to=to), node("CastLike", ["narrow", "x"], ["y"])]
    return model_of(nodes, {"x": x}, ["y"]), {"x": x}


def test_a_cast_to_a_narrow_float_rounds(run):
    generator = np.random.default_rng(0)
    anything = generator.integers(0, 2**32, 4000, dtype=np.uint32).view(np.float32)
    ties = floats(2049, 2051, 257, 259, 65519.996, 65520, 2**-25, 3 * 2**-25, 3.4e38)
    x = np.concatenate([floats(0.1, 70000, 1e-9, -np.inf), ties, anything])
    half, brain = run(there_and_back(x, TYPES.FLOAT16), there_and_back(x, TYPES.BFLOAT16))
    assert half[:3].tolist() == [0.0999755859375, np.inf, 0]
    np.testing.assert_array_equal(half, torch.tensor(x).half().float())
    np.testing.assert_array_equal(brain, torch.tensor(x).bfloat16().float())

    (narrow,) = run(there_and_back(np.array([0.1, 1e39]), TYPES.FLOAT), command="doubles")
    assert narrow.tolist() == [float(np.float32(0.1)), np.inf]


def test_cast_like_takes_the_type_in_the_file(run):
    x = floats(300.7, -129, 0.1)

    def like(*nodes, **weights):
        last = node("CastLike", ["x", "model"], ["y"])
        return model_of([*nodes, last], {"x": x}, ["y"], weights), {"x": x}

    small = np.zeros(1, np.int8)
    constant = node("Constant", [], ["model"], value=onnx.numpy_helper.from_array(small))
    *narrowed, wide, half = run(
        like(model=small),
        like(constant),
        like(node("Gather", ["w", "at"], ["model"]), w=small, at=integers(0)),
        like(node("Shape", ["w"], ["model"]), w=small),
        like(node("Neg", ["w"], ["model"]), w=np.zeros(1, np.float16)),
    )
    assert [y.tolist() for y in narrowed] == [[44, 127, 0]] * 3
    assert wide.tolist() == [300, -129, 0]
    assert half.tolist() == x.astype(np.float16).tolist()


@pytest.mark.parametrize("kind", [np.int8, np.uint8, np.int16, np.int32, np.uint32])
def test_narrow_integers_wrap(kind, run):
    x = np.array([np.iinfo(kind).max, np.iinfo(kind).min, 3], kind)
    three = np.array(3, kind)
    total, difference = run(single("Add", [x, x]), single("Sub", [x, three]))
    assert (total.tolist(), difference.tolist()) == ((x + x).tolist(), (x - three).tolist())


def test_pad_keeps_every_digit_of_its_value(run):
    values = [2**63 - 1, -(2**63), 2**53 + 1]
    cases = [single("Pad", [integers(1, 2), integers(1, 1), np.array(one)]) for one in values]
    assert [y.tolist() for y in run(*cases)] == [[one, 1, 2, one] for one in values]


def test_a_length_neither_overflows_nor_vanishes(run):
    x = floats([3e20, 4e20], [3e-30, 4e-30], [0, 0], [np.inf, 1])
    (y,) = run(single("ReduceL2", [x, integers(1)], keepdims=0))
    np.testing.assert_allclose(y, [5e20, 5e-30, 0, np.inf], rtol=1e-6)


def test_a_log_softmax_keeps_a_result_close_to_zero_even_if_written_out(run):
    x = floats([0, -18, -18], [0, 0, -200], [-1, -2, -3])
    nodes = [
        node("Exp", ["x"], ["terms"]),
        node("ReduceSum", ["terms", "axes"], ["total"]),
        node("Log", ["total"], ["shift"]),
        node("Sub", ["x", "shift"], ["y"]),
    ]
    written_out = model_of(nodes, {"x": x}, ["y"], {"axes": integers(1)}), {"x": x}
    expected = torch.tensor(x).double().log_softmax(1)
    for y in run(single("LogSoftmax", [x]), written_out):
        np.testing.assert_allclose(y, expected, rtol=1e-5)


def test_an_input_with_a_default_may_be_given(run):
    x = floats(1, 2)
    nodes = [node("Identity", ["w"], ["same"]), node("Sum", ["x", "w", "same"], ["y"])]
    model = model_of(nodes, {"x": x, "w": x}, ["y"], {"w": floats(10, 20)})
    default, given, wrong = run(
        (model, {"x": x}), (model, {"x": x, "w": x}), (model, {"x": x, "w": floats(1)})
    )
    assert (default.tolist(), given.tolist()) == ([21, 42], [3, 6])
    assert 'input "w" is [1], but the model takes [2]' in wrong


def test_a_gradient_passes_a_narrow_cast_and_pytorch_confirms_it(run_program, tmp_path):
    w, x = floats(0.1, -3.3, 1e-3), floats(1e-3, 2, 3)
    nodes = [
        node("Cast", ["w"], ["half"], to=TYPES.FLOAT16),
        node("Cast", ["half"], ["back"], to=TYPES.FLOAT),
        node("Mul", ["back", "x"], ["y"]),
    ]
    folder = job(tmp_path, model_of(nodes, {"x": x}, ["y"], {"w": w}), {"x": x})
    run_program("onnx_driver", "tune", folder)
    expected = 2 / 3 * w.astype(np.float16).astype(np.float32) * x * x
    np.testing.assert_allclose(
        load_file(folder / "gradients.safetensors")["w"], expected, rtol=1e-6
    )
    verdict = tinytensor_check.check_script(folder / "step.py")
    assert verdict.passed, str(verdict)
