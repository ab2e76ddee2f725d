"""Small seeded language models, a converter to GGUF, and a way to run the check in this process.

conda-forge's llama.cpp comes without its converter. This one shares no code with the checker.
As a script, `gguf_files.py NAME FILE` converts a small Llama from the hub to Q8_0.
"""

import contextlib
import io
import json
import math
import os
import random
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import gguf
import numpy as np
import tokenizers
import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from tinytensor_check._cli import main

FORMATS = ["F32", "F16", "BF16", "Q8_0", "Q4_0", "Q4_K_M"]
VOCABULARY = 320
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 256,  # the least that a K-quant takes
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 2048,
    "bos_token_id": 0,
    "eos_token_id": 1,
    "pad_token_id": None,
}


def rope(theta, kind="default", **more):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": theta, **more}}


LLAMA3 = {"low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 256}
GEMMA = {"head_dim": 32, "query_pre_attn_scalar": 32, "sliding_window": 32}
GEMMA3_ROPE = {
    "sliding_attention": rope(1e4)["rope_parameters"],
    "full_attention": rope(1e6, "linear", factor=8.0)["rope_parameters"],
}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 256}
LONGROPE = {
    "original_max_position_embeddings": 128,
    "factor": 16.0,
    "partial_rotary_factor": 0.75,
    "short_factor": [1 + at / 50 for at in range(24)],
    "long_factor": [1 + at / 2 for at in range(24)],
}
GRANITE = {
    "embedding_multiplier": 12.0,
    "residual_multiplier": 0.22,
    "attention_multiplier": 0.05,
    "logits_scaling": 8.0,
}
# By name: transformers' model type, llama.cpp's architecture, and the settings beside SIZES.
MODELS = {
    "llama": ("llama", "llama", {**rope(5e5), "rms_norm_eps": 1e-5}),
    "qwen2": ("qwen2", "qwen2", {**rope(1e6), "tie_word_embeddings": True}),
    "qwen3": ("qwen3", "qwen3", {**rope(1e6), "head_dim": 32}),
    "gemma2": (
        "gemma2",
        "gemma2",
        {**GEMMA, "attn_logit_softcapping": 20.0, "final_logit_softcapping": 10.0},
    ),
    "gemma3": (
        "gemma3_text",
        "gemma3",
        {**GEMMA, "num_hidden_layers": 6, "rope_parameters": GEMMA3_ROPE},
    ),
    "llama3": (
        "llama",
        "llama",
        {**rope(5e5, "llama3", factor=8.0, **LLAMA3), "attention_bias": True},
    ),
    "yarn": ("qwen2", "qwen2", rope(1e6, "yarn", factor=4.0, original_max_position_embeddings=512)),
    "phi3": ("phi3", "phi3", {}),
    "qwen2moe": ("qwen2_moe", "qwen2moe", {**EXPERTS, "shared_expert_intermediate_size": 512}),
    "qwen3moe": ("qwen3_moe", "qwen3moe", {**EXPERTS, "norm_topk_prob": True}),
    "mixtral": ("mixtral", "llama", {"num_local_experts": 4}),
    "longrope": (
        "phi3",
        "phi3",
        {**rope(1e4, "longrope", **LONGROPE), "original_max_position_embeddings": 128},
    ),
    "granite": ("granite", "granite", GRANITE),
    "olmo2": ("olmo2", "olmo2", {}),
}

# Models that llama.cpp cannot run rightly, whatever the file says.
UNSUPPORTED = {
    "unnormalised": ("qwen3_moe", "qwen3moe", {**EXPERTS, "norm_topk_prob": False}),
    "odd_windows": (
        "gemma2",
        "gemma2",
        {**GEMMA, "layer_types": ["full_attention", "sliding_attention"]},
    ),
    "no_windows": ("gemma2", "gemma2", {**GEMMA, "layer_types": ["full_attention"] * 2}),
}
LATENT = {"q_lora_rank": 32, "kv_lora_rank": 32, "qk_nope_head_dim": 64, "qk_rope_head_dim": 16}
LATENT |= {"v_head_dim": 64, "num_key_value_heads": 4, "first_k_dense_replace": 1}
LATENT |= {"n_routed_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
LATENT |= {"n_group": 1, "topk_group": 1}
# Models whose conversion a test completes itself.
UNUSUAL = {
    "latent": ("deepseek_v3", "deepseek2", LATENT),
    "xielu": ("apertus", "apertus", rope(1e4)),
}


def llama_cpp():
    """The folder that TINYTENSOR_LLAMA_CPP names, or else that of the one on the PATH, or None."""
    if prefix := os.environ.get("TINYTENSOR_LLAMA_CPP"):
        return Path(prefix)
    program = shutil.which("llama-quantize")
    return program and Path(program).resolve().parents[1]


@cache
def small_tokenizer():
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    text = "the passengers wanted their lunch, and they left the ferry at 10:30 after a simple meal"
    tokenizer.train_from_iterator(
        [text] * 2, VOCABULARY, special_tokens=["<s>", "</s>"], show_progress=False
    )
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        "<s> $A", special_tokens=[("<s>", 0)]
    )
    whole = tokenizers.Tokenizer.from_str(tokenizer.to_str())
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=whole, bos_token="<s>", eos_token="</s>"
    )


def save_model(name, folder, seed=0, untrained=False, **changes):
    """Unless it is `untrained`, norms and biases are random too, so no two tensors are alike."""
    kind, architecture, settings = (MODELS | UNSUPPORTED | UNUSUAL)[name]
    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(kind, **(SIZES | settings | changes))
    model = transformers.AutoModelForCausalLM.from_config(config)
    for parameter in model.parameters():
        if parameter.dim() == 1 and not untrained:
            parameter.data += 0.2 * torch.randn_like(parameter)
    for label, buffer in model.named_buffers():
        if label.endswith("correction_bias"):
            buffer += 0.01 * torch.randn_like(buffer)
    transformers.logging.disable_progress_bar()
    model.save_pretrained(folder)
    if name == "llama":
        small_tokenizer().save_pretrained(folder)
    return Conversion.of(folder, architecture)


def interleave(rows, heads):
    return rows.unflatten(0, (heads, 2, -1)).transpose(1, 2).flatten(0, 2)


def deinterleave(rows, heads):
    return rows.unflatten(0, (heads, -1, 2)).transpose(1, 2).flatten(0, 2)


def _rope_keys(settings):
    keys = {"rope.freq_base": float(settings["rope_theta"])}
    if settings["rope_type"] in ("linear", "yarn"):
        keys |= {
            "rope.scaling.type": settings["rope_type"],
            "rope.scaling.factor": settings["factor"],
        }
    if settings["rope_type"] in ("yarn", "longrope"):
        keys["rope.scaling.original_context_length"] = settings["original_max_position_embeddings"]
    return keys


def _llama3_factors(settings, features):
    frequencies = settings["rope_theta"] ** (-torch.arange(0, features, 2) / features)
    turns = settings["original_max_position_embeddings"] * frequencies / (2 * torch.pi)
    low, high = settings["low_freq_factor"], settings["high_freq_factor"]
    kept = ((turns - low) / (high - low)).clamp(0, 1)
    return 1 / (kept + (1 - kept) / settings["factor"])


def _tokenizer_keys(folder, size):
    if not (folder / "tokenizer.json").exists():
        return {"tokenizer.ggml.model": "none"}
    whole = json.loads((folder / "tokenizer.json").read_text("utf-8"))
    config = json.loads((folder / "config.json").read_text("utf-8"))
    special = {each["id"] for each in whole["added_tokens"]}
    tokens = {at: text for text, at in whole["model"]["vocab"].items()}
    merges = whole["model"]["merges"]
    keys = {
        "model": "gpt2",
        "pre": "smollm" if "Digits" in str(whole["pre_tokenizer"]) else "gpt-2",
        "tokens": [tokens.get(at, f"[PAD{at}]") for at in range(size)],
        "token_type": [3 if at in special else 1 for at in range(size)],
        "merges": [each if isinstance(each, str) else " ".join(each) for each in merges],
        "bos_token_id": config["bos_token_id"],
        "eos_token_id": config["eos_token_id"],
        "add_bos_token": "'SpecialToken'" in str(whole["post_processor"]),
    }
    return {f"tokenizer.ggml.{key}": value for key, value in keys.items()}


def _keys(config):
    heads = config.num_attention_heads
    head = getattr(config, "head_dim", None) or config.hidden_size // heads
    settings = config.rope_parameters
    keys = {
        "vocab_size": config.vocab_size,
        "context_length": config.max_position_embeddings,
        "embedding_length": config.hidden_size,
        "block_count": config.num_hidden_layers,
        "feed_forward_length": config.intermediate_size,
        "attention.head_count": heads,
        "attention.head_count_kv": config.num_key_value_heads,
        "attention.key_length": head,
        "attention.value_length": head,
        "attention.layer_norm_rms_epsilon": config.rms_norm_eps,
        "rope.dimension_count": int(head * settings.get("partial_rotary_factor", 1)),
        **_rope_keys(settings.get("full_attention", settings)),
    }
    optional = {
        "attention.sliding_window": "sliding_window",
        "attn_logit_softcapping": "attn_logit_softcapping",
        "final_logit_softcapping": "final_logit_softcapping",
        "expert_count": "num_local_experts"
        if hasattr(config, "num_local_experts")
        else "num_experts",
        "expert_used_count": "num_experts_per_tok",
        "expert_feed_forward_length": "moe_intermediate_size",
        "expert_shared_feed_forward_length": "shared_expert_intermediate_size",
        "embedding_scale": "embedding_multiplier",
        "residual_scale": "residual_multiplier",
        "attention.scale": "attention_multiplier",
        "logit_scale": "logits_scaling",
    }
    return keys | {
        k: value for k, name in optional.items() if (value := getattr(config, name, None))
    }


def _stack_experts(stored):
    groups = {}
    for name in sorted(stored, key=lambda name: (len(name), name)):
        groups.setdefault(re.sub(r"experts\.\d+", "experts", name), []).append(stored[name])
    return {name: torch.stack(x) if ".experts." in name else x[0] for name, x in groups.items()}


@dataclass
class Conversion:
    """What is about to be written. The keys of the architecture lack its name."""

    folder: Path
    architecture: str
    keys: dict
    tensors: dict

    @classmethod
    def of(cls, folder, architecture):
        config = transformers.AutoConfig.from_pretrained(folder)
        kind = next(each for each, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
        names = gguf.get_tensor_name_map(kind, config.num_hidden_layers)
        keys, tensors = _keys(config) | _tokenizer_keys(folder, config.vocab_size), {}
        stored = {k: v for each in folder.glob("*.safetensors") for k, v in load_file(each).items()}
        for name, value in _stack_experts(stored).items():
            if architecture in ("llama", "granite") and ("q_proj" in name or "k_proj" in name):
                value = interleave(value, len(value) // keys["attention.key_length"])
            if architecture.startswith("gemma") and "norm" in name:
                value = value.float() + 1
            name = name.replace("correction_bias", "correction.bias")
            tensors[names.get_name(name, (".weight", ".bias")) or name] = value
        if config.rope_parameters.get("rope_type") == "llama3":
            factors = _llama3_factors(config.rope_parameters, keys["rope.dimension_count"])
            tensors["rope_freqs.weight"] = factors
        if config.rope_parameters.get("rope_type") == "longrope":
            for kind in ("long", "short"):
                factors = torch.tensor(config.rope_parameters[f"{kind}_factor"])
                tensors[f"rope_factors_{kind}.weight"] = factors
            growth = math.log(
                config.max_position_embeddings, config.original_max_position_embeddings
            )
            keys["rope.scaling.attn_factor"] = math.sqrt(growth)
        return cls(folder, architecture, keys, tensors)

    def copy(self):
        tensors = {name: value.clone() for name, value in self.tensors.items()}
        return Conversion(self.folder, self.architecture, dict(self.keys), tensors)

    def write(self, path, form):
        """The gguf package has no K-quants, so llama-quantize makes those."""
        if form not in ("F32", "F16", "BF16", "Q8_0", "Q4_0"):
            whole = self.write(path.with_suffix(".bf16"), "BF16")
            command = [llama_cpp() / "bin/llama-quantize", whole, path, form, "1"]
            subprocess.run(command, check=True, capture_output=True)
            whole.unlink()
            return path
        writer = gguf.GGUFWriter(path, self.architecture)
        for key, value in self.keys.items():
            key = key if key.startswith(("tokenizer", "xielu")) else f"{self.architecture}.{key}"
            kind = gguf.GGUFValueType.get_type(value)
            writer.add_key_value(
                key, value, gguf.GGUFValueType.UINT32 if type(value) is int else kind
            )
        for name, value in self.tensors.items():
            is_small = value.dim() == 1 or "gate_inp" in name or "position" in name
            kind = gguf.GGMLQuantizationType["F32" if is_small else form]
            with np.errstate(all="ignore"):
                data = gguf.quantize(value.float().contiguous().numpy(), kind)
            writer.add_tensor(name, data, raw_dtype=kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return path


def some_tokens(count):
    return "--tokens", ",".join(map(str, random.Random(count).choices(range(VOCABULARY), k=count)))


def diff(path, folder, *options):
    """The command's JSON, with its exit status and what it printed."""
    report = path.with_suffix(".json")
    words = ["diff", path, "--hf", folder, "--json", report, "--llama-cpp", llama_cpp(), *options]
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        status = main([str(each) for each in words])
    return json.loads(report.read_text()) | {"status": status, "printed": printed.getvalue()}


def convert_llama(name, path, form="Q8_0"):
    needed = "config.json", "tokenizer.json", "model.safetensors"
    (folder,) = {Path(hf_hub_download(name, each)).parent for each in needed}
    return Conversion.of(folder, "llama").write(path, form)


if __name__ == "__main__":
    convert_llama(sys.argv[1], Path(sys.argv[2]))
