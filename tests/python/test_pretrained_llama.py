"""The SmolLM2 example gives transformers' logits, learns, and passes the check."""

import importlib
import json

import pytest
import tinytensor_check
import torch
from safetensors.torch import load_file
from test_pretrained import assert_as_close_as_float32, full_size, losses

SIZES = {
    "vocab_size": 40,
    "hidden_size": 24,
    "intermediate_size": 36,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "initializer_range": 0.2,
}
TOKENS = list(range(3, 40, 2))


@pytest.fixture(scope="module")
def transformers(missing):
    try:
        return importlib.import_module("transformers")
    except ImportError as error:
        missing(f"{error}; docs/examples.md says what the pretrained tests need")


def save_small_llama(transformers, folder, **settings):
    torch.manual_seed(0)
    config = transformers.LlamaConfig(**SIZES | settings)
    transformers.LlamaForCausalLM(config).save_pretrained(folder)


def fine_tune(run_program, model, folder, *options, check=True):
    (folder / "tokens").write_text(str(TOKENS))
    outputs = ["--logits", "logits", "--save", "adapters"]
    arguments = [model, "tokens", "--length", 16, *outputs, *options]
    return run_program("smollm2_lora", *arguments, cwd=folder, check=check)


def assert_same_logits(model, folder):
    tuned = importlib.import_module("examples.smollm2_lora").SmolLm2(str(model))
    adapters = load_file(folder / "adapters")
    assert {*adapters} == {name for name, x in tuned.named_parameters() if x.requires_grad}
    tuned.load_state_dict(adapters, strict=False)
    tokens = torch.tensor([TOKENS[:16]])
    assert_as_close_as_float32(folder / "logits", tuned, lambda each: each.logits(tokens))


@pytest.mark.parametrize(
    "settings",
    [{"tie_word_embeddings": True}, {"head_dim": 10, "rope_theta": 50.0, "rms_norm_eps": 0.01}],
    ids=["tied", "untied"],
)
def test_a_small_llama_learns_and_passes_the_check(run_program, transformers, tmp_path, settings):
    save_small_llama(transformers, tmp_path / "model", **settings)
    result = fine_tune(run_program, "model", tmp_path, "--lr", 0.02, "--check")
    first, *_, last = losses(result.stderr)
    assert last < 0.8 * first
    assert_same_logits(tmp_path / "model", tmp_path)
    verdict = tinytensor_check.check_script(tmp_path / "generated/test.py", strict=True)
    assert verdict.passed, str(verdict)


@torch.no_grad()
def assert_as_close_as_bfloat16(run_program, transformers, model, folder):
    """Against float32, our error may be twice that of transformers' own bfloat16 run."""
    (folder / "tokens").write_text(str(TOKENS))
    options = ["--length", 16, "--logits", "logits", "--bfloat16"]
    run_program("smollm2_lora", model, "tokens", *options, cwd=folder)
    ours = load_file(folder / "logits")["logits"]
    assert ours.dtype == torch.bfloat16
    peer = transformers.LlamaForCausalLM.from_pretrained(model, dtype=torch.bfloat16)
    tokens = torch.tensor([TOKENS[:16]])
    theirs = peer(tokens).logits
    exact = peer.float()(tokens).logits
    error, own_error = ((each - exact).square().mean().sqrt() for each in (ours, theirs))
    print(f"root mean square error {error:.3g}; that of transformers {own_error:.3g}")
    assert 0 < own_error < 0.1 * exact.std()
    assert error <= 2 * own_error


def test_a_small_llama_runs_in_bfloat16(run_program, transformers, tmp_path):
    save_small_llama(transformers, tmp_path / "model")
    assert_as_close_as_bfloat16(run_program, transformers, tmp_path / "model", tmp_path)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"hidden_act": "gelu"}, "needs hidden_act to be silu"),
        ({"rope_scaling": {"factor": 2}}, "needs rope_scaling to be null"),
        ({"vocab_size": None}, "must give a positive vocab_size"),
        ({"num_hidden_layers": 3}, "lacks model.layers.2."),
        ({"num_hidden_layers": 1}, "has model.layers.1."),
    ],
)
def test_another_kind_of_model_is_refused(run_program, transformers, tmp_path, change, words):
    save_small_llama(transformers, tmp_path)
    config = tmp_path / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    result = fine_tune(run_program, ".", tmp_path, check=False)
    assert result.returncode == 1
    assert words in result.stderr


@full_size
def test_smollm2_gives_transformers_logits(run_program, transformers, tmp_path):
    files = ["config.json", "model.safetensors"]
    hub = importlib.import_module("huggingface_hub")
    model = hub.snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=files)
    fine_tune(run_program, model, tmp_path, "--steps", 2)
    assert_same_logits(model, tmp_path)
    assert_as_close_as_bfloat16(run_program, transformers, model, tmp_path)
