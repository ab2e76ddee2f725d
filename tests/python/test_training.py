"""Layers, optimizers, clipping and schedules do what PyTorch's do."""

import pytest
import torch
from safetensors import safe_open
from torch import nn
from torch.testing import assert_close


@pytest.fixture(scope="module")
def records(run_program, tmp_path_factory):
    folder = tmp_path_factory.mktemp("training")
    run_program("training", "record", cwd=folder)
    return folder


def read(path):
    with safe_open(path, "pt") as file:
        return file.get_tensors(), file.metadata()


def under(prefix, tensors):
    return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}


def check_each(folder, check):
    """Runs `check(tensors, metadata)` on every record, and reports all that fail."""
    paths = sorted(folder.iterdir())
    assert paths
    failures = []
    for path in paths:
        tensors, metadata = read(path)
        try:
            check(tensors, metadata)
        except (AssertionError, RuntimeError) as error:
            failures.append(f"{metadata}: {error}")
    assert not failures, "\n\n".join(failures)


def leaves(result):
    if isinstance(result, tuple):
        return [tensor for part in result for tensor in leaves(part)]
    return [] if result is None else [result]


def check_layer(tensors, metadata):
    module = eval(metadata["module"], {**vars(nn), "torch": torch}).double()
    module.load_state_dict(under("before.", tensors), strict=True)
    assert metadata.get("order", "").split() == list(module.state_dict())
    inputs = [x.requires_grad_() for _, x in sorted(under("input.", tensors).items())]

    def run():
        return leaves(eval(metadata["call"], {"m": module, "x": inputs, "torch": torch}))

    run()
    expected = {}
    for i, output in enumerate(run()):
        output.backward(tensors[f"upstream.{i}"], retain_graph=True)
        expected[f"output.{i}"] = output
    expected |= {f"grad.{name}": weight.grad for name, weight in module.named_parameters()}
    expected |= {f"input_grad.{i}": x.grad for i, x in enumerate(inputs)}
    module.eval()
    expected["eval"] = run()[0]
    expected |= {f"after.{name}": value for name, value in module.state_dict().items()}
    assert_close(under("result.", tensors), expected, rtol=1e-11, atol=1e-11)


def test_layers_load_into_pytorch_and_agree_with_it(records):
    check_each(records / "layers", check_layer)


def initialised(module, rule, argument):
    rule(module.weight, argument)
    return module


def check_first_values(tensors, metadata):
    torch.manual_seed(0)
    expected = eval(metadata["module"], {**vars(nn), "initialised": initialised}).state_dict()
    assert tensors.keys() == expected.keys()
    for name, theirs in expected.items():
        ours, theirs = tensors[name].double(), theirs.double()
        assert torch.equal(ours == 0, theirs == 0), name
        if theirs.min() == theirs.max():
            assert_close(ours, theirs, rtol=1e-7, atol=0)
            continue
        # Every random tensor has at least 750 elements; these tell uniform from normal too.
        levels = torch.tensor([0.01, 0.25, 0.5, 0.75, 0.99], dtype=torch.double)
        assert_close(ours.quantile(levels), theirs.quantile(levels), rtol=0, atol=0.25 * ours.std())
        assert ours.std() / theirs.std() == pytest.approx(1, abs=0.07), name


def test_first_values_have_pytorchs_distributions(records):
    check_each(records / "first_values", check_first_values)


def check_optimizer(tensors, metadata):
    parameters = [tensors[f"first.{i}"].double().requires_grad_() for i in range(4)]
    groups = [{"params": parameters[:3]}, {"params": parameters[3:], "lr": 0.25}]
    optimizer = eval(metadata["optimizer"], {**vars(torch.optim), "g": groups})
    expected = {}
    for step in range(4):
        for i, parameter in enumerate(parameters):
            grad = tensors.get(f"grad{step}.{i}")
            parameter.grad = None if grad is None else grad.double()
        norm = eval(metadata["clip"] or "None", {**vars(nn.utils), "p": parameters})
        if norm is not None:
            expected[f"norm{step}"] = norm
        optimizer.step()
    for i, parameter in enumerate(parameters):
        expected[f"last.{i}"] = parameter
        state = {"step": torch.tensor(2 if i == 2 else 4), **optimizer.state[parameter]}
        expected |= {f"state.{i}.{name}": value for name, value in state.items()}
    ours = {k: v for k, v in tensors.items() if k.startswith(("norm", "last", "state"))}
    error = 20 * torch.finfo(tensors["first.0"].dtype).eps
    if "norm0" in expected:
        # The reference rounds too: it takes a norm as one running sum.
        error += parameters[0].numel() ** 0.5 * torch.finfo(torch.double).eps
    assert_close(ours, expected, rtol=error, atol=error, check_dtype=False)


def test_optimizers_and_clipping_follow_pytorch(records):
    check_each(records / "optimizers", check_optimizer)


def test_schedules_follow_pytorch(records):
    tensors, _ = read(records / "schedules")
    assert tensors
    for python, ours in tensors.items():
        groups = [{"params": torch.zeros(()), "lr": lr} for lr in (0.5, 0.125)]
        optimizer = torch.optim.SGD(groups)
        schedules = eval(python, {**vars(torch.optim.lr_scheduler), "o": optimizer})
        for step, rates in enumerate(ours.tolist()):
            expected = [group["lr"] for group in optimizer.param_groups]
            assert rates == pytest.approx(expected, rel=1e-12, abs=1e-16), (python, step)
            optimizer.step()
            for schedule in schedules:
                schedule.step()


def test_a_small_network_follows_pytorchs_trajectory_as_the_batch_size_changes(records):
    tensors, _ = read(records / "trajectory")
    model = nn.Sequential(nn.Linear(10, 5), nn.ReLU(), nn.Linear(5, 3), nn.Softmax(1))
    model.load_state_dict(under("0/", tensors), strict=True)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    for step in range(100):
        assert_close(under(f"{step}/", tensors), dict(model.state_dict()))
        rows = (32, 16, 8, 4)[step % 4]
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(tensors["x"][:rows]), tensors["y"][:rows])
        loss.backward()
        optimizer.step()
        assert_close(tensors[f"{step} loss"], loss)
    assert tensors["96 loss"] < tensors["0 loss"] / 2
    model.load_state_dict(under("last/", tensors), strict=True)
    assert_close(tensors["outputs"], model(tensors["x"]))
