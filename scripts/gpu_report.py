"""Runs steps within one deadline, whatever becomes of each, and keeps a report of them on disk."""

from __future__ import annotations

import contextlib
import os
import shlex
import signal
import subprocess
import tempfile
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path

from scripts.shell import ROOT, say

KEPT_LINES = 1500
SECONDS_TO_WIND_UP = 10


@dataclass
class Step:
    title: str
    commands: list[list[str]]
    seconds_allowed: float = float("inf")
    environment: dict[str, str] = field(default_factory=dict)
    in_scratch_folder: bool = False
    result: str = "not reached"
    seconds: float = 0
    output: str = ""

    def skip(self, reason: str) -> None:
        self.commands, self.result = [], f"skipped: {reason}"


def execute(step: Step, command: list[str], folder: Path, seconds: float) -> str:
    """Returns what went wrong, or nothing."""
    step.output += f"$ {shlex.join(command)}\n"
    if seconds <= 0:
        return "out of time"
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        try:
            process = subprocess.Popen(
                command,
                cwd=folder,
                env={**os.environ, **step.environment},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except OSError as error:
            return f"cannot start {command[0]}: {error.strerror}"
        try:
            status = process.wait(None if seconds == float("inf") else seconds)
            problem = f"status {status}" if status else ""
        except subprocess.TimeoutExpired:
            problem = "out of time"
            # An interrupted pytest still prints the tracebacks of the tests that have failed.
            process.send_signal(signal.SIGINT)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(SECONDS_TO_WIND_UP)
        finally:
            # Its children too, which would otherwise keep the GPU busy.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        log.seek(0)
        lines = log.read().splitlines(keepends=True)
    if len(lines) > KEPT_LINES:
        cut = f"[{len(lines) - KEPT_LINES} lines left out]\n"
        lines[KEPT_LINES // 3 : -2 * KEPT_LINES // 3] = [cut]
    step.output += "".join(lines)
    return problem


class Report:
    def __init__(self, path: Path, heading: str, steps: list[Step], seconds: float) -> None:
        self.path, self.heading, self.steps = path, heading, steps
        self.deadline = time.monotonic() + seconds
        self.lock = threading.Lock()
        self.write()

    def run(self, step: Step) -> None:
        if not step.commands:
            return
        start = time.monotonic()
        end = min(start + step.seconds_allowed, self.deadline)
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch) if step.in_scratch_folder else ROOT
            problems = [
                execute(step, each, folder, end - time.monotonic()) for each in step.commands
            ]
        problem = next(filter(None, problems), "")
        step.result = f"FAILED: {problem}" if problem else "passed"
        step.seconds = time.monotonic() - start
        say(f"{step.title}: {step.result} ({step.seconds:.0f} s)")
        self.write()

    def failures(self) -> list[Step]:
        return [step for step in self.steps if step.commands and step.result != "passed"]

    def write(self) -> None:
        with self.lock:
            lines = [self.heading, "", "| Step | Result | Seconds |", "| --- | --- | --- |"]
            lines += [f"| {s.title} | {s.result} | {s.seconds:.0f} |" for s in self.steps]
            for step in self.steps:
                if step.output:
                    lines += ["", f"## {step.title}", ""]
                    lines += [f"    {line}".rstrip() for line in step.output.splitlines()]
            self.path.parent.mkdir(parents=True, exist_ok=True)
            partial = self.path.with_name(self.path.name + ".partial")
            partial.write_text("\n".join(lines) + "\n")
            partial.replace(self.path)
