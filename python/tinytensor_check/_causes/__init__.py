"""Finds why an op fails, by trying hypotheses against the record."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from .._judge.compare import compare
from .._judge.finding import Evidence
from .._judge.findings import Findings
from .._rounding.case import reference_settings
from . import formulas, layouts, optimizers, sums, values
from .describe import describe
from .trial import Hypothesis, Trial, untouched

__all__ = ["Diagnosis", "diagnose", "explain"]

HYPOTHESES: tuple[Hypothesis, ...] = (
    values.zero_gradient,
    values.constant_factor,
    values.inner_factor,
    values.unwritten,
    values.narrow_format,
    formulas.gelu_form,
    formulas.epsilon,
    formulas.variance_divisor,
    formulas.one_pass_variance,
    layouts.transposed,
    layouts.channels_last,
    layouts.flipped_kernel,
    layouts.reduction_axis,
    sums.overwritten,
    sums.skipped_terms,
    sums.tie_rule,
    optimizers.other_options,
)

# A guess that is this many times farther from the values than another is no rival to it.
RIVAL_DISTANCE = 3


class Diagnosis(NamedTuple):
    """`cause` is "kind: specifics", a kind, or "unknown". `detail` says where the errors lie."""

    cause: str
    detail: str


class _Search:
    """The hypotheses tried against one failure."""

    def __init__(self, evidence: Evidence, phase: str, hypotheses: Sequence[Hypothesis]) -> None:
        self.trial = trial = Trial(evidence, phase)
        self.sources: dict[str, Hypothesis] = {}  # of each kind that fits, if only barely
        fits = []
        # Much is zero that has a more exact explanation, and nothing could tell them apart.
        for hypothesis in hypotheses if trial.got.any() else (values.zero_gradient,):
            with suppress(Exception):  # a user's expression may refuse what it was not written for
                for fit in filter(None, map(trial.fit, hypothesis(trial))):
                    self.sources[fit.guess.kind] = hypothesis
                    fits += [fit] if fit.convincing else []
        farthest = RIVAL_DISTANCE * min((each.distance for each in fits), default=0.0) + 1e-3
        rivals = [each.guess for each in fits if each.distance <= farthest]
        kinds: dict[str, dict[str, None]] = {}
        for guess in rivals:
            if guess.rank == min(each.rank for each in rivals):
                kinds.setdefault(guess.kind, {})[guess.specifics] = None
        self.causes = [f"{k}: {', or '.join(each)}".removesuffix(": ") for k, each in kinds.items()]
        self.kind = next(iter(kinds)) if len(kinds) == 1 else None


def _settled(search: _Search, evidence: Evidence, probes: Sequence[Evidence]) -> _Search:
    """The search to believe: a probe's, if that is clearer and the first does not contradict it."""
    phase = search.trial.phase
    if search.kind == formulas.ANOTHER_EPSILON:  # best measured where it matters most
        clearest = max(evidence, *probes, key=lambda each: compare(each.got, each.expected).ratio)
        sharper = _Search(clearest, phase, [formulas.epsilon])
        return sharper if sharper.kind == search.kind else search
    for probe in probes if search.kind is None else ():
        # What is left unwritten outside a probe may hold anything.
        unwritten = bool(untouched(probe.got).any())
        if unwritten or search.sources:
            other = _Search(probe, phase, HYPOTHESES)
            if other.kind and (unwritten or other.kind in search.sources):
                return other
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
        search = _Search(evidence, phase, proven) if proven else None
        if search is None or search.kind is None:
            search = _Search(evidence, phase, HYPOTHESES)
        detail = describe(search.trial)
        search = _settled(search, evidence, probes) if probes else search
    if search.kind is None:
        rivals = f"These fit equally well: {'; '.join(search.causes)}. " if search.causes else ""
        return Diagnosis("unknown", rivals + detail)
    if search.sources[search.kind] not in proven:
        proven.append(search.sources[search.kind])
    return Diagnosis(search.causes[0], detail)


def explain(findings: Findings) -> None:
    """Fills in the cause and detail of each failure that has evidence, and no cause yet."""
    proven: dict[str, list[Hypothesis]] = {}
    for failure, (evidence, *probes) in findings.evidence.items():
        if failure.cause == "unknown":
            earlier = proven.setdefault(failure.op, [])
            failure.cause, failure.detail = diagnose(evidence, failure.phase, probes, earlier)
