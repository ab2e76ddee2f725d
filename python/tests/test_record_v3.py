"""Stored records of version 3, and traces that hold the same narrow types."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from tinytensor_check import check_script, compare
from torch import nn

FOLDER = Path(__file__).resolve().parents[2] / "tests" / "fixtures" / "record_v3"


@pytest.mark.parametrize("name", ["kernels", "model"])
def test_it_passes(name):
    verdict = check_script(FOLDER / f"{name}.py")
    assert verdict.passed, str(verdict)


def test_it_holds_all_that_the_version_added():
    with safe_open(FOLDER / "kernels.safetensors", "pt") as file:
        nodes = json.loads(file.metadata()["graph"])["nodes"]
        types = {file.get_slice(key).get_dtype() for key in file.keys()}  # noqa: SIM118
    assert types >= {"BF16", "F16", "U8", "I8", "I32"}
    assert {field for node in nodes for field in node} >= {"result", "rerun"}


def network(activation=nn.Tanh):
    return nn.Sequential(nn.Linear(6, 8), activation(), nn.Linear(8, 3))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_bfloat16_record_is_compared_with_a_module(dtype):
    verdict = compare(FOLDER / "model.py", network().to(dtype), strict=True)
    assert verdict.passed, str(verdict)
    assert compare(FOLDER / "model.py", network(nn.Softsign).to(dtype)).status == "fail"


class Quantiser(nn.Module):
    def __init__(self, dtype, offset=0):
        super().__init__()
        self.dtype, self.offset = dtype, offset

    def forward(self, x):
        return (x + self.offset).round().to(self.dtype)


class Halver(nn.Module):
    def forward(self, x):
        return x.float() / 2


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int32], ids=str)
@pytest.mark.parametrize("kind", ["safetensors", "npy"])
def test_a_trace_of_narrow_integers_is_compared(dtype, kind, tmp_path):
    x = torch.arange(24).view(4, 6).to(dtype) * 5
    halved = x / 2
    tensors = {"input": x, "0": halved, "1": halved.round().to(dtype)}
    trace = tmp_path / "trace"
    if kind == "npy":
        trace.mkdir()
        for name, values in tensors.items():
            np.save(trace / f"{name}.npy", values.numpy())
    else:
        save_file(tensors, trace)
    verdict = compare(trace, nn.Sequential(Halver(), Quantiser(dtype)))
    assert verdict.passed, str(verdict)
    assert compare(trace, nn.Sequential(Halver(), Quantiser(dtype, 3))).status == "fail"


def test_a_trace_may_hold_8_bit_floats(tmp_path):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(6, 8, bias=False))
    x, weight = (each.to(torch.float8_e4m3fn) for each in (torch.randn(4, 6), torch.randn(8, 6)))
    tensors = {"input": x, "0.weight": weight, "0": x.float() @ weight.float().T}
    module.load_state_dict({"0.weight": weight.float()})
    save_file(tensors, tmp_path / "trace")
    verdict = compare(tmp_path / "trace", module)
    assert verdict.passed, str(verdict)
    save_file(load_file(tmp_path / "trace") | {"0": tensors["0"] * 1.1}, tmp_path / "wrong")
    assert compare(tmp_path / "wrong", module).status == "fail"
