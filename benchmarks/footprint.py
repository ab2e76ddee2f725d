"""Measures the peak memory of training, beside what PyTorch adds to its imports for the same steps.

python -m benchmarks.footprint MODEL_FOLDER TOKENS is PyTorch's side of the LoRA row.
"""

from __future__ import annotations

import importlib
import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import torch

from benchmarks.builds import Build
from benchmarks.check_sizes import cost_of, download_model
from benchmarks.resources import STEPS, peak_mebibytes, pytorch_peaks
from benchmarks.trainers import Start, TinytensorTrainer

LORA = "examples/smollm2_lora.cpp"
# The second step is the first in which the optimizer has its state from the start.
LORA_STEPS = 2
MEGABYTES_IN_A_MEBIBYTE = 2**20 / 1e6


def print_row(name: str, cells: list[str]) -> None:
    print(f"{name:<18}", *(f"{cell:>13}" for cell in cells), flush=True)


def print_footprint_heading(builds: list[Build]) -> None:
    print(f"\nPeak resident MB. The ratio is {builds[0].label} over what PyTorch adds.")
    print_row("workload", [*(build.label for build in builds), "PyTorch", "after import", "ratio"])


def print_peaks(name: str, ours: list[float | None], imported: float, trained: float) -> None:
    """Takes MiB. A build that lacks the workload has None."""
    assert ours[0] is not None
    sizes = [*ours, trained, trained - imported]
    cells = ["" if size is None else f"{size * MEGABYTES_IN_A_MEBIBYTE:.0f}" for size in sizes]
    print_row(name, [*cells, f"{ours[0] / (trained - imported):.2f}"])


def report_footprint(name: str, start: Start, builds: list[Build], threads: int) -> None:
    def peak(build: Build) -> float:
        program = build.program(f"benchmarks/{name}.cpp")
        with closing(TinytensorTrainer(program, start, threads)) as trainer:
            trainer.train(STEPS)
            return peak_mebibytes(trainer.process.pid)

    print_peaks(name, [peak(build) for build in builds], *pytorch_peaks(name, threads))


def report_lora_footprint(builds: list[Build], folder: Path, tokens: int) -> None:
    """Both sides run on one thread. Which tokens they read makes no difference to the memory."""
    model = download_model()
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "tokens").write_text(str(list(range(2 * tokens))))

    def peak(build: Build) -> float:
        options = ["--steps", LORA_STEPS, "--length", tokens]
        gigabytes = cost_of(folder, build.program(LORA), model, "tokens", *options).peak
        return gigabytes * 1000 / MEGABYTES_IN_A_MEBIBYTE

    ours = [peak(build) if build.has(LORA) else None for build in builds]
    command = [sys.executable, "-m", "benchmarks.footprint", str(model), str(tokens)]
    print_peaks(
        f"LoRA, {tokens} tokens", ours, *map(float, subprocess.check_output(command).split())
    )


def measure_pytorch_lora(model_folder: str, tokens: int) -> None:
    """Prints this process's peak before and after. Importing transformers counts as before."""
    example = importlib.import_module("examples.smollm2_lora")
    importlib.import_module("transformers.models.llama.modeling_llama")
    importlib.import_module("transformers.utils.logging").disable_progress_bar()
    imported = peak_mebibytes(os.getpid())
    torch.set_num_threads(1)
    model = example.SmolLm2(model_folder)
    optimizer = torch.optim.AdamW([x for x in model.parameters() if x.requires_grad], fused=True)
    text = torch.arange(tokens + 1)
    for _ in range(LORA_STEPS):
        optimizer.zero_grad()
        model(text[None, :-1], text[1:]).backward()
        optimizer.step()
    print(imported, peak_mebibytes(os.getpid()))


if __name__ == "__main__":
    measure_pytorch_lora(sys.argv[1], int(sys.argv[2]))
