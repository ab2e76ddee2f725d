"""The onnx package's own backend suite: what is claimed passes, and other operators are refused."""

import os
import random
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from onnx_jobs import every_tensor_in_onnx_runtime, job, numpy_helper, onnx, run_jobs

CLAIMED_TYPES = {"FLOAT", "DOUBLE", "BOOL", "INT64"} | {
    f"{sign}INT{bits}" for sign in ["", "U"] for bits in [8, 16, 32]
}
# The forms of supported operators that are not, and the words with which each is refused.
REFUSED_FORMS = {
    r"test_maxpool_with_argmax_.*": "MaxPool with 2 outputs",
    r"test_training_dropout(_default)?(_mask)?": "training mode is not supported",
}
# Where onnx 1.21 and 1.24 expect different values, ONNX Runtime settles it.
DISPUTED = (
    r"test_resize_downsample_scales_(linear|cubic)_align_corners"
    r"|test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
)
# onnx 1.21 caps Attention's scores after it adds the mask, which lets masked keys through. Here too
# ONNX Runtime settles it: the cap comes first, and the fourth output's modes follow that order.
DISPUTED += r"|test_attention_.*qk_matmul_(softcap|bias(_.d_mask(_causal)?)?)"
DAMAGED_COPIES = int(os.environ.get("TINYTENSOR_ONNX_DAMAGE", "3"))
CONVERTED = ["pytorch-converted", "pytorch-operator"]


@dataclass
class Case:
    name: str
    kind: str
    model: object
    source: object

    @property
    def nodes(self):
        """With those in the branches of each If."""
        nodes = list(self.model.graph.node)
        for node in nodes:
            if node.op_type == "If":
                nodes += [inner for branch in node.attribute for inner in branch.g.node]
        return nodes

    @property
    def operators(self):
        return {f"{node.domain}.{node.op_type}".removeprefix(".") for node in self.nodes}

    @property
    def types(self):
        graph = self.model.graph
        numbers = [port.type.tensor_type.elem_type for port in [*graph.input, *graph.output]]
        numbers += [tensor.data_type for tensor in graph.initializer]
        for attribute in (one for node in self.nodes for one in node.attribute):
            numbers += [attribute.i] if attribute.name == "to" else []
            numbers += [attribute.t.data_type] if attribute.HasField("t") else []
        return set(map(onnx.TensorProto.DataType.Name, numbers))

    @property
    def opset(self):
        return max((one.version for one in self.model.opset_import if not one.domain), default=0)

    def arrays(self, side):
        """The inputs or outputs. Newer releases make the node tests' data in memory."""
        graph = self.model.graph
        stored = {tensor.name for tensor in graph.initializer}
        inputs = [port.name for port in graph.input if port.name not in stored]
        names = inputs if side == "input" else [port.name for port in graph.output]
        if self.source.data_sets:
            (data,) = self.source.data_sets
            values = data[side == "output"]
        else:
            (folder,) = Path(self.source.model_dir).glob("test_data_set_*")
            values = [onnx.load_tensor(folder / f"{side}_{i}.pb") for i in range(len(names))]
        values = [
            numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)
            for x in values
        ]
        return dict(zip(names, values, strict=True))


@pytest.fixture(scope="module")
def cases():
    from onnx.backend.test.loader import DATA_DIR, load_model_tests

    kinds = ["node", *(kind for kind in [*CONVERTED, "simple"] if Path(DATA_DIR, kind).exists())]
    return [
        Case(one.name, kind, one.model or onnx.load(Path(one.model_dir, "model.onnx")), one)
        for kind in kinds
        for one in load_model_tests(kind=kind)
    ]


@pytest.fixture(scope="module")
def supported(run_program):
    return set(run_program("onnx_driver", "operators").stdout.split())


def refusal_of(case):
    return next((w for name, w in REFUSED_FORMS.items() if re.fullmatch(name, case.name)), None)


def fault_in(case, result):
    if refusal_of(case):
        return None if refusal_of(case) in result else f"not refused as expected: {result}"
    if isinstance(result, str):
        return result
    expected = case.arrays("output")
    if re.fullmatch(DISPUTED, case.name):
        expected = every_tensor_in_onnx_runtime(case.model, case.arrays("input"))
    for name, want in expected.items():
        got = result[name]
        held_as = {"i": np.int64, "u": np.int64, "b": np.bool_}.get(want.dtype.kind)
        held_as = want.dtype.type if want.dtype in (np.uint8, np.int8, np.int32) else held_as
        if got.shape != want.shape or (got.dtype != held_as if held_as else got.dtype.kind != "f"):
            return f"{name} is {got.dtype} {got.shape}, not {want.dtype} {want.shape}"
        close = np.isclose(got, want, case.source.rtol, case.source.atol, equal_nan=True)
        wrong = got != want if held_as else ~close
        if wrong.any():
            return f"{name} has {got[wrong][:4]}, not {want[wrong][:4]}"
    return None


@pytest.fixture(scope="module")
def claimed(cases, supported):
    return [
        case
        for case in cases
        if case.operators <= supported and case.types <= CLAIMED_TYPES and case.opset >= 6
    ]


def test_every_claimed_case_passes(claimed, run_program, tmp_path):
    faults = []
    for command in ["outputs", "doubles"]:
        chosen = [case for case in claimed if ("DOUBLE" in case.types) == (command == "doubles")]
        folders = [job(tmp_path / c.kind / c.name, c.model, c.arrays("input")) for c in chosen]
        for case, result in zip(chosen, run_jobs(run_program, folders, command), strict=True):
            faults += [f"{case.name}: {fault}"] if (fault := fault_in(case, result)) else []
    assert not faults, "\n".join(faults)


def test_enough_is_claimed(cases, claimed, supported, missing):
    passing = [case for case in claimed if not refusal_of(case)]
    counts = Counter(case.kind for case in passing)
    print(f"onnx {onnx.__version__}: {counts} of {Counter(case.kind for case in cases)}")
    assert counts["node"] >= 350
    # The suite has no case for this one; test_onnx_operators.py has.
    assert supported - {name for case in passing for name in case.operators} == {"RandomNormalLike"}
    if not any(case.kind in CONVERTED for case in cases):
        missing(f"onnx {onnx.__version__} has no converted models; 1.21 has")
    assert sum(counts[kind] for kind in CONVERTED) >= 100


def test_every_other_operator_is_named_at_load(cases, supported, run_program, tmp_path):
    others = [case for case in cases if not case.operators <= supported]
    folders = [job(tmp_path / case.kind / case.name, case.model, {}) for case in others]
    for case, result in zip(others, run_jobs(run_program, folders), strict=True):
        assert result.startswith("cannot load"), case.name
        assert set(re.findall(r'operator "(.*?)", at', result)) == case.operators - supported


def test_the_manual_lists_what_is_supported_and_the_rest(cases, supported, source_dir):
    manual = (source_dir / "docs/onnx.md").read_text()

    def listed(heading):
        section = manual.split(f"# {heading}\n")[1].split("\n#")[0]
        return {name for row in section.split("\n|")[3:] for name in re.findall(r"`(\w+)`", row)}

    assert listed("Operators") == supported
    if onnx.__version__.startswith("1.21."):
        rest = {name for case in cases for name in case.operators} - supported
        assert listed("Operators that are not supported") == {name.split(".")[-1] for name in rest}


# Sizes between these would be valid, and merely need gigabytes.
ODD_NUMBERS = [0, 1, -1, 2, 3, -3, 9, 2**62, 2**63 - 1, -(2**63)]


def damage(draw, model, inputs):
    """Changes one attribute, integer input or shape of a valid model, or drops an input."""
    (node,) = model.graph.node
    name = draw.choice(list(inputs) or [""])
    kind = draw.randrange(5)
    if kind <= 1 and node.attribute:
        attribute = draw.choice(node.attribute)
        attribute.i, attribute.f = draw.choice(ODD_NUMBERS), draw.choice([0, -1, 1e30, np.nan])
        count = draw.choice([len(attribute.ints)] * 3 + [0, 1, 9])
        attribute.ints[:] = [draw.choice(ODD_NUMBERS[: draw.choice([5, 10])]) for _ in range(count)]
    elif name and kind == 2:
        node.input[draw.randrange(len(node.input))] = draw.choice(["", name])
    elif name and kind == 3 and inputs[name].size:
        inputs[name] = x = inputs[name].copy()
        odd = {"int64": ODD_NUMBERS, "float32": [0, -1, np.inf, np.nan, 1e30]}
        x.flat[draw.randrange(x.size)] = draw.choice(odd.get(x.dtype.name, [0]))
    elif name:
        shape = list(inputs[name].shape)
        at = draw.randint(0, len(shape))
        shape[at : at + draw.choice([0, 1, 1, 8])] = draw.choice([[], [0], [0], [1], [2]])
        inputs[name] = np.ones(shape, inputs[name].dtype)
    for port in model.graph.input:
        port.type.tensor_type.ClearField("shape")
    return model, inputs


def test_a_wrong_node_never_crashes(claimed, run_program, tmp_path):
    draw = random.Random(0)
    folders = []
    for case in claimed:
        if len(case.model.graph.node) > 1 or "DOUBLE" in case.types:
            continue
        inputs = case.arrays("input")
        for index in range(DAMAGED_COPIES if sum(x.size for x in inputs.values()) < 2000 else 0):
            copy = onnx.load_from_string(case.model.SerializeToString())
            folders.append(
                job(tmp_path / f"{case.name}.{index}", *damage(draw, copy, dict(inputs)))
            )
    refusals = [one for one in run_jobs(run_program, folders) if isinstance(one, str)]
    assert len(folders) > len(refusals) > len(folders) / 10
    assert all(message.startswith(("onnx: ", "cannot load ")) for message in refusals)
