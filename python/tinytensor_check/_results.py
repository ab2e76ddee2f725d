"""What a check finds. Needs no PyTorch, so that its absence can be a result too."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

Status = Literal["pass", "suspect", "fail"]
Phase = Literal[
    "record",
    "tokens",
    "weights",
    "settings",
    "forward",
    "state",
    "backward",
    "accumulate",
    "stored-grad",
    "optimizer",
    "assert",
]
PRECISIONS = ("float64", "float32", "tf32", "half", "bfloat16")  # that an engine may declare
_SEVERITY = {"pass": 0, "suspect": 1, "fail": 2}


@dataclass(frozen=True)
class Comparison:
    """One tensor against its reference, and its worst element."""

    status: Status
    ratio: float = 0.0  # the worst error over its tight bound
    elements: int = 0
    wrong: int = 0
    unchecked: int = 0
    coarse: bool = False  # an error of 1% of the largest value might not fail
    is_sharp: bool = False  # the largest value is not zero, and an error of 1% of it would fail
    fallback: str | None = None
    problem: str | None = None  # a wrong shape or type, or a missing tensor
    pooled: str | None = None  # if it is many small errors together that fail
    index: tuple[int, ...] = ()
    got: float = 0.0
    reference: float = 0.0
    bound: float = 0.0
    widest_bound: float = 0.0

    def describe(self) -> str:
        """The rest of a sentence that starts with the tensor's name."""
        if self.problem:
            return self.problem
        bound = f"bound {self.bound:.3g}" if self.bound < 1e100 else "and any number would pass"
        digits = 9 if self.bound > 1e-9 * abs(self.reference) else 17
        return (
            f"is off in {self.wrong} of {self.elements} elements; worst at {list(self.index)}: "
            f"got {self.got:.{digits}g}, PyTorch gives {self.reference:.{digits}g}, "
            f"{bound}{f'; {self.pooled}' if self.pooled else ''}"
        )


def worse(first: Comparison | None, second: Comparison) -> Comparison:
    """The comparison with the graver status, or else the larger ratio."""
    if first is None:
        return second
    return max(first, second, key=lambda each: (_SEVERITY[each.status], each.ratio))


class Site(NamedTuple):
    """An op of a graph, or a leaf, to which a finding belongs."""

    identifier: str  # unique in its graph
    name: str  # the user's name for it, or else the identifier
    op: str


@dataclass(eq=False)
class Failure:
    """A culprit: a node whose op, run alone on its recorded inputs, disagrees with PyTorch."""

    node: str  # the user's name for it, or else its name in the script
    op: str
    phase: Phase
    message: str
    cause: str = "unknown"
    detail: str = ""
    repro: Path | None = None
    identifier: str = ""  # its name in the script
    comparison: Comparison | None = None
    heat_map: dict[str, Any] | None = field(default=None, repr=False)
    span: tuple[str, ...] = field(default=(), repr=False)  # of `diff`: the ops that may be at fault
    sizes: dict[str, int] | None = None  # of a sweep: the smallest that fail
    condition: str = ""  # of a sweep: what the failing cases have in common


@dataclass(frozen=True)
class Notice:
    """A warning: something doubtful, or a check that proved little."""

    kind: str
    node: str
    message: str


@dataclass
class NodeSummary:
    """A node, and the worst comparison of each direction on recorded data and probes."""

    name: str
    identifier: str
    op: str
    shape: tuple[int, ...]
    dtype: str
    inputs: tuple[str, ...]  # identifiers
    source: str = ""
    forward: Comparison | None = None
    backward: Comparison | None = None


@dataclass
class Row:
    """One entry of a trace. The three measures are end to end; `ratio` is of its ops alone."""

    entry: str
    kind: str
    step: int
    shape: tuple[int, ...]
    status: str  # "pass", "suspect", "fail", "after", "repeat" or "extra"
    tensor: str | None = None
    ops: list[str] = field(default_factory=list)
    error: float | None = None
    cosine: float | None = None
    norm_gap: float | None = None
    ratio: float | None = None


class Cost(NamedTuple):
    """What narrow formats cost in a layer: norms of errors, over those of the model's values."""

    layer: str
    formats: list[str]
    weights: float | None
    result: float | None  # end to end


@dataclass
class Counts:
    """How much was compared. Probes count only as `probes`."""

    tensors: int = 0
    elements: int = 0
    unchecked: int = 0
    probes: int = 0
    rebuilt: int = 0  # the values that the graph had freed, and generate_test computed again
    coarse: list[str] = field(default_factory=list)  # the tensors' keys in the record


@dataclass
class Verdict:
    """The outcome of checking one script or trace. `str(verdict)` is the printed report."""

    script: Path
    strict: bool = False
    error: str | None = None  # why nothing could be checked
    failures: list[Failure] = field(default_factory=list)  # the first culprit first
    warnings: list[Notice] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # what to know of the check; never fatal
    nodes: list[NodeSummary] = field(default_factory=list, repr=False)
    counts: Counts = field(default_factory=Counts, repr=False)
    drift: float | None = None  # end to end, relative to a tensor's largest value
    steps: int = 0  # of a trace, that were checked; `nodes` and `rows` are those of the last
    rows: list[Row] = field(default_factory=list, repr=False)
    costs: list[Cost] = field(default_factory=list, repr=False)  # of a GGUF file
    report: str = field(default="", repr=False)  # as text, once the check is over

    @property
    def status(self) -> Literal["pass", "fail", "error"]:
        """Warnings make it "fail" only in a strict check."""
        if self.error is not None:
            return "error"
        return "fail" if self.failures or (self.strict and self.warnings) else "pass"

    @property
    def passed(self) -> bool:
        """Whether the status is "pass"."""
        return self.status == "pass"

    @property
    def exit_status(self) -> int:
        """0 passed, 1 failed, 2 could not check."""
        return ("pass", "fail", "error").index(self.status)

    def __str__(self) -> str:
        return self.report
