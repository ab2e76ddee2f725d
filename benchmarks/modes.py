"""Times a training step in several builds of tinytensor, in alternation."""

from __future__ import annotations

import statistics
from contextlib import ExitStack, closing

from benchmarks.builds import Build
from benchmarks.speed import Effort, alternate, speed_ratios
from benchmarks.trainers import PyTorchTrainer, Start, TinytensorTrainer, require_same_losses

ROW = "{:<9} {:>7}  {:<12} {:>10} {:>7} {:>14}"


def print_modes_heading(baseline: Build) -> None:
    print(f"\nA training step at plain -O2, and its speed over that of {baseline.label}")
    print(ROW.format("workload", "threads", "build", "ms a step", "speed", "middle half"))


def report_modes(
    name: str, start: Start, builds: list[Build], threads: int, effort: Effort
) -> None:
    """The last of `builds` is the one that the others are held against."""
    with ExitStack() as stack:
        trainers = []
        for build in builds:
            trainer = TinytensorTrainer(build.program(f"benchmarks/{name}.cpp"), start, threads)
            trainers.append(stack.enter_context(closing(trainer)))
            require_same_losses(f"{name}, {build.label}", trainer, PyTorchTrainer(start))
        times = alternate(trainers, threads, effort)
    for build, seconds in zip(builds, times, strict=True):
        low, median, high = statistics.quantiles(speed_ratios(seconds, times[-1]))
        speed = ["", ""] if build is builds[-1] else [f"{median:.3f}", f"{low:.2f} to {high:.2f}"]
        milliseconds = f"{1000 * statistics.median(seconds):.4g}"
        print(ROW.format(name, threads, build.label, milliseconds, *speed).rstrip(), flush=True)
