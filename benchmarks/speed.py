"""Times training steps in tinytensor and in PyTorch, in alternation."""

from __future__ import annotations

import statistics
import time
from collections.abc import Collection, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import torch

from benchmarks.trainers import (
    PyTorchTrainer,
    Start,
    TinytensorTrainer,
    Trainer,
    require_same_losses,
    steps_lasting,
)

ROW = "{:<22} {:>7} {:>10} {:>10} {:>7} {:>14}  {}"


@dataclass(frozen=True)
class Effort:
    """`compiles` adds torch.compile to the peers, which takes minutes."""

    rounds: int
    seconds: float
    compiles: bool = False


@dataclass(frozen=True)
class Result:
    """`ratio` is our speed over PyTorch's."""

    name: str
    threads: int
    ratio: float


def settle(threads: int) -> None:
    """Waits out the other side's threads, which spin for up to 0.2 s after their last task."""
    time.sleep(0.25 if threads > 1 else 0)


def alternate(trainers: Sequence[Trainer], threads: int, effort: Effort) -> list[list[float]]:
    """Each trainer's seconds a step, in each round."""
    steps = [steps_lasting(effort.seconds, trainer) for trainer in trainers]
    times: list[list[float]] = [[] for _ in trainers]
    for _ in range(effort.rounds):
        for trainer, count, own in zip(trainers, steps, times, strict=True):
            settle(threads)
            if count > 2:
                trainer.train(1)  # wakes the threads and refills the caches
            own.append(trainer.train(count))
    return times


def speed_ratios(ours: list[float], theirs: list[float]) -> list[float]:
    return [other / own for own, other in zip(ours, theirs, strict=True)]


def print_heading(title: str) -> None:
    print(f"\n{title}")
    print(ROW.format("", "", "ms a step", "", "speed", "", "").rstrip())
    names = ["workload", "threads", "tinytensor", "PyTorch", "ratio", "range"]
    print(ROW.format(*names, "PyTorch's best"))


def compare_speed(name: str, start: Start, program: Path, threads: int, effort: Effort) -> Result:
    """Prints one row of the table."""
    torch.set_num_threads(threads)
    images = start.inputs.dim() == 4
    peers = [PyTorchTrainer(start), *([PyTorchTrainer(start, True)] if images else [])]
    if effort.compiles:
        peers.append(PyTorchTrainer(start, images).compiled())
    with closing(TinytensorTrainer(program, start, threads)) as trainer:
        require_same_losses(name, trainer, peers[0])
        ours, *others = alternate([trainer, *peers], threads, effort)

    theirs = min(others, key=statistics.median)
    ratios = speed_ratios(ours, theirs)
    medians = [statistics.median(ours), statistics.median(theirs)]
    row = ROW.format(
        name,
        threads,
        *(f"{1000 * median:.4g}" for median in medians),
        f"{statistics.median(ratios):.2f}",
        f"{min(ratios):.2f} to {max(ratios):.2f}",
        peers[others.index(theirs)].form,
    )
    print(row.rstrip(), flush=True)
    return Result(name, threads, statistics.median(ratios))


def print_means(results: list[Result], groups: dict[str, Collection[str]]) -> None:
    """The geometric mean of each group of workloads, for each number of threads."""
    for title, names in groups.items():
        members = [result for result in results if result.name in names]
        for threads in sorted({result.threads for result in members}):
            ratios = [result.ratio for result in members if result.threads == threads]
            if len(ratios) > 1:
                mean = statistics.geometric_mean(ratios)
                print(f"Geometric mean of {title}, --threads {threads}: {mean:.2f}")


def compare_autocast(
    name: str, start: Start, programs: tuple[Path, Path], threads: int, effort: Effort
) -> None:
    """`programs` are the workload under autocast, and in float."""
    torch.set_num_threads(threads)
    peer = PyTorchTrainer(start, start.inputs.dim() == 4, autocast=True)
    with (
        closing(TinytensorTrainer(programs[0], start, threads)) as mixed,
        closing(TinytensorTrainer(programs[1], start, threads)) as plain,
    ):
        others: dict[str, Trainer] = {"our float": plain}
        # Without such products a step of PyTorch's can take minutes.
        if torch.cpu._is_avx512_bf16_supported():
            others["PyTorch's autocast"] = peer
        ours, *theirs = alternate([mixed, *others.values()], threads, effort)
    ratios = [
        f"{statistics.median(speed_ratios(ours, times)):.2f} times {label}"
        for label, times in zip(others, theirs, strict=True)
    ]
    milliseconds = 1000 * statistics.median(ours)
    print(f"{name}, --threads {threads}: {milliseconds:.4g} ms a step,", ", ".join(ratios))
