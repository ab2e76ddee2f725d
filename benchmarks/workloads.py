"""The workloads: each is a model of models.py, with its sizes and its batch."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from benchmarks import models


@dataclass(frozen=True)
class Workload:
    """`build` takes the width and the input's last size. With no `classes` the loss is the squared
    error from a random target.
    """

    build: Callable[[int, int], nn.Module]
    width: int
    input_shape: tuple[int, ...]
    classes: int = 0
    reads_tokens: bool = False

    def model(self) -> nn.Module:
        return self.build(self.width, self.input_shape[-1])

    @property
    def extent(self) -> int:
        """An image's side, or a sequence's length."""
        return self.input_shape[2 if len(self.input_shape) == 4 else 1]

    def resized(self, batch: int | None = None, width: int = 0, extent: int = 0) -> Workload:
        rest = self.input_shape[1:]
        if extent:
            rest = (rest[0], extent, extent) if len(rest) == 3 else (extent, *rest[1:])
        shape = (batch or self.input_shape[0], *rest)
        return replace(self, width=width or self.width, input_shape=shape)

    def batch(self, model: nn.Module) -> tuple[Tensor, Tensor]:
        if self.reads_tokens:
            tokens = torch.randint(self.classes, self.input_shape)
            return tokens, torch.randint(self.classes, (tokens.numel(),))
        inputs = torch.randn(self.input_shape)
        if self.classes:
            return inputs, torch.randint(self.classes, self.input_shape[:1])
        with torch.no_grad():
            return inputs, torch.randn(len(inputs), *model(inputs[:1]).shape[1:])


TINY = Workload(lambda w, _: models.perceptron([32, w, w, 5], nn.Tanh), 32, (1, 32), 5)
CLASSIC = {
    "mlp": Workload(
        lambda w, _: models.perceptron([784, w, w // 2, 10], nn.ReLU), 256, (128, 784), 10
    ),
    "convnet": Workload(models.convnet, 32, (128, 3, 32, 32), 10),
    "resnet20": Workload(lambda w, _: models.resnet20(w), 64, (64, 3, 32, 32), 10),
    "gpt": Workload(lambda w, _: models.Gpt(w), 128, (16, 64), 256, reads_tokens=True),
}
VARIED = {
    "llama": Workload(lambda w, n: models.Llama(w, n, 4), 512, (2, 256), 8192, reads_tokens=True),
    "long": Workload(lambda w, n: models.Llama(w, n, 2), 256, (1, 4096), 8192, reads_tokens=True),
    "mobile": Workload(lambda w, _: models.mobile(w), 16, (16, 3, 96, 96), 10),
    "unet": Workload(lambda w, _: models.Unet(w), 64, (4, 3, 48, 48)),
    "lstm": Workload(lambda w, inputs: models.Recurrent(inputs, w), 256, (32, 100, 64)),
}
WORKLOADS = {"tiny": TINY, **CLASSIC, **VARIED}
# These need timm and transformers.
PUBLISHED = {
    "resnet18": Workload(lambda *_: models.resnet18(), 512, (8, 3, 224, 224), 1000),
    "distilgpt2": Workload(lambda *_: models.distilgpt2(), 768, (2, 128), 50257, reads_tokens=True),
}
