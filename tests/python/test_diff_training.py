"""`compare` raises no alarm on correct training, with PyTorch's own float32 as the engine."""

import copy
from functools import partial

import pytest
import tinytensor_check
import torch
import torch.nn.functional as F
from dumps import run, write_trace
from porting import assert_clean, diff
from torch import nn
from torch.optim.lr_scheduler import CosineAnnealingLR, LambdaLR, OneCycleLR


class Convnet(nn.Module):
    """The bias before the norm has a gradient that is only rounding noise."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 6, 3), nn.BatchNorm2d(6), nn.ReLU(), nn.MaxPool2d(2))
        self.conv, self.act, self.fc = nn.Conv2d(6, 6, 3, padding=1), nn.ReLU(), nn.Linear(6, 4)

    def forward(self, x, labels):
        x = self.stem(x)
        x = self.act(x + self.conv(self.act(self.conv(x))))
        return F.cross_entropy(self.fc(x.mean((2, 3))), labels)

    @staticmethod
    def batch():
        return torch.randn(4, 3, 10, 10), torch.randint(4, (4,))


class LanguageModel(nn.Module):
    """The output layer shares the embedding's weights."""

    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(11, 8), nn.Linear(8, 11, bias=False)
        self.head.weight = self.embed.weight
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, 0.0, "gelu", batch_first=True)
        self.lstm = nn.LSTM(8, 8, batch_first=True)

    def forward(self, x, labels):
        mask = nn.Transformer.generate_square_subsequent_mask(x.shape[1])
        hidden, _ = self.lstm(self.layer(self.embed(x), mask))
        return F.cross_entropy(self.head(hidden).flatten(0, 1), labels.flatten())

    @staticmethod
    def batch():
        return torch.randint(11, (2, 5)), torch.randint(11, (2, 5))


def train(path, module, make_optimizer, *, layers=False, scale_of=None, schedule=None, steps=2):
    """Writes a trace of some steps. `scale_of` names a layer whose gradient is halved."""
    module, written = copy.deepcopy(module), []
    optimizer = make_optimizer(module.parameters())
    scheduler = schedule and schedule(optimizer)

    def halve(_module, _inputs, result):
        result.register_hook(lambda gradient: gradient / 2)

    if scale_of:
        module.get_submodule(scale_of).register_forward_hook(halve)
    for _ in range(steps):
        inputs = dict(zip(("x", "labels"), module.batch(), strict=True))
        written.append(run(module, inputs, "all" if layers else "output"))
        optimizer.step()
        if scheduler:
            scheduler.step()
    write_trace(path, *written, [("parameter", *each) for each in module.named_parameters()])


OPTIMIZERS = {
    Convnet: partial(torch.optim.SGD, lr=0.1, momentum=0.9, nesterov=True, weight_decay=0.01),
    LanguageModel: partial(torch.optim.Adam, lr=0.01, amsgrad=True),
}


@pytest.mark.parametrize("layers", [True, False], ids=["every layer", "parameters only"])
@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_correct_training_passes(tmp_path, kind, layers):
    torch.manual_seed(0)
    train(tmp_path / "trace", kind(), OPTIMIZERS[kind], layers=layers)
    module = kind()
    optimizer = OPTIMIZERS[kind](module.parameters())
    verdict = tinytensor_check.compare(tmp_path / "trace", module, optimizer=optimizer, strict=True)
    assert verdict.passed, str(verdict)


def test_a_wrong_gradient_inside_a_library_layer_is_named(tmp_path):
    torch.manual_seed(0)
    optimizer = OPTIMIZERS[LanguageModel]
    train(tmp_path / "trace", LanguageModel(), optimizer, layers=True, scale_of="layer.linear1")
    verdict = tinytensor_check.compare(tmp_path / "trace", LanguageModel())
    (failure,) = verdict.failures
    assert (failure.node, failure.phase) == ("layer/gelu", "backward")
    assert failure.cause.startswith("constant factor: 1/2")


ADAM = partial(torch.optim.Adam, lr=0.01)
SCHEDULES = {
    "cosine": partial(CosineAnnealingLR, T_max=5),
    "a warm-up from zero": partial(LambdaLR, lr_lambda=lambda step: step / 4),
    "one cycle": partial(OneCycleLR, max_lr=0.1, total_steps=8),  # which moves the momentum too
}


def verdict_on_training(path, make_optimizer, schedule=None):
    module = Convnet()
    optimizer = make_optimizer(module.parameters())
    scheduler = schedule and schedule(optimizer)
    rate = optimizer.param_groups[0]["lr"]
    verdict = tinytensor_check.compare(path, module, optimizer=optimizer, scheduler=scheduler)
    assert optimizer.param_groups[0]["lr"] == rate
    return verdict


@pytest.mark.parametrize("schedule", SCHEDULES.values(), ids=SCHEDULES)
def test_a_scheduler_is_followed(tmp_path, schedule):
    torch.manual_seed(0)
    train(tmp_path / "trace", Convnet(), ADAM, schedule=schedule, steps=3)
    verdict = verdict_on_training(tmp_path / "trace", ADAM, schedule)
    assert verdict.passed and not verdict.warnings, str(verdict)
    other = verdict_on_training(tmp_path / "trace", ADAM, partial(CosineAnnealingLR, T_max=6))
    assert other.failures[0].phase == "optimizer"


@pytest.mark.parametrize(
    "optimizer",
    [ADAM, partial(torch.optim.AdamW, lr=0.01), partial(torch.optim.SGD, lr=0.01, momentum=0.9)],
)
def test_with_no_scheduler_the_rates_are_found(tmp_path, optimizer):
    torch.manual_seed(0)
    schedule = SCHEDULES["a warm-up from zero"]
    train(tmp_path / "trace", Convnet(), optimizer, schedule=schedule, steps=3)
    verdict = verdict_on_training(tmp_path / "trace", optimizer)
    assert verdict.passed and not verdict.warnings, str(verdict)
    assert "updates have 0, 0.0025, 0.005" in str(verdict.notes)


def one_bias_faster(parameters):
    *others, bias = parameters
    return ADAM([{"params": others}, {"params": [bias], "lr": 0.02}])


@pytest.mark.parametrize(
    ("optimizer", "schedule", "node", "cause"),
    [
        (partial(ADAM, lr=0.03), None, "stem.0.weight", "another learning rate: 0.03 for 0.01"),
        (partial(ADAM, lr=0.0), None, "stem.0.weight", "another learning rate: 0 for 0.01"),
        (partial(ADAM, maximize=True), None, "stem.0.weight", ""),
        (one_bias_faster, partial(LambdaLR, lr_lambda=lambda n: 1 / (n + 2)), "fc.bias", ""),
    ],
)
def test_what_is_no_schedule_fails(tmp_path, optimizer, schedule, node, cause):
    torch.manual_seed(0)
    train(tmp_path / "trace", Convnet(), optimizer, schedule=schedule)
    first = verdict_on_training(tmp_path / "trace", ADAM).failures[0]
    assert (first.node, first.phase, first.cause[: len(cause)]) == (node, "optimizer", cause)


def with_schedule():
    module = Convnet()
    optimizer = ADAM(module.parameters())
    return module, optimizer, SCHEDULES["one cycle"](optimizer)


def test_the_commands_function_may_return_a_scheduler(tmp_path):
    torch.manual_seed(0)
    train(tmp_path / "trace", Convnet(), ADAM, schedule=SCHEDULES["one cycle"])
    assert_clean(diff(tmp_path / "trace", "--torch", f"{__file__}:with_schedule"))
