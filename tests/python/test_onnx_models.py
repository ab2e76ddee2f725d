"""Whole exported models agree with ONNX Runtime at every tensor, and fine-tune as in PyTorch."""

import importlib
import shutil
from pathlib import Path

import numpy as np
import pytest
import tinytensor_check
import torch
from onnx_jobs import assert_same_tensors, every_tensor_in_onnx_runtime, job, onnx, run_jobs
from safetensors.torch import load_file

from benchmarks import iresnet

# Both sides round to float at every step, and the differences add up along the network.
TOLERANCE = 1e-4


@pytest.fixture
def compare(run_program, tmp_path):
    def at_every_tensor(path, inputs):
        expected = every_tensor_in_onnx_runtime(onnx.load(path), inputs)
        folder = job(tmp_path / "job", path, inputs)
        (ours,) = run_jobs(run_program, [folder], "tensors")
        worst = assert_same_tensors(ours, expected, TOLERANCE)
        print(f"{len(expected)} tensors, worst error {worst:.2g}")
        (folder / "outputs.safetensors").unlink()
        return ours

    return at_every_tensor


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


def test_minilm_with_a_padded_batch(compare, from_hub):
    path = from_hub("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    words = np.random.default_rng(0).integers(1000, 30000, (2, 12))
    words[:, 0], words[0, -1], words[1, 6], words[1, 7:] = 101, 102, 102, 0
    mask = (words != 0).astype(np.int64)
    compare(path, {"input_ids": words, "attention_mask": mask, "token_type_ids": 0 * words})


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
