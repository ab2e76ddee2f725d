"""Builds programs as a user would by hand: header-only, compiled, or from an earlier revision."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from scripts.dependencies import eigen_include_folder
from scripts.shell import ROOT, Failure, call, jobs, say


def processor_seconds() -> float:
    """Spent by the commands run so far. Other programs disturb it less than the clock."""
    times = os.times()
    return times.children_user + times.children_system


@dataclass
class Build:
    """One way to build the sources under `root`, at -O2 with no -march, into `folder`."""

    label: str
    root: Path
    folder: Path
    flags: list[str]
    _made: set[str] = field(default_factory=set)

    def compile(self, source: str) -> Path:
        program = self.folder / Path(source).stem
        self.folder.mkdir(parents=True, exist_ok=True)
        compiler = shlex.split(os.environ.get("CXX") or "c++")
        options = ["-std=c++20", "-O2", "-o", str(program)]
        call(*compiler, *options, self.root / source, *self.flags, quiet=True)
        self._made.add(source)
        return program

    def program(self, source: str) -> Path:
        """Compiles the source, unless this run has done so."""
        return self.folder / Path(source).stem if source in self._made else self.compile(source)

    def has(self, source: str) -> bool:
        return (self.root / source).exists()


def compile_all(builds: list[Build], sources: list[str]) -> None:
    """Fills every core now, so that no compiler runs during a measurement."""
    say(f"Compiling {', '.join(Path(source).stem for source in sources)}")
    wanted = [(build, source) for build in builds for source in sources if build.has(source)]
    with ThreadPoolExecutor(jobs()) as pool:
        list(pool.map(lambda pair: pair[0].program(pair[1]), wanted))


def header_flags(root: Path) -> list[str]:
    return [f"-I{root}/include", f"-I{eigen_include_folder()}", "-pthread"]


def header_only_build(folder: Path) -> Build:
    return Build("header-only", ROOT, folder / "header-only", header_flags(ROOT))


def compiled_build(folder: Path) -> Build:
    """Builds tinytensor::compiled afresh, as a user's project does, and prints what that costs."""
    folder /= "compiled"
    say(f"Building tinytensor::compiled in {folder}")
    shutil.rmtree(folder, ignore_errors=True)
    call("cmake", "-S", ROOT, "-B", folder, quiet=True)
    begin = processor_seconds()
    target = ["--target", "tinytensor_compiled"]
    call("cmake", "--build", folder, "--parallel", str(jobs()), *target, quiet=True)
    print(f"The library took {processor_seconds() - begin:.0f} s of processor time.")
    flags = ["-DTINYTENSOR_COMPILED", f"{folder}/libtinytensor_compiled.a", *header_flags(ROOT)]
    return Build("compiled", ROOT, folder, flags)


def revision_build(revision: str, folder: Path) -> Build:
    """That revision's own example and workloads, on its own headers."""
    question = ["git", "rev-parse", "--quiet", "--verify", "--short", f"{revision}^{{commit}}"]
    commit = subprocess.run(question, cwd=ROOT, stdout=subprocess.PIPE, text=True).stdout.strip()
    if not commit:
        raise Failure(f"--against takes a revision of this repository, and {revision} is none")
    root = folder / f"revision-{commit}"
    root.mkdir(parents=True, exist_ok=True)
    archive = root / "sources.tar"
    call("git", "archive", "-o", archive, commit, "include", "examples", "benchmarks", cwd=ROOT)
    call("cmake", "-E", "tar", "xf", archive, cwd=root)
    return Build(commit, root, root / "bin", header_flags(root))
