"""`diff --torch` on the example C trainer: as it is, and with faults planted in its source."""

import subprocess

import pytest
import tinytensor_check
import torch
from porting import SOURCE, assert_clean, build_c, diff

from examples.c_trainer.model import Network

TRAINER = SOURCE / "examples/c_trainer/trainer.c"
MODEL = f"{SOURCE}/examples/c_trainer/model.py:build"
PARAMETER_GRADIENTS_ONLY = (
    "for (int i = 0; i < 6; ++i) record(TT_TRACE_GRADIENT, activations[i]);",
    "",
)

# The edit, and then the node, phase and cause that must come first.
FAULTS = {
    "the loss's gradient is not averaged": (
        "(c == labels[n])) / BATCH;",
        "(c == labels[n]));",
        ("cross_entropy", "backward", "constant factor: 8"),
    ),
    "tanh's derivative is taken at its input": (
        "branch.value[i] * branch.value[i]",
        "second.value[i] * second.value[i]",
        ("tanh", "backward", ""),
    ),
    "relu's mask is the wrong tensor's": (
        "first.value[i] > 0 ?",
        "sum.value[i] > 0 ?",
        ("relu", "backward", ""),
    ),
    "the shortcut's gradient is lost": (
        "hidden.grad[i] = sum.grad[i];",
        "hidden.grad[i] = 0;",
        ("relu", "accumulate", "overwritten gradient: it lacks the share that comes from 'add'"),
    ),
    "a square weight is not transposed": (
        "* weight->value[o * in->columns + i];\n    }\n  }\n}\n\n/*",
        "* weight->value[out->columns == in->columns ? i * HIDDEN + o : o * in->columns + i];}}}/*",
        ("fc2", "backward", "transposed operand"),
    ),
    "a bias keeps only the last row's gradient": (
        "bias->grad[o] += out",
        "bias->grad[o] = out",
        ("fc3", "backward", ""),
    ),
    "the weights' gradients are never cleared": (
        "memset(weight->grad, 0, sizeof weight->grad);",
        "",
        ("fc3", "backward", ""),
    ),
    "no weight decay": (
        "p->matrix.value[i] *= 1 - RATE * DECAY;",
        "",
        ("fc1.weight", "optimizer", "no weight decay"),
    ),
    "no bias correction": (
        "const float grad = p->matrix.grad[i];",
        "const float grad = p->matrix.grad[i]; step = 1000000;",
        ("fc1.weight", "optimizer", "no bias correction"),
    ),
    "the step count never moves": (
        "adamw(&layers[i].bias, step + 1);",
        "adamw(&layers[i].bias, 1);",
        ("fc1.bias", "optimizer", "wrong step count: 1 for 2"),
    ),
    "another second beta": ("BETA2 0.999f", "BETA2 0.9f", ("fc1.weight", "optimizer", "")),
    "a layer is not updated": (
        "adamw(&layers[i].weight, step + 1);",
        "if (i != 1) adamw(&layers[i].weight, step + 1);",
        ("fc2.weight", "optimizer", ""),
    ),
}


def train(folder, edits=(), flags=()):
    command = [build_c(TRAINER, folder, edits, flags), folder / "trainer.trace"]
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return folder / "trainer.trace"


@pytest.mark.parametrize("edits", [[], [PARAMETER_GRADIENTS_ONLY], [("STEPS = 3", "STEPS = 8")]])
def test_the_correct_trainer_passes(tmp_path, edits):
    verdict = diff(train(tmp_path, edits, ["-O2"]), "--torch", MODEL)
    assert_clean(verdict)
    assert [row["kind"] for row in verdict["rows"]].count("parameter") == 6


@pytest.mark.parametrize(("old", "new", "wanted"), FAULTS.values(), ids=FAULTS)
def test_a_fault_is_named_first(tmp_path, old, new, wanted):
    first = diff(train(tmp_path, [(old, new)]), "--torch", MODEL)["failures"][0]
    assert (first["node"], first["phase"], first["cause"][: len(wanted[2])]) == wanted


def test_parameter_gradients_alone_narrow_a_fault_to_the_ops_between_two_layers(tmp_path):
    fault = FAULTS["tanh's derivative is taken at its input"]
    verdict = diff(train(tmp_path, [fault[:2], PARAMETER_GRADIENTS_ONLY]), "--torch", MODEL)
    assert [each["node"] for each in verdict["failures"]] == ["fc2 to fc3"]
    assert verdict["failures"][0]["span"] == ["fc2", "tanh", "add", "fc3"]


def test_no_bias_correction_is_not_taken_for_a_schedule(tmp_path):
    """With no weight decay, it changes every parameter's rate alike."""
    edits = [FAULTS["no bias correction"][:2], FAULTS["no weight decay"][:2]]
    module = Network()
    optimizer = torch.optim.Adam(module.parameters(), lr=0.01)
    verdict = tinytensor_check.compare(train(tmp_path, edits), module, optimizer=optimizer)
    assert verdict.failures[0].cause == "no bias correction"


def test_an_optimizer_does_not_pass_unchecked(tmp_path):
    once = ("record_parameters(TT_TRACE_PARAMETER);", "if (!step) record_parameters(2);")
    trace = train(tmp_path, [once, ("STEPS = 3", "STEPS = 1")])
    assert "shows no step of the optimizer" in diff(trace, "--torch", MODEL)["error"]


def test_the_modules_own_parameters_can_be_the_reference(tmp_path):
    verdict = diff(train(tmp_path), "--torch", MODEL, "--own-parameters")
    assert verdict["failures"][0]["node"] == "fc1"
    assert (verdict["warnings"][0]["kind"], verdict["warnings"][0]["node"]) == (
        "parameter",
        "fc1.weight",
    )


def test_one_step_can_be_chosen(tmp_path):
    trace = train(tmp_path, [FAULTS["the weights' gradients are never cleared"][:2]])
    assert_clean(diff(trace, "--torch", MODEL, "--step", 0))
    assert diff(trace, "--torch", MODEL, "--step", 2)["verdict"] == "fail"
    assert "no step 9" in diff(trace, "--torch", MODEL, "--step", 9)["error"]
