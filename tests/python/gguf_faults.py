"""Faulty conversions, each with the module that should be blamed and words that its cause needs."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from gguf_files import deinterleave, interleave


class Fault(NamedTuple):
    model: str
    plant: Callable
    node: str
    words: tuple
    tokens: int | None = 8  # None runs the default prompt


def key(name, value=None):
    """Without a value, the key is left out."""

    def plant(conversion):
        conversion.keys[name] = value
        if value is None:
            del conversion.keys[name]

    return plant


def _matching(conversion, part):
    names = [name for name in conversion.tensors if part in name]
    assert names, part
    return names


def change(part, function):
    def plant(conversion):
        for name in _matching(conversion, part):
            conversion.tensors[name] = function(conversion.tensors[name])

    return plant


def drop(part):
    def plant(conversion):
        for name in _matching(conversion, part):
            if name.startswith(part) or part.startswith("."):
                del conversion.tensors[name]

    return plant


def swap(first, second):
    def plant(conversion):
        tensors = conversion.tensors
        for name in _matching(conversion, first):
            other = name.replace(first, second)
            tensors[name], tensors[other] = tensors[other], tensors[name]

    return plant


def put(name, make):
    def plant(conversion):
        conversion.tensors[name] = make(conversion.tensors).clone()

    return plant


def both(*plants):
    return lambda conversion: [plant(conversion) for plant in plants]


def zero_tail(x):
    return torch.cat([x[:-16], torch.zeros_like(x[-16:])])


def with_nan(x):
    x[3, 5] = torch.nan
    return x


def with_update(x):
    return x + 0.3 * x.std() * torch.randn(x.shape, generator=torch.Generator().manual_seed(1))


def repeat_layer(conversion):
    for name in _matching(conversion, "blk.1."):
        conversion.tensors[name.replace("blk.1.", "blk.2.")] = conversion.tensors[name]
    conversion.keys["block_count"] = 3


def read_as_halves(x):
    return x.bfloat16().view(torch.float16) if x.dim() > 1 else x


def move_tokens(conversion):
    tokens = list(conversion.keys["tokenizer.ggml.tokens"])
    tokens[40], tokens[41] = tokens[41], tokens[40]
    conversion.keys["tokenizer.ggml.tokens"] = tokens


def lose_merges(conversion):
    conversion.keys["tokenizer.ggml.merges"] = conversion.keys["tokenizer.ggml.merges"][:5]


L0, L1 = "model.layers.0", "model.layers.1"
A0, A1, EMBEDDING = f"{L0}.self_attn", f"{L1}.self_attn", "model.embed_tokens"
EPSILON, WINDOW = "attention.layer_norm_rms_epsilon", "attention.sliding_window"

FAULTS = {
    # Rotary settings
    "base_missing": Fault(
        "llama", key("rope.freq_base"), A0, ("rope.freq_base is missing", "10000", "500000")
    ),
    "base_wrong": Fault(
        "qwen2", key("rope.freq_base", 9e5), A0, ("rope.freq_base is 900000", "1000000")
    ),
    "local_base_wrong": Fault(
        "gemma3", key("rope.freq_base_swa", 1e6), A0, ("freq_base_swa", "has 10000")
    ),
    "global_base_wrong": Fault(
        "gemma3", key("rope.freq_base", 1e4), "model.layers.5.self_attn", ("freq_base is 10000",)
    ),
    "linear_scaling_missing": Fault(
        "gemma3",
        both(key("rope.scaling.type"), key("rope.scaling.factor")),
        "model.layers.5.self_attn",
        ("rotary scaling", "linear"),
    ),
    "scaling_added": Fault(
        "llama",
        both(key("rope.scaling.type", "linear"), key("rope.scaling.factor", 2.0)),
        A0,
        ("rotary scaling", "factor = 2"),
    ),
    "rope_factors_missing": Fault(
        "llama3", drop("rope_freqs"), A0, ("rotary scaling", "rope_freqs")
    ),
    "rope_factors_inverted": Fault(
        "llama3", change("rope_freqs", torch.reciprocal), A0, ("rotary scaling", "rope_freqs")
    ),
    "yarn_as_linear": Fault(
        "yarn", key("rope.scaling.type", "linear"), A0, ("rotary scaling", "yarn")
    ),
    "yarn_context_wrong": Fault(
        "yarn", key("rope.scaling.original_context_length", 2048), A0, ("original_context_length",)
    ),
    "rotary_share_wrong": Fault(
        "qwen3", key("rope.dimension_count", 16), A0, ("rope.dimension_count",)
    ),
    # Other settings
    "epsilon_too_small": Fault(
        "llama", key(EPSILON, 1e-6), f"{L0}.input_layernorm", (EPSILON, "1e-06", "1e-05")
    ),
    "epsilon_too_large": Fault("gemma2", key(EPSILON, 1e-5), f"{L0}.input_layernorm", (EPSILON,)),
    "epsilon_missing": Fault(
        "qwen2", key(EPSILON), f"{L0}.input_layernorm", ("missing key", EPSILON)
    ),
    "key_heads_missing": Fault(
        "llama", key("attention.head_count_kv"), A0, ("head_count_kv is missing",)
    ),
    "heads_halved": Fault(
        "qwen2",
        both(
            *(
                key(f"attention.{k}", v)
                for k, v in {
                    "head_count": 2,
                    "head_count_kv": 1,
                    "key_length": 128,
                    "value_length": 128,
                }.items()
            ),
            key("rope.dimension_count", 128),
        ),
        A0,
        ("head_count is 2",),
    ),
    "layer_count_short": Fault("llama", key("block_count", 1), L1, ("block_count is 1",)),
    "window_off_by_one": Fault("gemma2", key(WINDOW, 33), A0, (WINDOW, "33", "32"), 100),
    "window_default": Fault("gemma2", key(WINDOW), A0, (f"{WINDOW} is missing", "4096")),
    "window_missing": Fault("gemma3", key(WINDOW), A0, (f"{WINDOW} is missing",)),
    "attention_cap_wrong": Fault(
        "gemma2", key("attn_logit_softcapping", 50.0), A0, ("attn_logit_softcapping is 50",)
    ),
    "final_cap_missing": Fault(
        "gemma2", key("final_logit_softcapping"), "lm_head", ("final_logit_softcapping is missing",)
    ),
    "not_causal": Fault("llama", key("attention.causal", False), A0, ("mask", "attention.causal")),
    # Rows of Q and K
    "not_permuted": Fault(
        "llama",
        both(
            change("attn_q.", lambda x: deinterleave(x, 4)),
            change("attn_k.", lambda x: deinterleave(x, 2)),
        ),
        f"{A0}.q_proj",
        ("blk.0.attn_q.weight", "not permuted"),
    ),
    "keys_not_permuted": Fault(
        "llama",
        change("1.attn_k.", lambda x: deinterleave(x, 2)),
        f"{A1}.k_proj",
        ("blk.1.attn_k.weight", "not permuted"),
    ),
    "keys_permuted_by_query_heads": Fault(
        "llama",
        change("attn_k.", lambda x: interleave(deinterleave(x, 2), 4)),
        f"{A0}.k_proj",
        ("row order", "blk.0.attn_k.weight"),
    ),
    "permuted_twice": Fault(
        "llama",
        change("attn_q.", lambda x: interleave(x, 4)),
        f"{A0}.q_proj",
        ("row order", "blk.0.attn_q.weight"),
    ),
    "permuted_needlessly": Fault(
        "qwen2",
        both(
            change("attn_q.", lambda x: interleave(x, 4)),
            change("attn_k.", lambda x: interleave(x, 2)),
        ),
        f"{A0}.q_proj",
        ("blk.0.attn_q.weight", "are permuted"),
    ),
    "permuted_before_norm": Fault(
        "qwen3",
        change("1.attn_q.", lambda x: interleave(x, 4)),
        f"{A1}.q_proj",
        ("row order", "blk.1.attn_q.weight"),
    ),
    "values_permuted": Fault(
        "llama",
        change("attn_v.", lambda x: interleave(x, 2)),
        f"{A0}.v_proj",
        ("row order", "blk.0.attn_v.weight"),
    ),
    "bias_not_permuted": Fault(
        "llama3",
        change("attn_q.bias", lambda x: deinterleave(x, 4)),
        f"{A0}.q_proj",
        ("row order", "blk.0.attn_q.bias"),
    ),
    # Tensors under the wrong name
    "gate_and_up_swapped": Fault(
        "llama",
        swap("1.ffn_gate", "1.ffn_up"),
        f"{L1}.mlp.gate_proj",
        ("blk.1.ffn_gate", "blk.1.ffn_up", "swapped"),
    ),
    "keys_and_values_swapped": Fault(
        "qwen3", swap("attn_k.", "attn_v."), f"{A0}.k_proj", ("attn_k", "attn_v", "swapped")
    ),
    "norms_swapped": Fault(
        "gemma2",
        swap("ffn_norm", "post_attention_norm"),
        f"{L0}.post_attention_layernorm",
        ("ffn_norm", "swapped"),
    ),
    "head_norms_swapped": Fault(
        "qwen3", swap("1.attn_q_norm", "1.attn_k_norm"), f"{A1}.q_norm", ("attn_q_norm", "swapped")
    ),
    "layers_swapped": Fault(
        "qwen2", swap("blk.0.", "blk.1."), f"{L0}.input_layernorm", ("blk.0", "blk.1", "swapped")
    ),
    "tensor_repeated": Fault(
        "llama",
        put("blk.1.ffn_down.weight", lambda x: x["blk.0.ffn_down.weight"]),
        f"{L1}.mlp.down_proj",
        ("holds the values of", "layers.0.mlp.down_proj"),
    ),
    # Missing and extra tensors
    "output_missing": Fault(
        "llama", drop("output.weight"), "lm_head", ("missing", "output.weight", "tied")
    ),
    "output_is_embedding": Fault(
        "qwen3",
        put("output.weight", lambda x: x["token_embd.weight"]),
        "lm_head",
        ("output.weight", "embed_tokens"),
    ),
    "output_not_tied": Fault(
        "qwen2",
        put("output.weight", lambda x: x["token_embd.weight"].flip(1)),
        "lm_head",
        ("output.weight",),
    ),
    "biases_missing": Fault(
        "qwen2", drop(".bias"), f"{A0}.q_proj", ("missing", "blk.0.attn_q.bias")
    ),
    "output_bias_missing": Fault(
        "llama3", drop("blk.1.attn_output.bias"), f"{A1}.o_proj", ("missing", "attn_output.bias")
    ),
    "head_norm_missing": Fault(
        "qwen3", drop("blk.1.attn_k_norm"), f"{A1}.k_norm", ("missing", "attn_k_norm")
    ),
    "bias_added": Fault(
        "llama",
        put("blk.1.attn_output.bias", lambda x: x["output_norm.weight"] / 50),
        f"{A1}.o_proj",
        ("extra tensor", "attn_output.bias"),
    ),
    # Values
    "gain_without_one": Fault(
        "gemma2",
        change("norm", lambda x: x - 1),
        f"{L0}.input_layernorm",
        ("blk.0.attn_norm", "needs 1 added"),
    ),
    "head_gain_without_one": Fault(
        "gemma3",
        change("attn_k_norm", lambda x: x - 1),
        f"{A0}.k_norm",
        ("attn_k_norm", "needs 1 added"),
    ),
    "gain_plus_one": Fault(
        "llama",
        change("output_norm", lambda x: x + 1),
        "model.norm",
        ("output_norm", "has 1 added"),
    ),
    "gain_plus_two": Fault(
        "gemma2",
        change("1.ffn_norm", lambda x: x + 1),
        f"{L1}.pre_feedforward_layernorm",
        ("ffn_norm", "plus 2"),
    ),
    "embedding_scaled_twice": Fault(
        "gemma2", change("token_embd", lambda x: x * 16), EMBEDDING, ("token_embd", "scaled")
    ),
    "slightly_scaled": Fault(
        "qwen2",
        change("1.ffn_down", lambda x: x * 1.03),
        f"{L1}.mlp.down_proj",
        ("ffn_down", "scaled"),
    ),
    "bias_negated": Fault(
        "qwen2", change("1.attn_v.bias", torch.neg), f"{A1}.v_proj", ("attn_v.bias", "-1 times")
    ),
    "transposed": Fault(
        "llama", change("1.attn_output", torch.t), f"{A1}.o_proj", ("attn_output", "transpose")
    ),
    "transposed_data": Fault(
        "qwen3",
        change("0.attn_v", lambda x: x.T.reshape(x.shape)),
        f"{A0}.v_proj",
        ("attn_v", "transpose"),
    ),
    "transposed_shape": Fault(
        "qwen2", change("1.attn_k.weight", torch.t), f"{A1}.k_proj", ("attn_k", "transposed")
    ),
    "tail_lost": Fault(
        "llama", change("1.ffn_up", zero_tail), f"{L1}.mlp.up_proj", ("ffn_up", "truncated")
    ),
    "vocabulary_cut": Fault(
        "qwen2",
        both(change("token_embd", lambda x: x[:300]), key("vocab_size", 300)),
        EMBEDDING,
        ("token_embd", "truncated"),
    ),
    "embedding_shifted": Fault(
        "qwen3",
        change("token_embd", lambda x: x.roll(1, 0)),
        EMBEDDING,
        ("token_embd", "row order"),
    ),
    "halves_of_blocks_swapped": Fault(
        "llama",
        change("0.ffn_down", lambda x: x.unflatten(1, (-1, 2, 16)).flip(2).flatten(1)),
        f"{L0}.mlp.down_proj",
        ("ffn_down", "column order"),
    ),
    "not_a_number": Fault(
        "qwen2", change("1.ffn_gate", with_nan), f"{L1}.mlp.gate_proj", ("ffn_gate", "NaN")
    ),
    "adapter_not_merged": Fault(
        "llama", change("1.attn_v", with_update), f"{A1}.v_proj", ("attn_v", "another checkpoint")
    ),
    "layer_repeated": Fault("qwen2", repeat_layer, L1, ("block_count is 3",)),
    "last_layer_lost": Fault(
        "qwen2", both(drop("blk.1."), key("block_count", 1)), L1, ("missing", "blk.1.")
    ),
    "bfloat16_read_as_half": Fault(
        "llama", change("weight", read_as_halves), EMBEDDING, ("token_embd", "bfloat16")
    ),
    "bias_misnamed": Fault(
        "qwen2",
        both(
            put("blk.1.attn_value.bias", lambda x: x["blk.1.attn_v.bias"]),
            drop("blk.1.attn_v.bias"),
        ),
        f"{A1}.v_proj",
        ("lacks blk.1.attn_v.bias", "attn_value"),
    ),
    "windows_in_other_layers": Fault(
        "odd_windows", both(), A0, ("llama.cpp gives this layer the window",)
    ),
    "windows_added": Fault("no_windows", both(), A0, ("llama.cpp gives this layer the window",)),
    # Fused tensors
    "fused_halves_swapped": Fault(
        "phi3",
        change("1.ffn_up", lambda x: x.roll(256, 0)),
        f"{L1}.mlp.gate_up_proj",
        ("halves of blk.1.ffn_up", "swapped"),
    ),
    "fused_keys_and_values_swapped": Fault(
        "phi3",
        change("attn_qkv", lambda x: torch.cat([x[:256], x[384:], x[256:384]])),
        f"{A0}.qkv_proj",
        ("row order", "attn_qkv"),
    ),
    "partial_rotary_ignored": Fault(
        "phi3", key("rope.dimension_count", 48), A0, ("rope.dimension_count is 48",)
    ),
    "long_and_short_swapped": Fault(
        "longrope",
        swap("factors_long", "factors_short"),
        A0,
        ("rotary scaling", "rope_factors_long"),
    ),
    "rotary_magnitude_missing": Fault(
        "longrope", key("rope.scaling.attn_factor"), A0, ("rope.scaling.attn_factor is missing",)
    ),
    # Experts
    "experts_gate_and_up_swapped": Fault(
        "qwen3moe",
        swap("1.ffn_gate_exps", "1.ffn_up_exps"),
        f"{L1}.mlp.experts",
        ("ffn_gate_exps", "swapped"),
    ),
    "experts_out_of_order": Fault(
        "mixtral",
        change("1.ffn_down_exps", lambda x: x[[0, 1, 3, 2]]),
        f"{L1}.mlp.experts",
        ("expert order", "ffn_down_exps"),
    ),
    "experts_transposed": Fault(
        "qwen2moe",
        change("0.ffn_up_exps", lambda x: x.mT),
        f"{L0}.mlp.experts",
        ("ffn_up_exps", "transpose"),
    ),
    "too_few_experts_used": Fault(
        "qwen2moe", key("expert_used_count", 1), f"{L0}.mlp", ("expert_used_count is 1",)
    ),
    "router_out_of_order": Fault(
        "qwen3moe",
        change("1.ffn_gate_inp", lambda x: x.flip(0)),
        f"{L1}.mlp.gate",
        ("row order", "ffn_gate_inp"),
    ),
    "shared_expert_swapped": Fault(
        "qwen2moe",
        swap("gate_shexp", "up_shexp"),
        f"{L0}.mlp.shared_expert",
        ("ffn_gate_shexp", "swapped"),
    ),
    "expert_weights_renormalised": Fault(
        "unnormalised", both(), f"{L0}.mlp.experts", ("expert weights", "sum to 1")
    ),
    # Factors
    "embedding_scale_missing": Fault(
        "granite", key("embedding_scale"), EMBEDDING, ("constant factor", "missing")
    ),
    "residual_scale_wrong": Fault(
        "granite", key("residual_scale", 0.25), A0, ("residual_scale is 0.25",)
    ),
    "attention_scale_missing": Fault(
        "granite", key("attention.scale"), A0, ("softmax scale", "0.125", "0.05")
    ),
    "logit_scale_inverted": Fault(
        "granite", key("logit_scale", 0.125), "lm_head", ("logit_scale is 0.125",)
    ),
    # Tokens
    "no_start_token": Fault(
        "llama",
        key("tokenizer.ggml.add_bos_token", False),
        EMBEDDING,
        ("missing start token", "add_bos_token"),
        None,
    ),
    "start_token_wrong": Fault(
        "llama",
        key("tokenizer.ggml.bos_token_id", 1),
        EMBEDDING,
        ("another start token", "bos_token_id"),
        None,
    ),
    "end_token_added": Fault(
        "llama",
        key("tokenizer.ggml.add_eos_token", True),
        EMBEDDING,
        ("extra end token", "add_eos_token"),
        None,
    ),
    "end_token_wrong": Fault(
        "llama", key("tokenizer.ggml.eos_token_id", 11), EMBEDDING, ("eos_token_id is 11",), None
    ),
    "merges_lost": Fault("llama", lose_merges, EMBEDDING, ("another tokenization",), None),
    "tokens_moved": Fault(
        "llama", move_tokens, EMBEDDING, ("another vocabulary", "entry 40"), None
    ),
}
