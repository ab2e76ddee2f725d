"""A loaded ONNX model keeps its narrow types, and can still be used as a float model."""

import json

import numpy as np
import pytest
import tinytensor_check
from onnx_jobs import helper, job, model_of, onnx, run_jobs
from porting import diff
from safetensors.numpy import load_file, save_file

node = helper.make_node
Types = onnx.TensorProto
RANDOM = np.random.default_rng(0)
INPUTS = {"image": np.array([0, 2, 3], np.uint8), "x": RANDOM.normal(size=(3, 2)).astype("f2")}
WEIGHTS = {
    "table": (RANDOM.normal(size=(4, 2)) / 10).astype("f2"),
    "codes": np.array([[1, 2, 3, 4], [250, 251, 252, 255]], np.uint8),
}
NODES = [
    node("Cast", ["image"], ["ids"], to=Types.INT32),
    node("Gather", ["table", "ids"], ["rows"]),
    node("Mul", ["rows", "x"], ["y"]),
    node("Gather", ["codes", "ids"], ["columns"], axis=1),
    node("Add", ["columns", "image"], ["bytes"]),
]
MODEL = model_of(NODES, INPUTS, ["y", "bytes"], WEIGHTS)
Y = WEIGHTS["table"][INPUTS["image"]].astype("f4") * INPUTS["x"]
BYTES = WEIGHTS["codes"][:, INPUTS["image"]] + INPUTS["image"]


def assert_identical(got, wanted):
    assert got.keys() == wanted.keys()
    for name, array in wanted.items():
        np.testing.assert_array_equal(got[name], array, name, strict=True)


@pytest.mark.parametrize("command", ["outputs", "doubles", "tensors"])
def test_results_have_the_types_of_the_file(command, run_program, tmp_path):
    """The driver gives narrow inputs for the first two commands, and widens them for the last."""
    (results,) = run_jobs(run_program, [job(tmp_path, MODEL, INPUTS)], command)
    assert_identical({k: results[k] for k in ("y", "bytes")}, {"y": Y.astype("f2"), "bytes": BYTES})


def test_weights_widen_only_when_they_must(run_program, tmp_path):
    wide = {"table": np.full((4, 2), 1 + 2**-20, "f4"), "codes": WEIGHTS["codes"].astype("i8")}
    save_file(wide, job(tmp_path, MODEL, INPUTS) / "wide.safetensors")
    lines = run_program("onnx_driver", "narrow", tmp_path).stdout.splitlines()
    assert list(map(json.loads, lines)) == [
        'onnx: "y" holds float16, not bfloat16',
        'onnx: input "image" must hold uint8 or int64, not int8',
    ]
    expected = {
        "results": {
            "half": Y.astype("f2"),
            "float": Y,
            "uint8": BYTES,
            "int64": BYTES.astype("i8"),
        },
        "after_running": WEIGHTS,
        "after_parameters": WEIGHTS | {"table": WEIGHTS["table"].astype("f4")},
        "after_loading": wide,
    }
    for name, tensors in expected.items():
        assert_identical(load_file(tmp_path / f"{name}.safetensors"), tensors)


def test_half_weights_are_tuned_in_float(run_program, tmp_path):
    run_program("onnx_driver", "tune", job(tmp_path, MODEL, INPUTS))
    gradient = np.zeros((4, 2), "f4")
    gradient[INPUTS["image"]] = 2 * Y * INPUTS["x"] / Y.size
    tuned = load_file(tmp_path / "tuned.safetensors")["table"]
    np.testing.assert_allclose(tuned, WEIGHTS["table"] - gradient / 2, 1e-6)
    assert tinytensor_check.check_script(tmp_path / "step.py").passed


@pytest.mark.parametrize("kind", ["E4M3FN", "E4M3FNUZ", "E5M2", "E5M2FNUZ"])
def test_8_bit_float_weights_load(kind, run_program, tmp_path):
    dtype = helper.tensor_dtype_to_np_dtype(Types.DataType.Value(f"FLOAT8{kind}"))
    weight = np.arange(256, dtype=np.uint8).view(dtype)
    nodes = [
        node("Cast", ["w"], ["cast"], to=Types.FLOAT),
        node("DequantizeLinear", ["w", "scale"], ["scaled"]),
    ]
    weights = {"w": weight, "scale": np.array(0.1, "f4")}
    model = model_of(nodes, {}, ["cast", "scaled"], weights, opset=19)
    (results,) = run_jobs(run_program, [job(tmp_path, model, {})])
    values = weight.astype("f4")
    assert_identical(results, {"cast": values, "scaled": values * weights["scale"]})


@pytest.mark.parametrize("kind", [Types.FLOAT16, Types.BFLOAT16])
def test_diff_reads_a_model_with_16_bit_weights(kind, tmp_path):
    x = RANDOM.normal(size=(3, 4)).astype("f4")
    weight = RANDOM.normal(size=(4, 5)).astype(helper.tensor_dtype_to_np_dtype(kind))
    nodes = [node("Cast", ["w"], ["wide"], to=Types.FLOAT), node("MatMul", ["x", "wide"], ["y"])]
    onnx.save(model_of(nodes, {"x": x}, ["y"], {"w": weight}), tmp_path / "model.onnx")
    for factor, status in [(1, "pass"), (1.1, "fail")]:
        save_file({"x": x, "y": x @ weight.astype("f4") * factor}, tmp_path / status)
        assert diff(tmp_path / status, "--onnx", tmp_path / "model.onnx")["verdict"] == status
