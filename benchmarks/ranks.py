"""Times two one-thread ranks against one, beside PyTorch's DistributedDataParallel on gloo.

As a program, this file is one of PyTorch's ranks: ranks.py RANK STORE LAYOUT FOLDER.
"""

from __future__ import annotations

import inspect
import math
import os
import statistics
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any

import torch
from torch import distributed

from benchmarks.speed import Effort, alternate, speed_ratios
from benchmarks.trainers import PyTorchTrainer, Start, TinytensorTrainer, require_same_losses
from scripts import mpi

WORKLOAD = "resnet20"
# Gbit/s, and the assumed seconds for one hop of a ring: TCP, and then RDMA.
LINKS = [(10, 50e-6), (100, 5e-6)]


class Ranks(TinytensorTrainer):
    """Drives a job whose rank 0 answers as a program built on harness.hpp does."""

    def __init__(self, *command: str | Path) -> None:
        self.program = Path(command[0])
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            env=os.environ | mpi.LOCAL_SETTINGS,
        )
        self.loss = math.nan


def pytorch_rank(rank: int, *settings: str | Path) -> list[str]:
    return [sys.executable, "-m", "benchmarks.ranks", str(rank), *map(str, settings)]


def serve_pytorch(rank: int, store: str, layout: str, folder: str) -> None:
    """Rank 0 starts rank 1, and passes each number of steps on to it."""
    other = None if rank else subprocess.Popen(pytorch_rank(1, store, layout, folder))
    torch.set_num_threads(1)
    distributed.init_process_group("gloo", Path(store).as_uri(), world_size=2, rank=rank)
    start = Start.of(WORKLOAD, Path(folder, str(rank)))
    trainer = PyTorchTrainer(start, channels_last=layout == "channels last")
    # Buffers stay as they are, as they do in tinytensor. PyTorch has renamed that setting.
    wrapper: Any = torch.nn.parallel.DistributedDataParallel
    renamed = "forward_sync_buffers" in inspect.signature(wrapper).parameters
    buffers = {"forward_sync_buffers" if renamed else "broadcast_buffers": False}
    trainer.model = wrapper(trainer.model, gradient_as_bucket_view=True, **buffers)
    while True:
        request = torch.tensor(0 if rank else int(sys.stdin.readline() or 0))
        distributed.all_reduce(request)
        if (steps := int(request)) == 0:
            break
        seconds = steps * trainer.train(steps)
        if rank == 0:
            print(seconds, trainer.loss, flush=True)
    distributed.destroy_process_group()
    if other:
        other.wait()


def print_estimates(gradient_bytes: int, step: float, batch: int) -> None:
    """A ring of n ranks sends each rank's bytes nearly twice, in 2(n - 1) hops."""
    print("Estimate, for a ring and with no overlap, of where the exchange is as long as the step")
    for gigabits, hop in LINKS:
        transfer = 2 * 8 * gradient_bytes / (gigabits * 1e9)
        ranks = 1 + max(step - transfer, 0) / (2 * hop)
        print(
            f"{gigabits:>4} Gbit/s, {1e6 * hop:.0f} us a hop: {1e3 * transfer:.2f} ms to transfer; "
            f"at {ranks:,.0f} ranks, or with few ranks at {batch * transfer / step:.2f} images each"
        )


def report_ranks(alone: Path, together: Path, start: Start, effort: Effort) -> None:
    torch.set_num_threads(1)
    layouts = [PyTorchTrainer(start, channels_last) for channels_last in (False, True)]
    with closing(Ranks(*mpi.launcher(2), together, "1", start.folder)) as ours_two:
        # Both ranks have the same batch, so their average is one rank's gradient.
        require_same_losses(f"{WORKLOAD} on two ranks", ours_two, layouts[0])
        theirs_one = min(layouts, key=lambda trainer: min(trainer.train(1) for _ in range(3)))
        with (
            tempfile.TemporaryDirectory() as folder,
            closing(Ranks(*pytorch_rank(0, f"{folder}/store", theirs_one.form, folder))) as peer,
            closing(TinytensorTrainer(alone, start, 1)) as ours_one,
        ):
            times = alternate([ours_one, ours_two, theirs_one, peer], 2, effort)

    batch = len(start.inputs)
    print(f"\n{WORKLOAD}, one thread and {batch} images a rank: images a second (ms a step)")
    for name, (one, two) in {"tinytensor": times[:2], "PyTorch on gloo": times[2:]}.items():
        gains = [2 * ratio for ratio in speed_ratios(two, one)]
        cells = [
            f"{ranks * batch / step:6.0f} ({1e3 * step:.1f})"
            for ranks, step in enumerate(map(statistics.median, (one, two)), start=1)
        ]
        print(
            f"{name:<16} one rank {cells[0]}, two {cells[1]}: {statistics.median(gains):.2f} times "
            f"({min(gains):.2f} to {max(gains):.2f})"
        )
    gradient_bytes = sum(parameter.nbytes for parameter in start.model.parameters())
    print(f"Gradients: {gradient_bytes:,} bytes a step")
    print_estimates(gradient_bytes, statistics.median(times[0]), batch)


if __name__ == "__main__":
    serve_pytorch(int(sys.argv[1]), *sys.argv[2:])
