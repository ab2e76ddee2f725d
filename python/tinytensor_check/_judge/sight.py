"""Keeps track of what a check could have seen, since a pass proves only that."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from .._results import Comparison, Phase, Site
from .._rounding.case import Target
from .finding import Judge


class BlindSpot(NamedTuple):
    """A result of an op that could have been zeros, or 10% too large, in every call and probe."""

    site: Site
    phase: Phase
    subject: str
    is_zero: bool  # whether that is because PyTorch's own result is all zeros


class Sight:
    """Goes by an op's name: one call that can show a fault speaks for the op's other calls."""

    def __init__(self) -> None:
        self.probed_ops: set[str] = set()
        self._seen: set[tuple[str, Target]] = set()
        self._blind: dict[tuple[str, Target], BlindSpot] = {}
        self._passed_probes: set[tuple[str, Phase]] = set()
        self._failed_probes: set[tuple[str, Phase]] = set()

    def add(
        self, site: Site, phase: Phase, subject: str, judge: Judge, target: Target, how: Comparison
    ) -> None:
        """Notes one judged result, and `how` it compared."""
        key = site.op, target
        if judge.probe is not None:
            self.probed_ops.add(site.op)
            if how.status != "pass":
                self._failed_probes.add((site.op, phase))
            elif how.fallback and judge.can_see(target):
                self._passed_probes.add((site.op, phase))
        if key in self._seen:
            return
        if how.status == "fail" or how.is_sharp or judge.can_see(target):
            self._seen.add(key)
            self._blind.pop(key, None)
        else:
            is_zero = not judge.expected(target).reference.any()
            self._blind.setdefault(key, BlindSpot(site, phase, subject, is_zero))

    def cleared(self, op: str, phase: Phase) -> bool:
        """Whether probes with a sampled bound could have shown a fault, and showed none."""
        return (op, phase) in self._passed_probes and (op, phase) not in self._failed_probes

    def blind_spots(self) -> Iterator[BlindSpot]:
        yield from self._blind.values()

    def has_seen_a_gradient(self, op: str) -> bool:
        return any(name == op and target.kind == "gradient" for name, target in self._seen)
