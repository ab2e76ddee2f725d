"""A failure as a function from operands to the wrong tensor, and the test of a guess about it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from .._judge.compare import compare, errors
from .._judge.finding import Evidence
from .._rounding.case import Case, Function, reference_settings
from .._rounding.evaluate import evaluate
from .._rounding.expected import peak, unchecked_elements, widened
from .steps import Edit, Editor, Step

# A guess must remove most of the error. Otherwise, where a tensor only just fails, any small
# change would bring it within the bound by chance.
LARGEST_REMAINDER = 0.3
# Most guesses are refuted by this many of the wrong elements.
SAMPLE_SIZE = 4096


class Rank(IntEnum):
    """Of guesses that fit equally well, the one with less freedom to fit anything is believed."""

    FIXED = 0
    INDIRECT = 1  # fixed too, but about an intermediate value, and often a restatement
    ONE_NUMBER = 2
    MANY_NUMBERS = 3


@dataclass(frozen=True)
class Variant:
    """The op with something changed. Operands are its inputs, then the upstream gradient."""

    operands: Mapping[int, Tensor] = field(default_factory=dict)
    edits: Mapping[int, Edit] = field(default_factory=dict)
    function: Function | None = None
    finish: Callable[[Tensor], Tensor] | None = None


@dataclass(frozen=True)
class Guess:
    """A cause, and what it predicts: a variant to run, or values that have the op's own bound."""

    kind: str
    specifics: str
    prediction: Variant | Tensor
    rank: Rank = Rank.FIXED
    bound_scale: float = 1


class Fit(NamedTuple):
    """A guess that puts every element within the bound."""

    guess: Guess
    distance: float
    convincing: bool


class Trial:
    """What a hypothesis may look at."""

    def __init__(self, evidence: Evidence, phase: str) -> None:
        case = evidence.case
        self.case, self.target, self.phase = case, evidence.target, phase
        self.expected = evidence.expected
        self.got, self.reference = evidence.got.double(), self.expected.reference.double()
        self.untouched = untouched(evidence.got)
        self.backward = self.target.kind == "gradient"
        self.operands = [widened(each).contiguous() for each in case.inputs]
        numbered = [f"input {index}" for index in range(len(case.inputs))]
        self.names: list[str] = list(getattr(case.function, "names", numbered))
        if self.backward and case.upstream is not None:
            self.operands.append(case.upstream.double().contiguous())
            self.names.append("the upstream gradient")
        self.wrong = errors(self.got, self.expected) > self.expected.tight
        tight = self.expected.tight.nan_to_num(0.0, 0.0).clamp(max=1e30)
        # An exact element, whose bound is next to nothing, must not outweigh all the others.
        floor = float(tight.median()) + 1e-3 * case.precision.unit * peak(self.reference) + 1e-50
        self.weights = ~unchecked_elements(self.expected) / (tight + floor)
        places = self.wrong.flatten().nonzero().flatten()
        self._sample = places[:: len(places) // SAMPLE_SIZE + 1]
        self.error = self.distance(self.reference)
        self._sampled_error = max(self._sampled_distance(self.reference), 1e-300)

    def floats(self, least_rank: int = 0) -> Iterator[tuple[int, Tensor]]:
        """The floating-point operands that have at least so many dimensions, by position."""
        for index, each in enumerate(self.operands):
            if each.is_floating_point() and each.dim() >= least_rank and each.numel():
                yield index, each

    @cached_property
    def steps(self) -> list[Step]:
        """The primitives of the op as it should be."""
        editor = Editor({})
        with reference_settings():
            self._compute(Variant(), self.operands, editor)
        return editor.steps

    def sites(self, names: str) -> Iterator[tuple[int, Step]]:
        """The steps that run one of the primitives in `names`, with their numbers."""
        return (
            (number, step) for number, step in enumerate(self.steps) if step.name in names.split()
        )

    def run(self, variant: Variant) -> Tensor:
        """The tensor that the variant gives in place of the wrong one."""
        if variant.finish and not (variant.operands or variant.edits or variant.function):
            return variant.finish(self.reference)
        with reference_settings():
            return self._compute(variant, self._operands(variant)).double()

    def _operands(self, variant: Variant) -> tuple[Tensor, ...]:
        return tuple(variant.operands.get(index, each) for index, each in enumerate(self.operands))

    def _compute(
        self, variant: Variant, operands: Sequence[Tensor], editor: Editor | None = None
    ) -> Tensor:
        inputs = [each.detach().clone() for each in operands[: len(self.case.inputs)]]
        chosen = self.target.position
        if self.backward:
            inputs[chosen].requires_grad_()
        with editor or (Editor(variant.edits) if variant.edits else nullcontext()):
            result: Tensor = (variant.function or self.case.function)(*inputs)
            if self.backward:
                (result,) = torch.autograd.grad(result, inputs[chosen], operands[-1])
        result = (inputs[chosen] if self.target.kind == "state" else result).detach()
        return (variant.finish(result) if variant.finish else result).reshape(self.got.shape)

    def distance(self, values: Tensor) -> float:
        """How far `values` are from the recorded ones, in a norm that suits the bound."""
        return _norm(self.got, values, self.weights)

    def _sampled_distance(self, values: Tensor) -> float:
        return _norm(*(each.take(self._sample) for each in (self.got, values, self.weights)))

    def fit(self, guess: Guess) -> Fit | None:
        """None unless the guess comes nearer than PyTorch does, and is within its own bound."""
        variant = guess.prediction
        try:
            values = self.run(variant) if isinstance(variant, Variant) else variant
        except (RuntimeError, IndexError, ValueError):  # a change that the shapes do not allow
            return None
        remainder = self._sampled_distance(values) / self._sampled_error
        if remainder > 0.9 or (distance := self.distance(values)) >= self.error:
            return None
        precision = self.case.precision
        if isinstance(variant, Variant):
            operands = tuple(each.contiguous() for each in self._operands(variant))

            def program(*given: Tensor) -> Tensor:
                return self._compute(variant, given)

            fixed = (False,) * len(operands)
            expected = evaluate(Case(program, operands, fixed, None, precision)).value
        else:
            rounding = values.abs().nan_to_num(0.0, 0.0) * precision.margin + precision.tiny
            expected = replace(
                self.expected,
                reference=values,
                tight=self.expected.tight * guess.bound_scale + rounding,
                worst=self.expected.worst * guess.bound_scale + rounding,
            )
        if compare(self.got, expected).status == "fail":
            return None
        return Fit(guess, distance, remainder <= LARGEST_REMAINDER)

    def first_fitting(self, guesses: Iterator[Guess]) -> Iterator[Guess]:
        """Those of `guesses` that fit, up to the first that convinces."""
        for guess in guesses:
            if fit := self.fit(guess):
                yield guess
                if fit.convincing:
                    return


def untouched(got: Tensor) -> Tensor:
    """Where every bit is set, as in the memory that a probe leaves for a kernel to be given."""
    if got.dtype == torch.float32:
        return got.view(torch.int32) == -1
    return got.double().view(torch.int64) == -1


def _norm(got: Tensor, values: Tensor, weights: Tensor) -> float:
    same = (got == values) | (got.isnan() & values.isnan()) | (weights == 0)
    gaps = (got - values).mul_(weights).masked_fill_(same, 0.0).nan_to_num_(1e100, 1e100, 1e100)
    return float(gaps.clamp_(-1e100, 1e100).norm())


Hypothesis = Callable[[Trial], Iterator[Guess]]


def shortest_first(number: float) -> Iterator[float]:
    """`number` with one significant digit, then two, and so on."""
    return (float(f"{number:.{digits}g}") for digits in (1, 2, 3, 4, 5, 6, 7, 9, 17))
