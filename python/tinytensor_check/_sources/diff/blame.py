"""Narrows a failure to the ops that no passing comparison speaks for, and names them."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence

from ..._graph import Graph, Op
from ..._judge.finding import Finding
from ..._judge.findings import Findings
from ..._results import Comparison, Failure, Phase, Site

MOST_EXPLAINED = 4  # looking for a cause runs the ops hundreds of times
MOST_FUSED = 4  # ops that an engine does in one pass, and calls by the first one's name


def _paths(module: str) -> Iterator[str]:
    """`a` and `a.b` for `a.b`."""
    parts = module.split(".") if module else []
    return (".".join(parts[:count]) for count in range(1, len(parts) + 1))


def _works(op: Op) -> bool:
    """An identity stands for a module that should pass on what it has been given."""
    return not op.is_reshape or (op.kind == "identity" and bool(op.module))


class Blame:
    """What one step's comparisons say about its ops."""

    def __init__(self, findings: Findings, graph: Graph) -> None:
        self._findings = findings
        self._sizes = Counter(path for op in graph.ops if _works(op) for path in _paths(op.module))
        self._best_ratios: dict[Hashable, float] = {}
        self.failed: set[Hashable] = set()  # what the failures so far have blamed

    @property
    def explains_more(self) -> bool:
        return len(self._findings.verdict.failures) < MOST_EXPLAINED

    def clear(self, parts: Iterable[Hashable], ratio: float) -> None:
        """Notes that a comparison passed which depends on these parts of the model."""
        for part in parts:
            self._best_ratios[part] = min(ratio, self._best_ratios.get(part, ratio))

    def is_cleared(self, part: Hashable, ratio: float) -> bool:
        """Whether a comparison that depends on it had a smaller error than `ratio`."""
        return self._best_ratios.get(part, math.inf) < ratio

    def site(self, ops: Sequence[Op]) -> Site:
        """One op by its name, a whole module by its path, and others as `first to last`."""
        working = [op for op in ops if _works(op)] or ops[-1:]
        first, last = working[0], working[-1]
        counts = Counter(path for op in working for path in _paths(op.module))

        def unit(op: Op) -> str:
            return next((x for x in _paths(op.module) if counts[x] == self._sizes[x]), op.name)

        kind = first.kind if first is last else f"{len(working)} ops"
        if first.module and all(op.module == first.module for op in working):
            whole = counts[first.module] == self._sizes[first.module]
            return Site(
                last.output, first.module if whole or first is not last else first.name, kind
            )
        fused = len(working) <= MOST_FUSED and not any(
            x.is_product or x.module for x in working[1:]
        )
        if first is last or (first.is_product and fused and not first.module):
            return Site(first.output, first.name, first.kind)
        return Site(last.output, " to ".join(dict.fromkeys([unit(first), unit(last)])), kind)

    def file(
        self,
        ops: Sequence[Op],
        phase: Phase,
        subject: str,
        finding: Finding | Comparison,
        site: Site | None = None,
    ) -> Failure | None:
        """Files a finding about these ops, and returns the failure if it makes a new one."""
        comparison = finding.comparison if isinstance(finding, Finding) else finding
        site = site or self.site(ops)
        if comparison.status != "pass":
            subject += _together(ops, site)
        kept = finding if self.explains_more else comparison
        failure = self._findings.add(site, phase, subject, kept)
        # Counted here, as a key would ask for the warning that no probe covers a coarse op.
        counts = self._findings.verdict.counts
        counts.tensors += 1
        counts.coarse += [site.identifier] * comparison.coarse
        for op in ops:
            self._findings.mark(op.output, phase, comparison)
        if failure:
            failure.span = tuple(op.name for op in ops)
        return failure


def _together(ops: Sequence[Op], site: Site) -> str:
    """Names the ops that could be at fault, where the site's name does not."""
    names = [repr(op.name) for op in ops if _works(op)]
    if len(names) < 2:
        return ""
    if len(names) > MOST_FUSED:
        return f" (checked as one: {len(names)} ops, from {names[0]} to {names[-1]})"
    if repr(site.name) in names:
        return f" (checked together with {', '.join(x for x in names if x != repr(site.name))})"
    return f" (checked as one: {', '.join(names)})"
