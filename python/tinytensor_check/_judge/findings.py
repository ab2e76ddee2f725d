"""Collects findings into a verdict: failures, warnings, counts and each node's summary."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace

from .._results import Comparison, Failure, NodeSummary, Notice, Phase, Site, Verdict, worse
from .finding import Evidence, Finding
from .sight import Sight

# Looking for a cause runs the op hundreds of times, and evidence holds whole tensors.
MOST_EXPLAINED = 12
MOST_EVIDENCE_BYTES = 2**30
MOST_PROBES_KEPT = 3

# A wrong value makes the same op's gradient wrong, but not the reverse.
_PHASE_RANK: dict[Phase, int] = {
    "record": 0,
    "tokens": 0,
    "weights": 1,
    "settings": 1,
    "forward": 1,
    "state": 1,
    "backward": 2,
    "accumulate": 2,
    "stored-grad": 3,
    "optimizer": 4,
    "assert": 5,
}


def _side(phase: Phase) -> str:
    """The column of the table in which a phase stands."""
    return "forward" if _PHASE_RANK[phase] <= _PHASE_RANK["forward"] else "backward"


class Findings:
    """Everything found so far in one check."""

    def __init__(self, verdict: Verdict) -> None:
        self.verdict = verdict
        self.summaries: dict[str, NodeSummary] = {}
        # Of each failure: its own, then that of the same op's probes that failed too.
        self.evidence: dict[Failure, list[Evidence]] = {}
        self.sight = Sight()
        self._coarse_ops: dict[str, tuple[Site, str]] = {}
        self._failed: dict[tuple[str, Phase], Failure] = {}
        self._warned: set[tuple[str, str]] = set()
        self._evidence_bytes = 0

    def start(self, nodes: Iterable[NodeSummary]) -> None:
        """Begins a graph. Each node comes after its inputs."""
        self.verdict.nodes = list(nodes)
        self.summaries = {node.identifier: node for node in self.verdict.nodes}

    def warn(self, kind: str, name: str, message: str) -> None:
        """Adds a warning, unless the node of that name has one of this kind."""
        if (kind, name) not in self._warned:
            self._warned.add((kind, name))
            self.verdict.warnings.append(Notice(kind, name, message))

    def note(self, text: str) -> None:
        """Adds a remark on the check itself, once."""
        if text not in self.verdict.notes:
            self.verdict.notes.append(text)

    def add(
        self,
        site: Site,
        phase: Phase,
        subject: str,
        finding: Finding | Comparison,
        *,
        key: str | None = None,
        probe: str | None = None,
    ) -> Failure | None:
        """Files a finding, and returns the failure if it makes a new one.

        `subject` names the tensor in words, and `key` in its file.
        """
        comparison, evidence = finding if isinstance(finding, Finding) else (finding, None)
        if comparison.fallback:
            message = f"{comparison.fallback}, so {site.op} has a sampled bound"
            self.warn("fallback", site.name, message)
        if probe is None:
            self._count(site, phase, subject, comparison, key)
        else:
            subject = f"on a probe ({probe}), {subject}"
        self.mark(site.identifier, phase, comparison)
        if comparison.status == "suspect":
            self.warn("suspect", site.name, f"{subject} {comparison.describe()}")
        if comparison.status != "fail":
            return None
        if earlier := self._failed.get((site.identifier, phase)):
            if probe is not None and 0 < len(self.evidence.get(earlier, ())) <= MOST_PROBES_KEPT:
                self._keep(earlier, evidence)
            return None
        failure = Failure(site.name, site.op, phase, f"{subject} {comparison.describe()}")
        failure.identifier, failure.comparison = site.identifier, comparison
        self.verdict.failures.append(failure)
        self._failed[site.identifier, phase] = failure
        self._keep(failure, evidence)
        return failure

    def mark(self, identifier: str, phase: Phase, comparison: Comparison) -> None:
        """Enters a comparison in a node's row of the table."""
        if (summary := self.summaries.get(identifier)) is not None:
            setattr(summary, _side(phase), worse(getattr(summary, _side(phase)), comparison))

    def _count(
        self, site: Site, phase: Phase, subject: str, comparison: Comparison, key: str | None
    ) -> None:
        counts = self.verdict.counts
        counts.tensors += key is not None
        counts.elements += comparison.elements
        counts.unchecked += comparison.unchecked
        if comparison.coarse and key is not None:
            counts.coarse.append(key)
            if phase in ("forward", "backward"):
                self._coarse_ops.setdefault(site.op, (site, subject))

    def _keep(self, failure: Failure, evidence: Evidence | None) -> None:
        if evidence is not None and self._evidence_bytes <= MOST_EVIDENCE_BYTES:
            self._evidence_bytes += 3 * evidence.expected.reference.nbytes
            self.evidence.setdefault(failure, []).append(evidence)

    def _clear_doubtful_failures(self) -> None:
        """A sampled bound can be too tight for unlucky data. Probes that pass show that it was."""
        for failure in list(self.verdict.failures):
            worst = failure.comparison
            if worst is None or not worst.fallback or not math.isfinite(worst.ratio):
                continue
            if self.sight.cleared(failure.op, failure.phase):
                self.verdict.failures.remove(failure)
                self.warn("suspect", failure.node, failure.message)
                summary, side = self.summaries[failure.identifier], _side(failure.phase)
                setattr(summary, side, replace(worst, status="suspect"))

    def finish(self) -> None:
        """Puts the first culprit first, and keeps the evidence of the first few."""
        self._clear_doubtful_failures()
        for op, (site, subject) in self._coarse_ops.items():
            if op not in self.sight.probed_ops:
                message = f"{subject} could be 1% off, and no probe covers {op}"
                self.warn("coarse", site.name, message)
        place = {name: index for index, name in enumerate(self.summaries)}

        def order(failure: Failure) -> tuple[int, int, bool]:
            rank = _PHASE_RANK[failure.phase]
            backwards = rank == _PHASE_RANK["backward"]
            position = place.get(failure.identifier, -1) * (-1 if backwards else 1)
            return rank, position, failure.phase != "accumulate"  # summed, and then passed on

        self.verdict.failures.sort(key=order)
        first = self.verdict.failures[:MOST_EXPLAINED]
        self.evidence = {each: self.evidence[each] for each in first if each in self.evidence}
