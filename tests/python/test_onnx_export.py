"""What onnx::save writes passes onnx.checker, and gives our results under ONNX Runtime."""

import json
import math
import re

import numpy as np
import pytest
import torch
from onnx_jobs import assert_same_tensors, numpy_helper, onnx, outputs_in_onnx_runtime, run_jobs
from safetensors.numpy import load_file, save_file

# Both sides round to float at every step, and the differences add up along the network.
TOLERANCE = 1e-4
# These op cases compute an operand from a leaf's value(), so they cannot be saved.
PARTLY_OUTSIDE_THE_GRAPH = {"binary_cross_entropy_weighted", "cross_entropy_soft"}


def run_checked(folder, inputs):
    """The outputs of the folder's model under ONNX Runtime."""
    model = onnx.load(folder / "model.onnx")
    onnx.checker.check_model(model, full_check=True)
    return outputs_in_onnx_runtime(model, inputs)


@pytest.fixture(scope="module")
def exports(run_program, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    run_program("onnx_export", "models", folder)
    return folder


@pytest.mark.parametrize("name", ["resnet20", "gpt", "lstm", "mixed"])
def test_a_model_agrees_on_other_inputs(name, exports):
    expected = load_file(exports / name / "expected.safetensors")
    outputs = run_checked(exports / name, load_file(exports / name / "inputs.safetensors"))
    print(f"worst error {assert_same_tensors(outputs, expected, TOLERANCE):.2g}")


@pytest.mark.parametrize("name", ["resnet20", "gpt", "lstm"])
def test_weights_keep_their_names_and_the_file_loads_again(name, exports, run_program):
    folder = exports / name
    initializers = onnx.load(folder / "model.onnx").graph.initializer
    stored = {x.name: numpy_helper.to_array(x) for x in initializers if not x.name.startswith("/")}
    weights = load_file(folder / "weights.safetensors")
    weights = {key: x for key, x in weights.items() if not key.endswith("num_batches_tracked")}
    np.testing.assert_equal(stored, weights)
    (again,) = run_jobs(run_program, [folder])
    assert_same_tensors(again, load_file(folder / "expected.safetensors"), TOLERANCE)


@pytest.mark.parametrize(("name", "step"), [("float16", 2**-10), ("bfloat16", 2**-7)])
def test_narrow_values_keep_their_types(name, step, exports, run_program):
    from onnx.reference import ReferenceEvaluator  # ONNX Runtime takes no bfloat16 array

    folder = exports / name
    model = onnx.load(folder / "model.onnx")
    onnx.checker.check_model(model, full_check=True)
    stored = {x.name: numpy_helper.to_array(x) for x in model.graph.initializer}
    for key, weight in load_file(folder / "weights.safetensors").items():
        assert (stored[key].dtype.name, stored[key].tobytes()) == (name, weight.tobytes())
    inputs = load_file(folder / "inputs.safetensors")
    expected = load_file(folder / "expected.safetensors")
    assert expected["output_4"].any()
    evaluator = ReferenceEvaluator(model)
    runs = [dict(zip(evaluator.output_names, evaluator.run(None, inputs), strict=True))]
    runs += run_jobs(run_program, [folder])
    runs += [outputs_in_onnx_runtime(model, inputs)] if name == "float16" else []
    for outputs in runs:
        for key, want in expected.items():
            assert outputs[key].dtype == want.dtype, key
            # Sums in another order may tip a rounding.
            allowed = step if key == "output" else 0
            np.testing.assert_allclose(outputs[key].astype(float), want.astype(float), allowed)


def test_a_refusal_names_its_cause_and_leaves_the_old_file(run_program, tmp_path):
    (tmp_path / "model.onnx").write_text("old")
    lines = run_program("onnx_export", "refusals", tmp_path).stdout.splitlines()
    reasons = [
        r"\n  batch_norm: .* call eval\(\).*\n  dropout: .* call eval\(\)",
        r"\n  avg_pool2d_input: there is no export",
        "no output was computed from input 0",
        "an input is given twice",
        "output 0 is undefined",
        "there are no outputs",
        "output 0 has no graph",
        '"weight" changed after it was used',
    ]
    for line, reason in zip(lines, reasons, strict=True):
        assert json.loads(line).startswith(f'cannot save "{tmp_path}/model.onnx": ')
        assert re.search(reason, json.loads(line))
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("model.onnx", "old")]


def test_nothing_that_varies_is_stored_as_a_constant(run_program, tmp_path):
    run_program("onnx_export", "leaks", tmp_path)
    reasons = {
        "computed": "computed from input 0 outside the graph",
        "drawn": "random numbers that were drawn after the inputs",
        "read": "depends on input 0 was read as plain numbers",
        "many": "more than 1024 times since the model began",
    }
    folders = sorted(tmp_path.iterdir())
    assert {folder.name.split("-")[0] for folder in folders} == {*reasons, "saved"}
    for folder in folders:
        kind, refusal = folder.name.split("-")[0], folder / "refusal.txt"
        if kind in reasons:
            assert reasons[kind] in refusal.read_text(), folder.name
            continue
        assert not refusal.exists(), refusal.read_text()
        outputs = run_checked(folder, load_file(folder / "inputs.safetensors"))
        assert_same_tensors(outputs, load_file(folder / "expected.safetensors"), TOLERANCE)


def spellings():
    """PyTorch expressions, with their operands. They reach forms that the op cases do not."""
    torch.manual_seed(0)
    x, image, share = torch.randn(4, 6) * 3, torch.randn(2, 3, 7, 10), torch.rand(4, 6)
    tied, index = (x / 2).round() + 0, torch.randint(4, (4, 6))
    for name in [
        "floor",
        "ceil",
        "round",
        "trunc",
        "sign",
        "atan",
        "sinh",
        "cosh",
        "asinh",
        "expm1",
    ]:
        yield f"torch.{name}({{0}})", torch.cat([x, tied / 2])
    for name in ["tan", "asin", "acos", "atanh", "log2", "log10", "logit"]:
        yield f"torch.{name}({{0}})", share
    for name in ["selu", "mish", "hardswish", "hardsigmoid", "elu", "celu"]:
        yield f"F.{name}({{0}})", x
    for name in ["fmod", "remainder"]:
        yield f"torch.{name}({{0}}, {{1}})", x, x.flip(0)
        yield f"torch.{name}({{0}}, -3)", x.long()
    for name in ["atan2", "logaddexp"]:
        yield f"torch.{name}({{0}}, {{1}})", tied, tied.flip(0)
    for order in ["2.0", "1.0", "0.0", "-1.5", "math.inf", "-math.inf"]:
        yield f"torch.linalg.vector_norm({{0}}, dim=-1, ord={order}, keepdim=True)", x
    for how in ["prod", "amax", "amin"]:
        for rest in ["", ", include_self=False"]:
            yield f'torch.scatter_reduce({{0}}, 0, {{1}}, {{2}}, "{how}"{rest})', x, index, share
    for size in ["size=[5, 23]", "scale_factor=[2.0, 0.7]", "scale_factor=[1.3, 0.45]"]:
        for mode in ["nearest", "nearest-exact", "bilinear", "bicubic"]:
            for rest in ["", ", align_corners=True", ", antialias=True"][
                : 3 if "bi" in mode else 1
            ]:
                yield f'F.interpolate({{0}}, {size}, mode="{mode}"{rest})', image
    yield 'F.interpolate({0}, size=[13], mode="linear")', image[0]
    yield 'F.interpolate({0}, size=[2, 9, 4], mode="trilinear")', image[None]
    yield "{0}.index_select(2, torch.tensor([1])).index_select(3, torch.tensor([0, 0, 4]))", image
    yield "torch.acosh({0})", share + 1
    yield "F.elu({0}, alpha=0.7)", x
    yield "F.celu({0}, alpha=0.7)", x
    yield "F.hardtanh({0}, -0.5, 2.0)", x
    yield "F.binary_cross_entropy({0}, {1}, weight={2})", (x / 3).clamp(0, 1), share, share[0]
    yield "{0}.clone()", x
    yield "torch.scatter({0}, 1, {1}, {2})", x, x.argsort()[:3, :2], share
    yield "torch.argsort({0}, dim=0, stable=True)", tied
    yield "torch.argsort({0}, dim=-1, descending=True, stable=True)", tied
    yield "torch.diagonal({0}, 2, 1, -1)", image
    yield "torch.diagonal({0}, -5, 3, 2)", image
    yield "{0}.unfold(2, 3, 2)", image
    yield "F.unfold({0}, (2, 3), dilation=(2, 1), padding=1, stride=(1, 2))", image
    yield "F.unfold({0}, 3)", image[0]
    yield "F.max_pool2d({0}, 3, stride=2, padding=1, ceil_mode=True, return_indices=True)[1]", image
    yield "F.avg_pool2d({0}, 3, stride=2, padding=1, ceil_mode=True)", image
    yield "F.avg_pool2d({0}, (2, 3), padding=1, count_include_pad=False)", image.double()
    yield "F.avg_pool2d({0}, 4, ceil_mode=True, divisor_override=5)", image


def test_expressions_agree_with_pytorch(run_program, tmp_path):
    cases = []
    for number, (spelling, *operands) in enumerate(spellings()):
        inputs = {f"x{i}": x.contiguous() for i, x in enumerate(operands)}
        names = {"torch": torch, "F": torch.nn.functional, "math": math, **inputs}
        expected = {"output": eval(spelling.format(*inputs), names).contiguous().numpy()}
        inputs = {name: x.numpy() for name, x in inputs.items()}
        (folder := tmp_path / str(number)).mkdir()
        (folder / "spelling.txt").write_text(spelling)
        save_file(inputs | expected, folder / "tensors.safetensors")
        cases.append((spelling, folder, inputs, expected))
    run_program("onnx_export", "spellings", tmp_path)
    faults = []
    for spelling, folder, inputs, expected in cases:
        try:
            assert_same_tensors(run_checked(folder, inputs), expected, TOLERANCE)
        except Exception as error:
            faults.append(f"{spelling}: {error!r}"[:400])
    assert not faults, "\n".join(faults)


@pytest.fixture(scope="module")
def op_cases(run_program, tmp_path_factory):
    folder = tmp_path_factory.mktemp("op_cases")
    run_program("op_cases_compiled", "onnx", "float", folder)
    return sorted(folder.iterdir())


def test_each_op_case_that_is_saved_agrees_on_other_inputs(op_cases):
    saved = [folder for folder in op_cases if (folder / "model.onnx").exists()]
    faults = []
    for folder in saved:
        try:
            inputs = load_file(folder / "other.safetensors")
            expected = {"output": inputs.pop("output")}
            if folder.name.startswith("batch_norm_offset"):
                # Our own result is the less accurate here, since it rounds a mean of 1000 to float.
                x = (inputs["x0"] + 1000).astype(np.float64)
                expected["output"] = (x - x.mean(0)) / np.sqrt(x.var(0) + 1e-5)
            assert_same_tensors(run_checked(folder, inputs), expected, TOLERANCE)
        except Exception as error:
            faults.append(f"{folder.name}: {error!r}"[:400])
    print(f"{len(saved)} of {len(op_cases)} op cases are saved")
    assert not faults, "\n".join(faults)
    assert len(saved) >= 400
    assert not PARTLY_OUTSIDE_THE_GRAPH & {folder.name.split("-")[0] for folder in saved}
