"""Times ONNX files in tinytensor and in ONNX Runtime, in alternation."""

from __future__ import annotations

import importlib
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.numpy import load_file, save_file

from benchmarks import iresnet
from benchmarks.speed import settle
from scripts.shell import Failure

ROW = "{:<16} {:>7} {:>10} {:>12} {:>7} {:>14}"
ROUND_SECONDS = 0.15
Inputs = dict[str, Any]


def write_iresnet(path: Path) -> Inputs:
    model = iresnet.iresnet50()
    image = iresnet.images(model)
    iresnet.export(model, image, path)
    return {"input": image.numpy()}


def write_from_timm(name: str, path: Path) -> Inputs:
    """Seeded weights, with the statistics that batch norm would have learnt from them."""
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(0)
        model = importlib.import_module("timm").create_model(name)
        for module in model.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.weight.uniform_(0.7, 1.3)
                module.bias.normal_(0, 0.1)
                module.momentum = 1
        images = torch.randn(2, 3, 224, 224)
        model.train()(images)
    iresnet.export(model.eval(), images[:1], path)
    return {"input": images[:1].numpy()}


def write_minilm(path: Path) -> Inputs:
    hub = importlib.import_module("huggingface_hub")
    shutil.copyfile(hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), path)
    tokens = np.random.default_rng(0).integers(1000, 30000, (1, 128))
    return {
        "input_ids": tokens,
        "attention_mask": np.ones_like(tokens),
        "token_type_ids": np.zeros_like(tokens),
    }


MODELS: dict[str, Callable[[Path], Inputs]] = {
    "efficientnet_b0": partial(write_from_timm, "efficientnet_b0"),
    "mobilenetv3": partial(write_from_timm, "mobilenetv3_large_100"),
    "iresnet50": write_iresnet,
    "minilm": write_minilm,
}


def prepare(folder: Path) -> None:
    """Writes the model that the folder is named after, unless an earlier run did."""
    if not (folder / "inputs.safetensors").exists():
        folder.mkdir(parents=True, exist_ok=True)
        save_file(MODELS[folder.name](folder / "model.onnx"), folder / "inputs.safetensors")


def compare(runtime: Any, program: Path, folder: Path, threads: int, rounds: int) -> float:
    """Prints a row, and returns its ratio."""
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads
    session = runtime.InferenceSession(folder / "model.onnx", options, ["CPUExecutionProvider"])
    inputs = load_file(folder / "inputs.safetensors")
    command = [str(program), "serve", str(folder), str(threads)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:

        def ours(runs: int) -> float:
            assert process.stdin and process.stdout
            process.stdin.write(b"%d\n" % runs)
            process.stdin.flush()
            answer = process.stdout.readline()
            if not answer:
                raise Failure(f"{program} stopped answering")
            return float(answer) / runs

        def theirs(runs: int) -> float:
            begin = time.perf_counter()
            for _ in range(runs):
                session.run(None, inputs)
            return (time.perf_counter() - begin) / runs

        ours(1)
        found = load_file(folder / "outputs.safetensors")
        for port, expected in zip(session.get_outputs(), session.run(None, inputs), strict=True):
            error = np.abs(found[port.name] - expected).max()
            if not error <= 1e-4 * np.abs(expected).max():
                raise Failure(f"{folder.name}: {port.name} differs from ONNX Runtime's by {error}")

        runs = max(2, round(ROUND_SECONDS / theirs(1)))
        times: list[list[float]] = [[], []]
        for _ in range(rounds):
            for run, seconds in zip([ours, theirs], times, strict=True):
                settle(threads)
                run(1)  # wakes the threads and refills the caches
                seconds.append(run(runs))

    ratios = [peer / own for own, peer in zip(*times, strict=True)]
    medians = [f"{1000 * statistics.median(seconds):.4g}" for seconds in times]
    spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
    ratio: float = statistics.median(ratios)
    print(ROW.format(folder.name, threads, *medians, f"{ratio:.2f}", spread), flush=True)
    return ratio


def report_inference(program: Path, data: Path, threads: list[int], quick: bool) -> None:
    runtime = importlib.import_module("onnxruntime")
    for name in MODELS:
        prepare(data / name)
    print(f"\nInference from ONNX files, ms for a batch of one; ONNX Runtime {runtime.__version__}")
    print(ROW.format("model", "threads", "tinytensor", "ONNX Runtime", "ratio", "range"))
    for count in threads:
        ratios = [
            compare(runtime, program, data / name, count, 3 if quick else 9) for name in MODELS
        ]
        mean = statistics.geometric_mean(ratios)
        print(ROW.format("geometric mean", count, "", "", f"{mean:.2f}", "").rstrip(), flush=True)
