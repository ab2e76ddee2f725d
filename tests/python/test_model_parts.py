"""Transformers, cells, losses, initialisers, optimizers and schedules do what PyTorch's do."""

import math

import pytest
import torch
from test_extending import edited
from test_training import check_each, check_first_values, check_layer, read
from tinytensor_check import check_script
from torch import nn
from torch.testing import assert_close

# PyTorch remarks on which of its own fast paths it can take.
pytestmark = pytest.mark.filterwarnings("ignore:enable_nested_tensor")


@pytest.fixture(scope="module")
def records(run_program, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model_parts")
    run_program("model_parts", cwd=folder)
    return folder


def test_layers_load_into_pytorch_and_agree_with_it(records):
    check_each(records / "layers", check_layer)


def test_first_values_have_pytorchs_distributions(records):
    check_each(records / "first_values", check_first_values)


def test_initialisers_that_draw_nothing(records):
    for python, ours in read(records / "exact_values")[0].items():
        theirs = eval(python, {**vars(nn.init), "w": torch.empty_like(ours)})
        assert_close(ours, torch.as_tensor(theirs, dtype=torch.double), rtol=1e-15, atol=0)


def run_in_pytorch(tensors, python):
    """Returns the tensors that the C++ run keeps."""
    parameters = [tensors[f"first.{i}"].clone().requires_grad_() for i in range(2)]
    optimizer = eval(python, {**vars(torch.optim), "p": parameters})
    losses = []

    def closure():
        optimizer.zero_grad()
        outputs = (tensors["x"] @ parameters[0]).tanh() @ parameters[1]
        loss = nn.functional.mse_loss(outputs, tensors["y"])
        loss.backward()
        losses.append(loss.detach())
        return losses[-1]

    returned = {f"returned.{step}": optimizer.step(closure) for step in range(4)}
    expected = {"losses": torch.stack(losses)}
    for i, parameter in enumerate(parameters):
        expected[f"last.{i}"] = parameter
        if not python.startswith("LBFGS"):
            state = optimizer.state[parameter].items()
            expected |= {f"state.{i}.{name}": value for name, value in state if name != "step"}
    return expected | (returned if python.startswith("LBFGS") else {})


def runs(records, kind):
    paths = sorted((records / "runs").glob(f"{kind}(*"))
    assert paths
    return [(read(path)[0], path.name) for path in paths]


def assert_same_run(tensors, python):
    kept = ("losses", "last", "returned", "state")
    ours = {k: v for k, v in tensors.items() if k.startswith(kept) and not k.endswith(".step")}
    assert_close(
        ours, run_in_pytorch(tensors, python), rtol=1e-9, atol=1e-11, msg=lambda why: python + why
    )


@pytest.mark.parametrize("kind", ["RMSprop", "Adagrad", "LBFGS"])
def test_a_run_that_resumes_from_a_checkpoint_is_pytorchs(records, kind):
    """For L-BFGS, that includes every point at which the closure is called."""
    for tensors, python in runs(records, kind):
        assert_same_run(tensors, python)


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="PyTorch has Muon from 2.9 on")
def test_muon_is_pytorchs_without_its_rounding_to_bfloat16(records, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "bfloat16", torch.Tensor.clone)
    for tensors, python in runs(records, "Muon"):
        assert_same_run(tensors, python)


KINDS = ("rmsprop", "adagrad", "muon", "muon_rms")


@pytest.mark.parametrize(
    "script", [*(f"{kind}_{at}" for kind in KINDS for at in ("first", "third")), "muon_low_rank"]
)
def test_generate_test_confirms_a_step(records, script):
    verdict = check_script(records / f"{script}.py", strict=True)
    assert verdict.passed, str(verdict)


@pytest.mark.parametrize(
    ("script", "old", "new"),
    [
        ("rmsprop_third", "alpha=0.8", "alpha=0.801"),
        ("adagrad_first", "initial_accumulator_value=0.4", "initial_accumulator_value=0.401"),
        ("adagrad_third", "lr_decay=0.2", "lr_decay=0.201"),
        ("muon_third", "ns_a=3.4445", "ns_a=3.44"),
    ],
)
def test_a_step_fails_against_other_options(records, script, old, new):
    failures = check_script(edited(records, script, old, new)).failures
    assert {failure.phase for failure in failures} == {"optimizer"}


def test_schedules_that_resume_from_a_checkpoint_follow_pytorch(records):
    tensors, _ = read(records / "schedules")
    assert tensors
    for python, ours in tensors.items():
        optimizer = torch.optim.Adam([{"params": torch.zeros(()), "lr": r} for r in (0.5, 0.125)])
        first, second = optimizer.param_groups
        schedule = eval(python, {**vars(torch.optim.lr_scheduler), "o": optimizer})
        for step, seen in enumerate(ours.tolist()):
            expected = [first["lr"], second["lr"], second["betas"][0]]
            assert seen == pytest.approx(expected, rel=1e-12, abs=1e-16), (python, step)
            optimizer.step()
            metric = 2 + math.sin(step) / (1 + step) - 0.01 * step
            schedule.step(*([metric] if "Plateau" in python else []))
        assert ours[0, 0] != ours[-1, 0], python


def test_generate_test_runs_no_hook_and_says_what_it_cannot_compare(records):
    assert read(records / "hook_calls")[0]["calls"] == 1
    verdict = check_script(records / "hooks.py", strict=True)
    assert verdict.passed, str(verdict)
    assert "the grad() of 'hooked' is not checked: it is changed by a hook" in str(verdict)
    script = (records / "hooks.py").read_text()
    assert 'record.stored_grad("watched")' in script
    assert 'record.stored_grad("retained")' in script
