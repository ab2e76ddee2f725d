"""Times SmolLM2-135M a token at a time, in tinytensor and in transformers, in alternation."""

from __future__ import annotations

import importlib
import statistics
import subprocess
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from benchmarks.check_sizes import download_model
from benchmarks.speed import settle
from scripts.shell import Failure

ROW = "{:<9} {:>7} {:>10} {:>12} {:>7} {:>13} {:>12} {:>6}"
WEIGHT_BYTES = {"float32": 4, "bfloat16": 2, "float16": 2}
PROMPT = [504, 3575, 282, 4649, 314]
STEPS = 16
# A 16-bit model may prefer a token whose float logit is this close to the best one.
NARROW_TIE = 0.5


@dataclass(frozen=True)
class Answer:
    """What decode.cpp measured: bytes a second, seconds a token, and its predictions."""

    bandwidth: float
    seconds: float
    tokens: list[int]


def ask(process: subprocess.Popen[str], threads: int, text: list[int]) -> Answer:
    assert process.stdin and process.stdout
    print(threads, STEPS, len(text), *text, file=process.stdin, flush=True)
    words = process.stdout.readline().split()
    if not words:
        raise Failure(f"{process.args!r} stopped answering")
    return Answer(float(words[0]), float(words[1]) / STEPS, [int(word) for word in words[2:]])


@torch.inference_mode()
def continue_prompt(model: Any) -> tuple[float, torch.Tensor]:
    """Greedily, with a cache. Gives the seconds a token, and the logits of each step."""
    cache = model(torch.tensor([PROMPT[:-1]])).past_key_values
    token, logits = torch.tensor([PROMPT[-1:]]), []
    begin = time.perf_counter()
    for _ in range(STEPS):
        step = model(token, past_key_values=cache).logits
        token = step.argmax(-1)
        logits.append(step[0, 0])
    return (time.perf_counter() - begin) / STEPS, torch.stack(logits)


def require_same_tokens(dtype: str, tokens: list[int], logits: torch.Tensor) -> None:
    shortfall = logits.amax(-1) - logits[range(STEPS), tokens]
    if shortfall.max() > (0 if dtype == "float32" else NARROW_TIE):
        expected = logits.argmax(-1).tolist()
        raise Failure(f"decode in {dtype}: got tokens {tokens}, but transformers {expected}")


def print_row(
    dtype: str, threads: int, weights: int, ours: list[Answer], theirs: list[float]
) -> None:
    """Each ratio is the median of those within a round."""
    size = weights * WEIGHT_BYTES[dtype]
    seconds = statistics.median(answer.seconds for answer in ours)
    ratio = statistics.median(peer / own.seconds for own, peer in zip(ours, theirs, strict=True))
    bandwidth = statistics.median(answer.bandwidth for answer in ours)
    share = statistics.median(size / answer.seconds / answer.bandwidth for answer in ours)
    speeds = [f"{1 / seconds:.1f}", f"{1 / statistics.median(theirs):.1f}", f"{ratio:.2f}"]
    reads = [f"{size / seconds / 1e9:.1f}", f"{bandwidth / 1e9:.1f}", f"{share:.0%}"]
    print(ROW.format(dtype, threads, *speeds, *reads), flush=True)


def report_decode(program: Path, threads: list[int], rounds: int) -> None:
    transformers, folder = importlib.import_module("transformers"), download_model()
    transformers.utils.logging.disable_progress_bar()
    with ExitStack() as stack:
        processes = {
            dtype: stack.enter_context(
                subprocess.Popen(
                    [program, dtype, folder / "model.safetensors"],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    text=True,
                )
            )
            for dtype in WEIGHT_BYTES
        }
        model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        weights = sum(parameter.numel() for parameter in model.parameters())
        logits = continue_prompt(model)[1]
        text = PROMPT + logits.argmax(-1).tolist()[:-1]
        for dtype, process in processes.items():
            require_same_tokens(dtype, ask(process, max(threads), text).tokens, logits)

        print(f"\nDecoding SmolLM2-135M, tokens a second; transformers {transformers.__version__}")
        names = ["tinytensor", "transformers", "ratio", "weights, GB/s", "memory, GB/s", "share"]
        print(ROW.format("weights", "threads", *names))
        for count in threads:
            torch.set_num_threads(count)
            ours: dict[str, list[Answer]] = {dtype: [] for dtype in processes}
            theirs = []
            for _ in range(rounds):
                theirs.append(continue_prompt(model)[0])
                settle(count)
                for dtype, process in processes.items():
                    ours[dtype].append(ask(process, count, text))
            for dtype, answers in ours.items():
                print_row(dtype, count, weights, answers, theirs)
    print("transformers runs in float32 in every row.")
