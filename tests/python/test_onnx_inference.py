"""A run without a graph packs weights and joins nodes, and still computes what the file says."""

import json
import random

import numpy as np
import pytest
from onnx_jobs import helper, job, model_of, outputs_in_onnx_runtime, run_jobs
from safetensors.numpy import load_file, save_file

F = np.float32


class Net:
    """Builds a graph. `net.Add(x, 1.0)` adds a node, and gives the name of its result."""

    def __init__(self, seed=0):
        self.random = np.random.default_rng(seed)
        self.nodes, self.inputs, self.weights = [], {}, {}

    def normal(self, *shape, scale=1.0):
        return np.asarray(self.random.normal(0, scale, shape), F)

    def input(self, *shape, value=None):
        name = f"x{len(self.inputs)}"
        self.inputs[name] = self.normal(*shape) if value is None else value
        return name

    def named(self, operand):
        if isinstance(operand, str):
            return operand
        name = f"w{len(self.weights)}"
        self.weights[name] = operand if isinstance(operand, np.ndarray) else np.array(operand, F)
        return name

    def __getattr__(self, operator):
        def add(*operands, **attributes):
            result = f"t{len(self.nodes)}"
            names = [self.named(operand) for operand in operands]
            self.nodes.append(helper.make_node(operator, names, [result], **attributes))
            return result

        return add

    def conv(self, x, ins, outs, size=1, group=1, **attributes):
        weight = self.normal(outs, ins // group, size, size, scale=(group / ins) ** 0.5 / size)
        attributes = {"pads": [size // 2] * 4} | attributes
        return self.Conv(x, weight, self.normal(outs), group=group, **attributes)

    def batch_norm(self, x, channels):
        scale, bias, mean, root = (self.normal(channels) for _ in range(4))
        return self.BatchNormalization(x, scale, bias, mean, root**2 + 0.5)

    def gelu(self, x, root=2**0.5):
        return self.Mul(self.Mul(x, self.Add(self.Erf(self.Div(x, root)), 1.0)), 0.5)

    def tanh_gelu(self, x):
        inner = self.Mul(self.Add(x, self.Mul(self.Pow(x, 3.0), 0.044715)), (2 / np.pi) ** 0.5)
        return self.Mul(self.Mul(x, 0.5), self.Add(self.Tanh(inner), 1.0))

    def layer_norm(self, x, axis=-1, power=2.0, weight=(16,)):
        centred = self.Sub(x, self.ReduceMean(x, np.array([axis])))
        variance = self.ReduceMean(self.Pow(centred, power), np.array([axis]))
        normal = self.Div(centred, self.Sqrt(self.Add(variance, 1e-3)))
        return self.Add(self.Mul(normal, self.normal(*weight)), self.normal(16))

    def attention(self, mask, axis=-1, key_heads=3, zero_nan=False):
        query, value = self.input(2, 3, 9, 4), self.input(2, key_heads, 11, 5)
        scores = self.Div(self.MatMul(query, self.input(2, key_heads, 4, 11)), 2.0)
        weights = self.Softmax(self.Add(scores, self.input(value=mask)), axis=axis)
        if zero_nan:
            weights = self.Where(self.IsNaN(weights), 0.0, weights)
        return self.MatMul(weights, value)

    def model(self, outputs):
        outputs = [outputs] if isinstance(outputs, str) else outputs
        return model_of(self.nodes, self.inputs, outputs, self.weights, opset=20)


def assert_agrees(ours, model, inputs):
    assert not isinstance(ours, str), ours
    for name, want in outputs_in_onnx_runtime(model, inputs).items():
        assert ours[name].shape == want.shape
        size = np.abs(want[np.isfinite(want)]).max(initial=0)
        np.testing.assert_allclose(ours[name], want, rtol=0, atol=1e-5 * size)


def image(net):
    return net.conv(net.input(2, 3, 5, 6), 3, 16)


def rows(net):
    return net.MatMul(net.input(2, 7, 10), net.normal(10, 16))


def hiding(keys):
    mask = np.zeros((2, 1, 1, 11), F)
    mask[1, ..., :keys] = -np.inf
    return mask


def squeeze_and_excite(net):
    x = image(net)
    gate = net.Sigmoid(net.conv(net.GlobalAveragePool(x), 16, 16))
    return net.Mul(x, gate)


def shrinking(net):
    """So large that results take the memory of earlier ones, unless a view holds that."""
    x = net.conv(net.input(1, 3, 64, 64), 3, 32)
    view = net.Transpose(x)
    for ins, outs in [(32, 24), (24, 20), (20, 16), (16, 12)]:
        x = net.conv(x, ins, outs)
    return [net.Transpose(x), view]


def special_values(net, activation):
    values = np.tile(F([np.inf, -np.inf, np.nan, 0, 1, -1, 100, -3e38]), (2, 1))
    return activation(net.input(value=values))


# Each case gives a graph's outputs, and names the ops that must have run. Views are not counted.
CONV, MATMUL, STAGES = {"conv2d": 1}, {"matmul": 1}, {"elementwise": 1}
ATTENTION = {"scaled_dot_product_attention": 1}
JOINED = {
    "silu": (lambda n: n.Mul(n.Sigmoid(x := image(n)), x), CONV),
    "gelu": (lambda n: n.gelu(n.Add(n.normal(16), rows(n))), MATMUL),
    "tanh gelu": (lambda n: n.tanh_gelu(rows(n)), MATMUL),
    "gelu nodes": (lambda n: n.Gelu(n.Gelu(rows(n)), approximate="tanh"), MATMUL),
    "hard swish": (lambda n: n.HardSwish(image(n)), CONV),
    "gated": (lambda n: n.Mul(x := image(n), n.HardSigmoid(x, alpha=0.3, beta=0.4)), CONV),
    "ramp": (lambda n: n.Div(n.Mul(x := rows(n), n.Clip(n.Add(x, 3.0), 0.0, 6.0)), 6.0), MATMUL),
    "clips": (lambda n: n.HardSigmoid(n.Clip(n.LeakyRelu(image(n)), "", 1.0)), CONV),
    "norm": (lambda n: n.PRelu(n.batch_norm(image(n), 16), n.normal(16, 1, 1)), CONV),
    "residual": (lambda n: n.Relu(n.Add(n.input(2, 16, 5, 6), image(n))), CONV),
    "two branches": (lambda n: n.Add(image(n), image(n)), {"conv2d": 2}),
    "for each image": (lambda n: n.Mul(image(n), n.input(2, 16, 1, 1)), CONV),
    "excite": (squeeze_and_excite, {"conv2d": 2, "mean": 1} | STAGES),
    "gemm": (
        lambda n: n.Relu(n.Gemm(n.input(7, 5), n.normal(9, 5), n.normal(9), transB=1)),
        MATMUL,
    ),
    "own residual": (lambda n: n.Add(n.Relu(x := rows(n)), x), MATMUL | STAGES),
    "input and result": (lambda n: [n.Relu(x := n.input(3, 8)), n.Identity(x)], STAGES),
    "passed on": (lambda n: [n.Identity(x := rows(n)), n.Relu(x)], MATMUL | STAGES),
    "viewed": (lambda n: [n.Transpose(x := rows(n)), n.Relu(x)], MATMUL | STAGES),
    "reused memory": (shrinking, {"conv2d": 5}),
    "reshaped": (lambda n: [n.Flatten(x := image(n)), n.Relu(x)], CONV | STAGES),
    "special relu": (lambda n: special_values(n, n.Relu), STAGES),
    "special silu": (lambda n: special_values(n, lambda x: n.Mul(x, n.Sigmoid(x))), STAGES),
    "special hard swish": (lambda n: special_values(n, n.HardSwish), STAGES),
    "layer norm": (lambda n: n.layer_norm(n.input(2, 16, 16)), {"layer_norm": 1}),
    "attention": (lambda n: n.attention(hiding(4)), ATTENTION),
    "attention without NaN": (lambda n: n.attention(hiding(4), zero_nan=True), ATTENTION),
}
# These look like a pattern and are none. Each names an op that must then run by itself.
APART = {
    "another constant": (lambda n: n.gelu(rows(n), root=1.5), "erf"),
    "a vector of constants": (lambda n: n.gelu(rows(n), root=np.linspace(2**0.5, 2, 16)), "erf"),
    "a constant of higher rank": (lambda n: n.gelu(rows(n), root=[[[[2**0.5]]]]), "erf"),
    "an inner output": (lambda n: [n.gelu(rows(n)), "t2"], "erf"),
    "an inner reader": (lambda n: n.Sub(n.gelu(rows(n)), "t2"), "erf"),
    "another gate": (lambda n: n.Sub(n.Mul(rows(n), n.Sigmoid(rows(n))), 1.0), "sub"),
    "along the width": (lambda n: n.Add(image(n), n.normal(6)), "add"),
    "a larger operand": (lambda n: n.Add(rows(n), n.input(3, 1, 1, 16)), "add"),
    "the same for each image": (lambda n: n.Mul(image(n), n.normal(16, 5, 6)), "mul"),
    "norm of rows": (lambda n: n.batch_norm(rows(n), 7), "batch_norm"),
    "crossed bounds": (lambda n: n.Clip(rows(n), 1.0, -1.0), "clamp"),
    "a scaled gemm": (lambda n: n.Gemm(n.input(7, 5), n.normal(5, 9), alpha=2.0), "mul"),
    "another axis": (lambda n: n.layer_norm(n.input(2, 16, 16), axis=1), "sqrt"),
    "another power": (lambda n: n.layer_norm(n.input(2, 16, 16), power=4.0), "sqrt"),
    "a weight for each row": (lambda n: n.layer_norm(n.input(16, 16), weight=(16, 1)), "sqrt"),
    "softmax over queries": (lambda n: n.attention(hiding(0), axis=2), "softmax"),
    "shared keys": (lambda n: n.attention(hiding(4), key_heads=1), "softmax"),
    "a larger mask": (lambda n: n.attention(n.normal(2, 1, 1, 1, 11)), "softmax"),
    "no key in sight": (lambda n: n.attention(hiding(11)), "softmax"),
    "no key, and no NaN": (lambda n: n.attention(hiding(11), zero_nan=True), "softmax"),
}


def ops_of(run_program, folder, build):
    """Checks the case's outputs, and counts its ops."""
    net = Net()
    outputs = build(net)
    net.weights = {k: w.astype(F) if w.dtype.kind == "f" else w for k, w in net.weights.items()}
    model = net.model(outputs)
    calls = json.loads(run_program("onnx_driver", "ops", job(folder, model, net.inputs)).stdout)
    assert_agrees(load_file(folder / "outputs.safetensors"), model, net.inputs)
    return {
        op: n for op, n in calls.items() if op not in ("expand", "permute", "reshape", "transpose")
    }


@pytest.mark.parametrize("case", JOINED)
def test_nodes_are_joined(case, run_program, tmp_path):
    build, expected = JOINED[case]
    assert ops_of(run_program, tmp_path, build) == expected


@pytest.mark.parametrize("case", APART)
def test_nodes_that_only_look_like_a_pattern_stay_apart(case, run_program, tmp_path):
    build, op = APART[case]
    assert op in ops_of(run_program, tmp_path, build)


def random_layer(seed):
    """Sizes that end panels, slabs, bands and blocks at odd places, and then a few stages."""
    pick, net = random.Random(seed).choice, Net(seed)
    ins, outs = pick([1, 3, 8, 26, 40, 70]), pick([1, 7, 16, 33, 72, 210])
    kind = pick(["product", "dense", "tiles", "grouped", "sequence"])
    if kind == "product":
        ins, shape = pick([ins, 321, 700]), [pick([1, 2]), pick([1, 2, 7, 49, 151]), outs]
        y = net.MatMul(net.input(*shape[:2], ins), net.Transpose(net.normal(outs, ins)))
    else:
        rank, group = 1 if kind == "sequence" else pick([2, 2, 1]) if kind == "grouped" else 2, 1
        if kind == "grouped":
            group, share = pick([2, 5, 19]), pick([1, 1, 3, 34])
            ins, outs = group * share, group * pick([share, 2 * share])
        size, stride, dilation = (
            [pick(n) for _ in range(rank)] for n in ([1, 3, 4], [1, 2], [1, 2])
        )
        pads = [pick([0, 1, 2]) for _ in range(2 * rank)]
        if kind == "tiles":
            size, stride, dilation, pads = [3, 3], [1, 1], [1, 1], [1, 1, 1, pick([1, 1, 0])]
        sides = [pick([7, 10, 19]) for _ in range(rank)]
        shape = [pick([1, 3]), outs] + [
            (sides[d] + pads[d] + pads[rank + d] - dilation[d] * (size[d] - 1) - 1) // stride[d] + 1
            for d in range(rank)
        ]
        x = net.input(shape[0], ins, *sides)
        if rank == 2 and pick([False, True]):
            x = net.conv(x, ins, ins)  # channels-last
        operands = [net.normal(outs, ins // group, *size), net.normal(outs)][: pick([1, 2])]
        y = net.Conv(x, *operands, group=group, strides=stride, dilations=dilation, pads=pads)
    each = [size if d == 0 or size is outs else 1 for d, size in enumerate(shape)]
    y = net.Add(net.Relu(net.Mul(y, net.input(*each))), net.input(*shape))
    return net.model(y), net.inputs


@pytest.mark.parametrize(
    ("command", "isa", "threads"),
    [("outputs", "avx512", 1), ("outputs", "avx2", 3), ("doubles", "portable", 2)],
)
def test_random_layers(command, isa, threads, run_program, tmp_path, monkeypatch):
    monkeypatch.setenv("TINYTENSOR_ISA", isa)
    monkeypatch.setenv("OMP_NUM_THREADS", str(threads))
    cases = [random_layer(100 * threads + seed) for seed in range(40)]
    folders = [job(tmp_path / str(i), *case) for i, case in enumerate(cases)]
    for ours, case in zip(run_jobs(run_program, folders, command), cases, strict=True):
        assert_agrees(ours, *case)


def test_a_wrong_shape_is_reported_at_its_own_node(run_program, tmp_path):
    net = Net()
    model = net.model(net.Add(net.Relu(image(net)), net.normal(15, 1, 1)))
    (message,) = run_jobs(run_program, [job(tmp_path, model, net.inputs)])
    assert message.startswith('onnx: Add node "t2"')


def test_packed_weights_follow_every_change(run_program, tmp_path):
    net = Net()
    x = net.batch_norm(net.conv(net.input(1, 32, 10, 10), 32, 32, 3), 32)
    x = net.gelu(net.conv(net.conv(x, 32, 32, 3, group=32), 32, 20))
    y = net.MatMul(x, net.normal(10, 12))
    first = net.weights
    other = {name: np.asarray(w * F(1.25)) for name, w in first.items()}
    save_file(other, job(tmp_path, net.model(y), net.inputs) / "other.safetensors")

    holders = run_program("onnx_driver", "changes", tmp_path).stdout.split()
    assert holders == ["packed", "1", "training", "0"]

    results = []
    for moment in ["loaded", "stepped", "replaced", "written", "portable"]:
        saved = load_file(tmp_path / f"{moment}.safetensors")
        net.weights = {name: saved[name] for name in first}
        assert_agrees(saved, net.model(y), net.inputs)
        results.append(saved[y])
    assert not any(np.allclose(results[i], results[i + 1], rtol=1e-3) for i in range(3))
