"""Small, seeded models of transformers and timm, each with a batch. Nothing is downloaded."""

from functools import partial
from importlib import import_module

import torch

VOCABULARY, LENGTH = 50, 7
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}
TOKENS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
DECODER = SIZES | TOKENS | {"num_key_value_heads": 2, "max_position_embeddings": 32}
TWO_STACKS = TOKENS | {
    **{f"{side}_layers": 2 for side in ("encoder", "decoder")},
    **{f"{side}_attention_heads": 4 for side in ("encoder", "decoder")},
    **{f"{side}_ffn_dim": 48 for side in ("encoder", "decoder")},
    "vocab_size": VOCABULARY,
    "d_model": 32,
    "decoder_start_token_id": 1,
}


def tokens(length=LENGTH):
    return torch.randint(3, VOCABULARY, (2, length))


def text():
    """The second row is padded on the left, so its first queries have no key to attend to."""
    ids, mask = tokens(), torch.ones(2, LENGTH, dtype=torch.long)
    mask[1, :2] = 0
    return {"input_ids": ids, "attention_mask": mask, "labels": ids.masked_fill(mask == 0, -100)}


def translation():
    return text() | {"labels": tokens(5)}


def speech():
    return {"input_features": torch.randn(2, 8, 20), "labels": tokens(5)}


def sound():
    return {"input_values": torch.randn(2, 200)}


def pictures(name="pixel_values", side=32):
    return {name: torch.randn(2, 3, side, side)}


def from_transformers(kind, batch, settings, attention=None):
    model = getattr(import_module("transformers"), kind)
    return model(model.config_class(**settings, attn_implementation=attention)), batch()


def from_timm(name, side=32, training=False, attention=None, **settings):
    module = import_module("timm").create_model(name, num_classes=5, **settings)
    for each in module.modules():
        if hasattr(each, "fused_attn"):
            each.fused_attn = attention != "eager"
    module.is_trained_here = training
    return module, pictures("x", side)


def hub(kind, batch, base, **settings):
    return partial(from_transformers, kind, batch, base | settings)


def causal(family, **settings):
    return hub(f"{family}ForCausalLM", text, DECODER, **settings)


ARCHITECTURES = {
    "llama": causal("Llama"),
    "gemma": causal("Gemma", head_dim=8),
    "gemma2": causal("Gemma2", head_dim=8, sliding_window=4, query_pre_attn_scalar=8),
    "mistral": causal("Mistral", sliding_window=4),
    "mixtral": causal("Mixtral", num_local_experts=4),
    "mixtral-loop": causal("Mixtral", num_local_experts=4, experts_implementation="eager"),
    "qwen2": causal("Qwen2", tie_word_embeddings=True),
    "qwen3": causal("Qwen3", head_dim=8),
    "phi": causal("Phi"),
    "phi3": causal("Phi3"),
    "gpt-neox": hub("GPTNeoXForCausalLM", text, SIZES | TOKENS),
    "gpt2": hub("GPT2LMHeadModel", text, TOKENS, vocab_size=50, n_embd=32, n_layer=2, n_head=4),
    "mamba": hub(
        "MambaForCausalLM", text, TOKENS, vocab_size=50, hidden_size=16, num_hidden_layers=2
    ),
    "bert": hub("BertForMaskedLM", text, SIZES),
    "deberta": hub(
        "DebertaV2ForMaskedLM",
        text,
        SIZES,
        relative_attention=True,
        position_buckets=4,
        pos_att_type=["p2c", "c2p"],
    ),
    "longformer": hub("LongformerForMaskedLM", text, SIZES, attention_window=4),
    "bloom": hub(
        "BloomForCausalLM", text, TOKENS, vocab_size=50, hidden_size=32, n_layer=2, n_head=4
    ),
    "t5": hub(
        "T5ForConditionalGeneration",
        translation,
        {"vocab_size": VOCABULARY, "decoder_start_token_id": 0},
        d_model=32,
        d_kv=8,
        d_ff=48,
        num_layers=2,
        num_heads=4,
    ),
    "bart": hub("BartForConditionalGeneration", translation, TWO_STACKS),
    "whisper": hub(
        "WhisperForConditionalGeneration",
        speech,
        TWO_STACKS,
        num_mel_bins=8,
        max_source_positions=10,
        max_target_positions=16,
    ),
    "wav2vec2": hub(
        "Wav2Vec2ForCTC",
        sound,
        SIZES,
        conv_dim=(8, 8),
        conv_stride=(5, 4),
        conv_kernel=(10, 4),
        num_conv_pos_embeddings=4,
        num_conv_pos_embedding_groups=2,
    ),
    "vit": hub("ViTForImageClassification", pictures, SIZES, image_size=32, patch_size=8),
    "timm-vit": partial(
        from_timm, "vit_tiny_patch16_224", img_size=32, patch_size=8, embed_dim=24, depth=2
    ),
    "swin": partial(
        from_timm,
        "swin_tiny_patch4_window7_224",
        img_size=32,
        window_size=4,
        embed_dim=8,
        depths=(2, 2),
        num_heads=(2, 2),
    ),
    "convnext": partial(from_timm, "convnext_atto", depths=(1, 1, 2, 1), dims=(8, 8, 16, 16)),
    "efficientnet": partial(from_timm, "test_efficientnet"),
    "resnet": partial(
        from_timm, "resnet18", 64, True, layers=(1, 1, 1, 1), channels=(8, 8, 16, 16)
    ),
    "mobilenet": partial(from_timm, "mobilenetv3_small_050"),
}
WITHOUT_SDPA = {
    "mamba",
    "deberta",
    "longformer",
    "bloom",
    "convnext",
    "efficientnet",
    "resnet",
    "mobilenet",
}


def build(name, attention="sdpa", seed=0):
    """The module and its inputs.

    Fresh weights are so small, or zero, that much of a model would not show in its result. These
    are as large as a trained model's.
    """
    torch.manual_seed(seed)
    module, inputs = ARCHITECTURES[name](attention=None if name in WITHOUT_SDPA else attention)
    with torch.no_grad():
        for path, each in module.named_parameters():
            if each.dim() > 1 and each.shape[0] > 1:
                terms = each.shape[-1] if "experts" in path else each[0].numel()
                each.normal_(0, terms**-0.5)
            else:
                each.add_(torch.randn_like(each), alpha=0.2)
    return module.train(getattr(module, "is_trained_here", False)), inputs
