"""Finds why an op fails, by trying hypotheses against the record."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from .._judge.compare import compare
from .._judge.finding import Evidence
from .._judge.findings import Findings
from .._progress import counted_off
from .._rounding.case import reference_settings
from . import norms, values
from .catalogue import TIERS
from .describe import describe
from .search import Search
from .trial import Hypothesis, Trial, untouched

__all__ = ["Diagnosis", "diagnose", "explain"]

# A cause that has fewer wrong numbers than this to its credit must fit a failing probe too.
FEWEST_WITNESSES = 3


class Diagnosis(NamedTuple):
    """`cause` is "kind: specifics", a kind, or "unknown". `detail` says where the errors lie."""

    cause: str
    detail: str


def _searched(trial: Trial, likely: Sequence[Hypothesis] = ()) -> Search:
    """Tries what has explained the same kernel before, and then everything."""
    # Countless faults give zeros, and nothing could tell them apart.
    if not trial.got.any() or trial.is_recurrence:
        return Search(trial, [[values.zero_gradient]])
    if likely and (search := Search(trial, [likely])).kind:
        return search
    return Search(trial, TIERS)


def _source(search: Search) -> Hypothesis:
    return search.sources[search.best[0]]


def _confirmed(search: Search, evidence: Evidence, probes: Sequence[Evidence]) -> Search:
    """A probe's search, if it finds a cause that fits both where the first fits only its own."""
    trial = search.trial
    if search.kind == norms.ANOTHER_EPSILON:  # best measured where it matters most
        clearest = max(evidence, *probes, key=lambda each: compare(each.got, each.expected).ratio)
        sharper = Search(Trial(clearest, trial.phase), [[norms.epsilon]])
        return sharper if sharper.kind == search.kind else search
    other = _searched(Trial(probes[0], trial.phase), [_source(search)])
    if 0 < trial.witnesses < FEWEST_WITNESSES and search.kind not in other.possible():
        search.best = []  # it was luck
    if other.kind in (None, search.kind):
        return search
    return other if other.kind in Search(trial, [[_source(other)]]).possible() else search


def _decided(search: Search, probes: Sequence[Evidence]) -> Search:
    """A probe's search, if that is clearer and the first does not contradict it."""
    possible, others = search.possible(), []
    for probe in probes:
        # What is left unwritten outside a probe may hold anything.
        unwritten = bool(untouched(probe.got).any())
        if unwritten or possible:
            tiers = TIERS[:1] if unwritten else [search.hopeful()]
            other = Search(Trial(probe, search.trial.phase), tiers)
            if other.kind and (unwritten or other.kind in possible):
                return other
            others.append(other)
    if others:
        search.pool(others)
    return search


def diagnose(
    evidence: Evidence,
    phase: str,
    probes: Sequence[Evidence] = (),
    proven: list[Hypothesis] | None = None,
) -> Diagnosis:
    """Names a cause only if it explains the values and no other kind explains them as well.

    `probes` are further failures of the same kernel, which may decide what `evidence` leaves open.
    `proven` collects the hypotheses that have explained this kernel, which are then tried first.
    """
    proven = [] if proven is None else proven
    with reference_settings():
        search = _searched(Trial(evidence, phase), proven)
        detail = describe(search.trial)
        if probes:
            search = (
                _confirmed(search, evidence, probes) if search.kind else _decided(search, probes)
            )
    if search.kind is None:
        rivals = f"These fit equally well: {'; '.join(search.causes)}. " if search.causes else ""
        return Diagnosis("unknown", rivals + detail)
    if _source(search) not in proven:
        proven.append(_source(search))
    return Diagnosis(search.causes[0], detail)


def explain(findings: Findings) -> None:
    """Fills in the cause and detail of each failure that has evidence, and no cause yet."""
    proven: dict[str, list[Hypothesis]] = {}
    for failure, (evidence, *probes) in counted_off(
        "looking for causes", findings.evidence.items()
    ):
        if failure.cause == "unknown":
            earlier = proven.setdefault(failure.op, [])
            failure.cause, failure.detail = diagnose(evidence, failure.phase, probes, earlier)
