"""Everyday PyTorch scripts, ported line by line, do what their twins do.

A port is tests/ports/NAME.cpp, and its twin is NAME.py beside it. The port trains a model, calls
`generate_test` on one step, and saves a `Run` (run.hpp). The twin has two functions:

- `build()` returns the module that `compare` holds against that step's record.
- `train(module, data)` repeats the run from the port's first state, and returns named results.
"""

from functools import cache
from pathlib import Path

import pytest
import tinytensor_check
from safetensors.torch import load_file
from test_training import under
from torch.testing import assert_close

PORTS = Path(__file__).resolve().parent.parent / "ports"
NAMES = sorted({path.stem for path in PORTS.iterdir() if path.suffix in (".cpp", ".py")})


@pytest.fixture(scope="module")
def folder_of(run_program, tmp_path_factory):
    @cache
    def run(name):
        folder = tmp_path_factory.mktemp(name)
        run_program(f"port_{name}", cwd=folder)
        return folder

    return run


def twin_of(name, right="", wrong=""):
    """The twin's functions by name. `wrong` replaces `right` in its source first."""
    source = (PORTS / f"{name}.py").read_text()
    assert not right or source.count(right) == 1
    twin = {"__name__": name}
    exec(compile(source.replace(right, wrong), PORTS / f"{name}.py", "exec"), twin)
    return twin


def compare(folder, module):
    return tinytensor_check.compare(folder / "generated/test.py", module, strict=True)


def assert_same_run(folder, twin):
    tensors = load_file(folder / "run.safetensors")
    module = twin["build"]()
    module.load_state_dict(under("first.", tensors), strict=True)
    expected = twin["train"](module, under("data.", tensors))
    assert expected
    assert_close(under("result.", tensors), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", NAMES)
def test_each_op_of_a_step_is_right(folder_of, name):
    verdict = tinytensor_check.check_script(folder_of(name) / "generated/test.py", strict=True)
    assert verdict.passed, str(verdict)


@pytest.mark.parametrize("name", NAMES)
def test_the_values_and_gradients_are_the_twins(folder_of, name):
    module = twin_of(name)["build"]()
    verdict = compare(folder_of(name), module)
    assert verdict.passed, str(verdict)
    checked = {row.tensor for row in verdict.rows if row.kind == "gradient"}
    assert checked.issuperset(key for key, each in module.named_parameters() if each.requires_grad)


@pytest.mark.parametrize("name", NAMES)
def test_training_ends_as_the_twins_does(folder_of, name):
    assert_same_run(folder_of(name), twin_of(name))


def test_a_slip_in_a_twins_model_is_found(folder_of):
    twin = twin_of("vit", "attn.softmax(dim=-1)", "attn.softmax(dim=-2)")
    verdict = compare(folder_of("vit"), twin["build"]())
    assert verdict.failures[0].node == "blocks.0.attn/softmax", str(verdict)


@pytest.mark.parametrize(
    ("name", "right", "wrong", "phase"),
    [
        ("burgers", "gradient(u_x, x)", "gradient(u_x, t)", "forward"),
        ("burgers", "t, create_graph=True", "t, retain_graph=True", "backward"),
        ("graph_network", "inverse_root[row] *", "inverse_root[col] *", "forward"),
    ],
)
def test_a_slip_in_a_derivative_or_an_edge_is_found(folder_of, name, right, wrong, phase):
    verdict = compare(folder_of(name), twin_of(name, right, wrong)["build"]())
    assert verdict.failures[0].phase == phase, str(verdict)


@pytest.mark.parametrize(
    ("name", "right", "wrong"),
    [
        ("burgers", "history_size=10", "history_size=9"),
        ("ddpm", "model, 0.75", "model, 0.74"),
        ("speech", "gamma=0.8", "gamma=0.79"),
    ],
)
def test_a_slip_in_a_twins_training_is_found(folder_of, name, right, wrong):
    with pytest.raises(AssertionError, match=r"not close|do not match"):
        assert_same_run(folder_of(name), twin_of(name, right, wrong))
