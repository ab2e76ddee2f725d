"""Forms of the operators that the backend suite lacks, against ONNX Runtime."""

import os
import random

import numpy as np
import pytest
from onnx_jobs import (
    assert_same_tensors,
    every_tensor_in_onnx_runtime,
    helper,
    job,
    model_of,
    onnx,
    run_jobs,
)

CASES_EACH = int(os.environ.get("TINYTENSOR_ONNX_CASES", "40"))


def reals(draw, *shape):
    return np.random.default_rng(draw.getrandbits(32)).normal(size=shape).astype(np.float32)


def integers(*values):
    return np.array(values, np.int64)


def single(operator, operands, opset=19, outputs=("y",), **attributes):
    """A model of one node, and its inputs. None is an input that is left out."""
    names = ["" if x is None else f"x{i}" for i, x in enumerate(operands)]
    inputs = {name: x for name, x in zip(names, operands, strict=True) if name}
    node = helper.make_node(operator, names, outputs, **attributes)
    return model_of([node], inputs, outputs, opset=opset), inputs


def window(draw, least_size=1):
    """An image's sizes, and a window's attributes."""
    rank = draw.randint(1, 3)
    kernel = [draw.randint(least_size, 3) for _ in range(rank)]
    attributes = {"kernel_shape": kernel, "strides": [draw.randint(1, size) for size in kernel]}
    if draw.random() < 0.3:
        attributes["auto_pad"] = draw.choice(["VALID", "SAME_UPPER", "SAME_LOWER"])
    else:
        attributes["pads"] = [draw.randrange(size) for size in kernel * 2]
        attributes["dilations"] = [draw.randint(1, 2) for _ in kernel]
    return [draw.randint(5, 7) for _ in kernel], attributes


def convolution(draw):
    image, attributes = window(draw)
    group = draw.choice([1, 2])
    weight = reals(draw, 6, 4 // group, *attributes["kernel_shape"])
    operands = [reals(draw, 2, 4, *image), weight, reals(draw, 6)][: draw.randint(2, 3)]
    return single("Conv", operands, group=group, **attributes)


def transposed_convolution(draw):
    image, attributes = window(draw)
    group = draw.choice([1, 2])
    if "pads" in attributes:
        attributes["output_padding"] = [draw.randrange(step) for step in attributes["strides"]]
    weight = reals(draw, 4, 3, *attributes["kernel_shape"])
    operands = [reals(draw, 2, 4, *image), weight, reals(draw, 3 * group)]
    return single("ConvTranspose", operands, group=group, **attributes)


def pool(draw):
    image, attributes = window(draw)
    attributes["ceil_mode"] = draw.randint(0, 1) if "pads" in attributes else 0
    operator = draw.choice(["MaxPool", "AveragePool"])
    if operator == "AveragePool":
        attributes["count_include_pad"] = draw.randint(0, 1)
    return single(operator, [reals(draw, 2, 3, *image)], opset=22, **attributes)


def resize(draw):
    x = reals(draw, 1, 2, draw.randint(2, 9), draw.randint(2, 9))
    scales = np.array([1, 1, draw.choice([0.5, 1.5, 2]), draw.choice([1.25, 3])], np.float32)
    if draw.random() < 0.25:
        return single("Resize", [x, scales], opset=10, mode=draw.choice(["nearest", "linear"]))
    mapping = draw.choice(["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"])
    sizes = integers(1, 2, draw.randint(2, 12), draw.randint(2, 12))
    by_size = draw.random() < 0.5
    # Nearest ties fall either way with rounding, unless the scale is exact.
    exact = not by_size and mapping != "align_corners"
    mode = draw.choice(["linear", "cubic", *(["nearest"] if exact else [])])
    operands = [x, None, None, sizes] if by_size else [x, None, scales]
    return single("Resize", operands, mode=mode, coordinate_transformation_mode=mapping)


def any_type(draw, *shape):
    x = reals(draw, *shape)
    return draw.choice([x, (x * 100).astype(np.int64), (x * 100).astype(np.int32), x > 0])


def slicing(draw):
    bounds = [integers(draw.randint(-8, 8), draw.randint(-8, 8)) for _ in range(2)]
    bounds[1][0] = draw.choice([bounds[1][0], -(2**63)])
    steps = integers(draw.choice([-2, -1, 1, 3]), draw.choice([-1, 1, 2]))
    return single("Slice", [any_type(draw, 5, 2, 6), *bounds, integers(-1, 0), steps])


def padding(draw):
    mode = draw.choice(["constant", "reflect", "edge", "wrap"])
    pads = integers(*(draw.randint(-1 if mode == "constant" else 0, 2) for _ in range(6)))
    return single("Pad", [reals(draw, 3, 4, 5), pads], mode=mode)


def older_softmax(draw):
    operator = draw.choice(["Softmax", "LogSoftmax"])
    return single(operator, [reals(draw, 2, 3, 4)], opset=11, axis=draw.choice([None, 0, 1, -1]))


def slopes(draw):
    shape = draw.choice([(), (1,), (3,), (3, 1), (3, 1, 1), (1, 3, 1, 1), (3, 1, 1, 1), (3, 3, 3)])
    return single("PRelu", [reals(draw, 3, 3, 3, 3), reals(draw, *shape)])


def casts(draw):
    name = draw.choice(["FLOAT", "BOOL", "INT8", "UINT8", "INT16", "INT32", "INT64"])
    x = draw.choice([reals(draw, 6) > 0, integers(0, -1, 200, 70_000, 2**33 + 5)])
    return single("Cast", [x], to=onnx.TensorProto.DataType.Value(name))


def integer_arithmetic(draw):
    operator = draw.choice(["Div", "Mod", "Max", "Sub", "Equal", "Pow"])
    second = integers(1, 2, 3) if operator == "Pow" else integers(-3, 2, 5)
    return single(operator, [integers(*draw.sample(range(-20, 20), 4)).reshape(4, 1), second])


def recurrence(draw):
    operator, gates = draw.choice([("LSTM", 4), ("GRU", 3), ("RNN", 1)])
    direction = draw.choice(["forward", "reverse", "bidirectional"])
    sides = 2 if direction == "bidirectional" else 1
    attributes = {"direction": direction, "hidden_size": 2, "clip": draw.choice([None, 0.7])}
    lengths = np.array([draw.randint(1, 4) for _ in range(3)], np.int32)
    optional = [reals(draw, sides, 4 * gates), lengths, reals(draw, sides, 3, 2)]
    outputs = ["y", "h"]
    if operator == "LSTM":
        optional += [reals(draw, sides, 3, 2), reals(draw, sides, 6)]
        attributes["input_forget"] = draw.randint(0, 1)
        outputs.append("c")
    elif operator == "GRU":
        attributes["linear_before_reset"] = draw.randint(0, 1)
    else:
        attributes["activations"] = draw.choices(["Relu", "Tanh", "Sigmoid"], k=sides)
    weights = [reals(draw, sides, 2 * gates, size) / 2 for size in (5, 2)]
    operands = [reals(draw, 4, 3, 5), *weights, *(draw.choice([x, x, None]) for x in optional)]
    return single(operator, operands, outputs=outputs, **attributes)


def attention(draw):
    heads = draw.choice([1, 2, 4])
    seen = reals(draw, 3, 5) > -1
    seen[:, 0] = True
    mask = draw.choice([None, seen, reals(draw, 2, 1, 3, 5)])
    fresh = draw.choice([3, 5])
    past = [reals(draw, 2, heads, 2, size) for size in (8, 6)] if fresh == 3 else []
    operands = [reals(draw, 2, 4, 3, 8), *(reals(draw, 2, heads, fresh, size) for size in (8, 6))]
    attributes = {"is_causal": draw.randint(0, 1), "softcap": draw.choice([0.0, 1.5])}
    outputs = ["y", "keys", "values"] if past else ["y"]
    if not past and draw.random() < 0.5:
        return single("Attention", [*operands, mask, None, None, integers(4, 5)], 24, **attributes)
    return single("Attention", [*operands, mask, *past], 23, outputs, **attributes)


def scattering(draw):
    reduction = draw.choice(["add", "mul", "max", "min"])
    depth = draw.randint(1, 3)
    indices = integers(*(draw.randrange(-2, 2) for _ in range(6 * depth))).reshape(2, 3, depth)
    operands = [reals(draw, 2, 3, 4), indices, reals(draw, 2, 3, *(2, 3, 4)[depth:])]
    return single("ScatterND", operands, reduction=reduction)


def integer_product(draw):
    """The sums pass 2^24, where a float would round them."""
    numbers = np.random.default_rng(draw.getrandbits(32))
    size = draw.choice([1, 256, 700])
    a, b = (numbers.integers(200, 256, shape, np.uint8) for shape in [(2, 3, size), (size, 4)])
    zeros = [np.array(3, np.uint8), numbers.integers(0, 9, draw.choice([(), (4,)]), np.uint8)]
    return single("MatMulInteger", [a, b, *zeros[: draw.randint(0, 2)]])


def quantising(draw):
    x = reals(draw, 3, 4) * draw.choice([0, 1, 100]) + draw.choice([0, 0, -5, 5])
    return single("DynamicQuantizeLinear", [x], outputs=["y", "scale", "zero"])


def searching(draw):
    x = np.round(reals(draw, *draw.sample([2, 3, 4], draw.randint(1, 3))))
    x = draw.choice([x, x.astype(np.int32)])
    if draw.random() < 0.5:
        return single("NonZero", [draw.choice([x, x > 0, x > 9])])
    attributes = {"axis": draw.choice([0, -1]), "largest": draw.randint(0, 1)}
    return single("TopK", [x, integers(draw.randint(1, 2))], outputs=["y", "at"], **attributes)


MAKERS = [
    *(convolution, transposed_convolution, pool, resize, slicing, padding, older_softmax, slopes),
    *(casts, integer_arithmetic, recurrence, attention, scattering, integer_product, quantising),
    searching,
]


@pytest.mark.parametrize("make", MAKERS)
def test_random_forms_agree_with_onnx_runtime(make, run_program, tmp_path):
    cases = [make(random.Random(seed)) for seed in range(CASES_EACH)]
    folders = [job(tmp_path / str(seed), *case) for seed, case in enumerate(cases)]
    faults = []
    for (model, inputs), ours in zip(cases, run_jobs(run_program, folders), strict=True):
        try:
            assert_same_tensors(ours, every_tensor_in_onnx_runtime(model, inputs), 2e-5)
        except AssertionError as error:
            faults.append(f"{helper.printable_graph(model.graph)}\n{error}")
    assert not faults, "\n".join(faults)


def test_noise_has_its_mean_and_scale_and_repeats_only_with_a_seed(run_program, tmp_path):
    like = [np.zeros((100, 100), np.float32)]
    cases = [single("RandomNormalLike", like, mean=3.0, scale=2.0, seed=s) for s in (None, 1.0)] * 2
    folders = [job(tmp_path / str(i), *case) for i, case in enumerate(cases)]
    free, seeded, free_again, seeded_again = (x["y"] for x in run_jobs(run_program, folders))
    for noise in (free, seeded):
        assert noise.shape == (100, 100)
        # Five standard errors of the mean.
        assert (noise.mean(), noise.std()) == pytest.approx((3, 2), abs=0.1)
    assert np.array_equal(seeded, seeded_again)
    assert not np.array_equal(free, free_again)


def test_a_crop_may_reach_into_the_other_ends_padding(run_program, tmp_path):
    case = single("Pad", [integers(1, 2, 3), integers(-4, 3), np.array(7, np.int64)])
    assert run_jobs(run_program, [job(tmp_path, *case)])[0]["y"].tolist() == [7, 7]
