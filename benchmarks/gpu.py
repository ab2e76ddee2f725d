"""Times training steps on a GPU in tinytensor and in PyTorch, in alternation. Part of ./run gpu."""

from __future__ import annotations

import argparse
import importlib
import os
import statistics
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.trainers import (
    PyTorchTrainer,
    Start,
    TinytensorTrainer,
    require_same_losses,
    steps_lasting,
)
from benchmarks.workloads import CLASSIC, TINY, Workload
from scripts.shell import Failure

ROW = "{:<14} {:>10} {:>10} {:>7} {:>14}  {}"
ROUNDS, SECONDS = 5, 0.2
REHEARSAL_BATCH = 2


def gpt2() -> nn.Module:
    transformers = importlib.import_module("transformers")

    class Flattened(transformers.GPT2Model):  # type: ignore[name-defined, misc]
        def forward(self, tokens: Tensor) -> Tensor:
            hidden = super().forward(tokens, use_cache=False).last_hidden_state
            return F.linear(hidden, self.wte.weight).flatten(0, 1)

    settings = transformers.GPT2Config(activation_function="gelu_pytorch_tanh")
    model: nn.Module = Flattened(settings).eval()
    return model


def resnet50() -> nn.Module:
    model: nn.Module = importlib.import_module("timm").create_model("resnet50")
    return model


SMALL = {"tiny": TINY, **CLASSIC}
# These fill a GPU, and are also timed with TF32. They need transformers and timm.
LARGE = {
    "gpt2": Workload(lambda *_: gpt2(), 768, (8, 1024), 50257, reads_tokens=True),
    "resnet50": Workload(lambda *_: resnet50(), 2048, (128, 3, 224, 224), 1000),
}


def allow_tf32(allowed: bool) -> None:
    """For PyTorch, whose convolutions would use it by default, and for programs started later."""
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = allowed
    os.environ.pop("BENCH_TF32", None)
    if allowed:
        os.environ["BENCH_TF32"] = "1"


def compare(name: str, program: Path, start: Start, rehearse: bool) -> str:
    layouts = [False, True] if start.inputs.dim() == 4 else [False]
    peers = [PyTorchTrainer(start, layout, "cpu" if rehearse else "cuda") for layout in layouts]
    with closing(TinytensorTrainer(program, start, 1)) as ours:
        require_same_losses(name, ours, peers[0])
        trainers: list[PyTorchTrainer | TinytensorTrainer] = [ours, *peers]
        for peer in peers[1:]:
            peer.train(1)  # cuDNN tries its algorithms in the first step
        steps = [1 if rehearse else steps_lasting(SECONDS, trainer) for trainer in trainers]
        rounds = [
            [trainer.train(count) for trainer, count in zip(trainers, steps, strict=True)]
            for _ in range(1 if rehearse else ROUNDS)
        ]
    medians = [statistics.median(times) for times in zip(*rounds, strict=True)]
    best = medians.index(min(medians[1:]), 1)
    ratios = [times[best] / times[0] for times in rounds]
    row = ROW.format(
        name,
        f"{1000 * medians[0]:.4g}",
        f"{1000 * medians[best]:.4g}",
        f"{statistics.median(ratios):.2f}",
        f"{min(ratios):.2f} to {max(ratios):.2f}",
        peers[best - 1].form if len(peers) > 1 else "",
    )
    return f"{name:<9} gives PyTorch's losses; simulated times mean nothing" if rehearse else row


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path)
    parser.add_argument("--rehearse", action="store_true", help="small batches, and no figures")
    parser.add_argument("--only", nargs="+", default=[*SMALL, *LARGE], metavar="WORKLOAD")
    options = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    if not options.rehearse:
        if not torch.cuda.is_available():
            sys.exit(f"PyTorch {torch.__version__} finds no GPU")
        print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__} eager")
        print(
            ROW.format("ms a step", "tinytensor", "PyTorch", "ratio", "range", "PyTorch's layout")
        )
    status = 0
    for name, workload in (SMALL if options.rehearse else SMALL | LARGE).items():
        if name not in options.only:
            continue
        with tempfile.TemporaryDirectory() as folder:
            try:
                batch = REHEARSAL_BATCH if options.rehearse else None
                start = Start.from_workload(workload.resized(batch), Path(folder))
                for tf32 in (False, True) if name in LARGE else (False,):
                    allow_tf32(tf32)
                    title = f"{name}, TF32" if tf32 else name
                    program = options.programs / f"bench_{name}"
                    print(compare(title, program, start, options.rehearse), flush=True)
            except (Failure, ImportError, OSError, RuntimeError) as error:
                print(f"{name:<14} FAILED: {error}", flush=True)
                status = 1
        torch.cuda.empty_cache()
    return status


if __name__ == "__main__":
    sys.exit(main())
