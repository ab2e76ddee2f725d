"""Hypotheses about what a mean or a set of weights is divided by: ignored rows, chosen experts."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .guess import Guess, edited
from .masks import maskings
from .softmax import log_total, softmaxes
from .sums import SKIPPED
from .tape import MOVES, Edit, Step, Tape, after, before, is_float, passing
from .trial import Trial

COUNTED = "ignored rows counted"
_GUARDS = " add clamp clamp_min"


def _is_mark(tape: Tape, number: int) -> bool:
    """Whether a step says which rows count: a test of the labels, or an operand of 0s and 1s."""
    step = tape.origin(number, MOVES + " bitwise_not logical_not")
    if any(each.makers >> step.number & 1 for each in maskings(tape)):
        return False
    if step.name == "operand":
        return bool(((step.result == 0) | (step.result == 1)).all())
    labels = tape.origin(step.inputs[0]) if step.among("ne eq ge gt lt") else None
    return labels is not None and labels.name == "operand" and not is_float(labels.result)


def _all_count(step: Step) -> Any:
    return step.run(self=torch.ones_like(step.first))


def _unmasked(tape: Tape, step: Step) -> Edit | None:
    """For a step that zeroes the ignored rows, the edit that lets them through."""
    marks = [name for name, number in step.sources.items() if _is_mark(tape, number)]
    others = [
        n for name, n in step.sources.items() if name not in marks and not tape.is_constant(n)
    ]
    if not marks or not others or not is_float(step.result):
        return None
    return before(marks[0], torch.ones_like) if step.name == "mul" else passing(others[0])


def _with_totals(scores: int, dim: int, step: Step) -> Any:
    """An ignored row has no label to subtract, so its loss is the logarithm of its total."""
    losses = step.run()
    return torch.where(losses == 0, step.values[scores].logsumexp(dim).view_as(losses), losses)


def ignored_rows(trial: Trial) -> Iterator[Guess]:
    """Rows with an ignored label count in the divisor of a mean, in its sum, or in both."""
    tape = trial.tape
    counts: dict[int, Edit] = {
        step.number: _all_count for step in tape.named("sum") if _is_mark(tape, step.inputs[0])
    }
    if not counts and not softmaxes(tape):
        return
    sites = [step for step in tape.of(tape.live) if step.among("where masked_fill mul")]
    sums = {step.number: edit for step in sites if (edit := _unmasked(tape, step))}
    unlabelled: dict[int, Edit] = {
        number: partial(_with_totals, softmax.scores, softmax.dim)
        for softmax in softmaxes(tape)
        for number in list(sums)[:1]
    }
    if counts:
        yield edited(COUNTED, "the mean divides by the number of all rows", counts)
    for edits in (sums, unlabelled) if sums else ():
        yield edited(COUNTED, "they add to the loss", edits)
        if counts:
            yield edited(COUNTED, "they add to the loss, and to its divisor", edits | counts)


def renormalising(trial: Trial) -> Iterator[Guess]:
    """The chosen experts' weights are not brought to a sum of 1, or are when they must not be."""
    tape, kind = trial.tape, "not renormalised"
    totals = {each.total for each in softmaxes(tape)}
    for step in tape.named("div"):
        total = tape.origin(step.sources.get("other", step.number), MOVES + _GUARDS)
        if total.among("sum linalg_vector_norm") and total not in totals:
            is_length = total.name != "sum" and total.arguments["ord"] != 1
            if tape.origin(total.inputs[0]) is tape.origin(step.inputs[0]) and not is_length:
                said = "the weights are not divided by their sum"
                yield edited(kind, said, {step.number: passing(step.inputs[0])})
    said = "the weights are those of a softmax over all, and not over the chosen"
    for masking in maskings(tape):
        softmax = masking.softmax
        chooser = tape.origin(softmax.scores)
        if chooser.among("topk sort gather") and is_float(chooser.first):
            yield edited(kind, said, {softmax.step.number: partial(_of_all, chooser, softmax.dim)})
        elif any(step.among("topk sort") for step in tape.of(masking.makers)):
            rule = partial(_chosen_of_all, masking.seen)
            yield edited(kind, said, masking.lifted | softmax.following(rule))
    for step in tape.named("item gather"):
        if tape.origin(step.number).among("topk gather") and is_float(step.result):
            edits = {step.number: after(lambda x: x / x.sum(-1, keepdim=True))}
            yield edited("extra step", "the chosen weights are divided by their sum", edits)


def fewer_chosen(trial: Trial) -> Iterator[Guess]:
    """The last of the top k is lost, whether they are weights or still scores."""
    for step in trial.tape.named("item"):
        chooser = trial.tape.steps[step.inputs[0]]
        if chooser.name == "topk" and is_float(step.result) and (k := chooser.arguments["k"]) > 1:
            lose = partial(
                torch.index_fill, dim=chooser.arguments["dim"], index=torch.tensor(k - 1)
            )
            for nothing in (0.0, -torch.inf):
                edits = {step.number: after(partial(lose, value=nothing))}
                yield edited(SKIPPED, f"the last of the top {k}", edits)


def _of_all(chooser: Step, dim: int, step: Step) -> Any:
    return (step.first - step.values[chooser.inputs[0]].logsumexp(dim, keepdim=True)).exp()


def _chosen_of_all(chosen: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
    return scores.masked_fill(~chosen, -torch.inf), log_total(scores)
