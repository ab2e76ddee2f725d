"""Tries hypotheses against one failure, and decides between the guesses that fit."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

import torch
from torch import Tensor

from .catalogue import ABOUT_VALUES
from .guess import Rank, Variant
from .trial import Fit, Hypothesis, Trial

# In elements read or written: some seconds of one core. A hypothesis may use a share of what is
# left, and however large the op is, it may run it a few times.
MOST_WORK = 5 * 10**9
SHARE_OF_WORK = 0.15
FEWEST_RUNS = 4
WORK_FOR_A_RIVAL = 10**7  # all that a hypothesis gets once another has explained the values
# A guess that is this many times farther from the values than another is no rival to it.
RIVAL_DISTANCE = 3
MOST_JUDGED = 40


class Search:
    """Runs the hypotheses tier by tier, and keeps in `best` the guesses that are to be believed."""

    def __init__(self, trial: Trial, tiers: Sequence[Sequence[Hypothesis]]) -> None:
        self.trial = trial
        self.sources: dict[Fit, Hypothesis] = {}  # in the order of the hypotheses
        self._unlimited = trial.meter.spent + MOST_WORK
        self._is_explained = False
        readings = [trial, trial.differentiated_anew()] if trial.backward else [trial]
        for tier in tiers:
            for hypothesis in tier:
                for reading in readings[:1] if hypothesis in ABOUT_VALUES else readings:
                    self._try(hypothesis, reading)
            if self._is_explained:
                break
        self.best = _least_free(trial, self._rivals())

    @property
    def causes(self) -> list[str]:
        """One for each kind that fits best."""
        kinds: dict[str, dict[str, None]] = {}
        for fit in self.best:
            kinds.setdefault(fit.guess.kind, {})[fit.guess.specifics] = None
        return [
            f"{kind}: {', or '.join(list(each)[:3])}".removesuffix(": ")
            for kind, each in kinds.items()
        ]

    @property
    def kind(self) -> str | None:
        """The kind that explains the values, if no other does as well."""
        kinds = {fit.guess.kind for fit in self.best}
        return kinds.pop() if len(kinds) == 1 else None

    def _try(self, hypothesis: Hypothesis, trial: Trial) -> None:
        meter = trial.meter
        share = SHARE_OF_WORK * (self._unlimited - meter.spent)
        share = min(share, WORK_FOR_A_RIVAL) if self._is_explained else share
        meter.limit = meter.spent + max(share, FEWEST_RUNS * trial.run_work)
        with suppress(Exception):  # out of work, or an expression refuses what it was not made for
            for guess in hypothesis(trial):
                if fit := trial.fit(guess):
                    self.sources[fit] = hypothesis
                    self._is_explained = self._is_explained or fit.decisive
        meter.limit = float("inf")

    def _nearest(self) -> list[Fit]:
        return sorted(self.sources, key=lambda each: each.distance)[:MOST_JUDGED]

    def _rivals(self) -> list[Fit]:
        """The convincing guesses that noise cannot tell from the nearest."""
        found: list[Fit] = []
        # Declared roundings are much of a narrow kernel's distance, and alike for all guesses.
        trial, slack = self.trial, float(RIVAL_DISTANCE)
        if trial.expected.scatter:
            slack = min(slack, 1.1 + 4 / max(trial.witnesses, 1) ** 0.5)
        for fit in self._nearest():
            if found:
                # Many numbers fit some of the noise too.
                own = RIVAL_DISTANCE if found[0].guess.rank == Rank.MANY_NUMBERS else slack
                floor = 0 if trial.expected.scatter else trial.noise_share
                if fit.remainder > own * max(found[0].remainder, floor) + 1e-12:
                    continue
                if fit.distance > own * found[0].distance + 1e-3 and fit.remainder > floor:
                    continue
            found += [fit] if fit.convincing else []
        return [each for each in self.sources if each in found]

    def pool(self, others: Sequence[Search]) -> None:
        """Believes a guess that fits the same kernel's other failures too, in the very same words.

        A loss is one number, which proves little by itself.
        """
        elsewhere = [{fit.guess.cause: fit for fit in each.sources} for each in others]
        shared = []
        for fit in self.sources:
            twins = [each[fit.guess.cause] for each in elsewhere if fit.guess.cause in each]
            is_everywhere = len(twins) == len(others) and fit.is_beyond_luck(*twins)
            shared += [fit] if is_everywhere and all(x.is_close for x in (fit, *twins)) else []
        self.best = _least_free(self.trial, shared) or self.best

    def hopeful(self) -> list[Hypothesis]:
        """The hypotheses that have a guess which the values do not contradict."""
        nearest = self._nearest()
        found = (each for fit, each in self.sources.items() if fit in nearest and fit.holds)
        return list(dict.fromkeys(found))

    def possible(self) -> set[str]:
        """The kinds that the values do not contradict, however little they prove."""
        return {fit.guess.kind for fit in self._nearest() if fit.holds}


def _least_free(trial: Trial, rivals: list[Fit]) -> list[Fit]:
    """One description of each different fault, leaving out those with more freedom to fit.

    Of guesses that say the same in other words, that of the earliest hypothesis stands for all.
    """
    if len(rivals) < 2:
        return rivals
    faults: list[list[Fit]] = []
    stirred = _Stirred(trial)
    for fit in rivals:
        same = next((each for each in faults if stirred.agree(each[0], fit)), None)
        if same is None:
            faults.append([fit])
        else:
            same.append(fit)
    ranks = [min(fit.guess.rank for fit in each) for each in faults]
    return [_best_worded(x) for x, rank in zip(faults, ranks, strict=True) if rank == min(ranks)]


def _best_worded(alike: list[Fit]) -> Fit:
    of_kind = [each for each in alike if each.guess.kind == alike[0].guess.kind]
    nearest = min(each.distance for each in of_kind)
    return next(each for each in of_kind if each.distance <= 1.01 * nearest)


class _Stirred:
    """Guesses that fit these operands alike are the same fault only if they agree on others too."""

    def __init__(self, trial: Trial) -> None:
        generator = torch.Generator().manual_seed(0)
        self._given = {}
        for position, x in trial.floats():
            finite = x[x.abs() < 1e4]
            is_code = len(finite.unique()) > 1 and bool((finite == finite.round()).all())
            if finite.numel() and not is_code and finite.numel() == x.numel():
                size = float(finite.square().mean().sqrt()) or 1.0
                noise = torch.rand(x.shape, generator=generator, dtype=x.dtype)
                self._given[position] = x + 0.5 * size * noise
        self._trial = trial
        self._values: dict[Fit, Tensor] = {}

    def _stirred(self, fit: Fit) -> Tensor:
        variant = fit.guess.prediction
        if fit not in self._values and not isinstance(variant, Tensor):
            self._values[fit] = fit.trial.run(variant, self._given)
        return self._values[fit]

    def agree(self, first: Fit, second: Fit) -> bool:
        """Whether the two differ by little, next to what they change."""
        trial = self._trial
        variants = (each.guess.prediction for each in (first, second))
        if all(isinstance(each, Variant) and each.function for each in variants):
            return False  # two optimizers may share a state, and still take different steps
        try:
            if any(isinstance(each.guess.prediction, Tensor) for each in (first, second)):
                if first.guess.kind == second.guess.kind:
                    return False
                one, other = (each.trial.predict(each.guess) for each in (first, second))
                assert one is not None and other is not None
                right = trial.reference
            else:
                one, other = self._stirred(first), self._stirred(second)
                right = trial.run_with(self._given)
        except (RuntimeError, IndexError):  # the stirred operands are outside the op's domain
            return False
        gap, change = ((one - each).nan_to_num(0.0, 0.0, 0.0).norm() for each in (other, right))
        return bool(gap <= max(0.05, trial.noise_share) * change)
