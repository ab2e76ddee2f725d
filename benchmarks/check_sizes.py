"""Measures what a check costs on a real model, and how that grows with a loop's steps."""

from __future__ import annotations

import importlib
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from tinytensor_check import check_script

from scripts.shell import ROOT, Failure

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LOOPS = ["select", "scattered", "slice", "split", "joined", "lstm", "gru"]
LOOP_ROW = "{:<10} {:>22} {:>22} {:>22}"
# Linux starts a child's peak at its parent's, so the command needs a smaller parent than this one.
MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=sys.stderr, check=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9)
"""


class Cost(NamedTuple):
    seconds: float  # of processor time
    peak: float  # resident, in GB

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.peak:.2f} GB"


def cost_of(folder: Path, *command: object) -> Cost:
    """Runs a command on one thread."""
    words = [str(each) for each in command]
    with (folder / "log").open("w") as log:
        result = subprocess.run(
            [sys.executable, "-S", "-c", MEASURE, *words],
            cwd=folder,
            env=os.environ | {"OMP_NUM_THREADS": "1"},
            stdout=subprocess.PIPE,
            stderr=log,
        )
    if result.returncode:
        raise Failure(f"{' '.join(words)} failed; see {folder / 'log'}")
    return Cost(*map(float, result.stdout.split()))


def download_model() -> Path:
    files = ["config.json", "model.safetensors", "tokenizer.json"]
    hub = importlib.import_module("huggingface_hub")
    return Path(hub.snapshot_download(MODEL, allow_patterns=files))


def report_lora_step(program: Path, folder: Path, tokens: int) -> None:
    model, tokenizers = download_model(), importlib.import_module("tokenizers")
    tokenizer = tokenizers.Tokenizer.from_file(str(model / "tokenizer.json"))
    text = 2 * (ROOT / "LICENSE").read_text()
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "tokens").write_text(str(tokenizer.encode(text).ids))
    training = [program, model, "tokens", "--steps", 2, "--length", tokens]
    print(f"\nSmolLM2-135M with LoRA, {tokens} tokens: processor time and peak memory")
    print(f"two steps                     {cost_of(folder, *training)}", flush=True)
    print(f"two steps and generate_test   {cost_of(folder, *training, '--check')}")
    size = (folder / "generated/test.safetensors").stat().st_size
    print(f"the record                    {size / 1e9:.2f} GB", flush=True)
    print(f"the check                     {cost_of(folder, sys.executable, 'generated/test.py')}")
    shutil.rmtree(folder)


def measure_loop(program: Path, folder: Path, name: str, steps: int) -> list[float]:
    """The record's megabytes, and the seconds of the program and of the check."""
    writing = cost_of(folder, program, steps, name).seconds
    script = folder / f"{name}_{steps}.py"
    start = time.process_time()
    verdict = check_script(script)
    checking = time.process_time() - start
    if not verdict.passed:
        raise Failure(f"{script} did not pass:\n{verdict}")
    return [script.with_suffix(".safetensors").stat().st_size / 1e6, writing, checking]


def report_loops(program: Path, folder: Path, steps: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    print(f"\nLoops of {10 * steps} steps, and how many times the cost of {steps} that is")
    print(LOOP_ROW.format("loop", "record, MB", "program, s", "check, s"))
    for name in LOOPS:
        measure_loop(program, folder, name, 2)  # PyTorch imports some of itself on first use
        short, long = (measure_loop(program, folder, name, n) for n in (steps, 10 * steps))
        cells = (f"{b:.2f} ({b / a:.1f} x)" for a, b in zip(short, long, strict=True))
        print(LOOP_ROW.format(name, *cells), flush=True)
    shutil.rmtree(folder)
