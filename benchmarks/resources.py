"""Measures memory, and how a program shares the processor. It reads /proc, so it needs Linux."""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import torch

from benchmarks.speed import Effort, alternate, speed_ratios
from benchmarks.trainers import PyTorchTrainer, Start, TinytensorTrainer, steps_lasting
from benchmarks.workloads import WORKLOADS
from scripts.shell import Failure

STEPS = 4
MEMORY_ROW = "{:<9} {:>10} {:>10} {:>12} {:>16} {:>16} {:>14}"


def status(pid: int, field: str) -> int:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:"))


def peak_mebibytes(pid: int) -> float:
    return status(pid, "VmHWM") / 1024


def processor_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def pytorch_peaks(name: str, threads: int) -> tuple[float, float]:
    """The MiB of a new Python after its imports, and after training the workload."""
    command = [sys.executable, "-m", "benchmarks.resources", name, str(threads)]
    imported, trained = map(float, subprocess.check_output(command).split())
    return imported, trained


def report_flatness(name: str, start: Start, program: Path, threads: int) -> None:
    with closing(TinytensorTrainer(program, start, threads)) as trainer:
        trainer.train(100)
        early = status(trainer.process.pid, "VmRSS") / 1024
        trainer.train(9_900)
        late = status(trainer.process.pid, "VmRSS") / 1024
    print(f"{name}: {early:.1f} MiB resident after 100 steps, and {late:.1f} MiB after 10,000")
    if late > early + 1:
        raise Failure(f"{name}: memory grew by {late - early:.1f} MiB")


def print_memory_heading() -> None:
    print("\nPeak resident memory, MiB")
    names = ["workload", "tinytensor", "PyTorch", "after import"]
    print(MEMORY_ROW.format(*names, "10 x batch: time", "memory", "changing batch"))


def report_memory(name: str, start: Start, program: Path, threads: int) -> None:
    imported, trained = pytorch_peaks(name, threads)
    larger = Start.of(name, start.folder.with_name("larger"), 10 * len(start.inputs))
    with (
        closing(TinytensorTrainer(program, start, threads)) as usual,
        closing(TinytensorTrainer(program, larger, threads)) as large,
    ):
        growth = statistics.median(speed_ratios(*alternate([usual, large], 1, Effort(3, 0.2))))
        ours, ours_large = (peak_mebibytes(trainer.process.pid) for trainer in (usual, large))
        usual.request(-60)
        changing = peak_mebibytes(usual.process.pid)
    sizes = [f"{size:.0f}" for size in (ours, trained, trained - imported)]
    factors = [f"{growth:.1f} x", f"{ours_large / ours:.1f} x"]
    print(MEMORY_ROW.format(name, *sizes, *factors, f"{changing:.0f}"), flush=True)


def report_sharing(name: str, start: Start, program: Path, threads: int) -> None:
    """Confines two programs to the same `threads` cores."""
    cores = sorted(os.sched_getaffinity(0))[:threads]
    with (
        closing(TinytensorTrainer(program, start, threads)) as one,
        closing(TinytensorTrainer(program, start, threads)) as other,
        closing(TinytensorTrainer(program, start, 1)) as serial,
        ThreadPoolExecutor(2) as pool,
    ):
        for trainer in (one, other):
            os.sched_setaffinity(trainer.process.pid, cores)
        steps = steps_lasting(0.5, one)
        other.train(2)
        kept = []
        for _ in range(3):
            alone = one.train(steps)
            kept.append(alone / max(pool.map(lambda trainer: trainer.train(steps), (one, other))))
        time.sleep(0.1)
        before = processor_seconds(one.process.pid)
        time.sleep(1)
        idle = processor_seconds(one.process.pid) - before
        serial.train(1)
        print(
            f"{name:<9} keeps {statistics.median(kept):.2f} of its speed beside a second copy;",
            f"idle, it uses {idle:.0%} of a core; asked for one thread, it has",
            status(serial.process.pid, "Threads"),
            flush=True,
        )


def measure_pytorch(name: str, threads: int) -> None:
    """Prints this process's peak before and after training; run it in a process of its own."""
    imported = peak_mebibytes(os.getpid())
    torch.set_num_threads(threads)
    with tempfile.TemporaryDirectory() as folder:
        start = Start.from_workload(WORKLOADS[name], Path(folder))
    PyTorchTrainer(start, channels_last=start.inputs.dim() == 4).train(STEPS)
    print(imported, peak_mebibytes(os.getpid()))


if __name__ == "__main__":
    measure_pytorch(sys.argv[1], int(sys.argv[2]))
