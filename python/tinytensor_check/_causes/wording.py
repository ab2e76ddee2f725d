"""Puts what a general search has found into the user's words, by what the edited step serves."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from functools import reduce
from itertools import islice
from operator import or_

from . import moves, terms
from .constants import ANOTHER_CONSTANT
from .guess import Guess, Rank, Tweak, Variant
from .heads import ANOTHER_MAPPING
from .masks import ANOTHER_MASK, maskings
from .quantised import ZERO_POINT, levels
from .rotary import DIRECTION, OFFSET, PAIRING, rotations
from .softmax import ANOTHER_SCALE, scoring_product, softmaxes
from .tape import Step, Tape, is_float
from .trial import Hypothesis, Trial

GeneralSearch = Callable[[Trial], Iterator[Tweak]]
MOST_TWEAKS = 6000  # of one search
CHEAP = 10**6  # guesses that cost less than this are tried in the order in which they come


def _rotary_kind(trial: Trial, tweak: Tweak) -> str | None:
    tape = trial.tape
    for rotation in rotations(tape):
        if not rotation.steps >> tweak.subject & 1:
            continue
        if tweak.kind == terms.WRONG_SIGN:
            return DIRECTION
        if tape.feeds(rotation.source, tweak.subject):
            continue
        table, width = tape.values[tweak.subject], rotation.turn.width
        is_across = tweak.axis == -1 and is_float(table) and table.shape[-1] in (width, width // 2)
        if tweak.action == moves.REORDER and is_across:
            return PAIRING
        if (
            tweak.kind == moves.SHIFTED
            and not is_across
            and (tweak.axis or _is_position(trial, tweak))
        ):
            return OFFSET
    return None


def _is_position(trial: Trial, tweak: Tweak) -> bool:
    """Whether a shifted number counts tokens, and not frequencies."""
    step = trial.tape.steps[tweak.subject]
    later = trial.tape.of(trial.tape.below[step.number])
    return not step.among("slice select") and not any(
        each.among("pow exp") and each.result.dim() == 1 for each in later
    )


def _scales_scores(tape: Tape, step: Step) -> bool:
    """Whether a step multiplies by a constant what then goes into a softmax."""
    if not step.among("mul div") or tape.constant(step, "other") is None:
        return False
    source = tape.origin(step.inputs[0])
    return any(
        tape.feeds(step.number, each.scores) and source is scoring_product(tape, each)
        for each in softmaxes(tape)
        if not any(user.name == "tanh" for user in tape.users(step.number))
    )


def _spreads_heads(tape: Tape, number: int, axis: int) -> bool:
    """Whether an axis is that along which attention's keys or values have been repeated."""
    spread, operand = tape.values[number], tape.origin(number).result
    if not softmaxes(tape) or not is_float(operand) or operand.dim() != spread.dim():
        return False
    others = [dim for dim in range(-spread.dim(), 0) if spread.shape[dim] != operand.shape[dim]]
    return others == [axis] and 1 < operand.shape[axis] < spread.shape[axis]


def _kind_by_role(trial: Trial, tweak: Tweak) -> str | None:
    tape = trial.tape
    is_upstream = trial.backward and tape.origin(tweak.subject).number == len(trial.operands) - 1
    if is_upstream and tweak.action == moves.ONE_FOR_ALL:
        return "one row's gradient"
    edited = tweak.variant.edits.keys()
    makers = reduce(or_, (each.makers for each in maskings(tape)), 0)
    if edited and all(makers >> number & 1 for number in (*edited, tweak.subject)):
        return ANOTHER_MASK
    is_scaling = tweak.kind in (terms.MISSING_STEP, ANOTHER_CONSTANT)
    if edited and is_scaling and all(_scales_scores(tape, tape.steps[n]) for n in edited):
        return ANOTHER_SCALE
    if tweak.axis is not None and _spreads_heads(tape, tweak.subject, tweak.axis):
        return ANOTHER_MAPPING
    if tweak.kind in (terms.MISSING_TERM, ANOTHER_CONSTANT) and len(edited) == 1:
        step = tape.steps[min(edited)]
        if step.among("add sub") and any(each.number == step.inputs[0] for each in levels(tape)):
            return ZERO_POINT
    return _rotary_kind(trial, tweak)


def _worded(trial: Trial, tweak: Tweak, rank: Rank) -> Guess:
    """The tweak as a guess: of the kind that its role suggests, or else of its own plain kind."""
    kind = _kind_by_role(trial, tweak)
    left_out = "it lacks " if kind and tweak.kind.startswith("missing") else ""
    return Guess(kind or tweak.kind, left_out + tweak.specifics, tweak.variant, rank)


def _in_every_round(trial: Trial, tweaks: Iterator[Tweak]) -> list[Tweak]:
    """The tweaks, after those that make the same change each time that one line of code is run."""
    singles = [each for each in islice(tweaks, MOST_TWEAKS) if trial.changes_anything(each.variant)]
    counts: Counter[int] = Counter()
    rounds: dict[object, list[Tweak]] = {}
    for tweak in singles:
        if len(tweak.variant.edits) == 1:
            (step,) = (trial.tape.steps[number] for number in tweak.variant.edits)
            counts[step.number] += 1
            if step.call and step.name != "operand":
                key = step.call, step.name, tweak.kind, counts[step.number]
                rounds.setdefault(key, []).append(tweak)
    together = []
    for first, *others in rounds.values():
        edits = {n: edit for each in (first, *others) for n, edit in each.variant.edits.items()}
        together += [first._replace(variant=Variant(edits))] if others else []
    return together + singles


def searching(
    *searches: GeneralSearch, in_own_words: bool | None = None, rank: Rank = Rank.INDIRECT
) -> Hypothesis:
    """General searches as a hypothesis, of only the reworded guesses or only the rest if wanted."""

    def hypothesis(trial: Trial) -> Iterator[Guess]:
        dear = []
        for search in searches:
            is_fitted = rank == Rank.ONE_NUMBER
            for tweak in search(trial) if is_fitted else _in_every_round(trial, search(trial)):
                guess = _worded(trial, tweak, rank)
                if in_own_words not in (None, guess.kind != tweak.kind):
                    continue
                work = trial.work_of(tweak.variant) if trial.run_work > CHEAP else 0
                if work <= CHEAP or is_fitted:
                    yield guess
                else:
                    dear.append((work.bit_length(), guess))
        yield from (guess for _, guess in sorted(dear, key=lambda pair: pair[0]))

    return hypothesis
