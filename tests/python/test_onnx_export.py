"""What onnx::save writes passes onnx.checker, and gives our results under ONNX Runtime."""

import json
import re

import numpy as np
import pytest
from onnx_jobs import assert_same_tensors, numpy_helper, onnx, outputs_in_onnx_runtime, run_jobs
from safetensors.numpy import load_file

# Both sides round to float at every step, and the differences add up along the network.
TOLERANCE = 1e-4
# These op cases compute an operand from a leaf's value(), so their files hold it as a constant.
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


def test_a_refusal_names_its_cause_and_leaves_the_old_file(run_program, tmp_path):
    (tmp_path / "model.onnx").write_text("old")
    lines = run_program("onnx_export", "refusals", tmp_path).stdout.splitlines()
    reasons = [
        r"\n  batch_norm: .* call eval\(\).*\n  dropout: .* call eval\(\)",
        r"\n  avg_pool2d_input: there is no export",
        "no output was computed from input 0",
        "add reads a view of an input",
        r"add reads a value that detach\(\)",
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
            run = "recorded" if folder.name.split("-")[0] in PARTLY_OUTSIDE_THE_GRAPH else "other"
            inputs = load_file(folder / f"{run}.safetensors")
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
