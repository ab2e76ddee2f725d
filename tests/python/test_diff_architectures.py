"""`compare` on dumps of other people's models. TINYTENSOR_FULL_SIZE=1 tries every combination."""

import itertools
import os
import random
from importlib.util import find_spec

import pytest
import torch
from architectures import ARCHITECTURES, WITHOUT_SDPA, build, tokens
from dumps import FORMATS, assert_blames_only, assert_passes, compare, with_fault

FULL_SIZE = os.environ.get("TINYTENSOR_FULL_SIZE") == "1"
DETAILS = ("all", "leaves", "blocks", "output")


@pytest.fixture(autouse=True)
def _libraries(missing):
    if not (find_spec("transformers") and find_spec("timm")):
        missing("transformers and timm are not installed")


def some(count, *choices):
    """Every combination at full size, and else a seeded few."""
    every = list(itertools.product(*choices))
    return every if FULL_SIZE else random.Random(repr(every)).sample(every, count)


def dumps():
    formats = itertools.cycle(FORMATS)
    for name in ARCHITECTURES:
        attentions = ["eager"] if name in WITHOUT_SDPA else ["eager", "sdpa"]
        for case in some(1, [name], attentions, DETAILS):
            yield *case, next(formats)


@pytest.mark.parametrize(("name", "attention", "detail", "form"), list(dumps()))
def test_a_correct_dump_passes(tmp_path, name, attention, detail, form):
    module, inputs = build(name, attention)
    verdict = compare(tmp_path, module, module, inputs, detail, form)
    assert_passes(verdict)
    judged = {row.tensor for row in verdict.rows if row.kind == "gradient"}
    assert len(judged & dict(module.named_parameters()).keys()) > 10


@pytest.mark.parametrize(
    ("name", "detail"), some(3, ["llama", "gemma", "t5", "whisper", "timm-vit"], DETAILS[1:3])
)
def test_an_engine_with_another_attention_passes(tmp_path, name, detail):
    """Its roundings are then not those of the reference's own float32."""
    (engine, inputs), (module, _) = build(name, "sdpa"), build(name, "eager")
    inputs.pop("attention_mask", None)
    assert_passes(compare(tmp_path, engine, module, inputs, detail))


def test_gemma2s_fused_attention_is_found_to_lack_the_cap_on_its_scores(tmp_path):
    (engine, inputs), (module, _) = build("gemma2", "sdpa"), build("gemma2", "eager")
    verdict = compare(tmp_path, engine, module, inputs, "leaves", gradients=False)
    assert "model.layers.0.self_attn/tanh" in verdict.failures[0].span


@pytest.mark.parametrize(
    ("name", "dtype", "detail"),
    some(2, ["llama", "gpt2", "bert", "timm-vit"], [torch.bfloat16, torch.half], DETAILS[1:3]),
)
def test_a_dump_in_16_bits_passes(tmp_path, name, dtype, detail):
    module, inputs = build(name, "eager")
    assert_passes(compare(tmp_path, module, module, inputs, detail, "npy", dtype))


FAULTY_MODULES = [
    ("llama", "model.layers.1.self_attn.k_proj"),
    ("gemma", "model.layers.0.post_attention_layernorm"),
    ("mixtral", "model.layers.1.mlp.experts.act_fn"),
    ("mixtral-loop", "model.layers.1.post_attention_layernorm"),
    ("t5", "decoder.block.0.layer.1.EncDecAttention.v"),
    ("whisper", "model.encoder.conv2"),
    ("wav2vec2", "wav2vec2.encoder.pos_conv_embed.conv"),
    ("bert", "bert.encoder.layer.0.output.LayerNorm"),
    ("mamba", "backbone.layers.1.mixer.x_proj"),
    ("swin", "layers.0.blocks.1.attn.qkv"),
    ("resnet", "layer2.0.bn1"),
]


@pytest.mark.parametrize(
    ("place", "phase", "detail"),
    [x for each in FAULTY_MODULES for x in some(1, [each], ["forward", "backward"], DETAILS)],
    ids=lambda each: each if isinstance(each, str) else each[0],
)
def test_only_the_faulty_module_is_blamed(tmp_path, place, phase, detail):
    name, path = place
    module, inputs = build(name, "eager")
    verdict = compare(tmp_path, with_fault(module, path, phase), module, inputs, detail)
    assert_blames_only(verdict, path)
    assert verdict.failures[0].phase == phase
    if phase == "forward" and detail == "all":
        assert path in verdict.failures[0].node


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_a_softmax_scale_that_is_3_percent_off_fails(tmp_path, attention, dtype):
    (engine, _), (module, _) = build("llama", attention), build("llama", attention)
    inputs = {"input_ids": tokens(32)}
    engine.model.layers[1].self_attn.scaling *= 1.03
    verdict = compare(tmp_path, engine, module, inputs, "leaves", dtype=dtype, gradients=False)
    assert_blames_only(verdict, "model.layers.1.self_attn")
    assert verdict.failures[0].node.startswith("model.layers.1.self_attn")


def test_a_wrong_epsilon_behind_a_cast_is_found(tmp_path):
    (engine, inputs), (module, _) = build("llama"), build("llama")
    engine.model.layers[0].post_attention_layernorm.variance_epsilon = 1e-5
    (failure,) = compare(tmp_path, engine, module, inputs, "leaves").failures
    assert failure.node == "model.layers.0.post_attention_layernorm"
    assert failure.cause.startswith("another epsilon: about 1e-05")


@pytest.mark.parametrize("detail", ["leaves", "blocks"])
def test_interleaved_rows_of_a_weight_are_named(tmp_path, detail):
    """The engine dumps the weights as they should be, and computes with the converted ones."""
    (engine, inputs), (module, _) = build("llama"), build("llama")
    engine.model.layers[1].self_attn.q_proj.register_forward_hook(
        lambda _module, _arguments, q: q.unflatten(-1, (4, 2, 4)).transpose(-1, -2).flatten(2)
    )
    (failure,) = compare(tmp_path, engine, module, inputs, detail, gradients=False).failures
    assert failure.node == "model.layers.1.self_attn.q_proj"
    assert failure.cause.startswith("permuted axis: the rows of") and "groups of 8" in failure.cause
