"""The record of examples/smollm2_lora.cpp against transformers, with gradients.

TINYTENSOR_FULL_SIZE=1 adds SmolLM2-135M itself, whose weights come from the Hugging Face hub.
"""

import os
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest
import tinytensor_check
import torch
from architectures import build
from dumps import assert_passes

FULL_SIZE = os.environ.get("TINYTENSOR_FULL_SIZE") == "1"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="module")
def twin(missing):
    if not find_spec("transformers"):
        missing("transformers is not installed")
    return import_module("examples.smollm2_lora").SmolLm2


@pytest.fixture
def small(twin, tmp_path):
    build("llama")[0].save_pretrained(tmp_path / "llama")
    return tmp_path / "llama"


@pytest.fixture
def record(run_program, tmp_path):
    def of(folder, steps):
        tokens = torch.randint(3, 50, (64,), generator=torch.Generator().manual_seed(0))
        (tmp_path / "tokens.txt").write_text(" ".join(map(str, tokens.tolist())))
        options = "--length", 16, "--steps", steps, "--check"
        run_program("smollm2_lora", folder, tmp_path / "tokens.txt", *options, cwd=tmp_path)
        return tmp_path / "generated/test.safetensors"

    return of


def assert_every_adapter_passes(path, module):
    verdict = tinytensor_check.compare(path, module)
    assert_passes(verdict)
    judged = {row.tensor for row in verdict.rows if row.kind == "gradient"}
    assert judged >= {name for name, each in module.named_parameters() if each.requires_grad}


@pytest.mark.parametrize("steps", [1, 3])  # in the first, half of the adapters are zeros
def test_a_small_llama_passes(twin, small, record, steps):
    assert_every_adapter_passes(record(small, steps), twin(small))


def test_another_model_than_the_one_that_was_ported_fails(twin, small, record):
    path, module = record(small, 3), twin(small)
    module.model.layers[1].self_attn.scaling *= 1.03
    (failure,) = tinytensor_check.compare(path, module).failures
    assert "model.layers.1.self_attn/scaled_dot_product_attention" in failure.span


@pytest.mark.skipif(not FULL_SIZE, reason="set TINYTENSOR_FULL_SIZE=1")
def test_smollm2_passes(twin, record, missing):
    download = import_module("huggingface_hub").hf_hub_download
    try:
        files = [download(SMOLLM2, name) for name in ("config.json", "model.safetensors")]
    except OSError as error:
        missing(f"cannot download {SMOLLM2}: {error}")
    folder = Path(files[0]).parent
    path = record(folder, 2)
    assert_every_adapter_passes(path, twin(folder))
    path.unlink()
