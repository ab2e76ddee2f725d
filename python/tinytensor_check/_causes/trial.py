"""A failure as a function from operands to the wrong tensor, and the test of a guess about it."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from .._judge.compare import compare, errors
from .._judge.finding import Evidence
from .._rounding.case import Case, Function, in_float64
from .._rounding.evaluate import evaluate
from .._rounding.expected import peak, unchecked_elements, widened
from .guess import Guess, Rank, Variant
from .recorder import opaque, record
from .tape import STEP_WORK, Step, Tape, after, is_float

# A guess must remove most of the error. Otherwise, where a tensor only just fails, any small
# change would bring it within the bound by chance.
LARGEST_REMAINDER = 0.3
# More may remain if it is no more than the noise of a correct kernel.
LARGEST_NOISY_REMAINDER = 0.6
DECISIVE_REMAINDER = 0.02
# Most guesses are refuted by this many of the wrong elements.
SAMPLE_SIZE = 4096
# The odds that may be left for a guess to have hit the wrong values by luck, and how many guesses
# of each rank had the chance.
LARGEST_LUCK = 0.1
_TRIES = {Rank.FIXED: 5, Rank.INDIRECT: 300, Rank.ONE_NUMBER: 30, Rank.MANY_NUMBERS: 30}
LARGEST_TIPPED_SHARE = 0.2
GROSS_SHARE = 0.2
MOST_BOUNDS = 6  # that are derived for variants; each costs dozens of plain runs
_REFUSALS = (RuntimeError, IndexError, ValueError, TypeError, ZeroDivisionError, OverflowError)


class OutOfWorkError(Exception):
    """A hypothesis has used up its share of the search."""


@dataclass
class Meter:
    """Counts work in elements read or written, so that a search ends alike on every machine."""

    spent: int = 0
    limit: float = math.inf
    bounds: int = 0  # how many have been derived

    def spend(self, work: int) -> None:
        if self.spent > self.limit:
            raise OutOfWorkError
        self.spent += work


@dataclass(eq=False)
class Fit:
    """A guess that comes nearer to the recorded values than PyTorch does."""

    trial: Trial
    guess: Guess
    distance: float
    remainder: float  # the share of the wrong elements' error that it leaves

    @cached_property
    def holds(self) -> bool:
        """Whether the judge would pass the kernel, if the guess were what it should compute."""
        return self.trial.passes(self)

    @property
    def is_close(self) -> bool:
        """Whether it holds, and removes most of the error."""
        noisy = min(1.3 * self.trial.noise_share, LARGEST_NOISY_REMAINDER)
        return self.remainder <= max(LARGEST_REMAINDER, noisy) and self.holds

    def is_beyond_luck(self, *others: Fit) -> bool:
        """Whether it cannot have hit the wrong values by chance, here and in its `others`."""
        rank, odds = self.guess.rank, 1.0
        spent = 2 if rank == Rank.ONE_NUMBER else 0  # a fitted number hits any one value
        for fit in (self, *others):
            count = max(fit.trial.witnesses - spent, 0)
            odds *= min(max(fit.remainder, fit.trial.grain), 1) ** count
            spent = 0
        is_values = isinstance(self.guess.prediction, Tensor) and rank == Rank.FIXED
        return is_values or rank == Rank.MANY_NUMBERS or _TRIES[rank] * odds <= LARGEST_LUCK

    @property
    def convincing(self) -> bool:
        """Whether this failure alone proves it."""
        return self.is_beyond_luck() and self.is_close

    @property
    def decisive(self) -> bool:
        """Whether it convinces and leaves so little that the search may stop."""
        only_noise = min(self.trial.noise_share, 0.2)
        return self.remainder <= max(DECISIVE_REMAINDER, only_noise) and self.convincing


class Trial:
    """What a hypothesis may look at."""

    def __init__(self, evidence: Evidence, phase: str) -> None:
        case = evidence.case
        self.case, self.target, self.phase = case, evidence.target, phase
        self.expected = expected = evidence.expected
        self.got, self.reference = evidence.got.double(), expected.reference.double()
        self.untouched = untouched(evidence.got)
        self.backward = self.target.kind == "gradient"
        # An edit of a forward step either keeps the backward steps, or is differentiated anew.
        self.anew = False
        self.operands = [widened(each).detach().contiguous() for each in case.inputs]
        numbered = [f"input {index}" for index in range(len(case.inputs))]
        self.names: list[str] = list(getattr(case.function, "names", numbered))
        if self.backward and case.upstream is not None:
            self.operands.append(case.upstream.double().contiguous())
            self.names.append("the upstream gradient")
        sizes = errors(self.got, expected)
        self.wrong = (sizes > expected.tight) | sizes.isinf()
        tight = expected.tight.nan_to_num(0.0, 0.0).clamp(max=1e30)
        # An exact element, whose bound is next to nothing, must not outweigh all the others.
        floor = float(tight.median()) + 1e-3 * case.precision.unit * peak(self.reference) + 1e-50
        self.weights = (self.wrong | ~unchecked_elements(expected)) / (tight + floor)
        places = self.wrong.flatten().nonzero().flatten()
        self._sample = places[:: len(places) // SAMPLE_SIZE + 1]
        self._sampled = self.got.take(self._sample), self.weights.take(self._sample)
        self.error = self.distance(self.reference)
        self._sampled_error = max(self._sampled_distance(self.reference), 1e-300)
        self.noise_share = self._noise(tight) / self._sampled_error
        # No guess gets credit for coming nearer than this. A whole number is easily hit.
        self.grain = self.noise_share / 10 if expected.reference.is_floating_point() else 0.3
        self.witnesses = self._count_witnesses()
        self.meter = Meter()
        # A guess changes one primitive, and a recurrence runs each of its own again at every step.
        self.is_recurrence = bool(getattr(case.function, "recorded", None))
        self.tape = self._recorded_tape()
        self.run_work = self.tape.work(self.tape.live) + 4 * self.got.numel()
        self._fits: dict[Guess, Fit | None] = {}

    def _noise(self, tight: Tensor) -> float:
        """How far a correct kernel is from the reference, at the sampled elements."""
        scatter = self.expected.scatter
        runs = torch.stack(scatter.typical(3)) if scatter else tight[None] / 4
        sampled = runs.reshape(len(runs), -1)[:, self._sample] * self._sampled[1]
        return float(sampled.nan_to_num(0.0, 0.0, 0.0).norm() / len(runs) ** 0.5)

    def _count_witnesses(self) -> int:
        """How many different numbers a guess has to hit. Any guess can make a NaN, or all zeros."""
        values = self._sampled[0][self._sampled[0].isfinite()] if self.got.any() else torch.zeros(0)
        return len(values.abs().unique() if self.expected.reference.is_floating_point() else values)

    def _recorded_tape(self) -> Tape:
        if self.is_recurrence:
            return opaque(self.operands, self.reference)
        with suppress(Exception):  # a user's expression may do what a tape cannot follow
            tape = record(self.case.function, self.operands, self.target)
            values = tape.values[tape.result].double().reshape(self.got.shape)
            gap = _norm(self.reference, values, self.weights)
            if gap <= 0.5 * self.got.numel() ** 0.5:
                return tape
        return opaque(self.operands, self.reference)

    @cached_property
    def is_gross(self) -> bool:
        """Whether some error is about as large as the values, as when the wrong ones are read."""
        largest = (self.got - self.reference).nan_to_num(math.inf).abs().max()
        return bool(largest > GROSS_SHARE * self.reference.abs().nan_to_num(0.0).median())

    def differentiated_anew(self) -> Trial:
        """The same failure, taken as the right gradient of a forward pass that is different."""
        other = copy.copy(self)
        other.anew, other._fits = True, {}
        return other

    def floats(self, least_rank: int = 0) -> Iterator[tuple[int, Tensor]]:
        """The floating-point operands that have at least so many dimensions, by position."""
        for index, each in enumerate(self.operands):
            if is_float(each) and each.dim() >= least_rank:
                yield index, each

    @property
    def _editable(self) -> int:
        return self.tape.above[self.tape.value if self.anew else self.tape.result]

    @property
    def steps(self) -> list[Step]:
        """The steps that lead to the wrong tensor, the operands among them."""
        return list(self.tape.of(self._editable))

    def sites(self, names: str) -> list[Step]:
        """Those of the steps that run one of the primitives in `names`."""
        return [step for step in self.steps if step.among(names)]

    def work_of(self, variant: Variant) -> int:
        """What it costs to run a variant. An edit takes a few passes over its step's result."""
        results = (self.tape.values[number] for number in variant.edits)
        sizes = sum(each.numel() for each in (*results, self.got) if isinstance(each, Tensor))
        own = 6 * sizes + 20 * STEP_WORK
        if self.anew or self._calls_function(variant):
            return self.run_work + own
        changed = self.tape.reached(variant.edits) & self._editable
        return self.tape.work(changed) + own

    def run(self, variant: Variant, given: Mapping[int, Tensor] | None = None) -> Tensor:
        """The tensor that the variant gives in place of the wrong one, from operands `given`."""
        self.meter.spend(self.run_work if given else self.work_of(variant))
        return self._compute(variant, given or {}).double()

    def run_with(self, given: Mapping[int, Tensor]) -> Tensor:
        """What the op itself gives for other operands."""
        return self.run(Variant(), given)

    def _calls_function(self, variant: Variant, given: Iterable[int] = ()) -> bool:
        """An expression may turn an integer operand into a Python number, which no tape sees."""
        changed = {*variant.edits, *given}
        if given and not variant.edits:
            return True
        if variant.function or any(number >= len(self.operands) for number in changed):
            return variant.function is not None
        is_unseen = any(not self.tape.live >> number & 1 for number in changed)
        is_whole = any(not self.operands[number].is_floating_point() for number in variant.edits)
        return is_unseen or (is_whole and not self.anew)

    def _compute(self, variant: Variant, given: Mapping[int, Tensor]) -> Tensor:
        tape, chosen = self.tape, self.target.position
        if self._calls_function(variant, given):
            everything = dict(enumerate(self.operands)) | dict(given)
            operands = tape.replay(variant.edits, tape.operands, everything)[: len(self.operands)]
            result = self._called(variant.function or self.case.function, operands)
        elif self.anew:
            x = given.get(chosen, self.operands[chosen]).detach().requires_grad_()
            changed = tape.reached([*variant.edits, *given, chosen]) & self._editable
            value = tape.replay(variant.edits, changed, {**given, chosen: x})[tape.value]
            upstream = given.get(len(self.operands) - 1, self.operands[-1])
            (result,) = torch.autograd.grad(value.reshape(upstream.shape), x, upstream)
        else:
            # With operands given a bound is being derived, and constants have their errors too.
            changed = tape.live if given else tape.reached(variant.edits) & self._editable
            result = tape.replay(variant.edits, changed, given)[tape.result]
        result = result.detach()
        return (variant.finish(result) if variant.finish else result).reshape(self.got.shape)

    def _called(self, function: Function, operands: Sequence[Tensor]) -> Tensor:
        inputs = [each.detach().contiguous().clone() for each in operands[: len(self.case.inputs)]]
        chosen = self.target.position
        if self.backward:
            inputs[chosen].requires_grad_()
        with in_float64():
            result: Tensor = function(*inputs)
            if self.backward:
                (result,) = torch.autograd.grad(result, inputs[chosen], operands[-1])
        return inputs[chosen] if self.target.kind == "state" else result

    def distance(self, values: Tensor) -> float:
        """How far `values` are from the recorded ones, in a norm that suits the bound."""
        return _norm(self.got, values, self.weights)

    def _sampled_distance(self, values: Tensor) -> float:
        return _norm(self._sampled[0], values.take(self._sample), self._sampled[1])

    def changes_anything(self, variant: Variant) -> bool:
        """False for edits that the wrong tensor does not depend on, or that are tried elsewhere."""
        edited = sum(1 << number for number in variant.edits)
        if self.anew:
            return bool(edited & self._editable & self.tape.below[self.target.position])
        return not edited or bool(edited & (self._editable | self.tape.operands))

    def predict(self, guess: Guess) -> Tensor | None:
        """The values that a guess predicts, or None for a change that the shapes do not allow."""
        variant = guess.prediction
        if isinstance(variant, Tensor):
            return variant
        try:
            return self.run(variant) if self.changes_anything(variant) else None
        except _REFUSALS:
            return None

    def fit(self, guess: Guess) -> Fit | None:
        """None unless the guess comes nearer than PyTorch does."""
        if guess in self._fits:
            return self._fits[guess]
        values = self.predict(guess)
        if (
            values is None
            or not (left := self._sampled_distance(values)) < 0.9 * self._sampled_error
        ):
            return None
        if not (distance := self.distance(values)) < self.error:
            return None
        self._fits[guess] = fit = Fit(self, guess, distance, left / self._sampled_error)
        return fit

    def passes(self, fit: Fit) -> bool:
        """Asks the judge, with the op's bound and then, if it is worth it, the variant's own."""
        guess, variant = fit.guess, fit.guess.prediction
        values = variant if isinstance(variant, Tensor) else self._compute(variant, {}).double()
        if not self.expected.reference.is_floating_point():
            return bool((values == self.got).all())
        expected = self.expected.moved(values, guess.bound_scale)
        if guess.tips:
            tipped = errors(self.got, expected) > expected.tight
            if tipped.sum() <= LARGEST_TIPPED_SHARE * self.wrong.sum():
                expected = self.expected.moved(torch.where(tipped, self.got, values))
        if compare(self.got, expected).status != "fail":
            return True
        if isinstance(variant, Tensor) or fit.remainder > max(0.05, 3 * self.noise_share):
            return False
        if self.meter.bounds == MOST_BOUNDS:
            return False
        self.meter.bounds += 1

        def program(*given: Tensor) -> Tensor:
            return self._compute(variant, dict(enumerate(given)))

        fixed = (False,) * len(self.operands)
        case = Case(
            program, tuple(self.operands), fixed, None, self.case.precision, deep=self.case.deep
        )
        try:
            own = evaluate(case)
            return compare(self.got, own.value).status != "fail"
        except _REFUSALS:
            return False

    def until_decisive(self, guesses: Iterable[Guess]) -> Iterator[Guess]:
        """Those of `guesses` that fit, up to the first that no other could better."""
        for guess in guesses:
            if fit := self.fit(guess):
                yield guess
                if fit.decisive:
                    return

    def first_fitting(self, guesses: Iterable[Guess]) -> Iterator[Guess]:
        """Those of `guesses` that fit, up to the first that convinces."""
        for guess in guesses:
            if fit := self.fit(guess):
                yield guess
                if fit.convincing:
                    return


Hypothesis = Callable[[Trial], Iterator[Guess]]


def changing(changes: Mapping[int, Callable[[Tensor], Any]]) -> Variant:
    """The op with a function applied to each of some operands, or of some steps' results."""
    return Variant({number: after(change) for number, change in changes.items()})


def untouched(got: Tensor) -> Tensor:
    """Where every bit is set, as in the memory that a probe leaves for a kernel to be given."""
    if got.dtype == torch.float32:
        return got.view(torch.int32) == -1
    return got.double().view(torch.int64) == -1


def _norm(got: Tensor, values: Tensor, weights: Tensor) -> float:
    gaps = (got - values).mul_(weights)
    if (plain := float(gaps.norm())) < 1e100:
        return plain
    same = (got == values) | (got.isnan() & values.isnan()) | (weights == 0)
    gaps.masked_fill_(same, 0.0).nan_to_num_(1e100, 1e100, 1e100)
    return float(gaps.clamp_(-1e100, 1e100).norm())
