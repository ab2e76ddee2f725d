"""`compare` on records of C++ models, whose graphs generate_test finds correct."""

import pytest
import tinytensor_check
import torch
import torch.nn.functional as F
from torch import nn


class Block(nn.Module):
    def __init__(self, eps=1e-5):
        super().__init__()
        self.norm = nn.BatchNorm2d(4, eps)
        self.conv, self.shortcut = nn.Conv2d(4, 4, 3, padding=1), nn.Conv2d(4, 4, 1)
        self.activation = nn.SiLU(inplace=True)

    def forward(self, x):
        branch = self.activation(self.conv(self.norm(x)))
        branch += self.shortcut(x)
        return branch


class Detached(Block):
    def forward(self, x):
        return F.silu(self.conv(self.norm(x))) + self.shortcut(x.detach())


def network(second=None, classes=3):
    return nn.Sequential(Block(), second or Block(), nn.Flatten(), nn.Linear(100, classes))


@pytest.fixture(scope="module")
def records(run_program, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wiring")
    run_program("wiring", cwd=folder)
    return folder


def test_the_model_that_was_meant_passes_and_is_left_unchanged(records):
    module = network()
    before = {name: each.clone() for name, each in module.state_dict().items()}
    verdict = tinytensor_check.compare(records / "right.py", module, strict=True)
    assert verdict.passed, str(verdict)
    checked = {row.tensor for row in verdict.rows if row.kind == "gradient"}
    assert checked.issuperset(name for name, _ in module.named_parameters())
    assert all(torch.equal(each, before[name]) for name, each in module.state_dict().items())


def test_running_statistics_come_from_the_record_too(records):
    verdict = tinytensor_check.compare(records / "evaluating.py", network().eval(), strict=True)
    assert verdict.passed, str(verdict)


def test_a_miswired_module_is_named_though_its_graph_is_right(records):
    assert tinytensor_check.check_script(records / "miswired.py").passed
    verdict = tinytensor_check.compare(records / "miswired.safetensors", network())
    assert verdict.failures[0].node == "1.shortcut", str(verdict)
    assert verdict.failures[0].cause == "wrong input: this conv2d read '1.norm', not '0/add'"


def other_activation():
    block = Block()
    block.activation = nn.GELU()
    return block


@pytest.mark.parametrize(
    ("module", "node", "phase"),
    [
        (network(Block(eps=1e-3)), "1.norm", "forward"),
        (network(other_activation()), "1.activation", "forward"),
        (network(Block().eval()), "1.norm", "forward"),
        (network(classes=4), "3.weight", "forward"),
        (network(Detached()), "1.norm to 1.shortcut", "backward"),
    ],
)
def test_the_first_module_that_differs_is_named(records, module, node, phase):
    verdict = tinytensor_check.compare(records / "right.py", module)
    assert (verdict.failures[0].node, verdict.failures[0].phase) == (node, phase), str(verdict)


def test_weights_that_were_not_loaded_are_found(records):
    verdict = tinytensor_check.compare(records / "right.py", network(), load_parameters=False)
    assert verdict.failures[0].node == "0.conv", str(verdict)


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (network().append(nn.Dropout()), "draws random numbers"),
        (nn.Linear(2, 2), "does not run on input [6, 4, 5, 5]"),
        (network().append(nn.Linear(3, 7)), "no step is the model's output"),
        (torch.relu, "not a torch.nn.Module"),
    ],
)
def test_what_cannot_be_compared_is_refused(records, module, message):
    assert message in tinytensor_check.compare(records / "right.py", module).error
