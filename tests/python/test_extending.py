"""The optimizers, schedule and module of docs/extending.md do what PyTorch's do."""

import subprocess
import sys

import manual
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from tinytensor_check import check_script
from torch import nn
from torch.testing import assert_close


@pytest.fixture(scope="module")
def folder(run_program, tmp_path_factory):
    folder = tmp_path_factory.mktemp("extending")
    run_program("extending", cwd=folder)
    return folder


@pytest.mark.parametrize(
    "words",
    ["struct RMSpropOptions", "struct LionOptions", "struct ExponentialLR", "class LowRank"],
)
def test_the_page_shows_the_code_that_is_tested(source_dir, words):
    code = manual.find("extending", words).code
    assert code in (source_dir / "tests/programs/extending.hpp").read_text()
    assert "detail" not in code


class LowRank(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.Parameter(torch.empty(2, 5))
        self.up = nn.Parameter(torch.empty(6, 2))
        self.register_buffer("scale", torch.empty(()))
        self.base = nn.Linear(5, 6).requires_grad_(False)

    def forward(self, x):
        return self.base(x) + x @ self.down.T @ self.up.T * self.scale


class Lion(torch.optim.Optimizer):
    def __init__(self, groups):
        super().__init__(groups, {"beta1": 0.9, "beta2": 0.99, "weight_decay": 0})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for weight in (each for each in group["params"] if each.grad is not None):
                average = self.state[weight].setdefault("exp_avg", torch.zeros_like(weight))
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(weight.grad.lerp(average, group["beta1"]).sign(), alpha=group["lr"])
                average.lerp_(weight.grad, 1 - group["beta2"])


def under(prefix, tensors):
    return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}


@pytest.mark.parametrize(
    ("name", "kind", "for_head"),
    [
        ("rmsprop", torch.optim.RMSprop, {"alpha": 0.9, "momentum": 0.5}),
        ("lion", Lion, {"beta1": 0.8, "weight_decay": 0.5}),
    ],
)
def test_a_run_that_resumes_from_a_checkpoint_is_pytorchs(folder, name, kind, for_head):
    record = load_file(folder / f"{name}_run.safetensors")
    model = nn.ModuleDict({"body": LowRank(), "head": nn.Linear(6, 3)})
    model.load_state_dict(under("before.", record), strict=True)
    optimizer = kind(
        [
            {"params": model.body.parameters(), "lr": 0.01},
            {"params": model.head.parameters(), "lr": 0.02, **for_head},
        ]
    )
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.8)
    x = record["x"]
    for _ in range(6):
        optimizer.zero_grad()
        F.mse_loss(model.head(model.body(x).tanh()), x[:, :3]).backward()
        optimizer.step()
        schedule.step()

    assert_close(under("after.", record), dict(model.state_dict()))
    for number, group in enumerate(optimizer.param_groups):
        assert record[f"optimizer.param_groups.{number}.lr"].item() == group["lr"]
    theirs = {
        f"{number}.{key}": value
        for number, state in optimizer.state_dict()["state"].items()
        for key, value in state.items()
        if key != "step"
    }
    ours = {k: v for k, v in under("optimizer.state.", record).items() if not k.endswith(".step")}
    assert_close(ours, theirs)


@pytest.mark.parametrize(
    "script", ["rmsprop_first", "rmsprop_third", "lion_first", "lion_third", "normalized", "large"]
)
def test_a_right_step_passes(folder, script):
    verdict = check_script(folder / f"{script}.py", strict=True)
    assert verdict.passed, str(verdict)


def edited(folder, script, old, new):
    """A copy of a script with other text, beside a copy of its record."""
    text = (folder / f"{script}.py").read_text()
    assert old in text
    (folder / "edited.py").write_text(text.replace(old, new))
    (folder / "edited.safetensors").write_bytes((folder / f"{script}.safetensors").read_bytes())
    return folder / "edited.py"


@pytest.mark.parametrize(
    ("script", "old", "new"),
    [
        ("rmsprop_first", "alpha=0.9,", "alpha=0.901,"),
        ("rmsprop_third", "momentum=0.5", "momentum=0.501"),
        ("lion_third", "- lr * direction", "- lr * direction * 1.001"),
        ("normalized", "delay=2", "delay=3"),
    ],
)
def test_a_step_fails_against_another_formula(folder, script, old, new):
    failures = check_script(edited(folder, script, old, new)).failures
    assert {failure.phase for failure in failures} == {"optimizer"}


@pytest.mark.parametrize(("script", "op"), [("faulty_rmsprop", "RMSprop"), ("faulty_lion", "Lion")])
def test_a_faulty_step_fails_and_can_be_reproduced(folder, script, op):
    failures = check_script(folder / f"{script}.py").failures
    assert {(failure.op, failure.phase) for failure in failures} == {(op, "optimizer")}
    alone = subprocess.run(
        [sys.executable, "-I", failures[0].repro], capture_output=True, text=True
    )
    assert (alone.returncode, alone.stderr) == (1, "")
    assert "elements are outside the bound" in alone.stdout


@pytest.mark.parametrize(
    ("script", "old", "new"),
    [
        ("lion_first", "torch.sign(", "torch.sign(("),
        ("lion_first", "(1 - beta2)", "(1 - beta3)"),
        ("rmsprop_first", "optim.RMSprop", "optim.RMSProp"),
    ],
)
def test_a_spelling_that_does_not_run_is_no_pass(folder, script, old, new):
    verdict = check_script(edited(folder, script, old, new))
    assert not verdict.passed
    assert "does not run" in str(verdict)
