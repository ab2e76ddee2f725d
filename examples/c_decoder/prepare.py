"""Writes a Hugging Face model for decoder.c: python prepare.py FOLDER_OR_NAME model.bin"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers


def _part(module: Any, added: float = 0.0) -> Iterator[Any]:
    """Rows, columns, whether there is a bias, and then the values."""
    if module is None:
        yield [0, 0, 0]
        return
    weight, bias = module.weight, getattr(module, "bias", None)
    yield [len(weight), weight[0].numel(), bias is not None]
    yield weight.float() + added * (weight.dim() == 1)
    yield [] if bias is None else bias


def _numbers(model: Any) -> Iterator[Any]:
    config, layers = model.config, model.model.layers
    is_gemma = config.model_type.startswith("gemma")  # whose norms add 1 to their gain
    yield [len(layers), layers[0].self_attn.head_dim, config.rms_norm_eps]
    yield [config.hidden_size**0.5 if is_gemma else 1, layers[0].self_attn.scaling]
    yield [getattr(config, f"{each}_logit_softcapping", 0) or 0 for each in ("attn", "final")]
    yield [is_gemma]
    yield from _part(model.model.embed_tokens)
    for at, layer in enumerate(layers):
        kind = getattr(config, "layer_types", ["sliding_attention"] * len(layers))[at]
        window = kind == "sliding_attention" and getattr(config, "sliding_window", 0)
        rope = config.rope_parameters.get(kind, config.rope_parameters)
        if rope["rope_type"] != "default":
            raise SystemExit(
                f"decoder.c has no {rope['rope_type']} scaling of its rotary embedding"
            )
        yield [window or 0, rope["rope_theta"]]
        parts = {name.rpartition(".")[2]: each for name, each in layer.named_modules()}
        norms = ["post_attention_layernorm", "pre_feedforward_layernorm"]
        for name in (
            *("input_layernorm", "q_proj", "k_proj", "v_proj", "q_norm", "k_norm", "o_proj"),
            *(norms if norms[1] in parts else norms[::-1]),
            *("gate_proj", "up_proj", "down_proj", "post_feedforward_layernorm"),
        ):
            yield from _part(parts.get(name), is_gemma)
    yield from _part(model.model.norm, is_gemma)
    yield from _part(model.lm_head)


def prepare(model: Any, path: Path) -> None:
    """The file holds nothing but float32 numbers."""
    with path.open("wb") as file:
        for each in _numbers(model):
            file.write(torch.as_tensor(each, dtype=torch.float32).detach().numpy().tobytes())


if __name__ == "__main__":
    if len(sys.argv) != 3:
        raise SystemExit(__doc__)
    prepare(transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1]), Path(sys.argv[2]))
