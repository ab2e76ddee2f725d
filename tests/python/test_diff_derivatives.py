"""`compare` on modules whose forward pass calls `torch.autograd.grad`."""

import pytest
import tinytensor_check
import torch
from safetensors.torch import save_file
from torch import nn


class Differentiating(nn.Module):
    def __init__(self, derive):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(2, 5), nn.Tanh(), nn.Linear(5, 2))
        self.derive = derive

    def forward(self, x):
        return self.derive(self.net, x)


def second_derivative(net, x):
    (slope,) = torch.autograd.grad(net(x).sum(), x, create_graph=True)
    slope *= 2
    return torch.autograd.grad(slope, x, x)[0]


def for_a_weight(net, x):
    weight = net[0].weight
    return weight - torch.autograd.grad(net(x).square().mean(), [weight, x])[0]


def with_unused(net, x):
    y, other = net(x), x + 1
    missing, found = torch.autograd.grad([y, y * y], [other, x], [y, y], allow_unused=True)
    assert missing is None
    return found


def hessian(net, x):
    return torch.autograd.functional.hessian(lambda row: net(row).square().sum(), x[0])


@pytest.mark.parametrize("derive", [second_derivative, for_a_weight, with_unused, hessian])
def test_the_right_result_passes_and_another_fails(derive, tmp_path):
    torch.manual_seed(0)
    module, x = Differentiating(derive), torch.randn(3, 2, requires_grad=True)
    result = module(x).detach().contiguous()
    for factor, passes in ((1, True), (1.01, False)):
        save_file({"x": x.detach(), "output": result * factor}, tmp_path / "trace.safetensors")
        verdict = tinytensor_check.compare(tmp_path / "trace.safetensors", module)
        assert verdict.error is None, str(verdict)
        assert verdict.passed == passes, str(verdict)
