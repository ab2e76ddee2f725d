"""Times the compilation of the README's example, in each build and as its LibTorch twin."""

from __future__ import annotations

import statistics
import sys
from pathlib import Path

import torch

from benchmarks.builds import Build, processor_seconds
from scripts.shell import ROOT, call

EXAMPLE = "examples/two_layer.cpp"
TWIN = "benchmarks/libtorch/two_layer.cpp"
ROW = "{:<12} {:>8} {:>14} {:>15} {:>12}"


def libtorch_build(folder: Path) -> Build:
    # Conda keeps the headers and libraries in its prefix, and a wheel in the package.
    in_prefix = Path(sys.prefix, "include/torch/csrc").exists()
    root = sys.prefix if in_prefix else Path(torch.__file__).parent
    flags = [f"-I{root}/include", f"-I{root}/include/torch/csrc/api/include"]
    flags += [f"-L{root}/lib", f"-Wl,-rpath,{root}/lib", "-ltorch", "-ltorch_cpu", "-lc10"]
    return Build("LibTorch", ROOT, folder / "libtorch", flags)


def seconds_to_build(build: Build, source: str) -> float:
    """Compiling and linking. The program must also run."""
    begin = processor_seconds()
    program = build.compile(source)
    seconds = processor_seconds() - begin
    call(program, cwd=build.folder, quiet=True)
    return seconds


def report_compile_time(builds: list[Build], libtorch: Build, rounds: int) -> None:
    """The last of `builds` is the one that the others are held against."""
    entries = [*((build, EXAMPLE) for build in builds), (libtorch, TWIN)]
    by_round = [[seconds_to_build(*entry) for entry in entries] for _ in range(rounds)]
    times = list(zip(*by_round, strict=True))
    baselines = [statistics.median(seconds) for seconds in times[-2:]]
    print(f"\nProcessor time to compile and link the README's example at -O2, median of {rounds}")
    print(ROW.format("build", "seconds", "range", f"of {builds[-1].label}", "of LibTorch"))
    for (build, _), seconds in zip(entries, times, strict=True):
        median = statistics.median(seconds)
        spread = f"{min(seconds):.1f} to {max(seconds):.1f}"
        shares = (f"{median / baseline:.2f}" for baseline in baselines)
        print(ROW.format(build.label, f"{median:.2f}", spread, *shares), flush=True)
