"""The sections of ./run bench."""

from __future__ import annotations

import importlib.util
import os
import statistics
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import torch

from benchmarks import footprint, resources
from benchmarks.builds import Build, compile_all, compiled_build, header_only_build
from benchmarks.chart import write_chart
from benchmarks.check_sizes import report_loops, report_lora_step
from benchmarks.compile_time import libtorch_build, report_compile_time
from benchmarks.decode import report_decode
from benchmarks.inference import report_inference
from benchmarks.modes import print_modes_heading, report_modes
from benchmarks.ops import report_ops
from benchmarks.ranks import WORKLOAD, report_ranks
from benchmarks.speed import (
    Effort,
    Result,
    alternate,
    compare_autocast,
    compare_speed,
    print_heading,
    print_means,
    speed_ratios,
)
from benchmarks.trainers import Start, TinytensorTrainer
from benchmarks.workloads import CLASSIC, PUBLISHED, VARIED, WORKLOADS, Workload
from scripts import mpi
from scripts.commands import build
from scripts.dependencies import probe
from scripts.shell import BUILD, Failure, call

FOLDER = BUILD / "bench"
HELD_TO_AVX2 = {
    "TINYTENSOR_ISA": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
}
# Image sides and lengths that fill no tile. The U-Net's must be even, and gpt's is fixed.
ODD_EXTENTS = {
    "convnet": 57,
    "resnet20": 29,
    "llama": 199,
    "long": 2311,
    "mobile": 77,
    "unet": 38,
    "lstm": 61,
}


class Unavailable(Failure):
    """A section cannot run on this machine."""


def programs(*names: str) -> dict[str, Path]:
    build([f"bench_{name}" for name in names], FOLDER, BUILD_BENCHMARKS="ON")
    return {name: FOLDER / f"bin/bench_{name}" for name in names}


def sources_of(names: list[str]) -> list[str]:
    return [f"benchmarks/{name}.cpp" for name in names]


def start_of(name: str) -> Start:
    return Start.of(name, FOLDER / "data" / name)


def other_shapes(name: str) -> Iterator[tuple[str, Workload]]:
    """Sizes that the kernels were not tuned on. A wider model gets a smaller batch or length."""
    workload = WORKLOADS[name]
    batch, extent = workload.input_shape[0], workload.extent
    yield f"{name}, half width", workload.resized(width=workload.width // 2)
    smaller = workload.resized(batch // 2) if batch > 1 else workload.resized(extent=extent // 2)
    yield f"{name}, double width", smaller.resized(width=2 * workload.width)
    for odd in sorted({1, batch // 2 | 1} - {batch}):
        yield f"{name}, batch {odd}", workload.resized(odd)
    if name in ODD_EXTENTS:
        yield f"{name}, extent {ODD_EXTENTS[name]}", workload.resized(extent=ODD_EXTENTS[name])


def start_for_a_quick_check(name: str) -> Start:
    workload = WORKLOADS[name]
    workload = workload.resized(min(workload.input_shape[0], 4))
    if name in VARIED:
        workload = workload.resized(width=workload.width // 2, extent=workload.extent // 4)
    return Start.from_workload(workload, FOLDER / "data" / name)


def require_proc() -> None:
    if not Path("/proc/self/status").exists():
        raise Unavailable("measuring processes needs Linux's /proc")


@dataclass
class Sections:
    """Each public method is a section, and its docstring is that section's help."""

    names: list[str]
    threads: list[int]
    quick: bool
    chart: Path | None
    against: list[Build]  # the earlier revision, if one was named

    @property
    def _effort(self) -> Effort:
        return Effort(3, 0.15) if self.quick else Effort(7, 0.4)

    @property
    def _heavy(self) -> list[str]:
        return [name for name in self.names if name != "tiny"]

    @property
    def _shared(self) -> list[str]:
        """The workloads that the earlier revision has too."""
        sources = zip(self.names, sources_of(self.names), strict=True)
        return [name for name, path in sources if all(old.has(path) for old in self.against)]

    @cached_property
    def _peaks(self) -> dict[int, float]:
        program = programs("peak")["peak"]
        return {n: float(subprocess.check_output([program, str(n)])) for n in self.threads}

    @cached_property
    def _header_only(self) -> Build:
        return header_only_build(FOLDER)

    @cached_property
    def _builds(self) -> list[Build]:
        return [compiled_build(FOLDER), self._header_only, *self.against]

    def speed(self) -> None:
        """a training step of each workload, beside PyTorch"""
        built = programs(*self.names)
        effort = replace(self._effort, compiles=not self.quick)
        print_heading("Training")
        results = [
            compare_speed(name, start_of(name), built[name], count, effort)
            for name in self.names
            for count in self.threads
        ]
        print_means(results, {", ".join(group): group for group in (CLASSIC, VARIED)})
        if self.chart and self._heavy:
            write_chart([result for result in results if result.name in self._heavy], self.chart)

    def autocast(self) -> None:
        """llama and unet under autocast, beside our float and PyTorch's autocast"""
        names = [name for name in self.names if name in ("llama", "unet")]
        print("\nUnder autocast")
        for name in names:
            mixed, plain = programs(f"{name}_autocast", name).values()
            for count in self.threads:
                compare_autocast(name, start_of(name), (mixed, plain), count, self._effort)

    def avx2(self) -> None:
        """the same with both sides held to AVX2"""
        if (widest := torch.backends.cpu.get_cpu_capability()) != "AVX512":
            print(f"\nThis processor's widest path is {widest}, so it needs no AVX2 table.")
            return
        print("\nHeld to AVX2", flush=True)
        options = ["--threads", *map(str, self.threads), *(["--quick"] if self.quick else [])]
        command = [sys.executable, "-m", "benchmarks.run", *self.names, *options]
        if subprocess.run(command, env=os.environ | HELD_TO_AVX2, check=False).returncode:
            raise Failure("the AVX2 run failed")

    def latency(self) -> None:
        """tiny beside LibTorch, with its 99th percentile and allocations"""
        built, start = programs("tiny", "latency"), start_of("tiny")
        twin = libtorch_build(FOLDER).program("benchmarks/libtorch/tiny.cpp")
        with (
            closing(TinytensorTrainer(built["tiny"], start, 1)) as ours,
            closing(TinytensorTrainer(twin, start, 1)) as theirs,
        ):
            times = alternate([ours, theirs], 1, self._effort)
        ours_us, theirs_us = (1e6 * statistics.median(side) for side in times)
        ratio = statistics.median(speed_ratios(*times))
        print(f"\ntiny: {ours_us:.1f} us a step, LibTorch {theirs_us:.0f} us: {ratio:.1f} times")
        median, tail, allocations = map(float, subprocess.check_output([built["latency"]]).split())
        counted = f"; {allocations:.0f} allocations a step" if allocations >= 0 else ""
        print(f"Step by step: median {median:.1f} us, 99th percentile {tail:.1f} us{counted}")

    def memory(self) -> None:
        """memory over 10,000 steps, at its peak, and as the batch grows or changes"""
        require_proc()
        built, threads = programs(*self.names), max(self.threads)
        resources.print_memory_heading()
        for name in self.names:
            resources.report_memory(name, start_of(name), built[name], threads)
        for name in self.names:
            if name in ("tiny", "mlp"):
                resources.report_flatness(name, start_of(name), built[name], threads)

    def inference(self) -> None:
        """four ONNX models on a batch of one, beside ONNX Runtime"""
        if not probe("protozero.txt"):
            raise Unavailable("timing inference needs protozero (Debian's libprotozero-dev)")
        program = programs("inference")["inference"]
        report_inference(program, FOLDER / "data/onnx", self.threads, self.quick)

    def decode(self) -> None:
        """SmolLM2 a token at a time, beside the memory's bandwidth and transformers"""
        if not all(map(importlib.util.find_spec, ["huggingface_hub", "transformers"])):
            raise Unavailable("timing decoding needs huggingface_hub and transformers")
        report_decode(programs("decode")["decode"], self.threads, rounds=2 if self.quick else 5)

    def ranks(self) -> None:
        """two one-thread ranks of resnet20 against one, beside PyTorch on gloo"""
        if not mpi.installed():
            raise Unavailable(f"timing several ranks needs {mpi.ADVICE}")
        built = programs(WORKLOAD, "ranks")
        effort = Effort(3, 0.15) if self.quick else Effort(7, 1.0)
        report_ranks(built[WORKLOAD], built["ranks"], start_of(WORKLOAD), effort)

    def compile(self) -> None:
        """the time to compile the README's example in both modes, beside its LibTorch twin"""
        report_compile_time(self._builds, libtorch_build(FOLDER), rounds=1 if self.quick else 3)

    def modes(self) -> None:
        """a training step of each workload, compiled beside header-only"""
        compile_all(self._builds, sources_of(self._shared))
        # Many short rounds, since the differences to tell apart are a few percent.
        effort = Effort(3, 0.05) if self.quick else Effort(15, 0.15)
        print_modes_heading(self._builds[-1])
        for name in self._shared:
            for count in self.threads:
                report_modes(name, start_of(name), self._builds, count, effort)

    def footprint(self) -> None:
        """peak memory, with SmolLM2's LoRA step on 512 tokens; with --quick, on 32"""
        require_proc()
        builds = [self._header_only, *self.against]
        has_lora = importlib.util.find_spec("transformers") is not None
        compile_all(builds, sources_of(self._shared) + [footprint.LORA] * has_lora)
        footprint.print_footprint_heading(builds)
        for name in self._shared:
            footprint.report_footprint(name, start_of(name), builds, max(self.threads))
        if not has_lora:
            raise Unavailable("the LoRA step needs transformers")
        footprint.report_lora_footprint(builds, FOLDER / "data/lora", 32 if self.quick else 512)

    def ops(self) -> None:
        """each kernel that matters, forward and backward, beside PyTorch's"""
        program = programs("ops")["ops"]
        for count, peak in self._peaks.items():
            report_ops(program, count, peak, self.quick)

    def shapes(self) -> None:
        """the workloads at other widths, batch sizes, lengths and image sizes"""
        built = programs(*self._heavy)
        print_heading("Other shapes")
        results = [
            replace(result, name=name)
            for name in self._heavy
            for label, workload in other_shapes(name)
            for result in self._compare_briefly(label, workload, built[name])
        ]
        print_means(results, {", ".join(group): group for group in (CLASSIC, VARIED)})

    def published(self) -> None:
        """a training step of ResNet-18 and of DistilGPT-2"""
        if not all(map(importlib.util.find_spec, ["timm", "transformers"])):
            raise Unavailable("the published models need timm and transformers")
        built = programs(*PUBLISHED)
        print_heading("Published models")
        for name, workload in PUBLISHED.items():
            self._compare_briefly(name, workload, built[name])

    def plain(self) -> None:
        """a plain -O2 build, beside one with -march=native"""
        built = programs(*self._heavy)
        compile_all([self._header_only], sources_of(self._heavy))
        print("\nSpeed at plain -O2 over that with -march=native, on one thread")
        for name, source in zip(self._heavy, sources_of(self._heavy), strict=True):
            program = self._header_only.program(source)
            start = start_of(name)
            with (
                closing(TinytensorTrainer(program, start, 1)) as ours,
                closing(TinytensorTrainer(built[name], start, 1)) as native,
            ):
                ratios = speed_ratios(*alternate([ours, native], 1, Effort(3, 0.2)))
            print(f"{name:<9} {statistics.median(ratios):.2f}", flush=True)

    def sharing(self) -> None:
        """two programs on the same cores, and an idle pool"""
        require_proc()
        built = programs(*self._heavy)
        print(f"\nSharing {max(self.threads)} cores")
        for name in self._heavy:
            resources.report_sharing(name, start_of(name), built[name], max(self.threads))

    def check(self) -> None:
        """a step of each workload through generate_test; with --quick, at smaller sizes"""
        built = programs(*self.names)
        for name in self.names:
            start = start_for_a_quick_check(name) if self.quick else start_of(name)
            with closing(TinytensorTrainer(built[name], start, max(self.threads))) as trainer:
                trainer.train(3)
                trainer.request(0)
        folder = FOLDER / "data"
        scripts = [folder / name / "test.py" for name in self.names]
        call(sys.executable, scripts[0].with_name("tinytensor_check"), "check", *scripts)
        for script in scripts:
            script.with_suffix(".safetensors").unlink()

    def loops(self) -> None:
        """how a record and its check grow with the steps of a loop"""
        torch.set_num_threads(1)
        report_loops(programs("loops")["loops"], FOLDER / "data/loops", 10 if self.quick else 100)

    def lora(self) -> None:
        """the time and memory of checking a step of SmolLM2; with --quick, on 32 tokens"""
        require_proc()
        if not all(map(importlib.util.find_spec, ["huggingface_hub", "tokenizers"])):
            raise Unavailable("checking SmolLM2 needs huggingface_hub and tokenizers")
        report_lora_step(programs("lora")["lora"], FOLDER / "data/lora", 32 if self.quick else 256)

    def _compare_briefly(self, label: str, workload: Workload, program: Path) -> list[Result]:
        start = Start.from_workload(workload, FOLDER / "data/other")
        effort = Effort(1 if self.quick else 3, 0.1)
        return [compare_speed(label, start, program, count, effort) for count in self.threads]
