"""`compare` raises no alarm on correct training, with PyTorch's own float32 as the engine."""

import copy
import struct
from functools import partial

import pytest
import tinytensor_check
import torch
import torch.nn.functional as F
from torch import nn

KINDS = {"activation": 1, "parameter": 2, "gradient": 3}
TYPES = {torch.float32: 1, torch.bfloat16: 4, torch.int64: 9}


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


def train(path, module, make_optimizer, *, layers, scale_of=None):
    """Writes two steps in trace.h's format. `scale_of` names a layer whose gradient is halved."""
    module, seen, parts = copy.deepcopy(module), [], [b"TTTRACE\n\1\0\0\0"]
    optimizer = make_optimizer(module.parameters())

    def put(kind, name, x):
        head = KINDS[kind], TYPES[x.dtype], x.dim(), 0, len(name), step, *x.shape
        data = x.detach().flatten().contiguous().view(torch.uint8).numpy().tobytes()
        parts.extend([struct.pack(f"<BBBBIq{x.dim()}q", *head), name.encode(), data])

    def watch(name, _module, _inputs, result):
        result = result[0] if isinstance(result, tuple) else result
        if name == scale_of:
            result.register_hook(lambda gradient: gradient / 2)
        result.retain_grad()
        seen.append((name, result))

    for name, each in module.named_modules():
        if layers and name and not isinstance(each, nn.Sequential | nn.Dropout):
            each.register_forward_hook(partial(watch, name))
    for step in range(3):
        for name, each in module.named_parameters():
            put("parameter", name, each)
        if step == 2:
            break
        seen.clear()
        optimizer.zero_grad()
        x, labels = module.batch()
        loss = module(x, labels)
        loss.backward()
        for name, each in [("x", x), ("labels", labels), *seen, ("loss", loss)]:
            put("activation", name, each)
        for name, each in [*reversed(seen), *module.named_parameters()]:
            put("gradient", name, each.grad)
        optimizer.step()
    path.write_bytes(b"".join([*parts, b"\xff", bytes(15)]))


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
    assert (failure.node, failure.phase) == ("layer/gelu to layer.linear2", "backward")
    assert failure.span == ("layer/gelu", "layer.linear2")
    assert failure.cause.startswith("constant factor: 1/2")
