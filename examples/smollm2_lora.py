"""The model that smollm2_lora.cpp is meant to be: transformers' own, with the same adapters.

The environment variable SMOLLM2 names the model's folder, or its repository on the hub.
"""

import os

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import AutoModelForCausalLM

RANK = 8
SCALE = 2.0


class LoraLinear(nn.Module):
    """A frozen projection plus a learnt one of low rank, which starts at zero."""

    def __init__(self, frozen: nn.Linear) -> None:
        super().__init__()
        self.weight = frozen.weight
        self.lora_A = nn.Linear(frozen.in_features, RANK, bias=False)
        self.lora_B = nn.Linear(RANK, frozen.out_features, bias=False)
        nn.init.zeros_(self.lora_B.weight)

    def forward(self, x: Tensor) -> Tensor:
        change: Tensor = self.lora_B(self.lora_A(x))
        return F.linear(x, self.weight) + change * SCALE


class SmolLm2(nn.Module):
    """Returns the loss. Each label is the token that follows its input, so nothing is shifted."""

    def __init__(self, source: str) -> None:
        super().__init__()
        published = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
        published.requires_grad_(False)
        self.model, self.lm_head = published.model, published.lm_head
        for layer in self.model.layers:
            attention = layer.self_attn
            attention.q_proj = LoraLinear(attention.q_proj)
            attention.v_proj = LoraLinear(attention.v_proj)

    def logits(self, input_ids: Tensor) -> Tensor:
        logits: Tensor = self.lm_head(self.model(input_ids, use_cache=False).last_hidden_state)
        return logits

    def forward(self, input_ids: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(self.logits(input_ids).flatten(0, 1), labels)


def build() -> nn.Module:
    return SmolLm2(os.environ.get("SMOLLM2", "HuggingFaceTB/SmolLM2-135M-Instruct"))
