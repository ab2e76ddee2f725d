"""Builds small ONNX files, and has the onnx_driver program and ONNX Runtime run them."""

import importlib.util
import json
import os

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

for package in ["onnx", "onnxruntime"]:
    if os.environ.get("CI") != "true" and not importlib.util.find_spec(package):
        pytest.skip(f"{package} is not installed; ./run test sets it up", allow_module_level=True)

import onnx  # noqa: E402
import onnxruntime  # noqa: E402
from onnx import helper, numpy_helper  # noqa: E402

__all__ = ["helper", "numpy_helper", "onnx"]


def model_of(nodes, inputs, outputs, weights=None, opset=18):
    """`inputs` and `weights` map names to arrays; `outputs` are names."""
    ports = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in inputs.items()
    ]
    stored = [numpy_helper.from_array(x, name) for name, x in (weights or {}).items()]
    results = [onnx.ValueInfoProto(name=name) for name in outputs]
    graph = helper.make_graph(nodes, "graph", ports, results, stored)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def job(folder, model, inputs):
    """Fills a folder for the driver. The model is a message, its bytes, or a file to link to."""
    folder.mkdir(parents=True, exist_ok=True)
    if isinstance(model, os.PathLike):
        (folder / "model.onnx").symlink_to(model)
    else:
        data = model if isinstance(model, bytes) else model.SerializeToString()
        (folder / "model.onnx").write_bytes(data)
    arrays = {name: np.array(x, order="C") for name, x in inputs.items()}
    save_file(arrays, folder / "inputs.safetensors")
    return folder


def run_jobs(run_program, folders, command="outputs"):
    """For each folder, its tensors by name, or the message with which it was refused."""
    lines = run_program("onnx_driver", command, *folders).stdout.split("\n")[:-1]
    return [
        json.loads(line) or load_file(folder / "outputs.safetensors")
        for folder, line in zip(folders, lines, strict=True)
    ]


def outputs_in_onnx_runtime(model, inputs):
    """The outputs by name, with the graph run as it is written."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    names = [port.name for port in model.graph.output]
    return dict(zip(names, session.run(names, inputs), strict=True))


def every_tensor_in_onnx_runtime(model, inputs):
    """Every node's results."""
    names = [name for node in model.graph.node for name in node.output if name]
    exposed = onnx.ModelProto()
    exposed.CopyFrom(model)
    del exposed.graph.output[:]
    exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return outputs_in_onnx_runtime(exposed, inputs)


def each_node_in_onnx_runtime(model, tensors):
    """Every node's results, each computed from `tensors` and not from those of other nodes.

    `tensors` has the inputs and every node's results, in the types that the file gives them.
    """
    ports = model_of([], tensors, []).graph.input
    apart = onnx.ModelProto()
    apart.CopyFrom(model)
    for field in ("input", "output", "value_info"):
        apart.graph.ClearField(field)
    apart.graph.input.extend(ports)
    for node in apart.graph.node:
        node.output[:] = [name and name + "'" for name in node.output]
    return {name[:-1]: x for name, x in every_tensor_in_onnx_runtime(apart, tensors).items()}


def assert_same_tensors(ours, expected, tolerance):
    """Floats may differ by `tolerance` of their own size plus the tensor's median size.

    The median, since a mask's huge values must not excuse the other elements. Returns the worst
    such error.
    """
    assert not isinstance(ours, str), ours
    assert ours.keys() == expected.keys()
    worst = 0.0
    for name, want in expected.items():
        got = ours[name]
        assert got.shape == want.shape, name
        assert (got.dtype.kind == "f") == (want.dtype.kind == "f"), name
        if want.dtype.kind != "f" or not want.any():
            np.testing.assert_array_equal(got, want, err_msg=name)
            continue
        sizes = np.abs(want.astype(np.float64))
        error = (np.abs(got - want) / (sizes + np.median(sizes[sizes > 0]))).max()
        assert error <= tolerance, name
        worst = max(worst, error)
    return worst
