"""Findings that are held back until it is clear which way of lining up the file is right."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from ..._judge.compare import mismatch
from ..._judge.findings import Findings
from ..._results import Comparison, Phase, Site


class Blame(NamedTuple):
    """`cause` reads "kind: specifics". Without a `node`, the place of the check is at fault."""

    cause: str = "unknown"
    node: str | None = None
    detail: str = ""


class Outcome(NamedTuple):
    """One comparison. `place` is the module at which it was made."""

    place: str
    op: str
    phase: Phase
    subject: str
    comparison: Comparison
    blame: Blame


@dataclass
class Outcomes:
    """`unchecked` says, by module, why it could not be compared."""

    made: list[Outcome] = field(default_factory=list)
    warnings: list[tuple[str, str, str]] = field(default_factory=list)
    unchecked: dict[str, str] = field(default_factory=dict)

    @property
    def failures(self) -> list[Outcome]:
        """In the order in which they were made."""
        return [each for each in self.made if each.comparison.status == "fail"]

    def add(
        self,
        place: str,
        op: str,
        phase: Phase,
        subject: str,
        comparison: Comparison,
        blame: Blame | None = None,
    ) -> None:
        """`subject` starts the sentence that the comparison ends."""
        self.made.append(Outcome(place, op, phase, subject, comparison, blame or Blame()))

    def wrong_setting(self, place: str, op: str, subject: str, cause: str) -> None:
        """A setting that is not the model's."""
        self.add(place, op, "settings", subject, mismatch("is not the model's"), Blame(cause))

    def warn(self, kind: str, place: str, message: str) -> None:
        """A warning that fits every layer is given for the first."""
        if all(message != earlier for *_, earlier in self.warnings):
            self.warnings.append((kind, place, message))

    def enter(self, findings: Findings) -> None:
        """Likewise, a cause that recurs makes one failure."""
        causes = set()
        for place, op, phase, subject, comparison, blame in self.made:
            if comparison.status == "fail" and blame.cause != "unknown":
                if blame.cause in causes:
                    findings.mark(place, phase, comparison)
                    continue
                causes.add(blame.cause)
            site = Site(place, blame.node or place, op)
            key = place if comparison.elements else None
            if failure := findings.add(site, phase, subject, comparison, key=key):
                failure.cause, failure.detail = blame.cause, blame.detail
        for warning in self.warnings:
            findings.warn(*warning)
