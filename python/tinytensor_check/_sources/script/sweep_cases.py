"""The cases of a sweep, as a record holds them (docs/record-format.md)."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

Keys = list[str | None]


@dataclass(frozen=True)
class Setting:
    """How a run's inputs lay in memory, and what had run before it."""

    alignments: list[int]  # by input, in bytes, up to 64
    grad_alignment: int  # of the first result's gradient; 0 if the run did not get so far
    strides: dict[int, tuple[int, ...]]  # of the inputs that are not contiguous
    first: bool
    follows_others: bool
    interlude: str | None  # the sizes of this call, if they are not its case's

    def describe(self) -> Iterator[str]:
        """What sets it apart from a plain call."""
        if self.interlude:
            yield f"then a call at {self.interlude}"
        for index, strides in self.strides.items():
            yield f"input {index} with strides {list(strides)}"
        for index, size in enumerate(self.alignments):
            if size < 64:
                yield f"input {index} aligned to {size}"


@dataclass(frozen=True)
class SweptRun:
    """`values`, `grads` and `shares` go by result; `after` and each list of shares by input."""

    setting: Setting
    values: Keys
    after: Keys
    grads: Keys
    shares: list[Keys]


class Fault(NamedTuple):
    """What ended a case's last run."""

    kind: str
    phase: str
    text: str


@dataclass(frozen=True)
class SweptCase:
    numbers: dict[str, int]
    probe: str | None  # the kind of its special values
    inputs: list[str]
    runs: list[SweptRun]
    fault: Fault | None

    @property
    def label(self) -> str:
        return ", ".join(f"{name}={x}" for name, x in self.numbers.items()) or "its only sizes"

    @property
    def size(self) -> tuple[bool, int, int]:
        """Orders the cases from the simplest."""
        numbers = [max(abs(each), 1) for each in self.numbers.values()]
        return self.probe is not None, math.prod(numbers), sum(self.numbers.values())


@dataclass(frozen=True)
class Sweep:
    steps: dict[str, int]  # by name; 0 for a choice
    gaps: list[str]
    cases: list[SweptCase]

    def stored(self) -> Iterator[str]:
        """Every key that it refers to."""
        for case in self.cases:
            yield from case.inputs
            for run in case.runs:
                for keys in (run.values, run.after, run.grads, *run.shares):
                    yield from filter(None, keys)


def _run(entry: dict[str, Any]) -> SweptRun:
    given = entry["setting"]
    setting = Setting(
        [int(each) for each in given["alignments"]],
        int(given.get("grad_alignment", 0)),
        {int(index): tuple(each) for index, each in given.get("strides", {}).items()},
        bool(given.get("first")),
        bool(given.get("follows_others")),
        given.get("interlude"),
    )
    return SweptRun(setting, entry["values"], entry["after"], entry["grads"], entry["shares"])


def read_sweep(entry: dict[str, Any]) -> Sweep:
    """From the graph's field `sweep`."""
    cases = [
        SweptCase(
            {name: int(x) for name, x in each.get("numbers", {}).items()},
            each.get("probe"),
            list(each["inputs"]),
            [_run(run) for run in each.get("runs", [])],
            Fault(**each["fault"]) if "fault" in each else None,
        )
        for each in entry["cases"]
    ]
    return Sweep(dict(entry.get("steps", {})), list(entry.get("gaps", [])), cases)
