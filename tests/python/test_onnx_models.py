"""Whole exported models agree with ONNX Runtime at every tensor, and fine-tune as in PyTorch."""

import importlib
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import tinytensor_check
import torch
from onnx_jobs import (
    assert_same_tensors,
    each_node_in_onnx_runtime,
    every_tensor_in_onnx_runtime,
    job,
    onnx,
    run_jobs,
)
from safetensors.torch import load_file

from benchmarks import iresnet

# Both sides round to float at every step, and the differences add up along the network.
TOLERANCE = 1e-4
FULL_SIZE = os.environ.get("TINYTENSOR_FULL_SIZE") == "1"
full_size = pytest.mark.skipif(not FULL_SIZE, reason="set TINYTENSOR_FULL_SIZE=1")


@pytest.fixture
def compare(run_program, tmp_path):
    def at_every_tensor(path, inputs):
        expected = every_tensor_in_onnx_runtime(onnx.load(path), inputs)
        folder = job(tmp_path / "job", path, inputs)
        (ours,) = run_jobs(run_program, [folder], "tensors")
        worst = assert_same_tensors(ours, expected, TOLERANCE)
        print(f"{len(expected)} tensors, worst error {worst:.2g}")
        # Nodes are joined only where the tensors between them are not asked for.
        (outputs,) = run_jobs(run_program, [folder])
        assert_same_tensors(outputs, {name: expected[name] for name in outputs}, TOLERANCE)
        (folder / "outputs.safetensors").unlink()
        return ours

    return at_every_tensor


@pytest.fixture
def compare_each_node(run_program, tmp_path):
    """For models in which a rounding may tip a discrete choice, and so change all that follows.

    ONNX Runtime runs each node on our tensors. It returns our tensors, and those of its whole run.
    """

    def on_our_tensors(path, inputs):
        model = onnx.load(path)
        whole = every_tensor_in_onnx_runtime(model, inputs)
        folder = job(tmp_path / "job", path, inputs)
        (ours,) = run_jobs(run_program, [folder], "tensors")
        assert not isinstance(ours, str), ours
        (folder / "outputs.safetensors").unlink()
        narrowed = {name: ours[name].astype(x.dtype) for name, x in whole.items()}
        expected = each_node_in_onnx_runtime(model, inputs | narrowed)
        for node in model.graph.node:
            if node.op_type == "RandomNormalLike":
                assert ours.pop(node.output[0]).shape == expected.pop(node.output[0]).shape
        worst = assert_same_tensors(ours, expected, TOLERANCE)
        print(f"{len(expected)} tensors, worst error {worst:.2g}")
        return ours, whole

    return on_our_tensors


def operators_in(path):
    return {node.op_type for node in onnx.load(path).graph.node}


@pytest.fixture
def from_hub(missing):
    def fetch(repository, name):
        try:
            hub = importlib.import_module("huggingface_hub")
            return Path(hub.hf_hub_download(repository, name))
        except Exception as error:
            missing(f"cannot fetch {name} of {repository}: {error}")

    return fetch


def test_iresnet50(compare, tmp_path):
    model = iresnet.iresnet50()
    image = iresnet.images(model)
    path = iresnet.export(model, image, tmp_path / "iresnet50.onnx")
    assert len(compare(path, {"input": image.numpy()})) == 130
    path.unlink()


def test_pretrained_resnet18(compare, from_hub, missing, tmp_path):
    weights = load_file(from_hub("timm/resnet18.a1_in1k", "model.safetensors"))
    try:
        model = importlib.import_module("timm").create_model("resnet18").eval()
    except ImportError as error:
        missing(str(error))
    model.load_state_dict(weights)
    image = torch.randn(1, 3, 224, 224, generator=torch.Generator().manual_seed(0))
    compare(iresnet.export(model, image, tmp_path / "resnet18.onnx"), {"input": image.numpy()})


def padded_batch():
    words = np.random.default_rng(0).integers(1000, 30000, (2, 12))
    words[:, 0], words[0, -1], words[1, 6], words[1, 7:] = 101, 102, 102, 0
    mask = (words != 0).astype(np.int64)
    return {"input_ids": words, "attention_mask": mask, "token_type_ids": 0 * words}


def test_minilm_with_a_padded_batch(compare, from_hub):
    compare(from_hub("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), padded_batch())


def test_quantised_minilm(compare_each_node, from_hub):
    path = from_hub("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
    ours, whole = compare_each_node(path, padded_batch())
    a, b = (run["last_hidden_state"].ravel() for run in (ours, whole))
    cosine = a @ b / np.linalg.norm(a) / np.linalg.norm(b)
    print(f"cosine with ONNX Runtime's output {cosine:.6f}")
    assert cosine > 0.99


@pytest.mark.parametrize("noise", [0, pytest.param(0.667, marks=full_size)])
def test_a_piper_voice(noise, compare_each_node, from_hub):
    path = from_hub("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    sounds = np.array([[1, 0, 20, 0, 59, 0, 24, 0, 120, 0, 27, 0, 100, 0, 2]])
    scales = np.array([noise, 1, noise], np.float32)
    inputs = {"input": sounds, "input_lengths": np.array([sounds.size]), "scales": scales}
    ours, whole = compare_each_node(path, inputs)
    if noise == 0:
        error = np.abs(ours["output"] - whole["output"]).max() / np.abs(whole["output"]).max()
        print(f"{ours['output'].size} samples, worst error {error:.2g} of the loudest")
        assert error < 1e-3


def test_llama_for_opset_23_with_padding(compare, source_dir):
    path = source_dir / "tests/fixtures/onnx_llama/model.onnx"
    assert operators_in(path) >= {"Attention", "RotaryEmbedding", "RMSNormalization"}
    # The export shares one table of angles in a batch, which ONNX Runtime refuses for a larger one.
    words = np.random.default_rng(0).integers(32, size=(1, 9))
    compare(path, {"input_ids": words, "attention_mask": (np.arange(9) < [[7]]) * 1})


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("size", ["small", pytest.param("whole", marks=full_size)])
def test_swin(size, compare, missing, tmp_path):
    try:
        timm = importlib.import_module("timm")
    except ImportError as error:
        missing(str(error))
    torch.manual_seed(0)
    small = {
        "img_size": 32,
        "embed_dim": 8,
        "depths": (2, 2),
        "num_heads": (2, 2),
        "window_size": 2,
    }
    sizes, side = (small, 32) if size == "small" else ({}, 224)
    # Without a strict size, the masks of the shifted windows are made by assigning to slices.
    model = timm.create_model("swin_tiny_patch4_window7_224", strict_img_size=False, **sizes)
    path = iresnet.export(model.eval(), torch.randn(1, 3, side, side), tmp_path / "swin.onnx")
    assert "ScatterND" in operators_in(path)
    compare(path, {"input": torch.randn(2, 3, side, side).numpy()})


class FirstOutput(torch.nn.Module):
    """A transformers model that finds the padding by itself."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, words):
        return self.model(input_ids=words, attention_mask=(words != 0).long())[0]


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::UserWarning")
def test_deberta_with_relative_positions(compare, missing, tmp_path):
    try:
        transformers = importlib.import_module("transformers")
    except ImportError as error:
        missing(str(error))
    torch.manual_seed(0)
    config = transformers.DebertaV2Config(
        vocab_size=32,
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=16,
        relative_attention=True,
        position_buckets=8,
        pos_att_type=["p2c", "c2p"],
    )
    model = FirstOutput(transformers.DebertaV2Model(config)).eval()
    words = torch.randint(1, 32, (2, 8))
    words[1, 6:] = 0
    path = iresnet.export(model, words, tmp_path / "deberta.onnx")
    assert "Sign" in operators_in(path)
    compare(path, {"input": words.flip(0).numpy()})


class Tagger(torch.nn.Module):
    """With an open batch size, its `squeeze` is exported as an If."""

    def __init__(self, kind):
        super().__init__()
        self.layers = kind(5, 7, num_layers=2, batch_first=True, bidirectional=True)

    def forward(self, x):
        return self.layers(x)[0].squeeze(0)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::UserWarning")
@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize("kind", [torch.nn.LSTM, torch.nn.GRU])
def test_recurrent_layers(kind, batch, compare, tmp_path):
    torch.manual_seed(0)
    model = Tagger(kind).eval()
    path = iresnet.export(model, torch.randn(1, 6, 5), tmp_path / "tagger.onnx")
    assert operators_in(path) >= {kind.__name__, "If"}
    x = torch.randn(batch, 6, 5)
    output = compare(path, {"input": x.numpy()})["output"]
    torch.testing.assert_close(torch.from_numpy(output), model(x))


def test_another_batch_size_than_was_exported(compare, tmp_path):
    model = iresnet.iresnet_small()
    path = iresnet.export(model, iresnet.images(model), tmp_path / "small.onnx")
    assert compare(path, {"input": iresnet.images(model, 3).numpy()})["output"].shape == (3, 16)


class Encoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.words = torch.nn.Embedding(11, 8)
        self.layer = torch.nn.TransformerEncoderLayer(8, 2, 16, 0, "gelu", batch_first=True)

    def forward(self, words):
        return self.layer(self.words(words))[:, 0]


class Untrained(torch.nn.Module):
    """Its norms' weights, biases and statistics are equal, so the exporter stores each once."""

    def __init__(self):
        super().__init__()
        self.first, self.second = torch.nn.BatchNorm1d(4), torch.nn.LayerNorm(4)
        self.shared = torch.nn.Linear(4, 4)

    def forward(self, x):
        return self.second(self.shared(self.shared(self.first(x))))


class Normalised(torch.nn.Linear):
    def forward(self, x):
        return torch.nn.functional.normalize(super().forward(x), eps=0.01) + 1


def with_a_zero_row():
    return Normalised(3, 4, bias=False), torch.randn(3, 3) * torch.tensor([[1], [0], [100]])


def small_iresnet():
    model = iresnet.iresnet_small()
    return model, iresnet.images(model, 2)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize(
    "make",
    [
        small_iresnet,
        lambda: (Encoder(), torch.randint(11, (2, 5))),
        lambda: (Untrained(), torch.randn(5, 4)),
        with_a_zero_row,
    ],
)
def test_a_fine_tuning_step_is_pytorchs(make, run_program, tmp_path):
    torch.manual_seed(0)
    model, inputs = make()
    path = iresnet.export(model.eval(), inputs, tmp_path / "exported.onnx", fold=False)
    folder = job(tmp_path / "job", path, {"input": inputs.numpy()})
    run_program("onnx_driver", "tune", folder)

    model(inputs).square().mean().backward()
    gradients = {name: parameter.grad for name, parameter in model.named_parameters()}
    close = {"rtol": 1e-4, "atol": 1e-6}
    torch.testing.assert_close(load_file(folder / "gradients.safetensors"), gradients, **close)
    torch.optim.SGD(model.parameters(), lr=0.5).step()
    tuned = {name: x for name, x in model.state_dict().items() if x.is_floating_point()}
    torch.testing.assert_close(load_file(folder / "tuned.safetensors"), tuned, **close)

    verdict = tinytensor_check.check_script(folder / "step.py")
    assert verdict.passed, str(verdict)
    last = next(node for node in onnx.load(path).graph.node[::-1] if node.op_type != "Constant")
    assert last.input[0] in (folder / "step.dot").read_text()


def test_a_checkpoint_from_when_merged_weights_were_one_still_resumes(
    run_program, source_dir, tmp_path
):
    """The library at 8c0f89b wrote it after a step of Adam on a new model.

    Its two layer norms shared their weights, and its batch norm's were buffers.
    """
    folder = shutil.copytree(source_dir / "tests/fixtures/onnx_merged_v1", tmp_path / "job")
    run_program("onnx_driver", "resume", folder)
    saved, held = (load_file(folder / f"{name}.safetensors") for name in ("checkpoint", "resumed"))
    graph = onnx.load(folder / "model.onnx").graph
    copies = {node.output[0]: node.input[0] for node in graph.node if node.op_type == "Identity"}
    assert copies["second.weight"] == "first.weight"
    for name in [*copies, *(each.name for each in graph.initializer)]:
        assert torch.equal(held[name], saved[f"model.{copies.get(name, name)}"])
    assert "batch.weight.mean" not in held
    assert torch.equal(held["first.weight.mean"], saved["optimizer.state.0.exp_avg"])
    assert torch.equal(held["second.weight.mean"], held["first.weight.mean"])
